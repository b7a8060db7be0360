//! The mock model: streams scripted replies, counts prompt tokens and simulates prompt caching.

use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use axum::response::sse::Event;
use axum::response::{IntoResponse, Response, Sse};
use axum::{Json, Router, routing};
use blackreel_schemas::Id;
use futures_util::{StreamExt, stream};
use http::{HeaderMap, StatusCode};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::time::sleep;

use super::DemoScript;

pub const RETRY_HEADER: &str = "x-stainless-retry-count";
const EVENT_INTERVAL: Duration = Duration::from_millis(11);

struct DemoModel {
    script: Arc<DemoScript>,
    /// The hashes of the prefixes that are cached.
    cache: Mutex<HashSet<u64>>,
}

/// Starts a server that runs until the process exits, and returns its URL.
pub async fn start_server(script: Arc<DemoScript>) -> anyhow::Result<String> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let url = format!("http://{}", listener.local_addr()?);
    let model = Arc::new(DemoModel { script, cache: Mutex::default() });
    let router =
        Router::new().route("/v1/messages", routing::post(handle_request)).with_state(model);
    tokio::spawn(axum::serve(listener, router).into_future());
    Ok(url)
}

async fn handle_request(
    State(model): State<Arc<DemoModel>>,
    headers: HeaderMap,
    Json(request): Json<Value>,
) -> Response {
    let messages = as_array_or_empty(&request["messages"]);
    let first_prompt = request["messages"][0]["content"].as_str();
    let mut conversations = model.script.conversations.iter().enumerate();
    let Some((number, conversation)) =
        conversations.find(|(_, candidate)| candidate.steps[0].user.as_deref() == first_prompt)
    else {
        return reject_request("the request matches no conversation in the demo script");
    };
    if let Some(id) = find_call_without_result(messages) {
        return reject_request(&format!("the tool_use block {id} has no tool_result after it"));
    }

    let step = messages.iter().filter(|message| message["role"] == "assistant").count();
    let mut events = build_events(
        &request,
        model.compute_usage(&request),
        &conversation.build_reply(number, step),
    );
    let is_first_attempt = headers.get(RETRY_HEADER).is_some_and(|count| count == "0");
    if is_first_attempt && conversation.steps.get(step).is_some_and(|step| step.overloaded) {
        events.truncate(events.len() / 2);
        events.push(build_error_body("overloaded_error", "Overloaded"));
    }
    sleep(Duration::from_millis(rand::random_range(220..480))).await;
    let delayed_events = stream::iter(events).then(|event| async move {
        sleep(EVENT_INTERVAL).await;
        let sse_event = Event::default().event(event["type"].as_str().unwrap_or_default());
        Ok::<_, !>(sse_event.data(event.to_string()))
    });
    Sse::new(delayed_events).into_response()
}

impl DemoModel {
    /// Counts the longest cached prefix as read. Caches the tools, the system prompt and the full
    /// prompt.
    fn compute_usage(&self, request: &Value) -> Value {
        let parts = [&request["model"], &request["tools"], &request["system"]].into_iter();
        let (mut hasher, mut total) = (DefaultHasher::new(), 0);
        let prefixes = parts.chain(as_array_or_empty(&request["messages"])).map(|part| {
            part.to_string().hash(&mut hasher);
            total += estimate_tokens(part);
            (hasher.finish(), total)
        });
        let prefixes: Vec<(u64, usize)> = prefixes.skip(1).collect();
        if request.get("cache_control").is_none() {
            return json!({"input_tokens": total, "output_tokens": 1});
        }
        let mut cache = self.cache.lock();
        let cached_tokens =
            prefixes.iter().rfind(|(hash, _)| cache.contains(hash)).map_or(0, |hit| hit.1);
        cache.extend(prefixes.iter().take(2).chain(prefixes.last()).map(|(hash, _)| hash));
        json!({
            "input_tokens": 0,
            "cache_read_input_tokens": cached_tokens,
            "cache_creation_input_tokens": total - cached_tokens,
            "output_tokens": 1,
        })
    }
}

fn build_events(request: &Value, usage: Value, reply: &[Value]) -> Vec<Value> {
    let message = json!({
        "id": format!("msg_{}", Id::now()), "type": "message", "role": "assistant",
        "model": request["model"], "content": [], "usage": usage,
    });
    let mut events = vec![json!({"type": "message_start", "message": message})];
    let mut stop_reason = "end_turn";
    for (index, block) in reply.iter().enumerate() {
        let mut start = block.clone();
        let (kind, field, full_text) = if let Some(text) = block["text"].as_str() {
            start["text"] = json!("");
            ("text_delta", "text", text.to_owned())
        } else {
            (start["input"], stop_reason) = (json!({}), "tool_use");
            ("input_json_delta", "partial_json", block["input"].to_string())
        };
        events.push(json!({"type": "content_block_start", "index": index, "content_block": start}));
        events.extend(full_text.split_inclusive([' ', ':']).map(|fragment| {
            json!({"type": "content_block_delta", "index": index, "delta": {"type": kind, field: fragment}})
        }));
        events.push(json!({"type": "content_block_stop", "index": index}));
    }
    let usage = json!({"output_tokens": reply.iter().map(estimate_tokens).sum::<usize>()});
    events.push(
        json!({"type": "message_delta", "delta": {"stop_reason": stop_reason}, "usage": usage}),
    );
    events.push(json!({"type": "message_stop"}));
    events
}

fn find_call_without_result(messages: &[Value]) -> Option<&str> {
    let blocks = || messages.iter().flat_map(|message| as_array_or_empty(&message["content"]));
    let mut ids = blocks().filter_map(|block| block["id"].as_str());
    ids.find(|id| !blocks().any(|block| block["tool_use_id"] == *id))
}

/// Estimates one token for each short word, number or group of symbols.
fn estimate_tokens(value: &Value) -> usize {
    let text = value.to_string();
    let runs = text.as_bytes().chunk_by(|a, b| a.is_ascii_alphabetic() == b.is_ascii_alphabetic());
    let count_run_tokens = |run: &[u8]| match run[0].is_ascii_alphabetic() {
        true => run.len().div_ceil(7),
        false => run.trim_ascii().len().div_ceil(3),
    };
    runs.map(count_run_tokens).sum()
}

fn reject_request(message: &str) -> Response {
    (StatusCode::BAD_REQUEST, Json(build_error_body("invalid_request_error", message)))
        .into_response()
}

fn build_error_body(kind: &str, message: &str) -> Value {
    json!({"type": "error", "error": {"type": kind, "message": message}})
}

fn as_array_or_empty(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}
