//! The retry policy for store errors: which are retried, and which are skipped.

use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

use blackreel_store::{Store, StoreError};
use tokio::time::sleep;

use crate::status::CollectorMonitor;

pub(super) const INITIAL_RETRY_DELAY: Duration = Duration::from_millis(50);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(2);
const MAX_EXPENSIVE_LOOKUP_ATTEMPTS: u32 = 8;

/// Retries store operations, and reports their errors to the monitor.
pub(super) struct StoreRetrier {
    store: Store,
    monitor: Arc<CollectorMonitor>,
}

impl StoreRetrier {
    pub fn new(store: Store, monitor: Arc<CollectorMonitor>) -> Self {
        Self { store, monitor }
    }

    /// Calls `attempt` until it succeeds. The spool accepts new entries during the retries.
    pub async fn retry_until_success<T>(
        &self,
        attempt: impl AsyncFnMut() -> Result<T, StoreError>,
    ) -> T {
        retry_with_backoff(attempt, |error| self.monitor.record_store_result(error)).await
    }

    /// Like [`Self::retry_until_success`], but a corrupt table yields `T::default()`. `reindex`
    /// links the affected exchanges later.
    pub async fn retry_query<T: Default, F: Future<Output = Result<T, StoreError>>>(
        &self,
        query: impl Fn() -> F,
    ) -> T {
        self.retry_until_success(async || match query().await {
            Err(error) => self.store.record_corruption(error).await.map(|()| T::default()),
            result => result,
        })
        .await
    }

    /// Like [`Self::retry_query`], but also abandons a `query` that repeatedly exceeds a resource
    /// limit while other queries succeed.
    pub async fn retry_parent_query<T: Default, F: Future<Output = Result<T, StoreError>>>(
        &self,
        query: impl Fn() -> F,
    ) -> T {
        let failure_count = Cell::new(0);
        self.retry_query(|| async {
            match query().await {
                Err(error) if error.is_resource_limit() => {
                    self.store.get_removal_state().await?;
                    failure_count.update(|count| count + 1);
                    if failure_count.get() < MAX_EXPENSIVE_LOOKUP_ATTEMPTS {
                        return Err(error);
                    }
                    tracing::warn!("cannot look up parents; `reindex` links them later: {error}");
                    Ok(T::default())
                }
                result => result,
            }
        })
        .await
    }
}

/// Calls `attempt` with exponential backoff until it succeeds. Calls `record_result` with each
/// error, and with `None` for a success that follows an error.
async fn retry_with_backoff<T>(
    mut attempt: impl AsyncFnMut() -> Result<T, StoreError>,
    mut record_result: impl FnMut(Option<&StoreError>),
) -> T {
    let mut delay = None;
    loop {
        match attempt().await {
            Ok(value) => {
                // Only an `attempt` that failed before is certain to have contacted the store.
                if delay.is_some() {
                    record_result(None);
                }
                return value;
            }
            Err(error) => record_result(Some(&error)),
        }
        let next_delay = delay.map_or(INITIAL_RETRY_DELAY, |last| MAX_RETRY_DELAY.min(last * 2));
        sleep(*delay.insert(next_delay)).await;
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::Instant;

    use super::*;

    /// Retries an operation that fails `failure_count` times. Returns the delay before each
    /// attempt in milliseconds, and whether each recorded result is an error.
    async fn run_failing_operation(failure_count: usize) -> (Vec<u128>, Vec<bool>) {
        let (mut delays, mut results, mut last_attempt_at) =
            (Vec::new(), Vec::new(), Instant::now());
        let attempt = async || {
            delays.push(last_attempt_at.elapsed().as_millis());
            last_attempt_at = Instant::now();
            if delays.len() > failure_count { Ok(()) } else { Err(StoreError::Timeout) }
        };
        retry_with_backoff(attempt, |error| results.push(error.is_some())).await;
        (delays, results)
    }

    #[tokio::test(start_paused = true)]
    async fn delay_doubles_up_to_the_maximum() {
        let (delays, _) = run_failing_operation(8).await;
        assert_eq!(delays, [0, 50, 100, 200, 400, 800, 1600, 2000, 2000]);
    }

    #[tokio::test(start_paused = true)]
    async fn success_is_recorded_only_after_a_failure() {
        assert_eq!(run_failing_operation(0).await, (vec![0], vec![]));
        assert_eq!(run_failing_operation(2).await.1, [true, true, false]);
    }
}
