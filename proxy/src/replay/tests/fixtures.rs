//! Recorded Chat conversations, and requests to a replay of them.

use std::sync::Arc;

use blackreel_protocol::cassette::Cassette;
use blackreel_schemas::recording::HttpMessage;
use blackreel_schemas::spool_entry::SpoolEntry;
use blackreel_schemas::{Id, Recording};
use http::{Request, Response};
use http_body_util::BodyExt;
use serde_json::{Value, json};

use crate::body::{self, Body};
use crate::replay::{ALL_TOOLS, Replay, ReplayError, ReplayOptions};
use crate::server::dispatch::Backend;

pub const TARGET: &str = "/v1/chat/completions";

/// Builds an exchange that starts at `millis` and lasts 10 ms.
pub fn build_exchange(millis: u128, messages: &[Value], reply: &Value) -> Recording {
    let response = json!({"choices": [{"message": reply, "finish_reason": "stop"}]}).to_string();
    Recording {
        id: (millis << 80).into(),
        method: "POST".into(),
        target: TARGET.into(),
        request: HttpMessage {
            body: build_request(messages).to_string().into(),
            ..HttpMessage::default()
        },
        status: 200,
        chunk_ends: vec![response.len() as u32],
        chunk_micros: vec![10_000],
        response: HttpMessage { body: response.into(), ..HttpMessage::default() },
        duration_micros: 10_000,
        ..Recording::default()
    }
}

pub fn build_request(messages: &[Value]) -> Value {
    json!({"model": "m", "messages": messages})
}

pub fn build_user_message(text: &str) -> Value {
    json!({"role": "user", "content": text})
}

pub fn build_assistant_message(text: &str) -> Value {
    json!({"role": "assistant", "content": text})
}

fn format_call_id(tag: &str) -> String {
    format!("call_Zq8Lm2XvZq8Lm2Xv{tag}")
}

pub fn build_tool_call(tag: &str) -> Value {
    let function = json!({"name": "refund", "arguments": r#"{"order": 7}"#});
    json!({"role": "assistant", "tool_calls": [{"id": format_call_id(tag), "function": function}]})
}

pub fn build_tool_result(tag: &str, text: &str) -> Value {
    json!({"role": "tool", "tool_call_id": format_call_id(tag), "content": text})
}

/// Builds the messages of two turns. The first turn calls a tool twice with the same arguments.
pub fn build_history() -> Vec<Value> {
    let first = [
        build_user_message("Refund 7"),
        build_tool_call("a"),
        build_tool_result("a", "busy"),
        build_tool_call("b"),
        build_tool_result("b", "done"),
    ];
    first
        .into_iter()
        .chain([
            build_assistant_message("Refunded."),
            build_user_message("Thanks"),
            build_assistant_message("Welcome."),
        ])
        .collect()
}

pub fn build_conversation() -> Vec<Recording> {
    let history = build_history();
    [1, 3, 5, 7].map(|n| build_exchange(100 * n as u128, &history[..n], &history[n])).into()
}

pub fn allow_all_tools() -> ReplayOptions {
    ReplayOptions { run_tools: vec![ALL_TOOLS.into()], ..ReplayOptions::default() }
}

pub fn create_replay(recordings: Vec<Recording>, options: ReplayOptions) -> Replay {
    let turn = |it: &Recording| 1 + u32::from(it.request.body.ends_with(br#""Thanks"}]}"#));
    let positions = recordings.iter().map(|each| (each.id, (Id::NONE, turn(each)))).collect();
    let mut cassette = Cassette::new(recordings.into_iter().map(SpoolEntry::from));
    cassette.assign_turns(&positions);
    Replay::new(Arc::new(cassette), options).unwrap()
}

pub async fn send_request(replay: &Replay, path: &str, json: &Value) -> Response<Body> {
    let method = if json.is_null() { "GET" } else { "POST" };
    let request =
        Request::builder().method(method).uri(path).body(body::from_bytes(json.to_string()));
    let (head, body) = request.unwrap().into_parts();
    Backend::Replay(replay).handle_request(head, body).await
}

pub async fn read_json(response: Response<Body>) -> Value {
    serde_json::from_slice(&response.collect().await.unwrap().to_bytes()).unwrap()
}

/// Returns the reply message, or the error message.
pub async fn send_chat_request(replay: &Replay, messages: &[Value]) -> Value {
    let body = read_json(
        send_request(replay, &format!("/openai{TARGET}"), &build_request(messages)).await,
    )
    .await;
    body.pointer("/choices/0/message").unwrap_or(&body["error"]["message"]).clone()
}

pub fn format_errors(replay: &Replay) -> Vec<String> {
    replay.build_report().problems.iter().map(ReplayError::to_string).collect()
}
