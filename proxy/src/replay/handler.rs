//! Handles the routed requests of a replay.

use blackreel_protocol::RecordingExt;
use blackreel_protocol::mcp::McpRequest;
use blackreel_schemas::recording::{HttpMessage, MAX_BODY_BYTES, RecordedUpstream};
use blackreel_schemas::{Id, Recording};
use bytes::Bytes;
use http::request::Parts;
use http::{Response, StatusCode};

use super::Replay;
use super::fork::capture_response;
use super::mcp::McpRequestContext;
use super::response_writer::ResponseWriter;
use super::state::ReplayDecision;
use crate::body::{self, Body};
use crate::mcp_shim::ShimMode;
use crate::rewrite::usage_injection;
use crate::websocket::Handshake;
use crate::{ProxyError, Route, capture};

impl Replay {
    pub(crate) fn extract_route(&self, head: &mut Parts) -> Result<Route, ProxyError> {
        let mut route = Route::extract(&self.options.prefix, head, &self.options.labels)?;
        if let Some(fork) = &self.fork {
            fork.apply_labels(&mut route);
        }
        Ok(route)
    }

    /// Registers the MCP server at `route` as connected, and returns the mode for its shim.
    pub(crate) fn register_shim(&self, route: &Route) -> ShimMode {
        self.lock_state().tools.register_server(format!("/{}{}", route.upstream, route.path()));
        if self.fork.is_some() { ShimMode::Fork } else { ShimMode::Replay }
    }

    pub(crate) async fn handle_control_request(
        &self,
        route: &Route,
        head: &mut Parts,
        body: Body,
    ) -> Result<Response<Body>, ProxyError> {
        let body = self.read_request_body(route, head, body).await?;
        self.lock_state().handle_control_request(&head.method, route.path(), &body)
    }

    /// Serves a request for an upstream or an MCP server from the cassette, or forwards or rejects it.
    pub(crate) async fn handle_request(
        &self,
        route: Route,
        head: &mut Parts,
        body: Body,
    ) -> Result<Response<Body>, ProxyError> {
        let body = self.read_request_body(&route, head, body).await?;
        let live = build_live_recording(&route, head, body.clone());
        if let Some(request) = McpRequest::from_recording(&live) {
            self.lock_state().tools.register_server(request.server.clone());
            return Ok(self
                .handle_mcp_request(McpRequestContext { route, head, body, live, request })
                .await);
        }
        match (self.decide_request(&live), &self.fork) {
            (ReplayDecision::Serve(step), _) => Ok(self.serve_step(step, route, head, &body).await),
            (ReplayDecision::Forward, Some(fork)) => {
                Ok(fork.forward(route, head.clone(), body, &live).await)
            }
            (ReplayDecision::Forward, None) => Err(ProxyError::bad_request(
                "cannot forward the request to the provider: the replay is not a fork",
            )),
            (ReplayDecision::Reject(reason), _) => {
                Ok(ProxyError::bad_request(reason).to_response_for(&live.method, live.path()))
            }
        }
    }

    /// Reads the request body. Fails for a WebSocket upgrade, or if the cassette's exchanges were
    /// deleted from its source.
    async fn read_request_body(
        &self,
        route: &Route,
        head: &mut Parts,
        body: Body,
    ) -> Result<Bytes, ProxyError> {
        if Handshake::from_request(route, head)?.is_some() {
            return Err(ProxyError::bad_request(self.lock_state().reject_websocket()));
        }
        let body = body::read_to_end(body, MAX_BODY_BYTES).await.map_err(|_| {
            let message = "the replayed request's body is incomplete or exceeds 64 MiB";
            ProxyError::new(StatusCode::PAYLOAD_TOO_LARGE, message)
        })?;
        // The source is checked after the body is read, because a deletion can occur during a slow
        // upload.
        if let Some(source) = &self.source {
            source.check_cassette_availability().await?;
        }
        Ok(body)
    }

    async fn serve_step(
        &self,
        step: usize,
        route: Route,
        head: &Parts,
        body: &[u8],
    ) -> Response<Body> {
        let recording = self.cassette.get_partial_recording(step);
        let capture =
            self.fork.as_ref().map(|fork| fork.start_capture(route, head, body, recording));
        let finished = self.lock_state().matcher.index.replies[step].finished;
        let (cassette, sequencer) = (self.cassette.clone(), self.sequencer.clone());
        let writer = ResponseWriter::new(cassette, sequencer, step, self.options.pace, finished);
        let response = capture_response(writer.into_response().await, capture);
        if recording.is_usage_injected {
            usage_injection::strip_usage_chunk(response)
        } else {
            response
        }
    }
}

/// Converts a live request to the form in which it would have been recorded.
fn build_live_recording(route: &Route, head: &Parts, body: Bytes) -> Recording {
    let mut live = Recording {
        id: Id::now(),
        upstream: RecordedUpstream { name: route.upstream.clone(), ..RecordedUpstream::default() },
        method: head.method.to_string(),
        target: route.target.clone(),
        request: HttpMessage { body, ..capture::headers_to_message(&head.headers) },
        ..Recording::default()
    };
    live.sanitize();
    live
}
