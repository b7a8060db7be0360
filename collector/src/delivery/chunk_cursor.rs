//! Inserts the rows of one table in chunks, and resumes after the last acknowledged chunk.

use blackreel_schemas::Id;
use blackreel_store::write::rollup::{RollupRow, WriterProgress, sum_exchanges};
use blackreel_store::{BatchStatements, StoreError};
use clickhouse::{RowOwned, RowWrite};

use super::Batch;
use super::insert_size::{InsertSize, RecoveryAction};

/// The offset of the next row to insert into one table, and the current chunk size.
pub(super) struct ChunkCursor {
    pub offset: usize,
    pub size: InsertSize,
}

impl ChunkCursor {
    pub fn new() -> Self {
        Self { offset: 0, size: InsertSize::new() }
    }

    /// Inserts `rows` into a `table` that merges duplicates. Stops at a permanently rejected row,
    /// and returns its error.
    pub async fn insert_all<T: RowOwned + RowWrite + serde::Serialize>(
        &mut self,
        statements: &BatchStatements,
        table: &str,
        rows: &[T],
    ) -> Result<Option<StoreError>, StoreError> {
        while self.offset < rows.len() {
            let chunk = self.size.take_chunk(&rows[self.offset..]);
            match statements.insert(table, chunk, &Id::now().to_string()).await {
                Ok(()) => {
                    self.offset += chunk.len();
                    self.size.record_success();
                }
                Err(error) => match self.size.record_failure(&error, chunk) {
                    RecoveryAction::Retry => return Err(error),
                    RecoveryAction::Split => {}
                    RecoveryAction::Reject => return Ok(Some(error)),
                },
            }
        }
        Ok(None)
    }

    /// Like [`Self::insert_all`], for the sums of `batch`, which must not be inserted twice. Each
    /// chunk includes a progress row, so ClickHouse stores both or neither.
    pub async fn insert_rollup<R: RollupRow>(
        &mut self,
        statements: &BatchStatements,
        batch: &Batch,
        has_unacknowledged_insert: &mut bool,
    ) -> Result<Option<StoreError>, StoreError> {
        let Batch { id, writer, version, ref exchanges, .. } = *batch;
        let rows: Vec<R> = sum_exchanges(exchanges);
        while self.offset < rows.len() {
            if *has_unacknowledged_insert {
                let progress = statements.query_progress(R::TABLE, writer.0).await?;
                self.skip_stored_rows(progress, version, rows.len());
            }
            let chunk = self.size.take_chunk(&rows[self.offset..]);
            let end = self.offset + chunk.len();
            let progress = compute_progress(version, end, rows.len());
            let progress_row = (!chunk.is_empty()).then(|| R::from_progress(writer.0, progress));
            let block: Vec<R> = chunk.iter().cloned().chain(progress_row).collect();
            let token = format!("{id}-{}-{end}", self.offset);
            match statements.insert(R::TABLE.name(), &block, &token).await {
                Ok(()) => self.offset = end,
                Err(error) => match self.size.record_failure(&error, chunk) {
                    RecoveryAction::Retry => return Err(error),
                    RecoveryAction::Split => *has_unacknowledged_insert = true,
                    RecoveryAction::Reject => return Ok(Some(error)),
                },
            }
        }
        Ok(None)
    }

    /// Advances past the rows of batch `version` that a rollup with `progress` includes.
    fn skip_stored_rows(&mut self, progress: WriterProgress, version: i64, row_count: usize) {
        self.offset = progress.count_included_rows(version).clamp(self.offset, row_count);
    }
}

/// Returns a rollup's progress after the first `end` of the `row_count` rows of batch `version`.
fn compute_progress(version: i64, end: usize, row_count: usize) -> WriterProgress {
    match end == row_count {
        true => WriterProgress::from_complete_batch(version),
        false => WriterProgress::from_partial_batch(version, end),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn resumed_rollup_skips_the_rows_that_its_progress_includes() {
        const VERSION: i64 = 5;
        const ROW_COUNT: usize = 10;
        let compute_offset = |offset, stored_version, stored_count| {
            let mut cursor = ChunkCursor { offset, ..ChunkCursor::new() };
            let progress = compute_progress(stored_version, stored_count, ROW_COUNT);
            cursor.skip_stored_rows(progress, VERSION, ROW_COUNT);
            cursor.offset
        };
        assert_eq!(compute_offset(0, VERSION - 1, ROW_COUNT), 0);
        assert_eq!(compute_offset(0, VERSION, 4), 4);
        assert_eq!(compute_offset(6, VERSION, 4), 6);
        assert_eq!(compute_offset(0, VERSION, ROW_COUNT), ROW_COUNT);
        assert_eq!(compute_offset(0, VERSION + 1, 1), ROW_COUNT);
    }
}
