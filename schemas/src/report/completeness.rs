//! Why a report's values may be incomplete.

use indicatif::{DecimalBytes, HumanCount};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The data is complete if every member is null or empty.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Completeness {
    /// Summed over this data directory and the other sidecars that can reach the store.
    pub backlog: Option<Backlog>,
    pub store_errors: Vec<String>,
    /// The corrupt tables, which `blackreel reindex` repairs.
    pub damaged_tables: Vec<String>,
    pub unclaimed_spools: Vec<UnclaimedSpool>,
}

/// Exchanges that are recorded but not yet stored, excluding normal in-flight batches.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Backlog {
    pub exchanges: u64,
    /// Whether `exchanges` is a lower bound, because some segments are counted only in `bytes`.
    pub is_lower_bound: bool,
    /// The number of `exchanges` that no running process is storing.
    pub orphaned_exchanges: u64,
    pub bytes: u64,
    #[schemars(with = "String")]
    pub since: Timestamp,
}

/// Segments that exited processes left in this data directory for another store.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct UnclaimedSpool {
    /// `embedded`, or a server's URL without credentials.
    pub store: String,
    #[serde(flatten)]
    pub backlog: Backlog,
    /// The command that writes the spool to its original store. `None` if the file with that
    /// store's URL is corrupt.
    pub adopt_command: Option<String>,
    /// The command that writes the spool to the configured store instead.
    pub reassign_command: String,
}

impl Completeness {
    /// One line for each cause, with commands in backticks.
    pub fn format_notices(&self) -> Vec<String> {
        let backlog = self.backlog.iter().map(|backlog| {
            let remedy = match backlog.orphaned_exchanges {
                0 => String::new(),
                count => format!(
                    " No process is storing {} of these exchanges; run `blackreel adopt`.",
                    HumanCount(count)
                ),
            };
            format!("Incomplete: a backlog of {} is not stored yet.{remedy}", backlog.format_size())
        });
        let errors =
            self.store_errors.iter().map(|error| format!("Incomplete: store error: {error}"));
        let corruption_notice = (!self.damaged_tables.is_empty()).then(|| {
            let tables = self.damaged_tables.join(", ");
            format!("Incomplete: corrupt tables: {tables}. Run `blackreel reindex` to repair the tables.")
        });
        let unclaimed = self.unclaimed_spools.iter().map(UnclaimedSpool::format_notice);
        backlog.chain(errors).chain(corruption_notice).chain(unclaimed).collect()
    }
}

impl Backlog {
    pub fn merge(self, other: Self) -> Self {
        Self {
            exchanges: self.exchanges + other.exchanges,
            is_lower_bound: self.is_lower_bound || other.is_lower_bound,
            orphaned_exchanges: self.orphaned_exchanges + other.orphaned_exchanges,
            bytes: self.bytes + other.bytes,
            since: self.since.min(other.since),
        }
    }

    fn format_size(&self) -> String {
        format!(
            "{}{} {} ({}, since {})",
            if self.is_lower_bound { "at least " } else { "" },
            HumanCount(self.exchanges),
            if self.exchanges == 1 { "exchange" } else { "exchanges" },
            DecimalBytes(self.bytes),
            self.since.strftime("%Y-%m-%d %H:%M:%S UTC"),
        )
    }
}

impl UnclaimedSpool {
    pub fn format_notice(&self) -> String {
        let Self { store, backlog, adopt_command, reassign_command } = self;
        let credentials = if store.contains("://") {
            ", with any user and password added to the URL"
        } else {
            ""
        };
        let adoption = adopt_command.as_ref().map_or_default(|command| {
            format!(" To write the spool to that store, run `{command}`{credentials}.")
        });
        format!(
            "Unclaimed spool: {} for another store, {store}.{adoption} \
            To write the spool to the configured store instead, run `{reassign_command}`.",
            backlog.format_size()
        )
    }
}
