//! OpenAI Responses.

mod codex;
mod items;
mod response;
mod stream;

use blackreel_schemas::Recording;
use blackreel_schemas::item::{Content, Item, Role};
use serde_json::Value;

use self::items::parse_element;
use self::response::build_reply;
use super::{Dialect, Operation, Reply, RequestOptions, openai};
use crate::framing::sse::StreamEvent;
use crate::json::LenientValue;
use crate::storage::body_split::RequestMembers;

pub(super) struct OpenAiResponses;

impl Dialect for OpenAiResponses {
    fn name(&self) -> &'static str {
        "openai-responses"
    }

    fn classify_request(&self, method: &str, path: &str) -> Option<Operation> {
        if path.contains("/v1/conversations") {
            return Some(Operation::Side);
        }
        let (_, rest) = path.rsplit_once("/responses")?;
        match (method, rest) {
            ("POST", "" | "/compact") => Some(Operation::Generate),
            // A WebSocket's handshake.
            ("GET", "") => Some(Operation::Side),
            ("GET", _) if rest.rfind('/') == Some(0) => Some(Operation::Retrieve),
            _ if rest == "/input_tokens" || rest.starts_with("/resp") => Some(Operation::Side),
            _ => None,
        }
    }

    fn get_prompt_fields(&self) -> &'static [&'static str] {
        &["tools", "instructions", "input"]
    }

    fn parse_items(&self, field: &str, value: &Value) -> Vec<Item> {
        match (field, value) {
            ("tools", _) => Role::System
                .build_items(openai::parse_definitions(value).into_iter().map(Content::Definition)),
            ("instructions", _) => Role::System.build_items(openai::parse_contents(value)),
            (_, Value::Object(_)) => parse_element(value),
            _ => Role::User.build_items(openai::parse_contents(value)),
        }
    }

    fn parse_options(&self, _: &Recording, members: &RequestMembers<'_>) -> RequestOptions {
        let options = openai::parse_options(members);
        // Only a message on a WebSocket has a type, and its response always streams.
        let kind = members.get("type");
        RequestOptions {
            stream: options.stream || kind.is_string(),
            inherits_static_prefix: kind == "response.steer",
            warm_up: members.get("generate") == false,
            ..options
        }
    }

    fn parse_unary_reply(&self, response: &Value) -> Reply {
        build_reply(response, response["output"].array_or_empty())
    }

    fn parse_streamed_reply(&self, events: &mut dyn Iterator<Item = StreamEvent<'_>>) -> Reply {
        stream::assemble_reply(events)
    }
}
