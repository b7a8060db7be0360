//! OpenAI's legacy Completions: a text prompt, and Chat responses whose choices contain plain text.

use blackreel_schemas::Recording;
use blackreel_schemas::item::{Content, Item, Role};
use serde_json::Value;

use super::Chat;
use crate::dialect::{Dialect, Operation, Reply, RequestOptions};
use crate::json::LenientValue;
use crate::storage::body_split::RequestMembers;

pub(in crate::dialect) struct Completions;

impl Dialect for Completions {
    fn name(&self) -> &'static str {
        "openai-completions"
    }

    fn classify_request(&self, method: &str, path: &str) -> Option<Operation> {
        (method == "POST" && path.ends_with("/completions")).then_some(Operation::Generate)
    }

    fn get_prompt_fields(&self) -> &'static [&'static str] {
        &["suffix", "prompt"]
    }

    fn parse_items(&self, _: &str, value: &Value) -> Vec<Item> {
        Role::User.build_items(Content::from_text(&value.to_text()))
    }

    fn parse_options(&self, recording: &Recording, members: &RequestMembers<'_>) -> RequestOptions {
        Chat.parse_options(recording, members)
    }

    fn parse_response(&self, recording: &Recording) -> Reply {
        Chat.parse_response(recording)
    }

    fn parse_unary_reply(&self, body: &Value) -> Reply {
        Chat.parse_unary_reply(body)
    }
}
