//! The filter and result types of run reports.

use std::collections::BTreeMap;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Exchange, Finding};
use crate::recording::Origin;
use crate::{Id, Tag, Usd, string_enum};

/// `since` and `until` apply to a run's start time.
#[derive(Clone, Debug, Default)]
pub struct RunFilter {
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
    /// The pagination cursor: the last run of the previous page.
    pub before: Option<Id>,
    pub limit: Option<u32>,
    pub outcome: Option<RunOutcome>,
    pub launch: Option<Id>,
    pub app: Option<String>,
    pub model: Option<String>,
    pub tool: Option<String>,
    pub tags: Vec<Tag>,
    pub finding: Option<String>,
    pub min_cost: Option<Usd>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RunOutcome {
    Ok,
    Failed,
    /// Tool calls are outstanding.
    Open,
}
string_enum!(RunOutcome: Ok = "ok", Failed = "failed", Open = "open");

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RunSummary {
    pub id: Id,
    pub outcome: RunOutcome,
    /// The failure reason.
    pub reason: Option<String>,
    pub title: Option<String>,
    pub name: Option<String>,
    pub app: Option<String>,
    pub launch: Option<Id>,
    /// The run whose replay this run was forked from.
    pub forked_from: Option<Id>,
    pub origin: Origin,
    pub tags: BTreeMap<String, String>,
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub started_at: Timestamp,
    pub duration_ms: f64,
    pub exchange_count: i64,
    pub tool_call_count: i64,
    /// `None` if nothing in the run has a price.
    pub cost_usd: Option<Usd>,
    /// The number of unpriced and undecoded exchanges, which `cost_usd` excludes.
    pub unpriced_exchanges: i64,
    pub estimated_exchanges: i64,
    pub input_tokens: i64,
    pub output_tokens: i64,
    pub models: Vec<String>,
    pub tools: Vec<String>,
    pub finding_kinds: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Run {
    #[serde(flatten)]
    pub summary: RunSummary,
    /// Sorted by start time. Steps are numbered from 1.
    pub exchanges: Vec<Exchange>,
    pub findings: Vec<Finding>,
}

/// A run that matches a search.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SearchHit {
    #[serde(flatten)]
    pub run: RunSummary,
    /// The first exchange that contains the search terms.
    pub exchange: Id,
}
