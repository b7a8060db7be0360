//! Assembles a Responses stream.
//!
//! The terminal event repeats the complete output, except at some gateways. The fallback is the
//! finished items, and deltas are used only for an item that the stream truncated.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use super::response::build_reply;
use crate::dialect::deltas::{self, DeltaEvent, DeltaFragment};
use crate::dialect::lenient_deserialize::{BoxedValue, deserialize_object};
use crate::dialect::{ProviderError, Reply};
use crate::framing::sse::StreamEvent;
use crate::json::{JsonCursor, LenientValue, parse};

#[derive(Default, Deserialize)]
#[serde(default)]
struct ResponsesEvent {
    r#type: BoxedValue,
    output_index: BoxedValue,
    delta: BoxedValue,
    item_id: BoxedValue,
    #[serde(deserialize_with = "deserialize_object")]
    item: Map<String, Value>,
    /// The response object, which is large and sent three times per stream. Only the last copy is
    /// parsed.
    response: Option<Box<RawValue>>,
    error: BoxedValue,
}

impl DeltaEvent for ResponsesEvent {
    fn get_fragment(&mut self) -> Option<DeltaFragment<'_>> {
        deltas::find_single_fragment([("delta", self.delta.get_mut())])
            .filter(|_| self.r#type.str_or_empty().ends_with(".delta"))
    }
}

#[derive(Default)]
struct OutputItemState {
    item: Map<String, Value>,
    /// The deltas received since the last complete copy of `item`.
    streamed_text: String,
    is_done: bool,
}

pub(super) fn assemble_reply(events: &mut dyn Iterator<Item = StreamEvent<'_>>) -> Reply {
    let mut response = None;
    let mut outputs: BTreeMap<u64, OutputItemState> = BTreeMap::new();
    let (mut finished, mut error, mut first_token_end) = (false, None, None);
    for (event, frame) in deltas::merge_deltas::<ResponsesEvent>(events) {
        let frame = frame.unwrap_or_default();
        let index =
            frame.output_index.as_u64().unwrap_or_else(|| infer_output_index(&outputs, &frame));
        match frame.r#type.str_or_empty() {
            kind if kind == "error"
                || event.name == b"error"
                || ProviderError::new(&frame.error).is_some() =>
            {
                error = Some(ProviderError::from_body(&event.data));
            }
            "response.output_item.added" => {
                if frame.item.get("type").is_some_and(|kind| kind.str_or_empty().ends_with("_call"))
                {
                    first_token_end.get_or_insert(event.end);
                }
                outputs.insert(
                    index,
                    OutputItemState { item: frame.item, ..OutputItemState::default() },
                );
            }
            "response.output_item.done" => {
                outputs.insert(
                    index,
                    OutputItemState {
                        item: frame.item,
                        is_done: true,
                        ..OutputItemState::default()
                    },
                );
            }
            kind if kind.ends_with(".delta") && kind != "response.audio.delta" => {
                first_token_end.get_or_insert(event.end);
                outputs
                    .entry(index)
                    .or_default()
                    .streamed_text
                    .push_str(frame.delta.str_or_empty());
            }
            kind if frame.response.is_some() => {
                finished |= matches!(
                    kind,
                    "response.completed"
                        | "response.incomplete"
                        | "response.failed"
                        | "response.done"
                );
                response = frame.response;
            }
            _ => {}
        }
    }
    let response = response.map_or_default(|json| parse_without_prompt(json.get()));
    let reply = match response["output"].array_or_empty() {
        output @ [_, ..] if finished => build_reply(&response, output),
        _ => build_reply(&response, &outputs.into_values().map(apply_deltas).collect::<Vec<_>>()),
    };
    let error = error.or(reply.error);
    // A background response continues after its stream ends, and a later request fetches the
    // complete response.
    let queued = !finished && error.is_none() && response["background"] == true;
    let items = if queued { Vec::new() } else { reply.items };
    Reply { finished, queued, error, items, first_token_end, ..reply }
}

/// Parses `response` without the instructions and tools repeated from the request, which can be
/// most of its bytes. `tools` is retained only for the image tool, whose settings contain the image
/// model.
fn parse_without_prompt(response: &str) -> Value {
    let is_needed = |(name, json): &(&str, &[u8])| match *name {
        "instructions" => false,
        "tools" => memchr::memmem::find(json, b"image_generation").is_some(),
        _ => true,
    };
    let members = JsonCursor::iter_members(response.as_bytes()).filter(is_needed);
    members.map(|(name, json)| (name, parse::<Value>(json).unwrap_or_default())).collect()
}

/// Infers `output_index`, which some gateways omit: the index of the item with the same id, else of
/// the unfinished item, else a new index.
fn infer_output_index(outputs: &BTreeMap<u64, OutputItemState>, frame: &ResponsesEvent) -> u64 {
    let id = frame.item.get("id").unwrap_or(&frame.item_id);
    let id_match =
        outputs.iter().rfind(|(_, output)| id.is_string() && output.item.get("id") == Some(id));
    let last = outputs.last_key_value();
    let is_new_item = *frame.r#type == "response.output_item.added";
    let kind = frame.item.get("type").map(LenientValue::str_or_empty);
    let unfinished = last.filter(|(_, output)| {
        let item_kind = output.item.get("type").map_or("message", LenientValue::str_or_empty);
        !output.is_done && kind.is_none_or(|kind| kind == item_kind)
    });
    match id_match.or(unfinished) {
        Some((&index, _)) if !is_new_item => index,
        _ => last.map_or(0, |(index, _)| index.saturating_add(1)),
    }
}

fn apply_deltas(OutputItemState { item, streamed_text: streamed, .. }: OutputItemState) -> Value {
    let mut item = Value::Object(item);
    if !streamed.is_empty() {
        match item["type"].str_or_empty() {
            "message" | "" => return json!({"role": "assistant", "content": streamed}),
            "reasoning" => item["summary"] = streamed.into(),
            _ => item["arguments"] = streamed.into(),
        }
    }
    item
}
