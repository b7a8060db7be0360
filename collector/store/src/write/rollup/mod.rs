//! Sums exchange rows into the rows of the rollup tables. This module does no I/O.
//!
//! Every sum is signed, so a rollup table must equal the rollup of all exchange rows, including
//! cancelling rows. Inserts, `verify`, `reindex` and migrations all rely on this invariant.
//!
//! Each table also contains one progress row for each writer. A progress row has no sums, and is
//! inserted in the same block as a batch's rows, so it identifies the batches that the table
//! includes.

mod dimensions;
mod measures;
mod rows;
#[cfg(test)]
mod tests;

use std::hash::{BuildHasher, Hash};

use blackreel_schemas::rows::ExchangeRow;
use clickhouse::{RowOwned, RowRead, RowWrite};
use foldhash::HashMap;
use foldhash::quality::FixedState;

pub(crate) use self::rows::MAX_TAGGED_LINES;
pub use self::rows::{BillRollupRow, FindingsRollupRow, RunTotalsRow, SpendRollupRow};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RollupTable {
    Spend,
    Bill,
    Findings,
    Runs,
}
blackreel_schemas::string_enum!(RollupTable:
    Spend = "spend_rollup",
    Bill = "bill_rollup",
    Findings = "findings_rollup",
    Runs = "run_totals"
);

/// Evaluates `$body` with `$row` as the row type of `$table`.
#[macro_export]
macro_rules! with_row_type {
    ($table:expr, $row:ident => $body:expr) => {{
        use $crate::write::rollup::{self, RollupTable};
        match $table {
            RollupTable::Spend => {
                type $row = rollup::SpendRollupRow;
                $body
            }
            RollupTable::Bill => {
                type $row = rollup::BillRollupRow;
                $body
            }
            RollupTable::Findings => {
                type $row = rollup::FindingsRollupRow;
                $body
            }
            RollupTable::Runs => {
                type $row = rollup::RunTotalsRow;
                $body
            }
        }
    }};
}

/// The arithmetic of a row, which `rollup_row!` derives from its columns.
pub trait Summable: RowOwned + RowRead + RowWrite + Clone + Send + Sync {
    type Key: Hash + Ord + Send;

    fn clone_key(&self) -> Self::Key;
    /// Merges `other` as ClickHouse merges two rows of one key.
    fn merge(&mut self, other: Self);
    fn negate(&mut self);
    fn is_zero(&self) -> bool;
    /// A linear function of the sums.
    fn combine_sums(&self) -> u64;
}

pub trait RollupRow: Summable {
    const TABLE: RollupTable;

    /// Passes the rollup rows of `exchange` to `emit`, ignoring `exchange.sign`.
    fn emit_rows(exchange: &ExchangeRow, emit: &mut impl FnMut(Self));
    fn from_progress(writer: u64, progress: WriterProgress) -> Self;
    /// The writer and its progress, if this is a progress row.
    fn get_progress(&self) -> Option<(u64, WriterProgress)>;

    fn emit_signed_rows(exchange: &ExchangeRow, mut emit: impl FnMut(Self)) {
        Self::emit_rows(exchange, &mut |mut row: Self| {
            if exchange.sign < 0 {
                row.negate();
            }
            emit(row);
        });
    }

    /// Two sets of rows with the same sums for each key have the same wrapping sum of checksums.
    fn compute_checksum(&self) -> u64 {
        let key_hash = FixedState::default().hash_one(self.clone_key());
        (key_hash | 1).wrapping_mul(self.combine_sums())
    }
}

/// How much of a writer's output a table includes: every batch before `version`, and the first
/// `row_count` rollup rows of that batch. It is stored as one integer that sorts the same way.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct WriterProgress {
    pub version: u64,
    pub row_count: u64,
}

impl WriterProgress {
    pub fn from_partial_batch(version: i64, row_count: usize) -> Self {
        Self { version: version.unsigned_abs(), row_count: row_count as u64 }
    }

    pub fn from_complete_batch(version: i64) -> Self {
        Self { version: version.unsigned_abs(), row_count: u64::MAX }
    }

    /// How many rollup rows of the batch `version` are included; `usize::MAX` for all.
    pub fn count_included_rows(self, version: i64) -> usize {
        match self.version.cmp(&version.unsigned_abs()) {
            std::cmp::Ordering::Less => 0,
            std::cmp::Ordering::Equal => usize::try_from(self.row_count).unwrap_or(usize::MAX),
            std::cmp::Ordering::Greater => usize::MAX,
        }
    }
}

impl From<WriterProgress> for u128 {
    fn from(progress: WriterProgress) -> Self {
        (Self::from(progress.version) << 64) | Self::from(progress.row_count)
    }
}

impl From<u128> for WriterProgress {
    fn from(value: u128) -> Self {
        Self { version: (value >> 64) as u64, row_count: value as u64 }
    }
}

/// Rows merged by key.
pub(crate) struct RollupSums<R: RollupRow>(HashMap<R::Key, R>);

impl<R: RollupRow> RollupSums<R> {
    pub fn new() -> Self {
        Self(HashMap::default())
    }

    pub fn add_row(&mut self, row: R) {
        use std::collections::hash_map::Entry;
        match self.0.entry(row.clone_key()) {
            Entry::Occupied(mut entry) => entry.get_mut().merge(row),
            Entry::Vacant(entry) => drop(entry.insert(row)),
        }
    }

    pub fn count_keys(&self) -> usize {
        self.0.len()
    }

    /// Sorted by key, so that a [`WriterProgress`] means the same rows in every process.
    pub fn take_rows(&mut self) -> Vec<R> {
        let mut entries: Vec<_> = self.0.drain().collect();
        entries.sort_unstable_by(|(left, _), (right, _)| left.cmp(right));
        entries.into_iter().map(|(_, row)| row).collect()
    }
}

pub fn sum_exchanges<'a, R: RollupRow>(
    exchanges: impl IntoIterator<Item = &'a ExchangeRow>,
) -> Vec<R> {
    let mut sums = RollupSums::new();
    for exchange in exchanges {
        R::emit_signed_rows(exchange, |row| sums.add_row(row));
    }
    sums.take_rows()
}
