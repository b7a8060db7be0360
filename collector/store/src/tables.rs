//! The names of the database and of the tables that several modules refer to.

pub(crate) const DEFAULT_DATABASE: &str = "blackreel";
pub const EXCHANGE_TABLE: &str = "exchange_summaries";
pub const STATE_TABLE: &str = "store_state";
/// The tables whose corrupt parts can be dropped. `STATE_TABLE` is first, because it stores the
/// corruption marks of the other tables.
pub const REBUILDABLE_TABLES: [&str; 7] = [
    STATE_TABLE,
    "anchors",
    "bill_rollup",
    "findings_rollup",
    "run_totals",
    "spend_rollup",
    "words",
];
