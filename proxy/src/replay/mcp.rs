//! Replays an app's MCP servers.
//!
//! Calls, reads and responses to server requests are normal steps. Session messages, such as a
//! handshake or a tool list, can be served any number of times. A fork forwards them to the real
//! server, so that it has a session when the first live call arrives.

use std::sync::Arc;

use blackreel_protocol::mcp::{self, EVENT_STREAM, McpMessageKind, SESSION_HEADER};
use blackreel_schemas::Recording;
use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::request::Parts;
use http::{HeaderValue, Response, StatusCode};
use serde_json::{Value, json};

use super::fork::capture_response;
use super::response_writer::ResponseWriter;
use super::sequencer::Sequencer;
use super::state::{ReplayDecision, ReplayState};
use super::{Replay, ReplayError};
use crate::body::{self, Body};
use crate::{Destination, Route};

/// JSON-RPC error codes. Clients interpret `METHOD_NOT_FOUND` as a protocol version mismatch.
const METHOD_NOT_FOUND: i32 = -32601;
const INTERNAL_ERROR: i32 = -32603;

/// An MCP request in its raw and parsed forms.
pub(super) struct McpRequestContext<'a> {
    pub route: Route,
    pub head: &'a Parts,
    pub body: Bytes,
    pub live: Recording,
    pub request: mcp::McpRequest,
}

impl Replay {
    pub(super) async fn handle_mcp_request(
        &self,
        context: McpRequestContext<'_>,
    ) -> Response<Body> {
        let McpRequestContext { live, request, .. } = &context;
        let is_for_server = request.kind.is_session_management()
            || (request.kind == McpMessageKind::Response
                && !self.lock_state().take_server_request(request));
        let decision = match &self.fork {
            Some(_) if is_for_server => ReplayDecision::Forward,
            None if request.kind.is_session_management() => {
                let step = self.lock_state().find_session_step(live, request);
                let Some(step) = step else { return build_unrecorded_response(request) };
                ReplayDecision::Serve(step)
            }
            _ => self.decide_request(live),
        };
        match (decision, &self.fork) {
            (ReplayDecision::Serve(step), _) => self.serve_mcp_step(step, context).await,
            (ReplayDecision::Forward, Some(fork))
                if context.route.destination == Destination::Upstream =>
            {
                fork.forward(context.route, context.head.clone(), context.body, &context.live).await
            }
            (ReplayDecision::Forward, _) => {
                body::build_empty_response(StatusCode::MISDIRECTED_REQUEST)
            }
            (ReplayDecision::Reject(reason), _) => {
                build_error_response(request, INTERNAL_ERROR, &reason)
            }
        }
    }

    async fn serve_mcp_step(&self, step: usize, context: McpRequestContext<'_>) -> Response<Body> {
        let McpRequestContext { route, head, body, request, .. } = context;
        let mut recording = self.cassette.get_partial_recording(step).clone();
        let recorded = self.lock_state().matcher.index.mcp_requests[step].clone();
        if let Some(recorded) = recorded {
            rewrite_request_ids(&mut recording, &recorded, &request);
        }
        if request.method != "initialize" {
            // In a fork, the real server assigns the session id.
            recording.response.headers.retain(|header| header.name != SESSION_HEADER);
        }
        let server_request_ids = mcp::list_server_request_ids(&recording.response.body);
        self.lock_state()
            .server_requests
            .extend(server_request_ids.map(|id| (request.server.clone(), id)));
        let capture =
            self.fork.as_ref().map(|fork| fork.start_capture(route, head, &body, &recording));
        let sequencer = match request.kind {
            McpMessageKind::Setup => Arc::new(Sequencer::default()),
            _ => self.sequencer.clone(),
        };
        let finished = request.parse_response(&recording).is_some();
        let writer = ResponseWriter::new(
            self.cassette.clone(),
            sequencer,
            step,
            self.options.pace,
            finished,
        );
        let response = writer.with_mcp_response(recording, request.kind).into_response().await;
        capture_response(response, capture)
    }
}

impl ReplayState {
    /// Finds the step for a session message: the next unused match, or else the last match.
    fn find_session_step(&mut self, live: &Recording, request: &mcp::McpRequest) -> Option<usize> {
        let (index, used) = (&self.matcher.index, &mut self.matcher.used);
        let get_cursor = |request: &mcp::McpRequest| request.message["params"]["cursor"].clone();
        let is_match = |&step: &usize| {
            index.mcp_requests[step].as_ref().is_some_and(|recorded| {
                (&recorded.server, &recorded.method) == (&request.server, &request.method)
                    && recorded.kind != McpMessageKind::Notification
                    && get_cursor(recorded) == get_cursor(request)
            })
        };
        let mut steps: Vec<usize> = (0..used.len()).filter(is_match).collect();
        let in_session = |&step: &usize| {
            let session =
                index.cassette.get_partial_recording(step).request.get_header(SESSION_HEADER);
            session == live.request.get_header(SESSION_HEADER)
        };
        if steps.iter().any(in_session) {
            steps.retain(in_session);
        }
        steps.sort_by_key(|&step| index.cassette.get_partial_recording(step).id);
        let last_step = steps.last().filter(|_| request.kind == McpMessageKind::Setup);
        let step = steps.iter().find(|&&step| !used[step]).or(last_step).copied();
        match step {
            Some(step) => used[step] = true,
            None if matches!(&*request.method, "initialize" | "tools/list") => {
                let (method, path) = (request.method.clone(), request.server.clone());
                self.report.problems.push(ReplayError::Unrecorded { method, path });
                self.report.refused += 1;
            }
            None => {}
        }
        step
    }

    /// Removes the pending server request that matches `response`. Returns whether a request
    /// matched.
    fn take_server_request(&mut self, response: &mcp::McpRequest) -> bool {
        let is_match = |(server, id): &mut (String, Value)| {
            *server == response.server && *id == response.message["id"]
        };
        self.server_requests.extract_if(.., is_match).count() > 0
    }
}

/// Rewrites the recorded request id and progress token to those of `live`. Clients assign them
/// sequentially, so they may differ.
fn rewrite_request_ids(
    recording: &mut Recording,
    recorded: &mcp::McpRequest,
    live: &mcp::McpRequest,
) {
    if recorded.message["id"] == live.message["id"]
        && recorded.get_progress_token() == live.get_progress_token()
    {
        return;
    }
    let is_stream = blackreel_protocol::framing::sse::is_stream(&recording.response.body);
    let (mut body, mut ends, mut times) = (Vec::new(), Vec::new(), Vec::new());
    for (json, end) in mcp::split_messages(&recording.response.body) {
        let json = live.rewrite_request_ids(recorded, &json);
        body.extend(if is_stream { mcp::encode_event(&json) } else { json });
        ends.push(body.len() as u32);
        times.push(recording.find_arrival_micros(end).unwrap_or_default());
    }
    (recording.response.body, recording.chunk_ends, recording.chunk_micros) =
        (body.into(), ends, times);
}

fn build_unrecorded_response(request: &mcp::McpRequest) -> Response<Body> {
    match &*request.method {
        "GET" => body::build_empty_response(StatusCode::METHOD_NOT_ALLOWED),
        "DELETE" => body::build_empty_response(StatusCode::OK),
        "ping" => build_rpc_response(request, "result", json!({})),
        method => {
            let reason = format!(
                "the recording has no `{method}` request for the MCP server {}",
                request.server
            );
            build_error_response(request, METHOD_NOT_FOUND, &reason)
        }
    }
}

fn build_error_response(request: &mcp::McpRequest, code: i32, reason: &str) -> Response<Body> {
    build_rpc_response(
        request,
        "error",
        json!({"code": code, "message": format!("Blackreel: {reason}")}),
    )
}

fn build_rpc_response(request: &mcp::McpRequest, member: &str, value: Value) -> Response<Body> {
    if matches!(request.kind, McpMessageKind::Notification | McpMessageKind::Response) {
        return body::build_empty_response(StatusCode::ACCEPTED);
    }
    let message = json!({"jsonrpc": "2.0", "id": request.message["id"], member: value});
    let mut response =
        Response::new(body::from_bytes(mcp::encode_event(message.to_string().as_bytes())));
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(EVENT_STREAM));
    response
}
