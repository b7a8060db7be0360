//! Decoder tests on small exchanges modeled on each provider's SDK.

#![allow(clippy::unwrap_used, reason = "test helpers")]

mod anthropic;
mod bedrock;
mod chat;
mod chunking;
mod gemini;
mod malformed;
mod ollama;
mod responses;
mod routes;
mod vercel;

use blackreel_protocol::RecordingExt;
use blackreel_protocol::anchor::{ContentHash, hash_by_role};
use blackreel_protocol::dialect::{Prompt, Reply};
use blackreel_schemas::Recording;
use blackreel_schemas::item::{Content, Item, Role, ToolResult};
use serde_json::Value;

/// One turn of a tool loop in some dialect: a streamed reply, and the request that echoes it.
struct DialectSample {
    target: &'static str,
    events: Vec<Value>,
    frame: fn(&[Value]) -> Vec<u8>,
    next_request: Value,
}

impl DialectSample {
    fn encode_body(&self) -> Vec<u8> {
        (self.frame)(&self.events)
    }

    fn decode_reply(&self) -> Reply {
        decode_reply(self.target, self.encode_body())
    }

    fn decode_next_prompt(&self) -> Prompt {
        decode_prompt(self.target, &self.next_request)
    }
}

fn build_samples() -> Vec<DialectSample> {
    vec![
        anthropic::build_sample(),
        chat::build_sample(),
        responses::build_sample(),
        gemini::build_sample(encode_sse),
        gemini::build_sample(gemini::encode_json_array),
        vercel::build_sample(),
        ollama::build_sample(),
        bedrock::build_converse_sample(),
        bedrock::build_nova_sample(),
        bedrock::build_claude_sample(),
    ]
}

fn build_recording(
    target: &str,
    request: impl ToString,
    response: impl Into<Vec<u8>>,
) -> Recording {
    let mut recording = Recording {
        method: "POST".into(),
        target: target.into(),
        status: 200,
        ..Recording::default()
    };
    recording.request.body = request.to_string().into();
    recording.response.body = response.into().into();
    recording
}

fn decode_exchange(recording: &Recording) -> (Option<Prompt>, Reply) {
    let (dialect, _) = recording.detect_dialect().unwrap();
    (dialect.decode_prompt(recording), dialect.decode_reply(recording))
}

fn decode_reply(target: &str, body: impl Into<Vec<u8>>) -> Reply {
    decode_exchange(&build_recording(target, "", body)).1
}

fn decode_prompt(target: &str, request: impl ToString) -> Prompt {
    decode_exchange(&build_recording(target, request, "")).0.unwrap()
}

fn encode_sse(events: &[Value]) -> Vec<u8> {
    let data = |event: &Value| event.as_str().map_or_else(|| event.to_string(), str::to_owned);
    events.iter().flat_map(|event| format!("data: {}\n\n", data(event)).into_bytes()).collect()
}

/// Formats each call as `name arguments`.
fn format_calls(reply: &Reply) -> Vec<String> {
    reply.iter_calls().map(|call| format!("{} {}", call.name, call.arguments)).collect()
}

fn collect_results(items: &[Item]) -> Vec<&ToolResult> {
    let results = items.iter().filter_map(|item| match &item.content {
        Content::Result(result) => Some(result),
        _ => None,
    });
    results.collect()
}

fn list_defined_tools(items: &[Item]) -> Vec<&str> {
    let names = items.iter().filter_map(|item| match &item.content {
        Content::Definition(definition) => Some(definition.name.as_str()),
        _ => None,
    });
    names.collect()
}

fn build_text_item(text: &str) -> Item {
    Content::Text(text.to_owned()).into_item(Role::Assistant)
}

fn hash_content(items: &[Item]) -> Vec<(Role, u64)> {
    hash_by_role(items.iter().filter_map(|item| Some((item.role, ContentHash::from_item(item)?))))
}

#[test]
fn every_dialect_decodes_same_turn_identically() {
    for sample in build_samples() {
        let (target, reply, next) =
            (sample.target, sample.decode_reply(), sample.decode_next_prompt());
        assert!(reply.finished && reply.error.is_none(), "{target}");
        assert!(reply.items.contains(&build_text_item("調べます")), "{target}");
        assert_eq!(format_calls(&reply), [r#"stock {"sku":7}"#], "{target}");
        let usage = reply.usage.unwrap();
        assert_eq!((usage.input, usage.output), (100, 15), "{target}");
        assert!(reply.first_token_end.unwrap() < sample.encode_body().len(), "{target}");

        assert_eq!(list_defined_tools(&next.items), ["stock"], "{target}");
        assert_eq!(hash_content(&next.items)[1..2], hash_content(&reply.items), "{target}");
        assert!(collect_results(&next.items)[0].join_text().contains("none left"), "{target}");
    }
}
