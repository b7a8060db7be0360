//! Gemini's `generateContent` dialect: on the Gemini API, on Vertex, and inside Gemini CLI's
//! request wrapper.
//!
//! Requests may spell any member in camelCase or in snake_case.

mod partial_arguments;
mod parts;
mod response;

use blackreel_schemas::Recording;
use blackreel_schemas::item::{Content, Item, Role};
use serde_json::{Value, json};

pub(super) use self::parts::parse_signature;
use self::parts::{get_member, list_elements, parse_definitions, parse_part};
use self::response::ResponseAssembler;
use super::request::parse_model_from_path;
use super::{Dialect, Operation, Reply, RequestOptions};
use crate::framing::sse::StreamEvent;
use crate::json::{LenientValue, first_non_null, parse};
use crate::storage::body_split::RequestMembers;

pub(super) struct Gemini;

impl Dialect for Gemini {
    fn name(&self) -> &'static str {
        "gemini"
    }

    fn classify_request(&self, method: &str, path: &str) -> Option<Operation> {
        match (method, path.rsplit_once(':').map(|(_, action)| action)) {
            ("POST", Some("generateContent" | "streamGenerateContent")) => {
                Some(Operation::Generate)
            }
            (_, Some("countTokens" | "computeTokens")) => Some(Operation::Side),
            ("GET", None) if path.contains("/v1beta/models") => Some(Operation::Side),
            // All other endpoints of Gemini CLI's service are administrative.
            _ if path.contains("/v1internal:") => Some(Operation::Side),
            _ if path.contains("/v1beta/files") || path.contains("/upload/v1/files") => {
                Some(Operation::Side)
            }
            _ => None,
        }
    }

    fn get_prompt_fields(&self) -> &'static [&'static str] {
        &["tools", "systemInstruction", "system_instruction", "contents"]
    }

    fn parse_items(&self, field: &str, value: &Value) -> Vec<Item> {
        let role = match (field, value["role"].str_or_empty()) {
            ("contents", "model" | "assistant") => Role::Assistant,
            ("contents", _) => Role::User,
            _ => Role::System,
        };
        let contents: Vec<Content> = match (field, value) {
            ("tools", _) => list_elements(value).iter().flat_map(parse_definitions).collect(),
            (_, Value::String(text)) => Content::from_text(text).into_iter().collect(),
            _ => list_elements(&value["parts"]).iter().flat_map(parse_part).collect(),
        };
        role.build_items(contents)
    }

    fn parse_options(&self, recording: &Recording, members: &RequestMembers<'_>) -> RequestOptions {
        let configs = [members.get("toolConfig"), members.get("tool_config")];
        let calling_config = get_member(first_non_null(&configs), "functionCallingConfig");
        let is_forced = calling_config["mode"].str_or_empty().eq_ignore_ascii_case("any")
            || calling_config["mode"] == 2;
        RequestOptions {
            model: parse_model_from_path(recording.path())
                .unwrap_or_else(|| members.get("model").to_text()),
            stream: recording.path().ends_with(":streamGenerateContent"),
            forced_tool: is_forced.then(|| {
                match get_member(calling_config, "allowedFunctionNames").array_or_empty() {
                    [function_name] => function_name.to_text(),
                    _ => String::new(),
                }
            }),
            ..RequestOptions::default()
        }
    }

    fn parse_unary_reply(&self, body: &Value) -> Reply {
        let mut response = ResponseAssembler::default();
        response.add_chunk(body, None);
        let reply = response.into_reply();
        Reply { finished: reply.finished || body["candidates"].is_array(), ..reply }
    }

    fn parse_streamed_reply(&self, events: &mut dyn Iterator<Item = StreamEvent<'_>>) -> Reply {
        let mut response = ResponseAssembler::default();
        events.for_each(|event| {
            response.add_chunk(&parse(&event.data).unwrap_or_default(), Some(event.end));
        });
        response.into_reply()
    }

    fn build_error_body(&self, status: u16, message: &str) -> Value {
        let kind = if status < 500 { "INVALID_ARGUMENT" } else { "UNAVAILABLE" };
        json!({"error": {"code": status, "message": message, "status": kind}})
    }
}
