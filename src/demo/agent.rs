//! The demo agent: a tool loop over Anthropic Messages, with the defects that its script specifies.

use std::time::Duration;

use bytes::Bytes;
use futures_util::future::try_join_all;
use http::Request;
use http_body_util::{BodyExt, Full};
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::model::RETRY_HEADER;
use super::script::{AgentDefect, DemoScript, ScriptedConversation};

const CONVERSATION_START_INTERVAL: Duration = Duration::from_millis(150);

/// Runs all conversations concurrently, and returns the total request count.
pub async fn run_conversations(script: &DemoScript, proxy_url: &str) -> anyhow::Result<u64> {
    let agents = script.conversations.iter().enumerate().map(|(number, conversation)| {
        DemoAgent {
            script,
            conversation,
            number,
            proxy_url,
            messages: Vec::new(),
            request_count: 0,
        }
        .run()
    });
    Ok(try_join_all(agents).await?.into_iter().sum())
}

struct DemoAgent<'a> {
    script: &'a DemoScript,
    conversation: &'a ScriptedConversation,
    number: usize,
    proxy_url: &'a str,
    messages: Vec<Value>,
    request_count: u64,
}

impl DemoAgent<'_> {
    async fn run(mut self) -> anyhow::Result<u64> {
        sleep(CONVERSATION_START_INTERVAL * self.number as u32).await;
        for (index, step) in self.conversation.steps.iter().enumerate() {
            self.messages.extend(step.user.iter().map(|text| build_message("user", json!(text))));
            for retry in 0..=u8::from(step.overloaded) {
                self.send_request(retry).await?;
            }
            let reply = self.conversation.build_reply(self.number, index);
            let ids = reply.iter().filter_map(|block| block.get("id"));
            let mut results: Vec<Value> =
                step.calls.iter().zip(ids).map(|(call, id)| call.build_result_block(id)).collect();
            if self.conversation.flaw == Some(AgentDefect::AnswersFirstCallOnly) {
                results.truncate(1);
            }
            self.messages.push(build_message("assistant", reply.into()));

            let durations =
                step.calls.iter().filter_map(|call| self.script.tool_millis.get(&call.tool));
            if let Some(&millis) = durations.max() {
                sleep(Duration::from_millis(rand::random_range(millis / 2..millis * 3 / 2))).await;
                self.messages.push(build_message("user", results.into()));
            }
        }
        Ok(self.request_count)
    }

    /// Sends a request and discards the response, since the script already contains the reply.
    async fn send_request(&mut self, retry_count: u8) -> anyhow::Result<()> {
        let request = Request::post(format!("{}/anthropic/v1/messages", self.proxy_url))
            .header("content-type", "application/json")
            .header("anthropic-version", "2023-06-01")
            .header("x-blackreel-app", &self.conversation.app)
            .header("x-blackreel-tags", format!("customer={}", self.conversation.customer))
            .header(RETRY_HEADER, retry_count.to_string())
            .body(Full::new(Bytes::from(self.build_request_body().to_string())))?;
        let client = Client::builder(TokioExecutor::new()).build_http();
        client.request(request).await?.into_body().collect().await?;
        self.request_count += 1;
        Ok(())
    }

    fn build_request_body(&self) -> Value {
        let (flaw, policy) = (self.conversation.flaw, &self.script.policy);
        let system = match flaw {
            Some(AgentDefect::ClockInPrompt) => {
                format!("Current time: {:.3}\n{policy}", jiff::Timestamp::now())
            }
            _ => policy.clone(),
        };
        let mut body = json!({
            "model": self.conversation.model,
            "max_tokens": 1024,
            "stream": true,
            "tools": self.script.tools,
            "system": [{"type": "text", "text": system}],
            "messages": self.messages,
        });
        if flaw != Some(AgentDefect::NoCaching) {
            body["cache_control"] = json!({"type": "ephemeral"});
            body["system"][0]["cache_control"] = json!({"type": "ephemeral"});
        }
        body
    }
}

fn build_message(role: &str, content: Value) -> Value {
    json!({"role": role, "content": content})
}
