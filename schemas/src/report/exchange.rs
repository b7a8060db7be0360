//! The report type for one exchange.

use std::collections::BTreeMap;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::item::ToolOutcome;
use crate::recording::Origin;
use crate::rows::{BillLine, ExchangeKind, ExchangeOutcome, LatencySource, LinkMethod, Pricing};
use crate::{Id, Usd};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Exchange {
    pub id: Id,
    pub run: Option<Id>,
    pub parent: Option<Id>,
    pub link: LinkMethod,
    pub retry_of: Option<Id>,
    pub turn: u32,
    pub agent: Option<String>,
    pub title: Option<String>,
    pub kind: ExchangeKind,
    pub origin: Origin,
    pub app: Option<String>,
    pub tags: BTreeMap<String, String>,
    pub upstream: String,
    pub provider: String,
    /// The provider to which a gateway forwarded the request, as reported by the gateway.
    pub answered_by: Option<String>,
    pub dialect: Option<String>,
    pub method: String,
    pub path: String,
    pub model: Option<String>,
    pub streamed: bool,
    pub masked: bool,
    pub cut: bool,
    pub status: Option<u16>,
    pub outcome: ExchangeOutcome,
    pub stop_reason: Option<String>,
    pub error: Option<String>,
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub started_at: Timestamp,
    pub duration_ms: f64,
    pub first_token_ms: Option<f64>,
    pub cost_usd: Option<Usd>,
    pub pricing: Pricing,
    pub usage: Option<ExchangeUsage>,
    pub tool_calls: Vec<ToolCallSummary>,
    pub bill: Vec<BillLine>,
}

/// Input includes both cache counts, and output includes reasoning.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ExchangeUsage {
    pub input_tokens: u64,
    pub cache_read_tokens: u64,
    pub cache_write_tokens: u64,
    pub output_tokens: u64,
    pub reasoning_tokens: Option<u64>,
    pub estimated: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ToolCallSummary {
    pub id: Option<String>,
    pub name: String,
    /// Parsed JSON, or a string if the arguments are not valid JSON.
    pub arguments: Value,
    /// The provider ran the tool.
    pub server: bool,
    pub outcome: ToolOutcome,
    pub latency_ms: Option<f64>,
    pub latency_source: Option<LatencySource>,
    /// `None` until a result is received.
    pub result_bytes: Option<u64>,
    pub result_tokens: Option<u64>,
}
