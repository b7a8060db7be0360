//! Findings within one run, and findings grouped by cause across runs.

use std::cmp::Reverse;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{CostFilter, to_millis};
use crate::{FindingKind, Id, Usd};

#[derive(Clone, Debug, Default)]
pub struct FindingFilter {
    /// `exchanges.tool` and `exchanges.server` filter the causes, and `exchanges.limit` truncates
    /// the ranking.
    pub exchanges: CostFilter,
    pub kind: Option<FindingKind>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Finding {
    pub kind: FindingKind,
    pub run: Id,
    pub exchange: Id,
    pub step: usize,
    /// The number of affected steps, including this one. `lost_usd` and `lost_ms` are summed over
    /// them.
    pub count: i64,
    /// A tool, a model, or the part of the prompt that changed.
    pub cause: String,
    pub message: String,
    /// The evidence text, which may have several lines.
    pub evidence: Option<String>,
    pub fix: String,
    pub lost_usd: Option<Usd>,
    pub lost_ms: Option<f64>,
}

/// All findings of one kind and cause.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FindingGroup {
    pub kind: FindingKind,
    pub cause: String,
    /// The number of affected steps.
    pub count: i64,
    pub lost_usd: Option<Usd>,
    pub lost_ms: Option<f64>,
    pub message: String,
    pub fix: String,
    /// A recent occurrence, which `message` describes. `None` for an unused tool, which is not
    /// specific to a step.
    pub example: Option<Finding>,
}

impl Finding {
    pub fn merge_occurrence(&mut self, later: &Self) {
        self.count += 1;
        self.lost_usd = self.lost_usd.into_iter().chain(later.lost_usd).reduce(|a, b| a + b);
        self.lost_ms = self.lost_ms.into_iter().chain(later.lost_ms).reduce(|a, b| a + b);
    }
}

impl FindingGroup {
    pub fn new(example: Finding, count: i64, lost: Usd, lost_micros: u64) -> Self {
        Self {
            kind: example.kind,
            cause: example.cause.clone(),
            count,
            lost_usd: to_nonzero_usd(lost),
            lost_ms: to_nonzero_millis(lost_micros),
            message: example.message.clone(),
            fix: example.fix.clone(),
            example: Some(example),
        }
    }

    pub fn from_unused_tool(tool: &str, runs: i64, requests: i64, cost: Usd) -> Self {
        Self {
            kind: FindingKind::UnusedTool,
            cause: tool.to_owned(),
            count: requests,
            lost_usd: to_nonzero_usd(cost),
            lost_ms: None,
            message: format!(
                "`{tool}` was sent with {requests} requests, from the start of {runs} runs, \
                and never called."
            ),
            fix: "Leave the tool out, or defer its loading until the model searches for it."
                .to_owned(),
            example: None,
        }
    }
}

/// Sorts failures first, regardless of cost; then by descending cost, then by descending count.
pub fn build_sort_key(kind: FindingKind, lost: Usd, count: i64) -> impl Ord + use<> {
    (Reverse((kind.is_failure(), lost, count)), kind)
}

/// A `WeakDefinition` finding is reported only if it occurs at least twice, and in at least 20% of
/// the tool's calls.
pub fn is_significant(kind: FindingKind, count: i64, count_calls: impl FnOnce() -> i64) -> bool {
    kind != FindingKind::WeakDefinition || (count >= 2 && count * 5 >= count_calls())
}

pub fn to_nonzero_usd(lost: Usd) -> Option<Usd> {
    (lost > Usd::ZERO).then_some(lost)
}

pub fn to_nonzero_millis(lost_micros: u64) -> Option<f64> {
    (lost_micros > 0).then(|| to_millis(lost_micros))
}
