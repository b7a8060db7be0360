//! Retention periods, measured in complete UTC days.

use std::num::NonZeroU16;
use std::path::{Path, PathBuf};
use std::time::Duration;

use blackreel_schemas::rows::SECONDS_PER_DAY;
use blackreel_store::{RetentionCutoffs, Store};
use futures_util::future::BoxFuture;
use jiff::Timestamp;

use super::removal_lock::{lock_removals, try_remove_abandoned_rewrites};
use crate::CollectorError;
use crate::spool::quarantine;

/// Retention periods in days. The default retains everything indefinitely.
#[derive(Clone, Copy, Debug, Default)]
pub struct Retention {
    pub bodies: Option<NonZeroU16>,
    pub metrics: Option<NonZeroU16>,
    /// The minimum retention period for a failed run's content and metadata.
    pub failed_runs: Option<NonZeroU16>,
}

impl Retention {
    /// Removes expired data. Safe to interrupt, and to run in several sidecars concurrently.
    pub async fn apply_or_warn(self, store: &Store, data_dir: &Path) {
        if let Err(error) = try_remove_abandoned_rewrites(data_dir) {
            tracing::warn!("cannot remove a temporary file from the quarantine: {error}");
        }
        if self.bodies.or(self.metrics).is_some()
            && let Err(error) = self.remove_expired_data(store, data_dir).await
        {
            tracing::warn!("cannot remove expired data: {error}");
        }
    }

    /// Calls [`Self::apply_or_warn`] immediately and then every hour.
    pub async fn apply_hourly(self, store: Store, data_dir: PathBuf) {
        loop {
            self.apply_or_warn(&store, &data_dir).await;
            tokio::time::sleep(Duration::from_hours(1)).await;
        }
    }

    fn remove_expired_data<'a>(
        self,
        store: &'a Store,
        data_dir: &'a Path,
    ) -> BoxFuture<'a, Result<(), CollectorError>> {
        Box::pin(async move {
            let cutoffs = self.compute_cutoffs(Timestamp::now());
            // A quarantined exchange may belong to a failed run.
            let cutoff =
                cutoffs.failed_runs.map_or(cutoffs.bodies, |failed| failed.min(cutoffs.bodies));
            for segment in quarantine::list_segments(data_dir) {
                let _removal_lock = lock_removals(data_dir).await?;
                quarantine::expire_entries(&segment, cutoff)
                    .map_err(CollectorError::for_path(&segment))?;
            }
            let row_count = store.count_body_rows_before(cutoffs.bodies).await?;
            // `remove_expired_data` may remove bodies even if it fails, so its error is returned
            // only after `announce_expiry`.
            let result = store.remove_expired_data(cutoffs).await;
            if row_count > 0 && store.count_body_rows_before(cutoffs.bodies).await? < row_count {
                store.announce_expiry().await?;
            }
            Ok(result?)
        })
    }

    fn compute_cutoffs(self, now: Timestamp) -> RetentionCutoffs {
        let compute_cutoff = |days: NonZeroU16| {
            let day = (now.as_second() / i64::from(SECONDS_PER_DAY) - i64::from(days.get())).max(0);
            Timestamp::from_second(day * i64::from(SECONDS_PER_DAY)).unwrap_or_default()
        };
        let metrics = self.metrics.map_or_default(compute_cutoff);
        // A body is unreachable without its exchange row, so the `bodies` cutoff is never before
        // the `metrics` cutoff.
        let bodies = self.bodies.map_or_default(compute_cutoff).max(metrics);
        RetentionCutoffs { bodies, metrics, failed_runs: self.failed_runs.map(compute_cutoff) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cutoffs_round_down_to_days_and_bodies_expire_no_later_than_metrics() {
        let parse_time = |time: &str| time.parse::<Timestamp>().unwrap();
        let cutoffs = |bodies, metrics| {
            let [bodies, metrics] = [bodies, metrics].map(NonZeroU16::new);
            let cutoffs = Retention { bodies, metrics, failed_runs: None }
                .compute_cutoffs(parse_time("2027-01-10T00:01Z"));
            (cutoffs.bodies, cutoffs.metrics)
        };
        let no_cutoff = Timestamp::UNIX_EPOCH;
        assert_eq!(cutoffs(1, 0), (parse_time("2027-01-09T00:00Z"), no_cutoff));
        assert_eq!(
            cutoffs(9, 2),
            (parse_time("2027-01-08T00:00Z"), parse_time("2027-01-08T00:00Z"))
        );
        assert_eq!(cutoffs(0, u16::MAX), (no_cutoff, no_cutoff));
    }
}
