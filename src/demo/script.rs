//! The demo's user messages, model replies and tool results, loaded from `script.toml`.

use std::collections::BTreeMap;

use blackreel_analysis::prices::PriceSettings;
use serde::Deserialize;
use serde_json::{Value, json};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DemoScript {
    pub policy: String,
    pub tools: Vec<Value>,
    /// Each tool's duration, in milliseconds.
    pub tool_millis: BTreeMap<String, u64>,
    pub conversations: Vec<ScriptedConversation>,
    pub prices: PriceSettings,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ScriptedConversation {
    pub app: String,
    pub customer: String,
    pub model: String,
    pub flaw: Option<AgentDefect>,
    pub steps: Vec<ScriptedStep>,
}

/// A deliberate agent defect in one conversation.
#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AgentDefect {
    ClockInPrompt,
    NoCaching,
    AnswersFirstCallOnly,
}

/// One model reply, with the user message that precedes it.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ScriptedStep {
    pub user: Option<String>,
    #[serde(rename = "say")]
    text: Option<String>,
    #[serde(default)]
    pub calls: Vec<ScriptedCall>,
    /// The first attempt fails with an error halfway through its stream.
    #[serde(default)]
    pub overloaded: bool,
}

#[derive(Deserialize)]
pub struct ScriptedCall {
    pub tool: String,
    input: Value,
    #[serde(flatten)]
    output: ScriptedToolOutput,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum ScriptedToolOutput {
    Result(String),
    Error(String),
    /// A list of this many generated orders, each with all of its columns.
    Orders(u32),
}

impl DemoScript {
    pub fn load() -> anyhow::Result<Self> {
        Ok(toml::from_str(include_str!("script.toml"))?)
    }
}

impl ScriptedConversation {
    /// The content blocks of the model's reply at `step`.
    pub fn build_reply(&self, number: usize, step: usize) -> Vec<Value> {
        let Some(ScriptedStep { text: reply_text, calls, .. }) = self.steps.get(step) else {
            return Vec::new();
        };
        let text = reply_text.iter().map(|text| json!({"type": "text", "text": text}));
        let calls = calls.iter().enumerate().map(|(index, call)| {
            let id = format!("toolu_01Demo{number:04}x{step:04}x{index:04}");
            json!({"type": "tool_use", "id": id, "name": call.tool, "input": call.input})
        });
        text.chain(calls).collect()
    }
}

impl ScriptedCall {
    pub fn build_result_block(&self, id: &Value) -> Value {
        let content = match &self.output {
            ScriptedToolOutput::Result(text) | ScriptedToolOutput::Error(text) => text.clone(),
            ScriptedToolOutput::Orders(count) => {
                Value::from_iter((0..*count).map(generate_order)).to_string()
            }
        };
        let is_error = matches!(self.output, ScriptedToolOutput::Error(_));
        json!({"type": "tool_result", "tool_use_id": id, "content": content, "is_error": is_error})
    }
}

fn generate_order(index: u32) -> Value {
    let products = ["Trail tent", "Down jacket", "Camp stove", "Head torch", "Dry bag"];
    let hash = index.wrapping_add(7).wrapping_mul(2_654_435_761);
    json!({
        "order_id": format!("A-{}", 4100 - index * 7),
        "status": "delivered",
        "lines": [{
            "sku": format!("SKU-{:05}", hash % 90_000),
            "title": products[index as usize % products.len()],
            "quantity": 1 + hash % 4,
            "unit_cents": 1900 + hash % 180 * 100,
        }],
        "payment": {"method": "card", "processor_reference": format!("ch_{hash:08x}")},
        "warehouse": {"site": "RTM-2", "aisle": hash % 40, "pick_wave": hash % 977},
        "audit": {"created_by": "checkout-v3", "revision": hash % 9, "archived": false},
    })
}
