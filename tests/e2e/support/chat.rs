//! A short conversation over plain HTTP that puts one word into every kind of stored text.

use serde_json::{Value, json};

use super::http::TestRequest;
use super::provider::{MockConversation, MockEntry};
use super::{MockDialect, MockReply, TestSidecar};

/// Echoes the user's message in the reply text and in a tool call. Returns status 400 for a tool
/// result that contains `fail`.
pub fn generate_echo_reply(conversation: &MockConversation) -> MockReply {
    match conversation.entries.last() {
        Some(MockEntry::User(word)) => {
            MockReply::from_text(word).with_call("look_up", json!({"word": word}))
        }
        Some(MockEntry::Result(result)) if result.contains("fail") => {
            MockReply::from_http_error(400, result)
        }
        _ => MockReply::from_text("Done."),
    }
}

/// A client for the run `name`, whose `customer` tag is also `name`.
pub struct ChatRun<'a> {
    pub sidecar: &'a TestSidecar,
    pub name: &'a str,
}

impl ChatRun<'_> {
    /// Sends two exchanges: `word`, and then `result` for the tool call. Returns the second
    /// request.
    pub fn send_turn(&self, word: &str, result: &str) -> Value {
        let mut request = MockDialect::Chat.build_request_body(word, false);
        let reply = self.send_request(&request)["choices"][0]["message"].take();
        let call_id = &reply["tool_calls"][0]["id"];
        let result = json!({"role": "tool", "tool_call_id": call_id, "content": result});
        request["messages"].as_array_mut().unwrap().extend([reply, result]);
        self.send_request(&request);
        request
    }

    pub fn send_request(&self, request: &Value) -> Value {
        let response =
            self.build_post_request(&MockDialect::Chat.get_proxy_path()).json(request).send();
        serde_json::from_slice(&response.read_body()).unwrap()
    }

    pub fn build_post_request(&self, path: &str) -> TestRequest {
        let post = self.sidecar.post(&format!("/run/{}{path}", self.name));
        post.header("x-blackreel-tags", &format!("customer={}", self.name))
    }

    pub fn mark_failed(&self, reason: &str) {
        let outcome = json!({"run": self.name, "outcome": "failed", "reason": reason});
        self.sidecar.post("/outcome").json(&outcome).send().expect_success();
    }
}
