//! The Anthropic Messages dialect, including its Vertex variant.

mod message;
mod stream;
mod usage;

use blackreel_schemas::Recording;
use blackreel_schemas::item::{Content, Item, Role};
use serde_json::{Value, json};

use self::message::{parse_contents, parse_definition, parse_message};
use super::request::parse_model_from_path;
use super::{Dialect, Operation, Reply, RequestOptions};
use crate::framing::sse::StreamEvent;
use crate::json::LenientValue;
use crate::storage::body_split::RequestMembers;

pub(super) struct Anthropic;

impl Dialect for Anthropic {
    fn name(&self) -> &'static str {
        "anthropic"
    }

    fn classify_request(&self, method: &str, path: &str) -> Option<Operation> {
        let on_vertex = path.contains("/publishers/anthropic/")
            && (path.ends_with(":rawPredict") || path.ends_with(":streamRawPredict"));
        match method {
            "POST" if on_vertex && path.contains("/count-tokens:") => Some(Operation::Side),
            "POST" if on_vertex => Some(Operation::Generate),
            // A bare `/messages` occurs when the base URL ends in `/v1`.
            "POST" if path.ends_with("/v1/messages") || path == "/messages" => {
                Some(Operation::Generate)
            }
            "POST" if path.ends_with("/messages/count_tokens") => Some(Operation::Side),
            "HEAD" if path.ends_with("/api/hello") => Some(Operation::Side),
            _ => None,
        }
    }

    fn get_prompt_fields(&self) -> &'static [&'static str] {
        &["tools", "system", "messages"]
    }

    fn parse_items(&self, field: &str, value: &Value) -> Vec<Item> {
        let (role, contents) = match (field, value["role"].str_or_empty()) {
            ("tools", _) => {
                (Role::System, value.array_or_empty().iter().map(parse_definition).collect())
            }
            ("system", _) => (Role::System, parse_contents(value)),
            (_, "system") => (Role::System, parse_contents(&value["content"])),
            (_, "assistant") => (Role::Assistant, parse_contents(&value["content"])),
            _ => (Role::User, parse_contents(&value["content"])),
        };
        let get_role = |content: &Content| match role {
            Role::User if is_system_reminder(content) => Role::System,
            _ => role,
        };
        contents.into_iter().map(|content| Item { role: get_role(&content), content }).collect()
    }

    fn parse_options(&self, recording: &Recording, members: &RequestMembers<'_>) -> RequestOptions {
        let choice = members.get("tool_choice");
        let is_forced = matches!(choice["type"].str_or_empty(), "any" | "tool");
        RequestOptions {
            model: parse_model_from_path(recording.path())
                .unwrap_or_else(|| members.get("model").to_text()),
            stream: members.get("stream") == true,
            previous_response: members.get("thread")["previous_message_id"].to_text(),
            inherits_static_prefix: true,
            user: members.get("metadata")["user_id"].to_text(),
            forced_tool: is_forced.then(|| choice["name"].to_text()),
            ..RequestOptions::default()
        }
    }

    fn parse_unary_reply(&self, message: &Value) -> Reply {
        parse_message(message)
    }

    fn parse_streamed_reply(&self, events: &mut dyn Iterator<Item = StreamEvent<'_>>) -> Reply {
        stream::assemble_reply(events)
    }

    fn build_error_body(&self, status: u16, message: &str) -> Value {
        let kind = if status < 500 { "invalid_request_error" } else { "api_error" };
        json!({"type": "error", "error": {"type": kind, "message": message}})
    }
}

/// Whether `content` is a notice that Claude Code inserts as user text, such as a sub-agent's exit.
fn is_system_reminder(content: &Content) -> bool {
    matches!(content, Content::Text(text)
        if text.starts_with("<system-reminder>") && text.trim_end().ends_with("</system-reminder>"))
}
