//! The shop conversation without an SDK, so that each request can use a different proxy.

use serde_json::{Value, json};

use super::http::TestRequest;
use super::{ExpectJson, MockDialect};

pub const PROMPT: &str = "Where are orders A-17 and B-99?";
/// The number of exchanges that [`run_conversation`] makes with
/// [`generate_shop_reply`](super::agent::generate_shop_reply).
pub const STEP_COUNT: usize = 6;

/// Runs two turns, sending the requests to `proxies` round-robin. Returns the replies.
pub fn run_conversation(proxies: &[&str], headers: &[(&str, &str)]) -> Vec<Value> {
    let define_tool = |name| json!({"name": name, "input_schema": {"type": "object"}});
    let mut body = MockDialect::Anthropic.build_request_body(PROMPT, false);
    body["tools"] = json!(["look_up_order", "refund", "track_parcel"].map(define_tool));
    let send_step = |proxy: &&str| {
        let request =
            TestRequest::post(&format!("{proxy}{}", MockDialect::Anthropic.get_proxy_path()));
        let request = headers.iter().fold(request, |request, (name, it)| request.header(name, it));
        let reply: Value =
            serde_json::from_slice(&request.json(&body).send().expect_success()).unwrap();
        let calls =
            reply["content"].expect_array().iter().filter(|block| block["type"] == "tool_use");
        let results: Vec<Value> = calls.map(build_tool_result).collect();
        let next_content =
            if results.is_empty() { json!("Please look again.") } else { json!(results) };
        body["messages"].as_array_mut().unwrap().extend([
            json!({"role": "assistant", "content": reply["content"]}),
            json!({"role": "user", "content": next_content}),
        ]);
        reply
    };
    proxies.iter().cycle().take(STEP_COUNT).map(send_step).collect()
}

fn build_tool_result(call: &Value) -> Value {
    let content = match call["name"].expect_str() {
        "track_parcel" => "Scanned at a depot. ".repeat(50),
        "refund" => "No such order.".to_owned(),
        _ => "Shipped as P-4711.".to_owned(),
    };
    let is_error = call["name"] == "refund";
    json!({"type": "tool_result", "tool_use_id": call["id"], "content": content, "is_error": is_error})
}
