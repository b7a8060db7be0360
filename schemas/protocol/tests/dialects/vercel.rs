use blackreel_schemas::item::{Content, ToolOutcome};
use blackreel_schemas::recording::Header;
use serde_json::{Value, json};

use crate::{
    DialectSample, build_recording, build_text_item, collect_results, decode_exchange,
    decode_reply, encode_sse,
};

const PATH: &str = "/v4/ai/language-model";

pub fn build_sample() -> DialectSample {
    let call = |input: Value| json!({"type": "tool-call", "toolCallId": "c", "toolName": "stock", "input": input});
    let signature_metadata = json!({"anthropic": {"signature": "sealed"}});
    DialectSample {
        target: PATH,
        events: vec![
            json!({"type": "stream-start", "warnings": []}),
            json!({"type": "reasoning-start", "id": "0"}),
            json!({"type": "text-start", "id": "0"}),
            json!({"type": "reasoning-delta", "id": "0", "delta": "Hm"}),
            json!({"type": "reasoning-end", "id": "0", "providerMetadata": signature_metadata}),
            json!({"type": "text-delta", "id": "0", "delta": "調べます"}),
            json!({"type": "tool-input-start", "id": "c", "toolName": "stock"}),
            json!({"type": "tool-input-delta", "id": "c", "delta": "{\"sku\":7}"}),
            json!({"type": "tool-input-end", "id": "c"}),
            call(json!("{\"sku\":7}")),
            json!({
                "type": "finish", "finishReason": {"unified": "tool-calls"},
                "usage": {
                    "inputTokens": {"total": 100, "cacheRead": 60}, "outputTokens": {"total": 15},
                },
                "providerMetadata": {
                    "gateway": {"cost": "0.002", "routing": {"finalProvider": "vertex"}},
                },
            }),
        ],
        frame: encode_sse,
        next_request: json!({
            "tools": [{"type": "function", "name": "stock", "inputSchema": {}}],
            "prompt": [
                {"role": "user", "content": [{"type": "text", "text": "Any left?"}]},
                {"role": "assistant", "content": [call(json!({"sku": 7}))]},
                {"role": "tool", "content": [{
                    "type": "tool-result", "toolCallId": "c",
                    "output": {"type": "error-text", "value": "none left"},
                }]},
            ],
        }),
    }
}

#[test]
fn model_is_read_from_headers_and_provider_and_cost_from_last_part() {
    let sample = build_sample();
    let mut recording = build_recording(PATH, &sample.next_request, sample.encode_body());
    recording.request.headers = vec![
        Header::new("ai-language-model-id", "anthropic/claude-x"),
        Header::new("ai-language-model-streaming", "true"),
    ];
    let (next, reply) = decode_exchange(&recording);
    let next = next.unwrap();
    assert_eq!((&*next.options.model, next.options.stream), ("anthropic/claude-x", true));
    assert_eq!(collect_results(&next.items)[0].outcome, ToolOutcome::Failed);
    assert_eq!((&*reply.provider, reply.reported_cost), ("vertex", Some(0.002)));
    let thinking = Content::Thinking { text: "Hm".into(), signature: "sealed".into() };
    assert_eq!(reply.items[0].content, thinking);
}

#[test]
fn non_streamed_reply_of_older_protocol_is_decoded() {
    let body = json!({
        "content": [{"type": "text", "text": "Hi"}], "finishReason": "length",
        "usage": {"inputTokens": 9, "cachedInputTokens": 4, "outputTokens": 2},
    });
    let reply = decode_reply("/v1/ai/language-model", body.to_string());
    assert!(reply.finished && reply.truncated);
    assert_eq!(reply.usage.map(|it| [it.input, it.cache_read, it.output]), Some([9, 4, 2]));
    assert_eq!(reply.items, [build_text_item("Hi")]);
}
