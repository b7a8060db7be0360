//! The protocol between the Vercel AI SDK and Vercel's AI Gateway.

mod metadata;
mod parts;
mod stream;

use blackreel_schemas::Recording;
use blackreel_schemas::item::{Item, Role};
use serde_json::Value;

pub(super) use self::metadata::apply_gateway_metadata;
use self::metadata::parse_metadata;
use self::parts::{parse_contents, parse_definition};
use super::{Dialect, Operation, Reply, RequestOptions, openai};
use crate::framing::sse::StreamEvent;
use crate::json::LenientValue;
use crate::storage::body_split::RequestMembers;

pub(super) struct Vercel;

impl Dialect for Vercel {
    fn name(&self) -> &'static str {
        "vercel"
    }

    fn classify_request(&self, method: &str, path: &str) -> Option<Operation> {
        const LOOKUP_PATHS: [&str; 4] =
            ["/ai/config", "/v1/credits", "/v1/generation", "/v1/report"];
        match method {
            "POST" if path.ends_with("/language-model") => Some(Operation::Generate),
            "GET" if LOOKUP_PATHS.iter().any(|suffix| path.ends_with(suffix)) => {
                Some(Operation::Side)
            }
            _ => None,
        }
    }

    fn get_prompt_fields(&self) -> &'static [&'static str] {
        &["tools", "prompt"]
    }

    fn parse_items(&self, field: &str, value: &Value) -> Vec<Item> {
        match field {
            "tools" => {
                Role::System.build_items(value.array_or_empty().iter().map(parse_definition))
            }
            _ => openai::parse_role(value).build_items(parse_contents(&value["content"])),
        }
    }

    fn parse_options(&self, recording: &Recording, members: &RequestMembers<'_>) -> RequestOptions {
        let header = |name| recording.request.get_header(name).unwrap_or_default();
        let choice = members.get("toolChoice");
        let is_forced = matches!(choice["type"].str_or_empty(), "required" | "tool");
        let providers = members.get("providerOptions");
        RequestOptions {
            model: header("ai-language-model-id").to_owned(),
            stream: header("ai-language-model-streaming") == "true",
            previous_response: providers["openai"]["previousResponseId"].to_text(),
            conversation: providers["openai"]["conversation"].to_text(),
            user: providers["gateway"]["user"].to_text(),
            forced_tool: is_forced.then(|| choice["toolName"].to_text()),
            ..RequestOptions::default()
        }
    }

    fn parse_unary_reply(&self, body: &Value) -> Reply {
        Reply {
            items: Role::Assistant.build_items(parse_contents(&body["content"])),
            finished: body["content"].is_array(),
            ..parse_metadata(body, &body["response"])
        }
    }

    fn parse_streamed_reply(&self, events: &mut dyn Iterator<Item = StreamEvent<'_>>) -> Reply {
        stream::assemble_reply(events)
    }
}
