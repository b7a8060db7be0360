use serde_json::{Value, json};

use crate::{DialectSample, build_text_item, decode_prompt, decode_reply};

fn encode_json_lines(events: &[Value]) -> Vec<u8> {
    events.iter().flat_map(|event| format!("{event}\n").into_bytes()).collect()
}

pub fn build_sample() -> DialectSample {
    let calls = json!([{"function": {"name": "stock", "arguments": {"sku": 7}}}]);
    DialectSample {
        target: "/api/chat",
        events: vec![
            json!({"message": {"content": "調べます"}, "done": false}),
            json!({"message": {"tool_calls": calls}, "done": false}),
            json!({"done": true, "prompt_eval_count": 100, "eval_count": 15}),
        ],
        frame: encode_json_lines,
        next_request: json!({
            "tools": [{"type": "function", "function": {"name": "stock"}}],
            "messages": [
                {"role": "user", "content": "Any left?"},
                {"role": "assistant", "tool_calls": calls},
                {"role": "tool", "tool_name": "stock", "content": "none left"},
            ],
        }),
    }
}

#[test]
fn generate_streams_by_default() {
    assert!(decode_prompt("/api/generate", json!({"prompt": "One,"})).options.stream);
    let events = [json!({"response": " tw"}), json!({"response": "o", "done": true})];
    assert_eq!(
        decode_reply("/api/generate", encode_json_lines(&events)).items,
        [build_text_item(" two")]
    );
}
