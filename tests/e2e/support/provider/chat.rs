//! OpenAI Chat Completions.

use serde_json::{Value, json};

use super::{
    DialectCodec, MockEntry, MockGeneration, MockTermination, extract_text, get_elements,
    split_text,
};

pub struct ChatCodec;

impl DialectCodec for ChatCodec {
    fn parse_entries(&self, request: &Value) -> Vec<MockEntry> {
        let mut entries = Vec::new();
        for message in get_elements(&request["messages"]) {
            if !message["content"].is_null() {
                entries.push(MockEntry::from_message(
                    &message["role"],
                    extract_text(&message["content"]),
                ));
            }
            entries.extend(get_elements(&message["tool_calls"]).iter().map(|call| {
                MockEntry::Call {
                    name: extract_text(&call["function"]["name"]),
                    arguments: extract_text(&call["function"]["arguments"]),
                }
            }));
        }
        entries
    }

    fn get_id_prefixes(&self) -> (&'static str, &'static str) {
        ("chatcmpl-", "call_")
    }

    fn get_request_id_header(&self) -> &'static str {
        "x-request-id"
    }

    fn build_response_body(&self, generation: &MockGeneration) -> Value {
        let reply = &generation.reply;
        if let MockTermination::Error(message) = &reply.termination {
            return self.build_error_body(500, message);
        }
        let mut message = json!({"role": "assistant", "content": reply.text, "refusal": null});
        if !reply.calls.is_empty() {
            let calls = reply.calls.iter().map(|call| {
                let function = json!({"name": call.name, "arguments": call.arguments.to_string()});
                json!({"id": call.id, "type": "function", "function": function})
            });
            message["tool_calls"] = calls.collect();
        }
        let choice =
            json!({"index": 0, "message": message, "finish_reason": get_finish_reason(generation)});
        build_envelope(generation, "chat.completion", &[choice], &build_usage(generation))
    }

    fn build_content_events(&self, generation: &MockGeneration) -> Vec<String> {
        let reply = &generation.reply;
        let mut all_deltas =
            vec![json!({"role": "assistant", "content": reply.text.as_ref().map(|_| "")})];
        let text = split_text(reply.text.as_deref().unwrap_or_default());
        all_deltas.extend(text.iter().map(|delta| json!({"content": delta})));
        for (index, call) in reply.calls.iter().enumerate() {
            let function = json!({"name": call.name, "arguments": ""});
            let start =
                json!({"index": index, "id": call.id, "type": "function", "function": function});
            all_deltas.push(json!({"tool_calls": [start]}));
            for delta in split_text(&call.arguments.to_string()) {
                all_deltas.push(
                    json!({"tool_calls": [{"index": index, "function": {"arguments": delta}}]}),
                );
            }
        }
        let build_choice = |delta| json!({"index": 0, "delta": delta, "finish_reason": null});
        all_deltas
            .iter()
            .map(|delta| format_chunk(generation, &[build_choice(delta)], &Value::Null))
            .collect()
    }

    fn build_final_events(&self, generation: &MockGeneration) -> Vec<String> {
        if let MockTermination::Error(message) = &generation.reply.termination {
            return vec![format!("data: {}\n\n", self.build_error_body(500, message))];
        }
        let final_choice =
            json!({"index": 0, "delta": {}, "finish_reason": get_finish_reason(generation)});
        let mut events = vec![format_chunk(generation, &[final_choice], &Value::Null)];
        if generation.request["stream_options"]["include_usage"] == true {
            events.push(format_chunk(generation, &[], &build_usage(generation)));
        }
        events.push("data: [DONE]\n\n".to_owned());
        events
    }

    fn build_error_body(&self, status: u16, message: &str) -> Value {
        let (kind, code) = match status {
            401 => ("invalid_request_error", Some("invalid_api_key")),
            429 => ("tokens", Some("rate_limit_exceeded")),
            500.. => ("server_error", None),
            _ => ("invalid_request_error", None),
        };
        json!({"error": {"message": message, "type": kind, "param": null, "code": code}})
    }
}

fn get_finish_reason(MockGeneration { reply, .. }: &MockGeneration) -> &'static str {
    match reply.termination {
        MockTermination::TokenLimit => "length",
        _ if reply.calls.is_empty() => "stop",
        _ => "tool_calls",
    }
}

fn build_usage(MockGeneration { usage, .. }: &MockGeneration) -> Value {
    json!({
        "prompt_tokens": usage.input, "completion_tokens": usage.output,
        "total_tokens": usage.input + usage.output,
        "prompt_tokens_details": {"cached_tokens": 0},
        "completion_tokens_details": {"reasoning_tokens": usage.reasoning},
    })
}

fn format_chunk(generation: &MockGeneration, choices: &[Value], usage: &Value) -> String {
    format!("data: {}\n\n", build_envelope(generation, "chat.completion.chunk", choices, usage))
}

fn build_envelope(
    generation: &MockGeneration,
    object: &str,
    choices: &[Value],
    usage: &Value,
) -> Value {
    json!({
        "id": generation.id, "object": object, "created": jiff::Timestamp::now().as_second(),
        "model": generation.request["model"], "service_tier": "default",
        "choices": choices, "usage": usage,
    })
}
