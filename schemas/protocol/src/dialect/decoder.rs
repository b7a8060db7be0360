//! The trait that each dialect implements, and the decoding steps that all dialects share.

use blackreel_schemas::Recording;
use blackreel_schemas::item::{Content, Item, Role};
use serde_json::Value;

use super::{Operation, Prompt, ProviderError, Reply, RequestOptions, openai};
use crate::framing::sse::{self, StreamEvent};
use crate::framing::{aws_event_stream, events};
use crate::json::parse;
use crate::storage::body_split::{BodySplit, PromptPart, RequestMembers};

pub trait Dialect: Sync {
    /// The dialect's name in rows and reports.
    fn name(&self) -> &'static str;

    /// Returns the operation for `method` and `path`, or `None` if they do not match this dialect.
    fn classify_request(&self, method: &str, path: &str) -> Option<Operation>;

    /// Returns the request members that hold the prompt, in model input order. The last member is
    /// the history.
    fn get_prompt_fields(&self) -> &'static [&'static str];

    /// Parses `value`, which is the prompt field `field` or one element of the history.
    fn parse_items(&self, field: &str, value: &Value) -> Vec<Item>;

    /// Parses the request options from its non-prompt `members`. Some dialects take the model from
    /// the path or a header of `recording` instead.
    fn parse_options(&self, recording: &Recording, members: &RequestMembers<'_>) -> RequestOptions;

    /// Parses a successful response. The default implementation calls `parse_unary_reply` or
    /// `parse_streamed_reply`.
    fn parse_response(&self, recording: &Recording) -> Reply {
        parse_body(self, &recording.response.body)
    }

    fn parse_unary_reply(&self, body: &Value) -> Reply;

    /// Parses the events of a stream in any framing.
    fn parse_streamed_reply(&self, _events: &mut dyn Iterator<Item = StreamEvent<'_>>) -> Reply {
        Reply::default()
    }

    /// Builds the body of a proxy-generated error, in the format that this dialect's SDKs parse.
    fn build_error_body(&self, status: u16, message: &str) -> Value {
        openai::build_error_body(status, message)
    }
}

impl dyn Dialect + '_ {
    /// Decodes the request of `recording`. Returns `None` if its body is not a JSON object.
    pub fn decode_prompt(&self, recording: &Recording) -> Option<Prompt> {
        let split = BodySplit::new(&recording.request.body, self.get_prompt_fields(), |_| None)?;
        let items =
            split.list_parts().into_iter().flat_map(|part| self.decode_part(part)).collect();
        Some(Prompt { options: self.parse_options(recording, &split.members), items })
    }

    /// Decodes the items in one `part` of a split request.
    pub fn decode_part(&self, part: PromptPart<'_>) -> Vec<Item> {
        match parse(part.json) {
            Some(value) => self.parse_items(self.get_prompt_fields()[part.field], &value),
            // The part exceeds the nesting limit. The other parts of the prompt are still decoded.
            None => {
                let json = String::from_utf8_lossy(part.json).into_owned();
                vec![Content::Opaque { kind: "unreadable".to_owned(), json }.into_item(Role::User)]
            }
        }
    }

    /// Decodes the response of `recording`, which may be streamed, truncated or an error.
    pub fn decode_reply(&self, recording: &Recording) -> Reply {
        if recording.status >= 400 {
            let error = ProviderError::from_response(&recording.response);
            Reply { error: Some(error), ..Reply::default() }
        } else if self.classify_request(&recording.method, recording.path())
            == Some(Operation::Side)
        {
            Reply {
                finished: recording.status != 0 && !recording.is_response_truncated(),
                ..Reply::default()
            }
        } else {
            self.parse_response(recording)
        }
    }
}

/// Parses a streamed or non-streamed response `body`.
pub(super) fn parse_body(dialect: &(impl Dialect + ?Sized), body: &[u8]) -> Reply {
    if sse::is_stream(body) {
        dialect.parse_streamed_reply(&mut events::parse_sse_events(body))
    } else if aws_event_stream::is_stream(body) {
        dialect.parse_streamed_reply(&mut events::parse_aws_events(body))
    } else if let Some(object @ Value::Object(_)) = parse(body) {
        dialect.parse_unary_reply(&object)
    } else {
        dialect.parse_streamed_reply(&mut events::parse_json_events(body))
    }
}
