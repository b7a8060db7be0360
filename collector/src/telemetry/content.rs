//! Prompts, replies, arguments and results as span attributes, masked as they are in the store.

use blackreel_analysis::DecodedExchange;
use blackreel_protocol::RecordingExt;
use blackreel_protocol::dialect::Reply;
use blackreel_protocol::item::parse_arguments;
use blackreel_schemas::Recording;
use blackreel_schemas::item::{Content, Item, Role};
use opentelemetry::KeyValue;
use serde_json::{Value, json};

const MAX_TEXT_BYTES: usize = 32 << 10;
/// The maximum size of a message attribute. The oldest message parts are omitted to fit.
const MAX_ATTRIBUTE_BYTES: usize = 256 << 10;

pub(super) struct SpanContent<'a> {
    system: Vec<Item>,
    history: Vec<Item>,
    reply: &'a Reply,
}

impl<'a> SpanContent<'a> {
    pub fn new(decoded: &DecodedExchange, reply: &'a Reply) -> Self {
        let mut recording: Recording = decoded.recording.clone();
        let blobs: Vec<&[u8]> = decoded.blobs.iter().map(|(_, bytes)| &**bytes).collect();
        recording.request.body = blobs.concat().into();
        let prompt =
            recording.detect_dialect().and_then(|(dialect, _)| dialect.decode_prompt(&recording));
        let items = prompt.unwrap_or_default().items.into_iter();
        let (system, history) = items.partition(|item| item.role == Role::System);
        Self { system, history, reply }
    }

    pub fn build_model_attributes(&self) -> impl Iterator<Item = KeyValue> {
        let mut output = build_messages(&self.reply.items);
        for message in &mut output {
            message["finish_reason"] = self.reply.stop_reason.as_str().into();
        }
        let system = collect_newest_parts(&self.system).into_iter().map(|(_, part)| part).collect();
        let lists = [
            ("gen_ai.system_instructions", system),
            ("gen_ai.input.messages", build_messages(&self.history)),
            ("gen_ai.output.messages", output),
        ];
        let non_empty_lists = lists.into_iter().filter(|(_, list)| !list.is_empty());
        non_empty_lists.map(|(key, list)| KeyValue::new(key, Value::from(list).to_string()))
    }

    pub fn build_call_attributes(&self, id: &str) -> impl Iterator<Item = KeyValue> {
        let newest_first = || {
            let items = self.history.iter().chain(&self.reply.items).rev();
            items.map(|item| &item.content).filter(|_| !id.is_empty())
        };
        let arguments = newest_first().find_map(|content| match content {
            Content::Call(call) if call.id == id => Some(truncate_text(&call.arguments)),
            _ => None,
        });
        let result = newest_first().find_map(|content| match content {
            Content::Result(result) if result.call_id == id => {
                Some(truncate_text(&result.join_text()))
            }
            _ => None,
        });
        let texts =
            [("gen_ai.tool.call.arguments", arguments), ("gen_ai.tool.call.result", result)];
        texts.into_iter().filter_map(|(key, text)| Some(KeyValue::new(key, text?)))
    }
}

fn build_messages(items: &[Item]) -> Vec<Value> {
    let build_message = |parts: &[(&str, Value)]| json!({"role": parts[0].0, "parts": parts.iter().map(|(_, part)| part).collect::<Vec<_>>()});
    collect_newest_parts(items)
        .chunk_by(|left, right| left.0 == right.0)
        .map(build_message)
        .collect()
}

/// Returns the last parts that fit in `MAX_ATTRIBUTE_BYTES`, in order, each with its role.
fn collect_newest_parts(items: &[Item]) -> Vec<(&'static str, Value)> {
    let mut bytes = 0;
    let parts = items
        .iter()
        .rev()
        .filter_map(|item| Some((get_role_name(item), build_part(&item.content)?)));
    let parts_within_limit = parts.take_while(|(_, part)| {
        bytes += part.to_string().len();
        bytes <= MAX_ATTRIBUTE_BYTES
    });
    let mut parts: Vec<_> = parts_within_limit.collect();
    parts.reverse();
    parts
}

fn get_role_name(item: &Item) -> &'static str {
    match (item.role, &item.content) {
        (Role::System, _) => "system",
        (Role::Assistant, _) => "assistant",
        (Role::User, Content::Result(_)) => "tool",
        (Role::User, _) => "user",
    }
}

/// For media, only the type is exported, not the data.
fn build_part(content: &Content) -> Option<Value> {
    Some(match content {
        Content::Text(text) => json!({"type": "text", "content": truncate_text(text)}),
        Content::Thinking { text, .. } => {
            json!({"type": "reasoning", "content": truncate_text(text)})
        }
        Content::Call(call) => {
            let arguments = parse_arguments(&truncate_text(&call.arguments));
            json!({"type": "tool_call", "id": call.id, "name": call.name, "arguments": arguments})
        }
        Content::Result(result) => {
            let response = truncate_text(&result.join_text());
            json!({"type": "tool_call_response", "id": result.call_id, "response": response})
        }
        Content::Media { kind, .. } | Content::Opaque { kind, .. } => json!({"type": kind}),
        Content::Definition(_) | Content::Reference(_) => return None,
    })
}

fn truncate_text(text: &str) -> String {
    let prefix = &text[..text.floor_char_boundary(MAX_TEXT_BYTES)];
    if prefix.len() < text.len() { format!("{prefix}…") } else { text.to_owned() }
}
