//! Groups the lines of a stdio connection into exchanges, in streamable HTTP format.
//!
//! A response contains its request's progress notifications and result, and any other server
//! message sent while that request was the newest pending one. A server message sent while no
//! request is pending becomes a separate `GET` exchange.

use blackreel_protocol::mcp::{self, ACCEPT, EVENT_STREAM, McpMessageKind, SESSION_HEADER};
use blackreel_schemas::recording::{Header, MAX_BODY_BYTES, Termination};
use blackreel_schemas::{Id, Recording};
use bytes::Bytes;
use jiff::Timestamp;
use serde_json::Value;

use super::ServerIdentity;

pub(super) struct ExchangeAssembler {
    identity: ServerIdentity,
    pending: Vec<PendingMcpExchange>,
    is_client_connected: bool,
}

struct PendingMcpExchange {
    recording: Recording,
    id: Value,
    progress_token: Value,
    events: Vec<u8>,
}

impl ExchangeAssembler {
    pub fn new(identity: ServerIdentity) -> Self {
        Self { identity, pending: Vec::new(), is_client_connected: true }
    }

    /// Processes a `line` from the client, and returns the exchange that it completes, if any.
    pub fn handle_client_line(&mut self, line: &[u8]) -> Option<Recording> {
        let message = mcp::parse_message(line)?;
        let mut pending = self.start_exchange("POST", line.trim_ascii());
        match McpMessageKind::from_message(&message) {
            McpMessageKind::Notification => {
                let pending = self.take_pending(get_cancelled_id(&message)?)?;
                Some(self.finish_exchange(
                    pending,
                    Termination::ClientDisconnected,
                    "the client cancelled the request",
                ))
            }
            McpMessageKind::Response => {
                pending.recording.status = 202;
                Some(Recording {
                    duration_micros: 0,
                    ..self.finish_exchange(pending, Termination::Complete, "")
                })
            }
            _ => {
                pending.id = message["id"].clone();
                pending.progress_token = message["params"]["_meta"]["progressToken"].clone();
                self.pending.push(pending);
                None
            }
        }
    }

    pub fn handle_server_line(&mut self, line: &[u8]) -> Option<Recording> {
        let message = mcp::parse_message(line)?;
        let token = &message["params"]["progressToken"];
        let mut pending = if McpMessageKind::from_message(&message) == McpMessageKind::Response {
            let name = mcp::McpResponse::get_server_name(&message["result"]).map(String::from);
            self.identity.name = self.identity.name.take().or(name);
            self.take_pending(&message["id"])?
        } else if let Some(pending) = self
            .pending
            .iter_mut()
            .max_by_key(|pending| !token.is_null() && pending.progress_token == *token)
        {
            pending.append_event(line);
            return None;
        } else {
            self.start_exchange("GET", b"")
        };
        pending.append_event(line);
        Some(self.finish_exchange(pending, Termination::Complete, ""))
    }

    pub fn mark_client_disconnected(&mut self) {
        self.is_client_connected = false;
    }

    /// Finishes the pending requests, which will receive no response.
    pub fn close(&mut self) -> Vec<Recording> {
        let (termination, failure) = match self.is_client_connected {
            true => (Termination::UpstreamAborted, "the server exited"),
            false => (Termination::ClientDisconnected, "the client disconnected"),
        };
        let pending = std::mem::take(&mut self.pending).into_iter();
        pending.map(|pending| self.finish_exchange(pending, termination, failure)).collect()
    }

    fn start_exchange(&self, method: &str, body: &[u8]) -> PendingMcpExchange {
        let mut recording =
            Recording { id: Id::now(), method: method.into(), status: 200, ..Recording::default() };
        recording.request.headers = vec![
            Header::new("accept", ACCEPT),
            Header::new(SESSION_HEADER, &self.identity.session),
        ];
        recording.request.is_truncated = body.len() > MAX_BODY_BYTES;
        recording.request.body = Bytes::copy_from_slice(&body[..body.len().min(MAX_BODY_BYTES)]);
        recording.response.headers = vec![Header::new("content-type", EVENT_STREAM)];
        PendingMcpExchange {
            recording,
            id: Value::Null,
            progress_token: Value::Null,
            events: Vec::new(),
        }
    }

    fn take_pending(&mut self, id: &Value) -> Option<PendingMcpExchange> {
        Some(self.pending.remove(self.pending.iter().position(|pending| pending.id == *id)?))
    }

    fn finish_exchange(
        &self,
        pending: PendingMcpExchange,
        termination: Termination,
        failure: &str,
    ) -> Recording {
        let mut recording =
            Recording { duration_micros: pending.elapsed_micros(), ..pending.recording };
        recording.response.body = pending.events.into();
        recording.set_ending(termination);
        recording.failure = failure.to_owned();
        recording
            .upstream
            .provider
            .clone_from(self.identity.name.as_ref().unwrap_or(&self.identity.key));
        recording
    }
}

impl PendingMcpExchange {
    fn append_event(&mut self, line: &[u8]) {
        let event = mcp::encode_event(line.trim_ascii());
        self.recording.response.is_truncated |= self.events.len() + event.len() > MAX_BODY_BYTES;
        if !self.recording.response.is_truncated {
            self.events.extend(event);
            self.recording.chunk_ends.push(self.events.len() as u32);
            self.recording.chunk_micros.push(self.elapsed_micros());
        }
    }

    /// Uses the same clock as ids, so that a replay can order this exchange among others.
    fn elapsed_micros(&self) -> u64 {
        (Timestamp::now().as_microsecond() - self.recording.id.to_micros()).max(0).unsigned_abs()
    }
}

/// The id of the request that a message cancels.
pub(super) fn get_cancelled_id(message: &Value) -> Option<&Value> {
    (message["method"] == "notifications/cancelled").then(|| &message["params"]["requestId"])
}
