//! The Bedrock Invoke dialect, whose bodies use the model vendor's format.
//!
//! The path does not always identify the vendor, because an inference profile omits the model. The
//! format is therefore detected from the structure of each body.

use blackreel_schemas::Recording;
use blackreel_schemas::item::{Content, Item, Role};
use serde_json::Value;

use super::Converse;
use super::usage::{parse_header_usage, parse_usage};
use crate::dialect::anthropic::Anthropic;
use crate::dialect::chat::Chat;
use crate::dialect::reply::set_if_non_empty;
use crate::dialect::{Dialect, Operation, ProviderError, Reply, RequestOptions, decoder};
use crate::framing::sse::StreamEvent;
use crate::json::{LenientValue, first_non_null, parse};
use crate::storage::body_split::RequestMembers;

pub(in crate::dialect) struct Invoke;

impl Dialect for Invoke {
    fn name(&self) -> &'static str {
        "bedrock-invoke"
    }

    fn classify_request(&self, method: &str, path: &str) -> Option<Operation> {
        let action = super::parse_action(method, path)?;
        matches!(action, "invoke" | "invoke-with-response-stream").then_some(Operation::Generate)
    }

    fn get_prompt_fields(&self) -> &'static [&'static str] {
        &["tools", "toolConfig", "system", "prompt", "inputText", "message", "messages"]
    }

    fn parse_items(&self, field: &str, value: &Value) -> Vec<Item> {
        let first = &first_non_null([&value["content"], value])[0];
        let is_chat = value["role"] == "tool"
            || value["tool_calls"].is_array()
            || first["function"].is_object();
        match field {
            "prompt" | "inputText" | "message" => {
                Role::User.build_items(Content::from_text(value.str_or_empty()))
            }
            "toolConfig" => Converse.parse_items(field, value),
            _ if is_chat => Chat.parse_items(field, value),
            "system" | "messages" if first.is_object() && first["type"].is_null() => {
                Converse.parse_items(field, value)
            }
            _ => Anthropic.parse_items(field, value),
        }
    }

    fn parse_options(&self, recording: &Recording, members: &RequestMembers<'_>) -> RequestOptions {
        let RequestOptions { model, stream, .. } = super::parse_options(recording);
        RequestOptions { model, stream, ..Anthropic.parse_options(recording, members) }
    }

    fn parse_response(&self, recording: &Recording) -> Reply {
        let reply = decoder::parse_body(self, &recording.response.body);
        let usage = reply.usage.or_else(|| parse_header_usage(&recording.response));
        Reply { usage, ..reply }
    }

    fn parse_unary_reply(&self, body: &Value) -> Reply {
        match detect_format(body) {
            Some(format) => format.parse_unary_reply(body),
            None => Reply { finished: true, ..parse_text_completion([(body.clone(), None)]) },
        }
    }

    fn parse_streamed_reply(&self, events: &mut dyn Iterator<Item = StreamEvent<'_>>) -> Reply {
        let events: Vec<StreamEvent<'_>> = events.collect();
        let chunk = |event: &StreamEvent<'_>| parse::<Value>(&event.data).unwrap_or_default();
        let [first, last] = [events.first(), events.last()]
            .map(|boundary_event| boundary_event.map_or_default(chunk));
        let reply = match detect_format(&first) {
            Some(format) => format.parse_streamed_reply(&mut events.into_iter()),
            None => {
                parse_text_completion(events.iter().map(|event| (chunk(event), Some(event.end))))
            }
        };
        // Bedrock adds its token counts to the last event in every format.
        let bedrock_usage = parse_usage(&last["amazon-bedrock-invocationMetrics"]);
        let finished = reply.finished || bedrock_usage.is_some();
        Reply { finished, usage: reply.usage.or(bedrock_usage), ..reply }
    }

    fn build_error_body(&self, _: u16, message: &str) -> Value {
        super::build_error_body(message)
    }
}

/// Detects the format of a non-streamed `body`, or of a stream's first event.
fn detect_format(body: &Value) -> Option<&'static dyn Dialect> {
    if matches!(body["type"].str_or_empty(), "message" | "message_start") {
        Some(&Anthropic)
    } else if body["output"].is_object() || body["messageStart"].is_object() {
        Some(&Converse)
    } else if body["choices"].is_array() {
        Some(&Chat)
    } else {
        None
    }
}

/// Parses `chunks` from text-completion models: Titan, Llama, Mistral, Command and early Claude.
fn parse_text_completion(chunks: impl IntoIterator<Item = (Value, Option<usize>)>) -> Reply {
    let (mut reply, mut text) = (Reply::default(), String::new());
    for (chunk, end) in chunks {
        let first_outputs = ["results", "outputs", "generations"].map(|name| &chunk[name][0]);
        let output = first_non_null(first_outputs.into_iter().chain([&chunk]));
        let find_member = |names: &[&str]| first_non_null(names.iter().map(|name| &output[name]));
        text.push_str(
            find_member(&["outputText", "generation", "completion", "text"]).str_or_empty(),
        );
        let reason = find_member(&["completionReason", "stop_reason", "finish_reason"]);
        set_if_non_empty(&mut reply.stop_reason, reason);
        reply.error = reply.error.or_else(|| ProviderError::new(&chunk["error"]));
        reply.first_token_end = reply.first_token_end.or(end.filter(|_| !text.is_empty()));
    }
    Reply {
        items: Role::Assistant.build_items(Content::from_text(&text)),
        truncated: matches!(&*reply.stop_reason.to_ascii_lowercase(), "length" | "max_tokens"),
        ..reply
    }
}
