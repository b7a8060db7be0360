//! A conversation in the Anthropic dialect that a test drives step by step, including its faults.

use serde_json::{Value, json};

use super::http::TestRequest;
use super::{ExpectJson, MockDialect};

pub struct AnthropicConversation {
    url: String,
    /// The next request.
    pub request: Value,
    pub tags: String,
    /// The ids of the exchanges so far.
    pub exchange_ids: Vec<String>,
}

impl AnthropicConversation {
    /// `base_url` is the base URL that an SDK would use.
    pub fn new(base_url: &str, prompt: &str) -> Self {
        let request = MockDialect::Anthropic.build_request_body(prompt, false);
        let url = format!("{base_url}/v1/messages");
        Self { url, request, tags: "team=test".to_owned(), exchange_ids: Vec::new() }
    }

    pub fn messages_mut(&mut self) -> &mut Vec<Value> {
        self.request["messages"].as_array_mut().unwrap()
    }

    pub fn add_user_message(&mut self, content: Value) {
        self.messages_mut().push(json!({"role": "user", "content": content}));
    }

    /// Sends the request. If the reply is complete, appends it to the history and returns its
    /// blocks.
    pub fn send_request(&mut self) -> Option<Value> {
        let request = TestRequest::post(&self.url).header("x-blackreel-tags", &self.tags);
        let mut response = request.json(&self.request).send();
        self.exchange_ids.push(response.get_exchange_id());
        let body: Vec<u8> = std::iter::from_fn(|| response.read_chunk()?.ok()).flatten().collect();
        let content = serde_json::from_slice::<Value>(&body).ok()?.get("content")?.clone();
        self.messages_mut().push(json!({"role": "assistant", "content": content}));
        Some(content)
    }

    /// Sends requests, with `result` as the result of every tool call, until a reply has no calls.
    #[track_caller]
    pub fn run_tool_loop(&mut self, result: &str) {
        loop {
            let reply = self.send_request().expect("the response has no complete reply");
            let results: Vec<Value> =
                (reply.expect_array().iter().filter_map(|block| block.get("id")))
                    .map(|id| json!({"type": "tool_result", "tool_use_id": id, "content": result}))
                    .collect();
            if results.is_empty() {
                return;
            }
            self.add_user_message(results.into());
        }
    }
}
