//! A decoded response.

use blackreel_schemas::item::{Content, Item, ToolCallItem};
use blackreel_schemas::recording::HttpMessage;
use serde_json::Value;

use crate::framing::sse;
use crate::json::{LenientValue, first_non_null, parse};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Reply {
    pub id: String,
    pub model: String,
    /// The provider that a gateway routed the request to, as the gateway reports it.
    pub provider: String,
    pub items: Vec<Item>,
    /// The response has additional choices, which `items` excludes.
    pub has_alternatives: bool,
    /// The ids by which a later request can reference this reply's messages instead of resending
    /// them.
    pub stored_ids: Vec<String>,
    /// The provider's stop reason, not normalized.
    pub stop_reason: String,
    /// The dialect's terminal event was received, so the items and the usage are final.
    pub finished: bool,
    /// A token limit stopped the model.
    pub truncated: bool,
    /// The provider accepted the request and will return the result to a later poll.
    pub queued: bool,
    pub error: Option<ProviderError>,
    pub usage: Option<TokenUsage>,
    /// Usage that is not included in `usage`.
    pub extra_usage: Vec<ExtraUsage>,
    /// The service tier that served the request.
    pub tier: String,
    /// The region in which Anthropic ran the model. `us` costs 10% more than `global`.
    pub region: String,
    /// The number of web searches that the provider charges for.
    pub web_searches: u64,
    /// The cost that the provider reported, in dollars.
    pub reported_cost: Option<f64>,
    /// In a stream, the offset just past the first event with generated content.
    pub first_token_end: Option<usize>,
}

/// Token counts. `input` and `output` are totals; every other field is a subset of one of these
/// totals.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TokenUsage {
    pub input: u64,
    pub cache_read: u64,
    pub cache_write: u64,
    /// The part of `cache_write` with a TTL of at least one hour, which has a higher rate.
    pub cache_write_long: u64,
    pub input_audio: u64,
    pub output: u64,
    pub reasoning: Option<u64>,
    pub output_audio: u64,
    pub output_image: u64,
}

/// An additional model call that the provider made within one response.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ExtraUsage {
    /// The provider's tool that made the call; `None` for compaction and for a refused attempt
    /// before a fallback.
    pub tool: Option<String>,
    /// The model that was called; empty if it equals `Reply::model`.
    pub model: String,
    pub usage: TokenUsage,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ProviderError {
    pub kind: String,
    pub message: String,
}

impl Reply {
    pub fn iter_calls(&self) -> impl Iterator<Item = &ToolCallItem> {
        self.items.iter().filter_map(|item| match &item.content {
            Content::Call(call) => Some(call),
            _ => None,
        })
    }
}

impl TokenUsage {
    /// Clamps each partial count to its total, `input` or `output`. Some providers report partial
    /// counts above the total, but charge for the total.
    pub(super) fn clamp_to_totals(mut self) -> Self {
        self.cache_read = self.cache_read.min(self.input);
        self.cache_write = self.cache_write.min(self.input - self.cache_read);
        self.cache_write_long = self.cache_write_long.min(self.cache_write);
        self.input_audio = self.input_audio.min(self.input - self.cache_read - self.cache_write);
        self.reasoning = self.reasoning.map(|reasoning| reasoning.min(self.output));
        self.output_audio = self.output_audio.min(self.output);
        self.output_image = self.output_image.min(self.output - self.output_audio);
        self
    }
}

impl ProviderError {
    const MAX_MESSAGE_CHARS: usize = 2000;

    /// Parses an `error` object or string. Returns `None` if `error` is empty, because some
    /// gateways send an empty error on success.
    pub(super) fn new(error: &Value) -> Option<Self> {
        match error {
            Value::Null | Value::Bool(false) => return None,
            Value::String(text) if text.is_empty() => return None,
            Value::Object(members) if members.is_empty() => return None,
            _ => {}
        }
        // Google's `code` only repeats the HTTP status code, so its `status` string is preferred.
        let kind_member = ["type", "code", "status"].map(|name| &error[name]);
        let kind_member = kind_member.into_iter().find(|kind| kind.is_string() && *kind != "error");
        let kind = kind_member.unwrap_or(&error["code"]).to_text();
        let candidates = [&error["message"], &error["Message"], &error["detail"], error];
        let message =
            first_non_null(candidates).to_text().chars().take(Self::MAX_MESSAGE_CHARS).collect();
        Some(Self { kind, message })
    }

    /// Parses an error `body` in any format, because a gateway may have generated it.
    pub(super) fn from_body(body: &[u8]) -> Self {
        let body = parse(body).unwrap_or_else(|| Value::from(String::from_utf8_lossy(body).trim()));
        let body = body.array_or_empty().first().unwrap_or(&body);
        Self::new(&body["error"]).or_else(|| Self::new(body)).unwrap_or_default()
    }

    /// Parses a `response` that has an error status.
    pub(super) fn from_response(response: &HttpMessage) -> Self {
        let body = &response.body;
        let event = sse::parse_events(body).filter(|event| event.data.starts_with(b"{")).last();
        let mut error = Self::from_body(event.as_ref().map_or(body, |event| &event.data));
        if let Some(kind) = response.get_header("x-amzn-errortype") {
            kind.split(':').next().unwrap_or(kind).clone_into(&mut error.kind);
        }
        error
    }
}

/// Sets `field` to `value` unless `value` is empty. Some stream events have an empty model or id.
pub(super) fn set_if_non_empty(field: &mut String, value: &Value) {
    if !value.str_or_empty().is_empty() {
        value.str_or_empty().clone_into(field);
    }
}
