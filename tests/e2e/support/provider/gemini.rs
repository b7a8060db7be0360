//! Gemini. The model name is in the request path, and tool calls have no ids.

use serde_json::{Value, json};

use super::{
    DialectCodec, MockEntry, MockGeneration, MockTermination, ReceivedRequest, extract_text,
    get_elements, split_text,
};

pub struct GeminiCodec;

impl DialectCodec for GeminiCodec {
    fn merge_head_fields(&self, head: &ReceivedRequest, request: &mut Value) {
        let (_, last_segment) = head.uri().path().rsplit_once('/').unwrap();
        let (model, method) = last_segment.split_once(':').unwrap();
        request["model"] = model.into();
        request["stream"] = method.starts_with("stream").into();
    }

    fn parse_entries(&self, request: &Value) -> Vec<MockEntry> {
        let system = request.get("systemInstruction").map(|it| extract_text(&it["parts"]));
        let mut entries = Vec::from_iter(system.map(MockEntry::System));
        for content in get_elements(&request["contents"]) {
            entries.extend(
                get_elements(&content["parts"]).iter().map(|part| parse_entry(content, part)),
            );
        }
        entries
    }

    fn get_id_prefixes(&self) -> (&'static str, &'static str) {
        ("", "")
    }

    fn get_request_id_header(&self) -> &'static str {
        "x-request-id"
    }

    fn build_response_body(&self, generation: &MockGeneration) -> Value {
        let text = generation.reply.text.iter().map(|text| json!({"text": text}));
        self.build_final_chunk(generation, text.chain(build_call_parts(generation)).collect())
    }

    fn build_content_events(&self, generation: &MockGeneration) -> Vec<String> {
        let text = split_text(generation.reply.text.as_deref().unwrap_or_default());
        let chunks = text.iter().map(|text| build_chunk(generation, &[json!({"text": text})]));
        chunks.map(|chunk| format!("data: {chunk}\r\n\r\n")).collect()
    }

    fn build_final_events(&self, generation: &MockGeneration) -> Vec<String> {
        vec![format!(
            "data: {}\r\n\r\n",
            self.build_final_chunk(generation, build_call_parts(generation).collect())
        )]
    }

    fn build_error_body(&self, status: u16, message: &str) -> Value {
        json!({"error": {"code": status, "message": message, "status": "UNKNOWN"}})
    }
}

impl GeminiCodec {
    fn build_final_chunk(&self, generation: &MockGeneration, mut parts: Vec<Value>) -> Value {
        let MockGeneration { reply, usage, .. } = generation;
        let reason = match &reply.termination {
            MockTermination::Error(message) => return self.build_error_body(500, message),
            MockTermination::TokenLimit => "MAX_TOKENS",
            _ => "STOP",
        };
        if parts.is_empty() {
            parts.push(json!({"text": ""}));
        }
        let mut final_chunk = build_chunk(generation, &parts);
        final_chunk["candidates"][0]["finishReason"] = reason.into();
        final_chunk["usageMetadata"] = json!({
            "promptTokenCount": usage.input, "thoughtsTokenCount": usage.reasoning,
            "candidatesTokenCount": usage.output - usage.reasoning,
            "totalTokenCount": usage.input + usage.output,
        });
        final_chunk
    }
}

fn parse_entry(content: &Value, part: &Value) -> MockEntry {
    match (part.get("functionCall"), part.get("functionResponse")) {
        (Some(call), _) => MockEntry::Call {
            name: extract_text(&call["name"]),
            arguments: call["args"].to_string(),
        },
        (_, Some(result)) => MockEntry::Result(result["response"].to_string()),
        _ if content["role"] == "model" => MockEntry::Assistant(extract_text(&part["text"])),
        _ => MockEntry::User(extract_text(&part["text"])),
    }
}

/// The first call carries the signature, whose last characters differ between base64 alphabets.
fn build_call_parts(MockGeneration { reply, .. }: &MockGeneration) -> impl Iterator<Item = Value> {
    reply.calls.iter().enumerate().map(|(position, call)| {
        let mut part = json!({"functionCall": {"name": call.name, "args": call.arguments}});
        if position == 0 {
            part["thoughtSignature"] = format!("{}+/+/", call.id).into();
        }
        part
    })
}

fn build_chunk(MockGeneration { id, request, .. }: &MockGeneration, parts: &[Value]) -> Value {
    json!({
        "candidates": [{"index": 0, "content": {"role": "model", "parts": parts}}],
        "modelVersion": request["model"], "responseId": id,
    })
}
