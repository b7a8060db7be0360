//! Records each response on a Responses socket as the equivalent streamed `POST`: the app's message
//! is the request, and each provider message is one event.
//!
//! A socket multiplexes streams, each of which responds to its requests in order. A response
//! started by steering has no request, so the steering message is recorded as its request.

use std::collections::{HashMap, VecDeque};

use blackreel_protocol::json::{JsonCursor, LenientValue, parse};
use blackreel_schemas::recording::{Header, Termination};
use bytes::Bytes;
use serde::Deserialize;
use serde_json::Value;

use super::messages::{MessageDecoder, Peer};
use crate::capture::{Capture, CaptureTemplate};

pub(super) struct ResponsesRecorder {
    template: CaptureTemplate,
    app_decoder: MessageDecoder,
    upstream_decoder: MessageDecoder,
    /// The state of each stream that has an exchange in progress, by `stream_id`.
    streams: HashMap<String, StreamState>,
    /// The latest steering message, by the response that it steers.
    steering_messages: HashMap<String, Bytes>,
}

#[derive(Default)]
struct StreamState {
    /// Requests without a response yet, each with its `previous_response_id`.
    pending: VecDeque<(String, Capture)>,
    active: Option<Capture>,
    /// An error event may terminate the response or refer to another message; the next message
    /// disambiguates.
    last_event_was_error: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct MessageEnvelope {
    r#type: Value,
    stream_id: Value,
    previous_response_id: Value,
    status: Value,
}

impl ResponsesRecorder {
    pub fn new(template: CaptureTemplate) -> Self {
        Self {
            template,
            app_decoder: MessageDecoder::new(Peer::App),
            upstream_decoder: MessageDecoder::new(Peer::Upstream),
            streams: HashMap::new(),
            steering_messages: HashMap::new(),
        }
    }

    pub fn process_bytes(&mut self, peer: Peer, bytes: &[u8]) {
        match peer {
            Peer::App => {
                self.app_decoder.decode(bytes).into_iter().for_each(|it| self.handle_request(it))
            }
            Peer::Upstream => {
                self.upstream_decoder.decode(bytes).iter().for_each(|it| self.handle_event(it))
            }
        }
        // If the app closed first, dropping a capture records a client disconnect.
        if self.upstream_decoder.has_ended() && !self.app_decoder.has_ended() {
            for stream in std::mem::take(&mut self.streams).into_values() {
                let pending = stream.pending.into_iter().map(|(_, capture)| capture);
                for mut capture in stream.active.into_iter().chain(pending) {
                    capture.set_failure(Termination::UpstreamAborted, "the WebSocket closed");
                }
            }
        }
    }

    fn handle_request(&mut self, message: Bytes) {
        let envelope = parse::<MessageEnvelope>(&message).unwrap_or_default();
        let previous_id = envelope.previous_response_id.to_text();
        match envelope.r#type.str_or_empty() {
            "response.create" => {
                let stream = self.streams.entry(envelope.stream_id.to_text()).or_default();
                if stream.last_event_was_error {
                    stream.finish_response();
                }
                stream.pending.push_back((previous_id, self.template.start_post_capture(&message)));
            }
            "response.steer" => drop(self.steering_messages.insert(previous_id, message)),
            _ => {}
        }
    }

    fn handle_event(&mut self, message: &[u8]) {
        let envelope = parse::<MessageEnvelope>(message).unwrap_or_default();
        let (kind, stream_id) = (envelope.r#type.str_or_empty(), envelope.stream_id.to_text());
        let mut stream = self.streams.remove(&stream_id).unwrap_or_default();
        let is_last =
            matches!(kind, "response.completed" | "response.incomplete" | "response.failed");
        if kind == "response.created" || (is_last && stream.active.is_none()) {
            self.start_response(&mut stream, message);
        }
        match &mut stream.active {
            Some(capture) => {
                capture.record_response_chunk(&to_sse_event(message));
                stream.last_event_was_error = kind == "error";
            }
            None if kind == "error" => stream.record_error_response(&envelope, message),
            None => {}
        }
        if is_last {
            stream.finish_response();
        }
        if stream.active.is_some() || !stream.pending.is_empty() {
            self.streams.insert(stream_id, stream);
        }
    }

    fn start_response(&mut self, stream: &mut StreamState, event: &[u8]) {
        stream.finish_response();
        let response = JsonCursor::iter_members(event).find(|(name, _)| *name == "response");
        let response =
            response.and_then(|(_, json)| parse::<MessageEnvelope>(json)).unwrap_or_default();
        let previous_id = response.previous_response_id.str_or_empty();
        let is_requested = stream
            .pending
            .front()
            .is_some_and(|(pending_previous_id, _)| pending_previous_id == previous_id);
        let mut capture = match self.steering_messages.remove(previous_id) {
            Some(steering) if !is_requested => self.template.start_post_capture(&steering),
            _ => stream
                .pending
                .pop_front()
                .map_or_else(|| self.template.start_post_capture(b"{}"), |(_, it)| it),
        };
        capture.record_response_head(200, vec![Header::new("content-type", "text/event-stream")]);
        stream.active = Some(capture);
    }
}

impl StreamState {
    fn finish_response(&mut self) {
        self.last_event_was_error = false;
        if let Some(capture) = self.active.take() {
            capture.finish();
        }
    }

    /// Records `error` as the response to the oldest pending request.
    fn record_error_response(&mut self, envelope: &MessageEnvelope, error: &[u8]) {
        let Some((_, mut capture)) = self.pending.pop_front() else { return };
        let status = envelope.status.as_u64().and_then(|status| status.try_into().ok());
        let headers = vec![Header::new("content-type", "application/json")];
        capture
            .record_response_head(status.filter(|status| *status >= 400).unwrap_or(400), headers);
        capture.record_response_chunk(error);
        capture.finish();
    }
}

/// Formats `message` as a server-sent event. Line breaks become spaces: they are whitespace in JSON
/// but delimiters in an event stream.
fn to_sse_event(message: &[u8]) -> Vec<u8> {
    let line = message.iter().map(|&byte| if matches!(byte, b'\r' | b'\n') { b' ' } else { byte });
    b"data: ".iter().copied().chain(line).chain(*b"\n\n").collect()
}
