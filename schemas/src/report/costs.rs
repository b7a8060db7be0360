//! Filters and result types of cost reports.

use std::cmp::Ordering;
use std::fmt;
use std::str::FromStr;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::rows::{BillComponents, LatencySource};
use crate::{Id, Tag, UnknownVariant, Usd, string_enum};

/// The name of the top-level agent in reports and filters.
pub(super) const MAIN_AGENT: &str = "(main)";

/// Selects the exchanges to sum. Replayed and imported exchanges are included only if `run` selects
/// them.
#[derive(Clone, Debug)]
pub struct CostFilter {
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
    /// The time zone for day and month boundaries.
    pub zone: TimeZone,
    pub app: Option<String>,
    pub model: Option<String>,
    /// A tag with an empty value selects exchanges without the tag.
    pub tags: Vec<Tag>,
    /// A selector for a run or a launch, in any form that `Store::resolve_selector` accepts.
    pub run: Option<String>,
    /// Restricts the report to these runs, unless empty.
    pub run_ids: Vec<Id>,
    pub turn: Option<u32>,
    pub agent: Option<String>,
    /// `tool` and `server` select bill lines rather than exchanges.
    pub tool: Option<String>,
    pub server: Option<String>,
    /// The maximum row count. The remaining groups are summed into one additional row.
    pub limit: Option<u32>,
    /// Omits latencies, which dominate the query time for periods of several months.
    pub skips_latencies: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum GroupBy {
    Tool,
    Server,
    Model,
    App,
    Run,
    Turn,
    Agent,
    Hour,
    Day,
    Month,
    Tag(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CostRow {
    pub key: String,
    pub kind: LineKind,
    pub server: Option<String>,
    pub calls: i64,
    /// `None` if nothing in the row has a price.
    pub cost_usd: Option<Usd>,
    /// The portion of the cost that is based on estimated usage or an approximate price.
    pub estimated_usd: Usd,
    /// Some of the tokens have no price, and are missing from the cost.
    pub unpriced: bool,
    pub tokens: BillComponents<i64>,
    pub usd: CostBreakdown,
    pub outcomes: OutcomeCounts,
    pub latency_ms: Option<LatencyPercentiles>,
    pub latency_source: Option<LatencySource>,
    pub mean_result_bytes: Option<i64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LineKind {
    Tool,
    Other,
}
string_enum!(LineKind: Tool = "tool", Other = "other");

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct CostBreakdown {
    #[serde(flatten)]
    pub parts: BillComponents<Usd>,
    pub fees: Usd,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct OutcomeCounts {
    pub succeeded: i64,
    pub failed: i64,
    pub unknown: i64,
}

/// Latency percentiles, each accurate to 0.5%.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LatencyPercentiles {
    pub p50: f64,
    pub p95: f64,
    pub p99: f64,
}

/// Sums over exchanges.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Spend {
    pub cost_usd: Usd,
    /// The portion of the cost that is based on estimated usage or an approximate price.
    pub estimated_usd: Usd,
    pub exchanges: i64,
    pub failed_exchanges: i64,
    pub estimated_exchanges: i64,
    pub unpriced_exchanges: i64,
    pub undecoded_exchanges: i64,
    pub input_tokens: i64,
    pub cache_read_tokens: i64,
    pub cache_write_tokens: i64,
    pub output_tokens: i64,
    /// The latency of model calls.
    pub latency_ms: Option<LatencyPercentiles>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CostTotals {
    #[serde(flatten)]
    pub spend: Spend,
    pub unpriced_models: Vec<String>,
    pub dropped_exchanges: u64,
}

impl CostFilter {
    pub fn without_latencies(&self) -> Self {
        Self { skips_latencies: true, ..self.clone() }
    }
}

impl Default for CostFilter {
    fn default() -> Self {
        Self {
            since: None,
            until: None,
            zone: TimeZone::UTC,
            app: None,
            model: None,
            tags: Vec::new(),
            run: None,
            run_ids: Vec::new(),
            turn: None,
            agent: None,
            tool: None,
            server: None,
            limit: None,
            skips_latencies: false,
        }
    }
}

impl CostRow {
    /// Whether more than 1% of the cost is estimated.
    pub fn is_estimated(&self) -> bool {
        self.estimated_usd.0 > self.cost_usd.unwrap_or_default().0 / 100
    }

    /// Builds one row that sums the `count` groups that are in `rows` but not in `listed`.
    pub fn from_remainder(count: usize, rows: &[Self], listed: &[Self]) -> Self {
        let sum = |get_value: &dyn Fn(&Self) -> i64| {
            rows.iter().map(get_value).sum::<i64>() - listed.iter().map(get_value).sum::<i64>()
        };
        let tokens = |part: usize| sum(&|row| row.tokens.into_array()[part]);
        let dollars = |part: usize| Usd(sum(&|row| row.usd.parts.into_array()[part].0));
        let cost = Usd(sum(&|row| row.cost_usd.unwrap_or_default().0));
        let unpriced = rows.iter().any(|row| row.unpriced);
        Self {
            key: format!("({count} more)"),
            kind: LineKind::Other,
            server: None,
            calls: sum(&|row| row.calls),
            cost_usd: cost.to_known_cost(unpriced),
            estimated_usd: Usd(sum(&|row| row.estimated_usd.0)),
            unpriced,
            tokens: std::array::from_fn(tokens).into(),
            usd: CostBreakdown {
                parts: std::array::from_fn(dollars).into(),
                fees: Usd(sum(&|row| row.usd.fees.0)),
            },
            outcomes: OutcomeCounts {
                succeeded: sum(&|row| row.outcomes.succeeded),
                failed: sum(&|row| row.outcomes.failed),
                unknown: sum(&|row| row.outcomes.unknown).max(0),
            },
            latency_ms: None,
            latency_source: None,
            mean_result_bytes: None,
        }
    }
}

impl GroupBy {
    const NAMES: &[&str] = &[
        "tool", "server", "model", "app", "run", "turn", "agent", "hour", "day", "month", "tag:KEY",
    ];
    /// The variants without a payload, in the same order as `NAMES`.
    const UNIT_VARIANTS: &[Self] = &[
        Self::Tool,
        Self::Server,
        Self::Model,
        Self::App,
        Self::Run,
        Self::Turn,
        Self::Agent,
        Self::Hour,
        Self::Day,
        Self::Month,
    ];

    /// Converts a group's `label` in a query result to its key in a report.
    pub fn format_key(&self, label: String) -> String {
        match (self, &*label) {
            (Self::Tag(_), "") => "(untagged)".to_owned(),
            (Self::Agent, "") => MAIN_AGENT.to_owned(),
            (_, "") | (Self::Run, "0") => "(none)".to_owned(),
            (Self::Run, number) => {
                number.parse::<u128>().map_or(label, |run| Id::from(run).to_string())
            }
            _ => label,
        }
    }

    pub fn compare_rows(&self, a: &CostRow, b: &CostRow) -> Ordering {
        let sort_key = |row: &CostRow| (row.cost_usd, row.tokens.into_array().iter().sum::<i64>());
        match self {
            Self::Hour | Self::Day | Self::Month | Self::Turn => {
                (a.key.len(), &a.key).cmp(&(b.key.len(), &b.key))
            }
            _ => sort_key(b).cmp(&sort_key(a)).then_with(|| a.key.cmp(&b.key)),
        }
    }
}

impl FromStr for GroupBy {
    type Err = UnknownVariant;

    fn from_str(name: &str) -> Result<Self, UnknownVariant> {
        let unit_variant =
            Self::UNIT_VARIANTS.iter().zip(Self::NAMES).find(|(_, candidate)| **candidate == name);
        let tag = name.strip_prefix("tag:").filter(|key| !key.is_empty());
        let group = unit_variant
            .map(|(group, _)| group.clone())
            .or(tag.map(|key| Self::Tag(key.to_owned())));
        group.ok_or_else(|| UnknownVariant { found: name.to_owned(), expected: Self::NAMES })
    }
}

impl fmt::Display for GroupBy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tag(key) => write!(f, "tag:{key}"),
            _ => f.write_str(
                Self::NAMES[Self::UNIT_VARIANTS
                    .iter()
                    .position(|group| group == self)
                    .unwrap_or_default()],
            ),
        }
    }
}
