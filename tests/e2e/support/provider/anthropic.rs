//! Anthropic Messages.

use serde_json::{Value, json};

use super::{
    DialectCodec, MockEntry, MockGeneration, MockTermination, extract_text, format_named_event,
    generate_id, get_elements, split_text,
};

pub struct AnthropicCodec;

impl DialectCodec for AnthropicCodec {
    fn parse_entries(&self, request: &Value) -> Vec<MockEntry> {
        let system = request.get("system").map(|system| MockEntry::System(extract_text(system)));
        let mut entries = Vec::from_iter(system);
        for message in get_elements(&request["messages"]) {
            let (role, content) = (&message["role"], &message["content"]);
            entries.extend(
                content.as_str().map(|text| MockEntry::from_message(role, text.to_owned())),
            );
            entries.extend(get_elements(content).iter().map(|block| parse_entry(role, block)));
        }
        entries
    }

    fn get_id_prefixes(&self) -> (&'static str, &'static str) {
        ("msg_", "toolu_")
    }

    fn get_request_id_header(&self) -> &'static str {
        "request-id"
    }

    fn build_response_body(&self, generation: &MockGeneration) -> Value {
        let MockGeneration { id, request, reply, usage } = generation;
        let stop_reason = match &reply.termination {
            MockTermination::Error(message) => return self.build_error_body(529, message),
            MockTermination::TokenLimit => "max_tokens",
            _ if reply.calls.is_empty() => "end_turn",
            _ => "tool_use",
        };
        json!({
            "id": id, "type": "message", "role": "assistant", "model": request["model"],
            "content": build_content_blocks(generation), "stop_reason": stop_reason, "stop_sequence": null,
            "usage": {
                "input_tokens": usage.input, "output_tokens": usage.output,
                "cache_creation_input_tokens": 0, "cache_read_input_tokens": 0,
                "output_tokens_details": {"thinking_tokens": usage.reasoning},
            },
        })
    }

    fn build_content_events(&self, generation: &MockGeneration) -> Vec<String> {
        let message = json!({
            "id": generation.id, "type": "message", "role": "assistant",
            "model": generation.request["model"],
            "content": [], "stop_reason": null, "stop_sequence": null,
            "usage": {
                "input_tokens": generation.usage.input, "output_tokens": 1,
                "cache_creation_input_tokens": 0, "cache_read_input_tokens": 0,
            },
        });
        let mut events =
            vec![json!({"type": "message_start", "message": message}), json!({"type": "ping"})];
        for (index, block) in build_content_blocks(generation).into_iter().enumerate() {
            let (start, deltas) = split_into_deltas(block);
            events.push(
                json!({"type": "content_block_start", "index": index, "content_block": start}),
            );
            for delta in deltas {
                events.push(json!({"type": "content_block_delta", "index": index, "delta": delta}));
            }
            events.push(json!({"type": "content_block_stop", "index": index}));
        }
        events.iter().map(format_named_event).collect()
    }

    fn build_final_events(&self, generation: &MockGeneration) -> Vec<String> {
        let body = self.build_response_body(generation);
        if body["type"] == "error" {
            return vec![format_named_event(&body)];
        }
        let delta = json!({"stop_reason": body["stop_reason"], "stop_sequence": null});
        vec![
            format_named_event(
                &json!({"type": "message_delta", "delta": delta, "usage": body["usage"]}),
            ),
            format_named_event(&json!({"type": "message_stop"})),
        ]
    }

    fn build_error_body(&self, status: u16, message: &str) -> Value {
        let kind = match status {
            401 => "authentication_error",
            429 => "rate_limit_error",
            529 => "overloaded_error",
            500.. => "api_error",
            _ => "invalid_request_error",
        };
        json!({"type": "error", "error": {"type": kind, "message": message}})
    }
}

fn parse_entry(role: &Value, block: &Value) -> MockEntry {
    match block["type"].as_str() {
        Some("thinking") => MockEntry::Thinking(extract_text(&block["thinking"])),
        Some("tool_use") => MockEntry::Call {
            name: extract_text(&block["name"]),
            arguments: block["input"].to_string(),
        },
        Some("tool_result") => MockEntry::Result(extract_text(&block["content"])),
        _ => MockEntry::from_message(role, extract_text(&block["text"])),
    }
}

fn build_content_blocks(MockGeneration { reply, .. }: &MockGeneration) -> Vec<Value> {
    let thinking = reply.thinking.iter().map(
        |thinking| json!({"type": "thinking", "thinking": thinking, "signature": generate_id("Eq")}),
    );
    let text = reply.text.iter().map(|text| json!({"type": "text", "text": text}));
    let calls = reply.calls.iter().map(
        |call| json!({"type": "tool_use", "id": call.id, "name": call.name, "input": call.arguments}),
    );
    thinking.chain(text).chain(calls).collect()
}

/// Splits `block` into an empty initial block and the deltas that carry its content.
fn split_into_deltas(mut block: Value) -> (Value, Vec<Value>) {
    let build_deltas = |kind: &str, field: &str, text: &str| -> Vec<Value> {
        split_text(text).iter().map(|delta| json!({"type": kind, field: delta})).collect()
    };
    let kind = extract_text(&block["type"]);
    let mut take_field = |field: &str, empty: Value| std::mem::replace(&mut block[field], empty);
    let deltas = match kind.as_str() {
        "thinking" => {
            let thinking = extract_text(&take_field("thinking", json!("")));
            let mut deltas = build_deltas("thinking_delta", "thinking", &thinking);
            deltas.push(
                json!({"type": "signature_delta", "signature": take_field("signature", json!(""))}),
            );
            deltas
        }
        "text" => build_deltas("text_delta", "text", &extract_text(&take_field("text", json!("")))),
        _ => build_deltas(
            "input_json_delta",
            "partial_json",
            &take_field("input", json!({})).to_string(),
        ),
    };
    (block, deltas)
}
