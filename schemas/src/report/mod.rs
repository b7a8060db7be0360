//! The parameter and result types of reports. A command's `--json` output, its API route and its
//! page all use these types. An unknown value is `None`, never zero.

mod completeness;
mod costs;
mod exchange;
mod finding;
mod format;
pub mod parameters;
mod run;
mod statistics;
mod tool;

pub use completeness::{Backlog, Completeness, UnclaimedSpool};
pub use costs::{
    CostBreakdown, CostFilter, CostRow, CostTotals, GroupBy, LatencyPercentiles, LineKind,
    OutcomeCounts, Spend,
};
pub use exchange::{Exchange, ExchangeUsage, ToolCallSummary};
pub use finding::{
    Finding, FindingFilter, FindingGroup, build_sort_key, is_significant, to_nonzero_millis,
    to_nonzero_usd,
};
pub use format::escape_csv_cell;
pub use run::{Run, RunFilter, RunOutcome, RunSummary, SearchHit};
pub use statistics::{FilterOptions, RunCount, TableSize};
pub use tool::{CallCost, ResultInputCost, ToolSample, ToolVersion};

pub fn to_millis(micros: u64) -> f64 {
    micros as f64 / 1e3
}
