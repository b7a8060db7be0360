//! ClickHouse rows. Fields follow `migrations/`; a nested struct is a tuple, field by field.

use bytes::Bytes;
use clickhouse::Row;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::item::ToolOutcome;
use crate::recording::Origin;
use crate::{FindingKind, Id, Usd, string_enum};

pub const SECONDS_PER_DAY: u32 = 86_400;

/// Source data: a blob of a body.
#[derive(Clone, Debug, PartialEq, Row, Serialize, Deserialize)]
pub struct BlobRow {
    /// Days since 1970, in UTC.
    pub day: u16,
    pub scope: Id,
    pub address: u128,
    pub bytes: Bytes,
}

/// Source data: a recording whose bodies are the addresses of blobs with the same day and scope.
#[derive(Clone, Debug, PartialEq, Row, Serialize, Deserialize)]
pub struct RecordingRow {
    pub day: u16,
    /// The run id at the time of first storage, or else the exchange id.
    pub scope: Id,
    pub id: Id,
    /// The protobuf recording, without the fields that have separate columns.
    pub envelope: Bytes,
    pub chunk_ends: Vec<u32>,
    pub chunk_micros: Vec<u64>,
    pub request: Vec<u128>,
    pub response: u128,
    /// The response blob is a Zstandard frame.
    pub is_response_compressed: bool,
    /// The number of index blob levels in `request`, which is a flat list if this is 0. The
    /// store's `recording_codec::tree` defines the layout.
    pub request_depth: u8,
}

/// Source data: a command's exit or an app's outcome mark, with one row per affected run.
#[derive(Clone, Debug, PartialEq, Row, Serialize, Deserialize)]
pub struct EventRow {
    pub run: Id,
    pub id: Id,
    pub is_mark: bool,
    pub failed: bool,
    pub reason: String,
    /// The protobuf entry.
    pub entry: Bytes,
}

/// Source data: a count of recordings that were dropped before storage.
#[derive(Clone, Debug, PartialEq, Row, Serialize, Deserialize)]
pub struct LossRow {
    pub noticed_at: i64,
    pub reason: String,
    pub count: u64,
}

/// Derived: the search terms of an exchange, each followed by a space.
#[derive(Clone, Debug, PartialEq, Row, Serialize, Deserialize)]
pub struct SearchTermsRow {
    pub day: u16,
    pub scope: Id,
    pub id: Id,
    pub words: String,
}

/// Derived: a key under which an exchange is looked up.
#[derive(Clone, Debug, PartialEq, Row, Serialize, Deserialize)]
pub struct AnchorRow {
    pub key: u64,
    pub id: Id,
}

/// Derived: the metadata and analysis of an exchange, without its bodies.
#[derive(Clone, Debug, Default, PartialEq, Row, Serialize, Deserialize)]
pub struct ExchangeRow {
    /// The id of the run's first exchange; none for a side call that belongs to no run.
    pub run: Id,
    pub id: Id,
    /// -1 cancels the row of the same run, id and version.
    pub sign: i8,
    /// The creation time of the row's batch, in microseconds.
    pub version: i64,
    /// The scope of the stored recording; none if it is not stored.
    pub scope: Id,
    pub started_at: i64,

    pub kind: ExchangeKind,
    pub origin: Origin,
    pub launch: Id,
    /// The replayed run that this run was forked from.
    pub forked_from: Id,
    pub run_name: String,
    pub app: String,
    pub tags: Vec<(String, String)>,
    /// The start of the user's request, on the exchange that opens a turn.
    pub title: String,

    pub parent: Id,
    pub link: LinkMethod,
    /// The failed or cancelled exchange that this exchange retries.
    pub retry_of: Id,
    /// This exchange recovers from a failure of `retry_of`, or else `parent`, so the run has not
    /// failed.
    #[serde(rename = "mends")]
    pub recovers_failure: bool,
    pub turn: u32,
    /// Empty for the main agent.
    pub agent: String,

    pub upstream: String,
    pub provider: String,
    /// The provider that a gateway reports routing the request to.
    #[serde(rename = "answered_by")]
    pub routed_provider: String,
    pub dialect: String,
    pub method: String,
    pub path: String,
    pub model: String,
    pub streamed: bool,
    pub masked: bool,
    /// A body exceeded the recording size limit.
    #[serde(rename = "cut")]
    pub is_truncated: bool,

    pub status: u16,
    pub outcome: ExchangeOutcome,
    pub stop_reason: String,
    pub error: String,
    pub duration_micros: u64,
    pub first_token_micros: Option<u64>,

    pub metering: Metering,
    pub input_tokens: u64,
    pub cache_read_tokens: u64,
    pub cache_write_tokens: u64,
    pub output_tokens: u64,
    pub reasoning_tokens: Option<u64>,
    pub pricing: Pricing,
    /// The sum of the bill.
    pub cost: Usd,

    pub bill: Vec<BillLine>,
    pub calls: Vec<CallRow>,
    pub results: Vec<ResultRow>,
    pub findings: Vec<FindingRow>,
    /// The keys by which later requests and users look up this exchange.
    pub anchors: Vec<u64>,
    /// The state that a child exchange needs for linking and billing, encoded by the collector.
    pub context: Bytes,
    /// The writer of the row's batch; zero in rows of format 1.
    pub writer: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ExchangeKind {
    /// A step of a conversation.
    Model,
    Embedding,
    /// Traffic of a tool that a model had called.
    Tool,
    /// A token count request, a model list request, or a poll that returned no new data.
    Side,
    #[default]
    Undecoded,
}
string_enum!(ExchangeKind: Model = "model", Embedding = "embedding", Tool = "tool", Side = "side", Undecoded = "undecoded");

/// How an exchange was linked to its parent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum LinkMethod {
    #[default]
    None,
    /// The request contains the id of the response or conversation that it continues.
    Named,
    /// The request resent a call id or a signature.
    Anchor,
    /// The request resent the reply's text, and the history matches.
    History,
    /// The request started while the parent's tool call was pending, and is attributed to that
    /// call.
    Inferred,
    /// A sub-agent that inherited the parent's history. The parent's agent continues separately.
    Inherited,
}
string_enum!(LinkMethod:
    None = "none",
    Named = "named",
    Anchor = "anchor",
    History = "history",
    Inferred = "inferred",
    Inherited = "inherited"
);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ExchangeOutcome {
    #[default]
    Ok,
    Failed,
    /// The app disconnected before the reply was complete.
    Cancelled,
}
string_enum!(ExchangeOutcome: Ok = "ok", Failed = "failed", Cancelled = "cancelled");

/// Where the token counts come from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Metering {
    /// No token usage is known.
    #[default]
    None,
    Reported,
    Estimated,
}
string_enum!(Metering: None = "none", Reported = "reported", Estimated = "estimated");

/// Where the price of the tokens comes from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Pricing {
    #[default]
    Free,
    Reported,
    Declared,
    Table,
    /// The price table has the model, but not the tier or gateway that served the request.
    Approximate,
    Unpriced,
}
string_enum!(Pricing:
    Free = "free",
    Reported = "reported",
    Declared = "declared",
    Table = "table",
    Approximate = "approximate",
    Unpriced = "unpriced"
);

/// The share of an exchange's cost for one tool, or for a category such as `system` or `user`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct BillLine {
    pub is_tool: bool,
    pub key: String,
    /// The tool's MCP server.
    pub server: String,
    pub tokens: BillComponents<i64>,
    pub cost: BillComponents<Usd>,
    pub fees: Usd,
}

/// The four components of token usage. For other items than tools they mean: sent in every request,
/// generated as output, first sent as input, and resent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Parts_of_{T}")]
pub struct BillComponents<T> {
    pub definition: T,
    pub arguments: T,
    pub result: T,
    pub carried: T,
}

/// A tool call in this exchange's reply.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CallRow {
    pub id: String,
    pub tool: String,
    pub arguments: String,
    pub server: bool,
}

/// A tool result that was first sent in this exchange.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ResultRow {
    /// The exchange that made the call. `position` is the call's index among that exchange's calls.
    pub caller: Id,
    pub position: u32,
    pub tool: String,
    pub outcome: ToolOutcome,
    pub latency_micros: u64,
    pub latency_source: LatencySource,
    pub bytes: u64,
    pub tokens: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum LatencySource {
    #[default]
    Unknown,
    /// The time from the call to the request that contains its result: an upper bound.
    Gap,
    /// The agent reported the latency.
    Reported,
    /// The tool's traffic passed through the proxy.
    Measured,
}
string_enum!(LatencySource: Unknown = "unknown", Gap = "gap", Reported = "reported", Measured = "measured");

/// A fault or waste detected in this exchange.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FindingRow {
    pub kind: FindingKind,
    /// The key by which findings of one kind are grouped, such as the tool.
    pub cause: String,
    pub message: String,
    pub evidence: String,
    pub fix: String,
    pub lost: Usd,
    pub lost_micros: u64,
}

impl<T> BillComponents<T> {
    pub fn into_array(self) -> [T; 4] {
        [self.definition, self.arguments, self.result, self.carried]
    }
}

impl<T> From<[T; 4]> for BillComponents<T> {
    fn from([definition, arguments, result, carried]: [T; 4]) -> Self {
        Self { definition, arguments, result, carried }
    }
}

impl AnchorRow {
    /// Returns the anchor rows of `row`. The index only yields candidates, so a cancelling `row`
    /// removes no entries.
    pub fn list_for_exchange(row: &ExchangeRow) -> impl Iterator<Item = Self> {
        row.anchors.iter().filter(|_| row.sign > 0).map(|&key| Self { key, id: row.id })
    }
}

impl BillLine {
    pub fn sum_cost(&self) -> Usd {
        self.cost.into_array().into_iter().sum::<Usd>() + self.fees
    }
}

impl ExchangeRow {
    /// Whether this is the next step of the same agent as its parent.
    pub fn is_parent_continuation(&self) -> bool {
        self.kind == ExchangeKind::Model
            && !matches!(self.link, LinkMethod::Inferred | LinkMethod::Inherited)
    }

    pub fn get_end_micros(&self) -> i64 {
        self.started_at.saturating_add_unsigned(self.duration_micros)
    }
}

/// Returns the day under which the recording and blobs of `exchange` are stored.
pub fn get_storage_day(exchange: Id) -> u16 {
    const MICROS_PER_DAY: i64 = SECONDS_PER_DAY as i64 * 1_000_000;
    u16::try_from(exchange.to_micros() / MICROS_PER_DAY).unwrap_or(u16::MAX)
}
