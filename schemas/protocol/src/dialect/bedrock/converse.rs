//! The Bedrock Converse dialect. A content block is an object with one member, whose name is the
//! block's kind.

use blackreel_schemas::Recording;
use blackreel_schemas::item::{Content, Definition, Item, Role};
use serde_json::Value;

use super::message::{self, parse_contents};
use super::stream;
use crate::dialect::{Dialect, Operation, Reply, RequestOptions};
use crate::framing::sse::StreamEvent;
use crate::json::{JsonCursor, LenientValue, first_non_null, parse};
use crate::storage::body_split::RequestMembers;

pub(in crate::dialect) struct Converse;

impl Dialect for Converse {
    fn name(&self) -> &'static str {
        "bedrock-converse"
    }

    fn classify_request(&self, method: &str, path: &str) -> Option<Operation> {
        match super::parse_action(method, path)? {
            "converse" | "converse-stream" => Some(Operation::Generate),
            "count-tokens" => Some(Operation::Side),
            _ => None,
        }
    }

    fn get_prompt_fields(&self) -> &'static [&'static str] {
        &["toolConfig", "system", "messages"]
    }

    fn parse_items(&self, field: &str, value: &Value) -> Vec<Item> {
        match (field, value["role"].str_or_empty()) {
            ("toolConfig", _) => Role::System
                .build_items(value["tools"].array_or_empty().iter().filter_map(parse_definition)),
            ("system", _) => Role::System.build_items(parse_contents(value)),
            (_, "system") => Role::System.build_items(parse_contents(&value["content"])),
            (_, "assistant") => Role::Assistant.build_items(parse_contents(&value["content"])),
            _ => Role::User.build_items(parse_contents(&value["content"])),
        }
    }

    fn parse_options(&self, recording: &Recording, _: &RequestMembers<'_>) -> RequestOptions {
        RequestOptions {
            forced_tool: parse_forced_tool(&recording.request.body),
            ..super::parse_options(recording)
        }
    }

    fn parse_unary_reply(&self, body: &Value) -> Reply {
        message::parse_reply(body)
    }

    fn parse_streamed_reply(&self, events: &mut dyn Iterator<Item = StreamEvent<'_>>) -> Reply {
        stream::assemble_reply(events)
    }

    fn build_error_body(&self, _: u16, message: &str) -> Value {
        super::build_error_body(message)
    }
}

/// Parses `toolConfig.toolChoice` directly from `request`, because `toolConfig` is otherwise parsed
/// only when it changes.
fn parse_forced_tool(request: &[u8]) -> Option<String> {
    memchr::memmem::find(request, b"\"toolChoice\"")?;
    let member = |json, name| Some(JsonCursor::iter_members(json).find(|(key, _)| *key == name)?.1);
    let choice: Value = parse(member(member(request, "toolConfig")?, "toolChoice")?)?;
    (choice["any"].is_object() || choice["tool"].is_object())
        .then(|| choice["tool"]["name"].to_text())
}

fn parse_definition(tool: &Value) -> Option<Content> {
    let spec = first_non_null([&tool["toolSpec"], &tool["systemTool"]]);
    Some(Content::Definition(Definition {
        name: spec["name"].as_str()?.to_owned(),
        description: spec["description"].to_text(),
        schema: spec["inputSchema"]["json"].clone(),
        built_in: tool["toolSpec"].is_null(),
        deferred: false,
    }))
}
