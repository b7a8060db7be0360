//! A client of [`generate_shop_reply`](crate::support::agent::generate_shop_reply) in any
//! [`MockDialect`].

use serde_json::{Value, json};

use crate::support::http::TestRequest;
use crate::support::{ExpectJson, MockDialect, MockProvider, TestSidecar};
use crate::upgrade::continuation::Continuation;

const TOOL_NAMES: [&str; 3] = ["look_up_order", "refund", "track_parcel"];

/// Sends `previous_response_id` in [`MockDialect::Responses`], and the complete history in other
/// dialects.
pub struct ShopConversation {
    dialect: MockDialect,
    tags: String,
    pub next_request: Value,
}

impl ShopConversation {
    pub fn new(dialect: MockDialect, customer: &str) -> Self {
        let prompt = format!("Where are the orders of {customer}'s café?");
        let mut next_request = dialect.build_request_body(&prompt, false);
        next_request["tools"] = TOOL_NAMES.map(|name| define_tool(dialect, name)).into();
        Self { dialect, tags: format!("customer={customer}"), next_request }
    }

    /// Sends `step_count` steps. A turn takes three steps, and every call of `refund` fails.
    pub fn send_steps(&mut self, sidecar: &TestSidecar, step_count: usize) {
        for _ in 0..step_count {
            let response = self.build_request(sidecar).send().expect_success();
            self.append_response(&serde_json::from_slice(&response).unwrap());
        }
    }

    pub fn build_request(&self, sidecar: &TestSidecar) -> TestRequest {
        let request =
            sidecar.post(&self.dialect.get_proxy_path()).header("x-blackreel-app", "shop");
        request.header("x-blackreel-tags", &self.tags).json(&self.next_request)
    }

    /// Gets the next response directly from `provider`, so that it is not recorded.
    pub fn into_continuation(self, provider: &MockProvider) -> Continuation {
        let proxy_path = self.dialect.get_proxy_path();
        let url = format!("{}{}", provider.url(), &proxy_path[proxy_path.find("/v1").unwrap()..]);
        let response = TestRequest::post(&url).json(&self.next_request).send().expect_success();
        Continuation {
            proxy_path,
            request_body: self.next_request.to_string(),
            response_body: String::from_utf8(response.into()).unwrap(),
            expected: Value::Null,
        }
    }

    fn append_response(&mut self, response: &Value) {
        let (mut items, calls) = match self.dialect {
            MockDialect::Anthropic => {
                let content = &response["content"];
                (vec![json!({"role": "assistant", "content": content})], content)
            }
            MockDialect::Chat => {
                let message = &response["choices"][0]["message"];
                (vec![message.clone()], &message["tool_calls"])
            }
            MockDialect::Responses => (Vec::new(), &response["output"]),
        };
        let calls = calls.as_array().into_iter().flatten();
        let results: Vec<Value> = calls.filter_map(|call| self.build_result(call)).collect();
        if results.is_empty() {
            items.push(json!({"role": "user", "content": "Please look again."}));
        } else if self.dialect == MockDialect::Anthropic {
            items.push(json!({"role": "user", "content": results}));
        } else {
            items.extend(results);
        }
        if self.dialect == MockDialect::Responses {
            self.next_request["previous_response_id"] = response["id"].clone();
            self.next_request["input"] = items.into();
        } else {
            self.next_request["messages"].as_array_mut().unwrap().extend(items);
        }
    }

    /// Builds the tool result for `item`, or returns `None` if `item` is not a tool call.
    fn build_result(&self, item: &Value) -> Option<Value> {
        let name = item.get("function").unwrap_or(item).get("name")?.expect_str();
        let content = match name {
            "track_parcel" => "Scanned at a depot. ".repeat(20),
            "refund" => "Error: no such order.".to_owned(),
            _ => "Shipped as P-4711.".to_owned(),
        };
        Some(match self.dialect {
            MockDialect::Anthropic => json!({
                "type": "tool_result", "tool_use_id": item["id"], "content": content,
                "is_error": name == "refund",
            }),
            MockDialect::Chat => {
                json!({"role": "tool", "tool_call_id": item["id"], "content": content})
            }
            MockDialect::Responses => {
                json!({"type": "function_call_output", "call_id": item["call_id"], "output": content})
            }
        })
    }
}

fn define_tool(dialect: MockDialect, name: &str) -> Value {
    let schema = json!({"type": "object"});
    match dialect {
        MockDialect::Anthropic => json!({"name": name, "input_schema": schema}),
        MockDialect::Chat => {
            json!({"type": "function", "function": {"name": name, "parameters": schema}})
        }
        MockDialect::Responses => json!({"type": "function", "name": name, "parameters": schema}),
    }
}

/// Builds a first request in [`MockDialect::Anthropic`] that defines `tool_count` tools, starting at
/// `tool_0`.
pub fn build_request_with_tools(prompt: &str, tool_count: usize) -> Value {
    let mut request = MockDialect::Anthropic.build_request_body(prompt, false);
    let names = (0..tool_count).map(|index| format!("tool_{index}"));
    request["tools"] = names.map(|name| define_tool(MockDialect::Anthropic, &name)).collect();
    request
}
