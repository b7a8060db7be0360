//! The Model Context Protocol, before and since its revision of 2026-07-28.
//!
//! An exchange is one client message and the server's messages in response. The shim records stdio
//! in the format of streamable HTTP, so both transports are parsed identically. A server may use
//! any path, so MCP is not a [`Dialect`](crate::dialect::Dialect).

use std::borrow::Cow;

use blackreel_schemas::Recording;
use serde_json::Value;

use crate::dialect::detect_dialect;
use crate::framing::sse;
use crate::json::{JsonCursor, LenientValue, canonicalize, first_non_null, is_superset_of, parse};

/// The upstream name recorded for every server behind the shim.
pub const STDIO: &str = "stdio";
pub const SESSION_HEADER: &str = "mcp-session-id";
pub const EVENT_STREAM: &str = "text/event-stream";
/// The required `accept` header value. In older revisions, only this header identifies the first
/// request as MCP.
pub const ACCEPT: &str = "application/json, text/event-stream";

/// A message from a client.
#[derive(Clone, Debug, PartialEq)]
pub struct McpRequest {
    /// The upstream's name and the path.
    pub server: String,
    pub kind: McpMessageKind,
    /// The JSON-RPC method, or else the HTTP method.
    pub method: String,
    /// The JSON-RPC message; null for a GET or DELETE request, which has no body.
    pub message: Value,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum McpMessageKind {
    /// Runs a tool.
    Call,
    /// Fetches a resource, a prompt or a task.
    Read,
    /// Responds to a request from the server.
    Response,
    /// Opens a session, or lists the server's tools, resources or prompts.
    Setup,
    /// Subscribes to server-initiated messages.
    Listen,
    /// Requires no response.
    Notification,
}

/// The server's final response to a request.
#[derive(Clone, Debug, PartialEq)]
pub struct McpResponse {
    pub result: Value,
    /// A protocol error, or the text of a tool that failed.
    pub error: Option<String>,
    /// The offset in the body just past this message.
    pub end: usize,
}

impl McpMessageKind {
    pub fn from_message(message: &Value) -> Self {
        match message["method"].str_or_empty() {
            "" => Self::Response,
            _ if message["id"].is_null() => Self::Notification,
            "tools/call" => Self::Call,
            "subscriptions/listen" => Self::Listen,
            "initialize" | "server/discover" | "ping" | "logging/setLevel" => Self::Setup,
            method if method.ends_with("/list") || method.ends_with("subscribe") => Self::Setup,
            _ => Self::Read,
        }
    }

    /// Whether this is session management, whose frequency and timing are independent of the run.
    pub fn is_session_management(self) -> bool {
        matches!(self, Self::Setup | Self::Listen | Self::Notification)
    }
}

impl McpRequest {
    pub fn from_recording(recording: &Recording) -> Option<Self> {
        Self::from_recording_and_body(recording, &recording.request.body)
    }

    /// Parses a `recording` whose request `body` is stored separately.
    pub fn from_recording_and_body(recording: &Recording, body: &[u8]) -> Option<Self> {
        let (kind, message) = match has_request_head(recording).then_some(&*recording.method)? {
            "GET" => (McpMessageKind::Listen, Value::Null),
            "DELETE" => (McpMessageKind::Notification, Value::Null),
            _ => parse_message(body)
                .map(|message| (McpMessageKind::from_message(&message), message))?,
        };
        Some(Self {
            server: format!("/{}{}", recording.upstream.name, recording.path()),
            method: message["method"].as_str().unwrap_or(&recording.method).to_owned(),
            kind,
            message,
        })
    }

    /// Returns the name of the called tool, if this is a tool call.
    pub fn get_tool_name(&self) -> Option<&str> {
        (self.kind == McpMessageKind::Call).then(|| self.message["params"]["name"].str_or_empty())
    }

    pub fn canonicalize_arguments(&self) -> Value {
        match &self.message["params"]["arguments"] {
            Value::Null => Value::Object(Default::default()),
            arguments => canonicalize(arguments.clone()),
        }
    }

    /// Whether this request calls the tool that is exposed to the model as `name`. Clients prefix
    /// the server's name, and replace characters that providers reject in tool names.
    pub fn matches_tool_name(&self, name: &str) -> bool {
        let normalize =
            |name: &str| format!("_{}", name.replace(|c: char| !c.is_alphanumeric(), "_"));
        self.get_tool_name().is_some_and(|tool| normalize(name).ends_with(&normalize(tool)))
    }

    /// Whether this request calls the tool `name` with a superset of `model_arguments`.
    pub fn matches_call(&self, name: &str, model_arguments: &Value) -> bool {
        self.matches_tool_name(name)
            && is_superset_of(&self.canonicalize_arguments(), model_arguments)
    }

    /// The id of the model's call, which only Claude Code forwards.
    pub fn get_call_id(&self) -> Option<&str> {
        self.message["params"]["_meta"]["claudecode/toolUseId"].as_str()
    }

    pub fn get_progress_token(&self) -> &Value {
        &self.message["params"]["_meta"]["progressToken"]
    }

    /// Returns the `params`, `result` or `error` member, without ids and per-request metadata.
    pub fn extract_payload(&self) -> Value {
        let members = ["params", "result", "error"].map(|name| &self.message[name]);
        let mut payload = first_non_null(members).clone();
        if let Some(members) = payload.as_object_mut() {
            members.shift_remove("_meta");
        }
        payload
    }

    /// Parses the final response in `recording`. Returns `None` if there is no response, or the
    /// request requires none.
    pub fn parse_response(&self, recording: &Recording) -> Option<McpResponse> {
        const MAX_ERROR_CHARS: usize = 2000;
        let (json, end) = split_messages(&recording.response.body).filter(is_response).last()?;
        let mut message = parse_message(&json)?;
        let result = message["result"].take();
        let error = match &message["error"] {
            Value::Null if result["isError"] != true => None,
            Value::Null => Some(result["content"][0]["text"].as_str().unwrap_or("the tool failed")),
            error => Some(error["message"].as_str().unwrap_or("the server refused the request")),
        };
        let error = error.map(|text| text.chars().take(MAX_ERROR_CHARS).collect());
        Some(McpResponse { result, error, end })
    }

    /// Rewrites `json`, a server message for the request `recorded`, to use this request's ids.
    pub fn rewrite_request_ids(&self, recorded: &Self, json: &[u8]) -> Vec<u8> {
        const SUBSCRIPTION: &str = "io.modelcontextprotocol/subscriptionId";
        let ids = [&recorded.message["id"], &self.message["id"]];
        let (path, [old, new]): (&[&str], _) = match find_member(json, &["method"]) {
            None => (&["id"], ids),
            Some(_) if self.kind == McpMessageKind::Listen => {
                (&["params", "_meta", SUBSCRIPTION], ids)
            }
            Some(_) => (
                &["params", "progressToken"],
                [recorded.get_progress_token(), self.get_progress_token()],
            ),
        };
        match find_member(json, path).filter(|value| parse::<Value>(value).as_ref() == Some(old)) {
            Some(value)
                if !new.is_null()
                    && let Some(old) = json.subslice_range(value) =>
            {
                [&json[..old.start], new.to_string().as_bytes(), &json[old.end..]].concat()
            }
            _ => json.to_vec(),
        }
    }
}

impl McpResponse {
    /// Whether `result` is the final result; false if the server requires more input or has started
    /// a task.
    pub fn is_final(&self) -> bool {
        matches!(self.result["resultType"].str_or_empty(), "" | "complete") && !self.is_task()
    }

    pub fn is_task(&self) -> bool {
        self.result["resultType"] == "task" || self.result["task"].is_object()
    }

    /// Returns the server's self-reported name in `result`.
    pub fn get_server_name(result: &Value) -> Option<&str> {
        let newer = &result["_meta"]["io.modelcontextprotocol/serverInfo"];
        result["serverInfo"]["name"].as_str().or(newer["name"].as_str())
    }

    /// The tool names in a `tools/list` result.
    pub fn iter_tool_names(&self) -> impl Iterator<Item = &str> {
        self.result["tools"].array_or_empty().iter().filter_map(|tool| tool["name"].as_str())
    }
}

/// Whether the method and headers of `recording` are those of an MCP request.
pub(crate) fn has_request_head(recording: &Recording) -> bool {
    let accepts = |kind| {
        recording
            .request
            .get_header("accept")
            .is_some_and(|accept_header| accept_header.contains(kind))
    };
    let has_mcp_header =
        recording.request.headers.iter().any(|header| header.name.starts_with("mcp-"));
    let is_match = match &*recording.method {
        "POST" => has_mcp_header || (accepts(EVENT_STREAM) && accepts("application/json")),
        "GET" => has_mcp_header && accepts(EVENT_STREAM),
        "DELETE" => has_mcp_header,
        _ => false,
    };
    is_match && detect_dialect(&recording.method, recording.path()).is_none()
}

/// Parses one JSON-RPC message.
pub fn parse_message(json: &[u8]) -> Option<Value> {
    parse(json).filter(|message: &Value| message["jsonrpc"] == "2.0")
}

/// Splits a response `body` into messages, each with its end offset.
pub fn split_messages(body: &[u8]) -> impl Iterator<Item = (Cow<'_, [u8]>, usize)> {
    let is_stream = sse::is_stream(body);
    let events = is_stream.then(|| sse::parse_events(body)).into_iter().flatten();
    let single_message = (!is_stream).then_some((body.into(), body.len()));
    events
        .map(|event| (event.data, event.end))
        .chain(single_message)
        .filter(|(json, _)| !json.is_empty())
}

/// Returns the ids of the server-initiated requests in the response `body`.
pub fn list_server_request_ids(body: &[u8]) -> impl Iterator<Item = Value> {
    let server_messages = split_messages(body).filter(|entry| !is_response(entry));
    let ids = server_messages.filter_map(|(json, _)| Some(parse_message(&json)?["id"].take()));
    ids.filter(|id| !id.is_null())
}

/// Encodes the message `json` as one server-sent event.
pub fn encode_event(json: &[u8]) -> Vec<u8> {
    let single_line = json.iter().map(|&byte| if b"\r\n".contains(&byte) { b' ' } else { byte });
    b"data: ".iter().copied().chain(single_line).chain(*b"\n\n").collect()
}

fn is_response((json, _): &(Cow<'_, [u8]>, usize)) -> bool {
    find_member(json, &["method"]).is_none()
}

fn find_member<'a>(json: &'a [u8], path: &[&str]) -> Option<&'a [u8]> {
    path.iter().try_fold(json, |json, key| {
        JsonCursor::iter_members(json).find_map(|(name, value)| (name == *key).then_some(value))
    })
}

#[cfg(test)]
mod tests;
