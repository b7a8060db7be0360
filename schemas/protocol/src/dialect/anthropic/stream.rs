//! Assembles a Messages stream into the equivalent non-streamed message.

use serde::Deserialize;
use serde_json::{Map, Value};

use super::message::parse_message;
use crate::dialect::deltas::{self, DeltaFragment};
use crate::dialect::lenient_deserialize::{BoxedValue, deserialize_object};
use crate::dialect::{ProviderError, Reply};
use crate::framing::sse::StreamEvent;
use crate::json::LenientValue;

#[derive(Default, Deserialize)]
#[serde(default)]
struct MessagesEvent {
    r#type: BoxedValue,
    index: BoxedValue,
    #[serde(deserialize_with = "deserialize_object")]
    delta: MessagesDelta,
    content_block: BoxedValue,
    incomplete: BoxedValue,
    #[serde(deserialize_with = "deserialize_object")]
    message: Map<String, Value>,
    usage: BoxedValue,
    error: BoxedValue,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct MessagesDelta {
    text: BoxedValue,
    thinking: BoxedValue,
    partial_json: BoxedValue,
    signature: BoxedValue,
    /// A compaction block's summary.
    content: BoxedValue,
    encrypted_content: BoxedValue,
    stop_reason: BoxedValue,
    stop_details: BoxedValue,
}

impl deltas::DeltaEvent for MessagesEvent {
    fn get_fragment(&mut self) -> Option<DeltaFragment<'_>> {
        let MessagesDelta { text, thinking, partial_json, signature, content, .. } =
            &mut self.delta;
        let members = [
            ("text", text),
            ("thinking", thinking),
            ("partial_json", partial_json),
            ("signature", signature),
            ("content", content),
        ];
        deltas::find_single_fragment(members.map(|(name, member)| (name, member.get_mut())))
            .filter(|_| *self.r#type == "content_block_delta")
    }
}

struct MessagesBlock {
    index: Value,
    start: Map<String, Value>,
    streamed_text: String,
    signature: String,
}

pub(super) fn assemble_reply(events: &mut dyn Iterator<Item = StreamEvent<'_>>) -> Reply {
    let mut message = Map::new();
    let mut blocks: Vec<MessagesBlock> = Vec::new();
    let (mut finished, mut error, mut first_token_end) = (false, None, None);
    for (event, frame) in deltas::merge_deltas::<MessagesEvent>(events) {
        if event.name == b"error" {
            error.get_or_insert_with(|| ProviderError::from_body(&event.data));
        }
        let Some(frame) = frame else { continue };
        error = error.or_else(|| ProviderError::new(&frame.error));
        let block_index = blocks.iter().rposition(|block| block.index == *frame.index);
        match (frame.r#type.str_or_empty(), block_index) {
            ("message_start", _) => {
                message = frame.message;
                // A programmatic tool call is sent complete in `message_start`.
                let initial_blocks =
                    message.get("content").map_or(&[][..], LenientValue::array_or_empty);
                blocks.extend(
                    initial_blocks
                        .iter()
                        .map(|start| MessagesBlock::new(Value::Null, start.clone())),
                );
            }
            ("content_block_start", _) => {
                if frame.content_block["type"] == "fallback" {
                    message.insert("model".into(), frame.content_block["to"]["model"].clone());
                } else if frame.content_block["type"] != "text" {
                    first_token_end.get_or_insert(event.end);
                }
                blocks.push(MessagesBlock::new(frame.index.into(), frame.content_block.into()));
            }
            ("content_block_delta", Some(block_index)) => {
                first_token_end.get_or_insert(event.end);
                blocks[block_index].append_delta(&frame.delta);
            }
            ("content_block_stop", Some(block_index)) if *frame.incomplete == true => {
                blocks.remove(block_index);
            }
            ("message_delta", _) => {
                let MessagesDelta { stop_reason, stop_details, .. } = frame.delta;
                let updates = [
                    ("stop_reason", stop_reason),
                    ("stop_details", stop_details),
                    ("usage", frame.usage),
                ];
                for (name, update) in updates {
                    merge_usage(message.entry(name).or_insert(Value::Null), update.into());
                }
            }
            ("message_stop", _) => finished = true,
            _ => {}
        }
    }
    message.insert("content".into(), blocks.into_iter().map(MessagesBlock::into_json).collect());
    Reply { finished, error, first_token_end, ..parse_message(&message.into()) }
}

/// Merges `update` into `usage`. Token counts are cumulative, so each count replaces its previous
/// value. Omitted counts are unchanged.
fn merge_usage(usage: &mut Value, update: Value) {
    match (usage, update) {
        (_, Value::Null) => {}
        (Value::Object(usage), Value::Object(update)) => {
            usage.extend(update.into_iter().filter(|(_, count)| !count.is_null()));
        }
        (usage, update) => *usage = update,
    }
}

impl MessagesBlock {
    fn new(index: Value, start: Value) -> Self {
        let start = if let Value::Object(members) = start { members } else { Map::new() };
        Self { index, start, streamed_text: String::new(), signature: String::new() }
    }

    fn append_delta(&mut self, delta: &MessagesDelta) {
        let fragments = [&delta.text, &delta.thinking, &delta.partial_json, &delta.content];
        self.streamed_text.extend(fragments.map(|fragment| fragment.str_or_empty()));
        self.signature.push_str(delta.signature.str_or_empty());
        if delta.encrypted_content.is_string() {
            self.start.insert("encrypted_content".into(), delta.encrypted_content.clone());
        }
    }

    fn into_json(self) -> Value {
        let mut block = Value::Object(self.start);
        let member = match block["type"].str_or_empty() {
            "text" => "text",
            "thinking" => "thinking",
            "compaction" => "content",
            _ => "input",
        };
        for (member, streamed) in [(member, self.streamed_text), ("signature", self.signature)] {
            if !streamed.is_empty() {
                block[member] = (block[member].str_or_empty().to_owned() + &streamed).into();
            }
        }
        block
    }
}
