//! Limits the number of rows per insert, and reduces the limit after ClickHouse errors.

use std::time::Duration;

use blackreel_store as store;
use blackreel_store::write::measure_bytes;
use serde::Serialize;
use tokio::time::Instant;

/// The maximum size of an insert in `postcard` encoding. ClickHouse needs up to four times as much
/// memory for a numeric block.
const MAX_INSERT_BYTES: usize = 8 << 20;
/// The minimum size of an oversized row. A resource error on a smaller row indicates server
/// overload.
const MIN_OVERSIZED_BYTES: usize = 256 << 10;
const MAX_OVERSIZED_ATTEMPTS: u32 = 5;
/// How long an oversized row is retried after resource errors, which temporary server load can
/// cause.
const MAX_OVERLOAD_DURATION: Duration = Duration::from_mins(10);

pub(super) struct InsertSize {
    max_row_count: usize,
    /// The number of failures since the last success or split.
    failure_count: u32,
    first_failure_at: Option<Instant>,
}

/// The action to take after a failed insert.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum RecoveryAction {
    Retry,
    Split,
    /// The insert's only row can never be stored.
    Reject,
}

impl InsertSize {
    pub fn new() -> Self {
        Self { max_row_count: usize::MAX, failure_count: 0, first_failure_at: None }
    }

    /// Returns the prefix of `rows` that fits in one insert: at least one row, unless `rows` is
    /// empty.
    pub fn take_chunk<'a, T: Serialize>(&self, rows: &'a [T]) -> &'a [T] {
        let mut bytes = 0;
        let is_over_limit = |row: &T| {
            bytes += measure_bytes(row);
            bytes > MAX_INSERT_BYTES
        };
        let count = rows.iter().position(is_over_limit).unwrap_or(rows.len());
        &rows[..count.min(self.max_row_count).max(1).min(rows.len())]
    }

    pub fn record_success(&mut self) {
        *self = Self { max_row_count: self.max_row_count.saturating_mul(2), ..Self::new() };
    }

    pub fn record_failure<T: Serialize>(
        &mut self,
        error: &store::StoreError,
        chunk: &[T],
    ) -> RecoveryAction {
        if !(error.is_invalid_value() || error.is_resource_limit()) {
            return RecoveryAction::Retry;
        }
        self.failure_count += 1;
        let failure_duration = self.first_failure_at.get_or_insert_with(Instant::now).elapsed();
        let is_persistent = self.failure_count >= MAX_OVERSIZED_ATTEMPTS
            && (error.is_query_memory_limit() || failure_duration >= MAX_OVERLOAD_DURATION);
        match chunk {
            [_] if error.is_invalid_value() => RecoveryAction::Reject,
            [row] if is_persistent && measure_bytes(row) >= MIN_OVERSIZED_BYTES => {
                *self = Self::new();
                RecoveryAction::Reject
            }
            [_] => RecoveryAction::Retry,
            // The insert may still be in transit, and only a retry with the same token is
            // deduplicated.
            _ if matches!(error, store::StoreError::Timeout) && self.failure_count == 1 => {
                RecoveryAction::Retry
            }
            _ => {
                *self = Self { max_row_count: chunk.len() / 2, ..Self::new() };
                RecoveryAction::Split
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_error(code: u32) -> store::StoreError {
        store::StoreError::Rejected {
            code: Some(code),
            message: "Query memory limit exceeded".to_owned(),
        }
    }

    #[test]
    fn chunk_is_bounded_in_bytes_and_never_empty() {
        let rows = [3, 3, 3, 9, 1].map(|mebibytes| "x".repeat(mebibytes << 20));
        let size = InsertSize::new();
        assert_eq!([0, 2, 3, 5].map(|start| size.take_chunk(&rows[start..]).len()), [2, 1, 1, 0]);
    }

    #[test]
    fn memory_error_halves_chunk_size_and_success_doubles_it() {
        let (mut size, rows) = (InsertSize::new(), [0_u8; 100]);
        assert_eq!(size.record_failure(&build_error(241), &rows[..40]), RecoveryAction::Split);
        assert_eq!(size.take_chunk(&rows).len(), 20);
        size.record_success();
        assert_eq!(size.take_chunk(&rows).len(), 40);
        assert_eq!(size.record_failure(&build_error(516), &rows), RecoveryAction::Retry);
    }

    #[test]
    fn transient_overload_and_first_timeout_are_retried_unchanged() {
        let (mut size, rows) = (InsertSize::new(), ["x".repeat(1 << 20)]);
        let message = "(total) memory limit exceeded".to_owned();
        let overload = store::StoreError::Rejected { code: Some(241), message };
        assert!((0..20).all(|_| size.record_failure(&overload, &rows) == RecoveryAction::Retry));
        let mut size = InsertSize::new();
        let actions = [(); 2].map(|()| size.record_failure(&store::StoreError::Timeout, &[0, 1]));
        assert_eq!(actions, [RecoveryAction::Retry, RecoveryAction::Split]);
    }

    #[tokio::test(start_paused = true)]
    async fn overload_rejects_an_oversized_row_only_after_the_maximum_duration() {
        let (mut size, rows) = (InsertSize::new(), ["x".repeat(MIN_OVERSIZED_BYTES)]);
        let mut record_timeout = || size.record_failure(&store::StoreError::Timeout, &rows);
        assert!((0..MAX_OVERSIZED_ATTEMPTS).all(|_| record_timeout() == RecoveryAction::Retry));
        tokio::time::advance(MAX_OVERLOAD_DURATION - Duration::from_secs(1)).await;
        assert_eq!(record_timeout(), RecoveryAction::Retry);
        tokio::time::advance(Duration::from_secs(1)).await;
        assert_eq!(record_timeout(), RecoveryAction::Reject);
    }

    #[test]
    fn repeated_splits_isolate_an_invalid_row() {
        let (mut size, rows) = (InsertSize::new(), [0_u8; 11]);
        let mut row_counts = vec![rows.len()];
        while size.record_failure(&build_error(469), size.take_chunk(&rows))
            == RecoveryAction::Split
        {
            row_counts.push(size.take_chunk(&rows).len());
        }
        assert_eq!(row_counts, [11, 5, 2, 1]);
    }

    #[test]
    fn memory_error_rejects_only_oversized_rows() {
        let list_actions = |bytes| {
            let (mut size, rows) = (InsertSize::new(), ["x".repeat(bytes)]);
            Vec::from_iter((0..5).map(|_| size.record_failure(&build_error(241), &rows)))
        };
        assert!(list_actions(1000).iter().all(|action| *action == RecoveryAction::Retry));
        assert_eq!(list_actions(1 << 20)[3..], [RecoveryAction::Retry, RecoveryAction::Reject]);
        assert_eq!(
            InsertSize::new().record_failure(&build_error(469), &[0]),
            RecoveryAction::Reject
        );
    }
}
