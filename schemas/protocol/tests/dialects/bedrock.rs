use base64::prelude::{BASE64_STANDARD, Engine};
use blackreel_protocol::redaction::masking;
use serde_json::{Value, json};

use crate::{DialectSample, anthropic, build_text_item, decode_prompt, decode_reply};

const CONVERSE_PATH: &str = "/model/us.amazon.nova-pro-v1%3A0/converse-stream";
const INVOKE_PATH: &str =
    "/model/arn%3Aapplication-inference-profile%2Fx/invoke-with-response-stream";

fn encode_frame(header: &str, value: &str, payload: &Value) -> Vec<u8> {
    // The first header is a timestamp, which the parser must skip.
    let mut headers =
        [b"\x02at\x08", &[0; 8][..], &[header.len() as u8], header.as_bytes()].concat();
    headers.extend([&[7, 0, value.len() as u8], value.as_bytes()].concat());
    let payload = payload.to_string();
    let lengths = [headers.len() + payload.len() + 16, headers.len()];
    let mut frame = lengths.map(|length| (length as u32).to_be_bytes()).concat();
    frame.extend(crc32fast::hash(&frame).to_be_bytes());
    frame.extend([&headers, payload.as_bytes()].concat());
    frame.extend(crc32fast::hash(&frame).to_be_bytes());
    frame
}

/// Converse framing: each event's single member is a frame's event type and payload.
fn encode_converse_stream(events: &[Value]) -> Vec<u8> {
    let members = events.iter().filter_map(Value::as_object).flatten();
    members.flat_map(|(name, payload)| encode_frame(":event-type", name, payload)).collect()
}

/// Invoke framing: each event is base64-encoded in a `chunk` frame.
fn encode_invoke_stream(events: &[Value]) -> Vec<u8> {
    let payload =
        |event: &Value| json!({"p": "ab", "bytes": BASE64_STANDARD.encode(event.to_string())});
    events.iter().flat_map(|event| encode_frame(":event-type", "chunk", &payload(event))).collect()
}

fn build_delta(index: u8, delta: Value) -> Value {
    json!({"contentBlockDelta": {"contentBlockIndex": index, "delta": delta}})
}

pub fn build_converse_sample() -> DialectSample {
    let call = json!({"toolUse": {"toolUseId": "t", "name": "stock", "input": {"sku": 7}}});
    let usage = json!({
        "inputTokens": 3, "cacheReadInputTokens": 60, "cacheWriteInputTokens": 37,
        "cacheDetails": [{"ttl": "1h", "inputTokens": 30}], "outputTokens": 15,
    });
    let start = json!({"toolUse": {"toolUseId": "t", "name": "stock"}});
    DialectSample {
        target: CONVERSE_PATH,
        events: vec![
            json!({"messageStart": {"role": "assistant"}}),
            build_delta(0, json!({"text": "調べます"})),
            json!({"contentBlockStart": {"contentBlockIndex": 1, "start": start}}),
            build_delta(1, json!({"toolUse": {"input": "{\"sku\":7}"}})),
            json!({"messageStop": {"stopReason": "tool_use"}}),
            json!({"metadata": {"usage": usage}}),
        ],
        frame: encode_converse_stream,
        next_request: json!({
            "toolConfig": {"tools": [{"toolSpec": {"name": "stock"}}, {"cachePoint": {}}]},
            "messages": [
                {"role": "user", "content": [{"text": "Any left?"}]},
                {"role": "assistant", "content": [call]},
                {"role": "user", "content": [
                    {"toolResult": {"toolUseId": "t", "content": [{"json": ["none left"]}]}},
                ]},
            ],
        }),
    }
}

pub fn build_nova_sample() -> DialectSample {
    DialectSample { target: INVOKE_PATH, frame: encode_invoke_stream, ..build_converse_sample() }
}

pub fn build_claude_sample() -> DialectSample {
    DialectSample { target: INVOKE_PATH, frame: encode_invoke_stream, ..anthropic::build_sample() }
}

#[test]
fn model_is_read_from_path_and_long_cache_writes_from_cache_details() {
    assert_eq!(decode_prompt(CONVERSE_PATH, "{}").options.model, "us.amazon.nova-pro-v1:0");
    assert_eq!(build_converse_sample().decode_reply().usage.unwrap().cache_write_long, 30);
}

#[test]
fn exception_frame_is_error_at_any_position() {
    let exception =
        encode_frame(":exception-type", "throttlingException", &json!({"message": "Slow."}));
    for sample in [build_converse_sample(), build_nova_sample(), build_claude_sample()] {
        for event_count in [0, 3] {
            let body = [(sample.frame)(&sample.events[..event_count]), exception.clone()].concat();
            let reply = decode_reply(sample.target, body);
            let error = reply.error.unwrap();
            assert_eq!((&*error.kind, &*error.message), ("throttlingException", "Slow."));
            assert!(!reply.finished);
        }
    }
}

#[test]
fn key_is_masked_across_frames_and_in_base64_with_valid_checksums() {
    let secret = format!("use sk-ant-api03-{} now", "Q".repeat(30));
    let masked_secret = secret.replace('Q', "*");
    for (target, encode) in [
        (CONVERSE_PATH, encode_converse_stream as fn(&[Value]) -> Vec<u8>),
        (INVOKE_PATH, encode_invoke_stream),
    ] {
        let body = |text: &str, offset: usize| {
            let [head, tail] =
                [&text[..offset], &text[offset..]].map(|it| build_delta(0, json!({"text": it})));
            encode(&[json!({"messageStart": {}}), head, build_delta(1, json!({"text": "x"})), tail])
        };
        for offset in 0..secret.len() {
            assert_eq!(
                masking::mask_stream(&body(&secret, offset)),
                body(&masked_secret, offset),
                "{offset}"
            );
        }
        let complete_body = body(&secret, 0);
        assert_eq!(
            decode_reply(target, masking::mask_secrets(&complete_body)).items[0],
            build_text_item(&masked_secret)
        );
        let offset = complete_body.len() - 6;
        assert_eq!(
            masking::mask_secrets(&complete_body[..offset]),
            &body(&masked_secret, 0)[..offset]
        );
    }
}

#[test]
fn a_forced_tool_is_read_from_the_tool_config() {
    let decode_forced_tool = |choice: Value| {
        let config = json!({"tools": [], "toolChoice": choice});
        decode_prompt(CONVERSE_PATH, json!({"messages": [], "toolConfig": config}))
            .options
            .forced_tool
    };
    assert_eq!(decode_forced_tool(json!({"tool": {"name": "stock"}})).as_deref(), Some("stock"));
    assert_eq!(decode_forced_tool(json!({"any": {}})).as_deref(), Some(""));
    assert_eq!(decode_forced_tool(json!({"auto": {}})), None);
}
