//! The proxy's endpoint that receives finished recordings from an MCP shim.

use blackreel_protocol::RecordingExt;
use blackreel_protocol::mcp::STDIO;
use blackreel_schemas::recording::{MAX_BODY_BYTES, RecordedUpstream};
use blackreel_schemas::{Id, Recording};
use http::{Method, Response, StatusCode};
use jiff::Timestamp;
use prost::Message;

use super::ShimMode;
use crate::body::{self, Body};
use crate::capture::Recorder;
use crate::{ProxyError, Route};

/// The maximum size of an encoded recording: two bodies and their chunk timestamps.
const MAX_RECORDING_BYTES: usize = 3 * MAX_BODY_BYTES;
const MAX_NAME_CHARS: usize = 100;

pub(crate) async fn handle_request(
    route: Route,
    method: &Method,
    body: Body,
    recorder: &Recorder,
) -> Result<Response<Body>, ProxyError> {
    match *method {
        Method::OPTIONS => return Ok(ShimMode::Record.into_response()),
        Method::PUT => {}
        _ => return Err(build_invalid_request_error()),
    }
    let bytes = body::read_to_end(body, MAX_RECORDING_BYTES)
        .await
        .map_err(|_| build_invalid_request_error())?;
    let submitted = Recording::decode(bytes).map_err(|_| build_invalid_request_error())?;
    // The port is unauthenticated, so the sender cannot set the id or any field that affects cost.
    let provider = submitted.upstream.provider.chars().take(MAX_NAME_CHARS).collect();
    let recording = Recording {
        id: Id::from_timestamp(submitted.id.to_timestamp().min(Timestamp::now())),
        upstream: RecordedUpstream { name: STDIO.to_owned(), url: String::new(), provider },
        target: route.target,
        labels: route.labels,
        origin: recorder.origin.into(),
        ..submitted
    };
    let has_consistent_chunks = recording.chunk_ends.len() == recording.chunk_micros.len()
        && recording.chunk_ends.last().map_or(0, |&end| end as usize)
            == recording.response.body.len();
    if !has_consistent_chunks || !recording.may_be_mcp() {
        return Err(build_invalid_request_error());
    }
    recorder.stats.record_start();
    recorder.sink.submit(recording.into());
    Ok(body::build_empty_response(StatusCode::ACCEPTED))
}

pub(crate) fn build_invalid_request_error() -> ProxyError {
    ProxyError::bad_request(format!("/{STDIO} accepts only requests from `blackreel mcp`"))
}
