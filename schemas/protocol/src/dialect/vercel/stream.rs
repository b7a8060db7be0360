//! Assembles the gateway's stream parts.

use blackreel_schemas::item::{Content, Role, ToolCallItem};
use serde::Deserialize;
use serde_json::Value;

use super::metadata::parse_metadata;
use super::parts::{find_signature, parse_part};
use crate::dialect::{ProviderError, Reply};
use crate::framing::sse::StreamEvent;
use crate::json::{LenientValue, parse};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct VercelEvent {
    r#type: Value,
    id: Value,
    delta: Value,
    tool_name: Value,
    provider_executed: Value,
    provider_metadata: Value,
    error: Value,
}

/// The accumulated assistant content, each part with the id of its deltas.
#[derive(Default)]
struct PartAssembler(Vec<(Value, Content)>);

pub(super) fn assemble_reply(events: &mut dyn Iterator<Item = StreamEvent<'_>>) -> Reply {
    let mut parts = PartAssembler::default();
    let (mut response, mut finish) = (Value::Null, Value::Null);
    let (mut error, mut first_token_end) = (None, None);
    for event in events {
        let Some(frame) = parse::<VercelEvent>(&event.data) else { continue };
        let parse_event = || parse::<Value>(&event.data).unwrap_or_default();
        error = error.or_else(|| ProviderError::new(&frame.error));
        let kind = frame.r#type.str_or_empty();
        if kind.ends_with("-delta") || kind.starts_with("tool-") {
            first_token_end.get_or_insert(event.end);
        }
        match kind.rsplit_once('-') {
            _ if kind == "finish" => finish = parse_event(),
            _ if kind == "response-metadata" => response = parse_event(),
            _ if matches!(kind, "" | "stream-start" | "raw" | "error") => {}
            Some((part_kind, phase @ ("start" | "delta" | "end"))) => {
                parts.add_delta(part_kind, phase, &frame)
            }
            _ => parts.add_complete_part(&parse_event()),
        }
    }
    let reply = parse_metadata(&finish, &response);
    let contents = parts.0.into_iter().map(|(_, content)| content);
    Reply {
        items: Role::Assistant
            .build_items(contents.filter(|entry| *entry != Content::Text(String::new()))),
        finished: finish.is_object(),
        error: error.or(reply.error),
        first_token_end,
        ..reply
    }
}

impl PartAssembler {
    fn add_delta(&mut self, kind: &str, phase: &str, frame: &VercelEvent) {
        let new = match kind {
            "text" => Content::Text(String::new()),
            "reasoning" => Content::Thinking { text: String::new(), signature: String::new() },
            "tool-input" => Content::Call(ToolCallItem {
                id: frame.id.to_text(),
                name: frame.tool_name.to_text(),
                arguments: String::new(),
                server: frame.provider_executed == true,
            }),
            _ => return,
        };
        // Text and reasoning often share an id.
        let existing_index = self.0.iter().rposition(|(id, content)| {
            *id == frame.id && std::mem::discriminant(content) == std::mem::discriminant(&new)
        });
        let position = existing_index.filter(|_| phase != "start").unwrap_or_else(|| {
            self.0.push((frame.id.clone(), new));
            self.0.len() - 1
        });
        let content = &mut self.0[position].1;
        if let Content::Text(text)
        | Content::Thinking { text, .. }
        | Content::Call(ToolCallItem { arguments: text, .. }) = content
        {
            text.push_str(frame.delta.str_or_empty());
        }
        if let Content::Thinking { signature: stored_signature, .. } = content
            && let latest = find_signature(&frame.provider_metadata)
            && !latest.is_empty()
        {
            latest.clone_into(stored_signature);
        }
    }

    /// Adds the complete `part`. A complete call replaces its streamed deltas.
    fn add_complete_part(&mut self, part: &Value) {
        let Some(content) = parse_part(part) else { return };
        let id = &part["toolCallId"];
        let streamed = self.0.iter_mut().rfind(|(entry_id, entry_content)| {
            entry_id == id
                && matches!((entry_content, &content), (Content::Call(_), Content::Call(_)))
        });
        match streamed {
            Some(streamed) => *streamed = (Value::Null, content),
            None => self.0.push((Value::Null, content)),
        }
    }
}
