//! Compares the rollups of one shard with its exchange rows, a period at a time, and repairs them.
//!
//! Sidecars may insert concurrently. A rollup is read first, with its progress rows, in one
//! snapshot. An exchange row is counted if the snapshot includes it or if it is older than the
//! reconciler. A repair inserts the difference, so it can be interrupted and repeated.

use std::collections::HashMap;

use blackreel_schemas::Id;
use blackreel_schemas::rows::{ExchangeRow, SECONDS_PER_DAY};
use clickhouse::Client;
use clickhouse::query::RowCursor;

use super::batch::BatchStatements;
use super::rollup::{RollupRow, RollupSums, RollupTable, WriterProgress};
use crate::error::with_timeout;
use crate::sql::{DayRange, Sql, build_day_condition, list_columns, list_columns_replacing, sql};
use crate::{StoreError, state, with_row_type};

const MILLIS_PER_DAY: u64 = SECONDS_PER_DAY as u64 * 1000;
/// The maximum number of keys that a repair buffers in memory. A larger difference is split into
/// several inserts.
const MAX_PENDING_KEYS: usize = 20_000;
/// The maximum number of periods per table. The query for one period may scan an entire rollup,
/// because `tag` precedes `started_at` in the sorting key.
const MAX_PERIOD_COUNT: usize = 12;
const MAX_REPAIR_ATTEMPTS: usize = 4;
/// Columns whose content no rollup uses, each with the expression that replaces it in a query.
pub(crate) const UNUSED_CONTENT: [(&str, &str); 3] = [
    ("calls", "arrayMap((tool, server) -> ('', tool, '', server), calls.tool, calls.server)"),
    ("anchors", "emptyArrayUInt64()"),
    ("context", "''"),
];
const EMPTY_BILL: (&str, &str) = ("bill", "emptyArrayUInt8()");

pub struct Reconciler {
    client: Client,
    /// A batch whose version is less than `started_at_micros` should be in every rollup.
    started_at_micros: i64,
    first_retained_day: u32,
}

/// Streams rows that sum to the expected minus the stored values of one rollup period.
struct DifferenceCursor<'a, R> {
    reconciler: &'a Reconciler,
    period_condition: Sql,
    stored: Option<RowCursor<R>>,
    exchanges: Option<RowCursor<ExchangeRow>>,
    progress_by_writer: HashMap<u64, WriterProgress>,
}

impl Reconciler {
    pub(crate) async fn new(client: Client) -> Result<Self, StoreError> {
        let first_retained_day =
            state::get_integer_value(&client, state::FIRST_RETAINED_DAY).await?;
        Ok(Self {
            client: client.with_setting("max_block_size", "4096"),
            started_at_micros: Id::now().to_micros(),
            first_retained_day: first_retained_day.unwrap_or(0),
        })
    }

    /// Returns sorted day ranges that cover every day which has or should have rows in `table`.
    pub async fn list_periods(&self, table: RollupTable) -> Result<Vec<DayRange>, StoreError> {
        let (day, first_day) = match table {
            RollupTable::Runs => (
                sql!("intDiv(toUInt64(bitShiftRight(run, 80)), {MILLIS_PER_DAY})", MILLIS_PER_DAY),
                0,
            ),
            _ => (
                sql!("intDiv(toUInt32(started_at), {SECONDS_PER_DAY})", SECONDS_PER_DAY),
                self.first_retained_day,
            ),
        };
        let is_in_run = if table == RollupTable::Runs { "run != 0" } else { "true" };
        let mut days = Vec::new();
        for source in [
            sql!("exchange_summaries WHERE {is_in_run}", is_in_run),
            sql!("{table} WHERE progress = 0", table = table.name()),
        ] {
            let query = sql!("SELECT DISTINCT toUInt32({day}) FROM {source}", day, source);
            days.extend(query.to_query(&self.client).fetch_all::<u32>().await?);
        }
        days.retain(|&day| day >= first_day);
        days.sort_unstable();
        days.dedup();
        let periods = days.chunks(days.len().div_ceil(MAX_PERIOD_COUNT).max(1));
        Ok(periods.map(|days| days[0]..=days[days.len() - 1]).collect())
    }

    pub async fn is_consistent(
        &self,
        table: RollupTable,
        days: &DayRange,
    ) -> Result<bool, StoreError> {
        with_row_type!(table, R => self.compute_checksum::<R>(days).await).map(|sum| sum == 0)
    }

    /// Only one process may repair a shard at a time.
    pub async fn repair_period(
        &self,
        table: RollupTable,
        days: &DayRange,
    ) -> Result<(), StoreError> {
        let statements = self.prepare_statements();
        for _ in 0..MAX_REPAIR_ATTEMPTS {
            statements.wait_until_idle(table.name()).await?;
            with_row_type!(table, R => self.insert_difference::<R>(days, &statements).await)?;
            if self.is_consistent(table, days).await? {
                return Ok(());
            }
        }
        Err(StoreError::Unreconciled(table.name()))
    }

    /// All repairs of a shard share query ids, because the insert of a killed repair may still be
    /// running.
    fn prepare_statements(&self) -> BatchStatements {
        let database = self.client.database().unwrap_or_default();
        BatchStatements::new(self.client.clone(), format!("repair-{database}"))
    }

    async fn compute_checksum<R: RollupRow>(&self, days: &DayRange) -> Result<u64, StoreError> {
        let (mut cursor, mut checksum) = (DifferenceCursor::<R>::new(self, days)?, 0_u64);
        while cursor.advance(|row| checksum = checksum.wrapping_add(row.compute_checksum())).await?
        {
        }
        Ok(checksum)
    }

    async fn insert_difference<R: RollupRow>(
        &self,
        days: &DayRange,
        statements: &BatchStatements,
    ) -> Result<(), StoreError> {
        let (mut cursor, mut sums) = (DifferenceCursor::<R>::new(self, days)?, RollupSums::new());
        loop {
            let has_more = cursor.advance(|row| sums.add_row(row)).await?;
            if !has_more || sums.count_keys() >= MAX_PENDING_KEYS {
                let mut rows = sums.take_rows();
                rows.retain(|row| !row.is_zero() || row.get_progress().is_some());
                statements.insert(R::TABLE.name(), &rows, &Id::now().to_string()).await?;
            }
            if !has_more {
                return Ok(());
            }
        }
    }
}

impl<'a, R: RollupRow> DifferenceCursor<'a, R> {
    fn new(reconciler: &'a Reconciler, days: &DayRange) -> Result<Self, StoreError> {
        let period_condition = match R::TABLE {
            RollupTable::Runs => {
                let [first, last] = [u128::from(*days.start()), u128::from(*days.end()) + 1]
                    .map(|day| day * u128::from(MILLIS_PER_DAY));
                let last = last.checked_mul(1 << 80).map_or(u128::MAX, |next| next - 1);
                sql!(
                    "run BETWEEN {first} AND {last}",
                    first = Id::from(first << 80),
                    last = Id::from(last)
                )
            }
            _ => build_day_condition(days),
        };
        let (table, is_progress) = (R::TABLE.name(), R::TABLE.build_progress_condition(None));
        let columns = list_columns::<R>();
        let stored = sql!(
            "SELECT {columns} FROM {table} WHERE ({period_condition}) OR {is_progress}",
            columns,
            table,
            period_condition,
            is_progress
        );
        Ok(Self {
            reconciler,
            period_condition,
            stored: Some(stored.to_query(&reconciler.client).fetch()?),
            exchanges: None,
            progress_by_writer: HashMap::new(),
        })
    }

    /// Passes the next rows to `emit`: first each stored row negated, then the expected rows.
    /// Returns false when no rows remain.
    async fn advance(&mut self, mut emit: impl FnMut(R)) -> Result<bool, StoreError> {
        if let Some(stored) = &mut self.stored {
            match with_timeout(stored.next()).await? {
                Some(row) => self.subtract_stored(row, emit),
                None => (self.stored, self.exchanges) = (None, Some(self.fetch_exchanges()?)),
            }
            return Ok(true);
        }
        let Some(exchanges) = &mut self.exchanges else { return Ok(false) };
        let Some(exchange) = with_timeout(exchanges.next()).await? else { return Ok(false) };
        let ExchangeRow { writer, version, .. } = exchange;
        let progress = self.progress_by_writer.get(&writer).copied().unwrap_or_default();
        let is_included = writer == 0 || progress >= WriterProgress::from_complete_batch(version);
        if is_included || version < self.reconciler.started_at_micros {
            R::emit_signed_rows(&exchange, &mut emit);
            if !is_included {
                // Advances the progress of `writer`, so that the writer does not add `exchange`
                // again.
                emit(R::from_progress(writer, WriterProgress::from_complete_batch(version)));
            }
        }
        Ok(true)
    }

    fn subtract_stored(&mut self, mut row: R, mut emit: impl FnMut(R)) {
        if let Some((writer, progress)) = row.get_progress() {
            let latest = self.progress_by_writer.entry(writer).or_default();
            *latest = progress.max(*latest);
        } else {
            row.negate();
            emit(row);
        }
    }

    fn fetch_exchanges(&self) -> Result<RowCursor<ExchangeRow>, StoreError> {
        let mut replacements = UNUSED_CONTENT.to_vec();
        replacements.extend((R::TABLE != RollupTable::Bill).then_some(EMPTY_BILL));
        let columns = list_columns_replacing::<ExchangeRow>(&replacements);
        let query = sql!(
            "SELECT {columns} FROM exchange_summaries WHERE {period_condition}",
            columns,
            period_condition = self.period_condition
        );
        Ok(query.to_query(&self.reconciler.client).fetch()?)
    }
}
