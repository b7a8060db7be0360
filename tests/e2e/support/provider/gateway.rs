//! The protocol between the AI SDK and Vercel's AI Gateway, which reports the cost.

use serde_json::{Value, json};

use super::{
    DialectCodec, MockEntry, MockGeneration, MockTermination, ReceivedRequest, extract_text,
    get_elements, split_text,
};

/// The provider that the gateway reports as having served each request.
pub const FINAL_PROVIDER: &str = "bedrock";
/// The gateway's price per token, in nano-dollars. No price table has this rate.
pub const NANODOLLARS_PER_TOKEN: u64 = 7_000;

pub struct GatewayCodec;

impl DialectCodec for GatewayCodec {
    fn merge_head_fields(&self, head: &ReceivedRequest, request: &mut Value) {
        let header = |name: &str| head.headers()[name].to_str().unwrap();
        request["model"] = header("ai-language-model-id").into();
        request["stream"] = (header("ai-language-model-streaming") == "true").into();
    }

    fn parse_entries(&self, request: &Value) -> Vec<MockEntry> {
        let mut entries = Vec::new();
        for message in get_elements(&request["prompt"]) {
            let (role, content) = (&message["role"], &message["content"]);
            entries.extend(
                content.as_str().map(|text| MockEntry::from_message(role, text.to_owned())),
            );
            entries.extend(get_elements(content).iter().map(|part| parse_entry(role, part)));
        }
        entries
    }

    fn get_id_prefixes(&self) -> (&'static str, &'static str) {
        ("gen_", "toolu_")
    }

    fn get_request_id_header(&self) -> &'static str {
        "x-vercel-id"
    }

    fn build_response_body(&self, generation: &MockGeneration) -> Value {
        let MockGeneration { id, request, reply, usage } = generation;
        let reason = match reply.termination {
            MockTermination::Error(_) => "error",
            MockTermination::TokenLimit => "length",
            _ if reply.calls.is_empty() => "stop",
            _ => "tool-calls",
        };
        let cost = ((usage.input + usage.output) * NANODOLLARS_PER_TOKEN) as f64 / 1e9;
        json!({
            "content": build_parts(generation), "finishReason": {"unified": reason},
            "response": {"id": id, "modelId": request["model"]},
            "usage": {
                "inputTokens": {"total": usage.input, "noCache": usage.input},
                "outputTokens": {"total": usage.output, "reasoning": usage.reasoning},
            },
            "providerMetadata": {"gateway": {
                "cost": cost.to_string(), "generationId": id,
                "routing": {"finalProvider": FINAL_PROVIDER},
            }},
        })
    }

    fn build_content_events(&self, generation: &MockGeneration) -> Vec<String> {
        let MockGeneration { id, request, .. } = generation;
        let mut events = vec![
            json!({"type": "stream-start", "warnings": []}),
            json!({"type": "response-metadata", "id": id, "modelId": request["model"]}),
        ];
        for part in build_parts(generation) {
            let kind = extract_text(&part["type"]);
            if kind == "tool-call" {
                events.push(part);
                continue;
            }
            events.push(json!({"type": format!("{kind}-start"), "id": kind}));
            for delta in split_text(&extract_text(&part["text"])) {
                events.push(json!({"type": format!("{kind}-delta"), "id": kind, "delta": delta}));
            }
            events.push(json!({"type": format!("{kind}-end"), "id": kind}));
        }
        events.iter().map(|event| format!("data: {event}\n\n")).collect()
    }

    fn build_final_events(&self, generation: &MockGeneration) -> Vec<String> {
        let body = self.build_response_body(generation);
        let finish = json!({
            "type": "finish", "finishReason": body["finishReason"], "usage": body["usage"],
            "providerMetadata": body["providerMetadata"],
        });
        vec![format!("data: {finish}\n\n")]
    }

    fn build_error_body(&self, _: u16, message: &str) -> Value {
        json!({"error": {"message": message, "type": "invalid_request_error"}})
    }
}

fn parse_entry(role: &Value, part: &Value) -> MockEntry {
    match part["type"].as_str() {
        Some("reasoning") => MockEntry::Thinking(extract_text(&part["text"])),
        Some("tool-call") => MockEntry::Call {
            name: extract_text(&part["toolName"]),
            arguments: part["input"].to_string(),
        },
        Some("tool-result") => MockEntry::Result(part["output"]["value"].to_string()),
        _ => MockEntry::from_message(role, extract_text(&part["text"])),
    }
}

fn build_parts(MockGeneration { reply, .. }: &MockGeneration) -> Vec<Value> {
    let thinking = reply.thinking.iter().map(|text| json!({"type": "reasoning", "text": text}));
    let text = reply.text.iter().map(|text| json!({"type": "text", "text": text}));
    let calls = reply.calls.iter().map(|call| {
        json!({
            "type": "tool-call", "toolCallId": call.id, "toolName": call.name,
            "input": call.arguments.to_string(),
        })
    });
    thinking.chain(text).chain(calls).collect()
}
