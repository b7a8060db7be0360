//! Assembles a Converse stream into the equivalent non-streamed response.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json};

use super::message;
use crate::dialect::lenient_deserialize::deserialize_object;
use crate::dialect::{ProviderError, Reply};
use crate::framing::sse::StreamEvent;
use crate::json::{JsonCursor, LenientValue, first_non_null, parse};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct BlockEvent {
    content_block_index: Value,
    start: Value,
    #[serde(deserialize_with = "deserialize_object")]
    delta: ConverseDelta,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ConverseDelta {
    text: Value,
    tool_use: Value,
    tool_result: Value,
    reasoning_content: Value,
}

#[derive(Default)]
struct ConverseBlock {
    start: Value,
    is_thinking: bool,
    streamed_text: String,
    signature: String,
    results: Vec<Value>,
}

pub(super) fn assemble_reply(events: &mut dyn Iterator<Item = StreamEvent<'_>>) -> Reply {
    let mut blocks: BTreeMap<u64, ConverseBlock> = BTreeMap::new();
    let (mut stop, mut metadata) = (Value::Null, Value::Null);
    let (mut error, mut first_token_end) = (None, None);
    for event in events {
        // In Nova's Invoke stream, the event name is the key of the first member.
        let first_member =
            JsonCursor::iter_members(&event.data).map(|(name, data)| (name.as_bytes(), data));
        let first_member = first_member.take(usize::from(event.name == b"chunk")).next();
        match first_member.unwrap_or((event.name, &event.data)) {
            (b"contentBlockStart" | b"contentBlockDelta", data) => {
                let Some(part) = parse::<BlockEvent>(data) else { continue };
                first_token_end.get_or_insert(event.end);
                blocks.entry(part.content_block_index.u64_or_zero()).or_default().add_event(part);
            }
            (b"messageStop", data) => stop = parse(data).unwrap_or_default(),
            (b"metadata", data) => metadata = parse(data).unwrap_or_default(),
            (b"error", data) => error = Some(ProviderError::from_body(data)),
            _ => {}
        }
    }
    let content: Value = blocks.into_values().map(ConverseBlock::into_json).collect();
    let response = json!({
        "output": {"message": {"content": content}},
        "stopReason": stop["stopReason"],
        "usage": metadata["usage"],
        "serviceTier": metadata["serviceTier"],
        "trace": metadata["trace"],
    });
    // The `metadata` event, which has the usage, follows `messageStop`.
    let finished = stop.is_object() && metadata.is_object();
    Reply { finished, error, first_token_end, ..message::parse_reply(&response) }
}

impl ConverseBlock {
    fn add_event(&mut self, BlockEvent { start, delta, .. }: BlockEvent) {
        if start.is_object() {
            self.start = start;
        }
        let reasoning = &delta.reasoning_content;
        self.is_thinking |= reasoning.is_object();
        self.streamed_text.extend(
            [&delta.text, &delta.tool_use["input"], &reasoning["text"]]
                .map(LenientValue::str_or_empty),
        );
        self.signature.push_str(
            first_non_null([&reasoning["signature"], &reasoning["redactedContent"]]).str_or_empty(),
        );
        self.results.extend_from_slice(delta.tool_result.array_or_empty());
    }

    fn into_json(self) -> Value {
        let Self { mut start, streamed_text: streamed, signature, .. } = self;
        if start["toolUse"].is_object() {
            start["toolUse"]["input"] =
                if streamed.is_empty() { json!({}) } else { streamed.into() };
        } else if start["toolResult"].is_object() {
            start["toolResult"]["content"] = self.results.into();
        } else if self.is_thinking {
            let thinking = json!({"text": streamed, "signature": signature});
            start = json!({"reasoningContent": {"reasoningText": thinking}});
        } else if !streamed.is_empty() {
            start = json!({"text": streamed});
        }
        start
    }
}
