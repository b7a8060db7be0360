//! The pipeline's main loop: stores this process's segments, and those of exited processes.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

use super::Pipeline;
use crate::CollectorError;
use crate::correction::CorrectionLock;
use crate::delivery::{Delivery, remove_journals};
use crate::spool::{self, LockedDirectory, LossCounters};
use crate::status::publisher::remove_stale_entries;

const ADOPTION_INTERVAL: Duration = Duration::from_secs(10);
const LOSS_FLUSH_INTERVAL: Duration = Duration::from_secs(1);

impl Pipeline {
    /// Runs until the spool has closed and all its segments are processed.
    pub async fn run(
        mut self,
        directory: LockedDirectory,
        mut sealed: watch::Receiver<u64>,
    ) -> Result<(), CollectorError> {
        let path = directory.path().to_owned();
        let mut next_adoption = Instant::now();
        let mut segment_number = 0;
        loop {
            if next_adoption <= Instant::now() {
                self.adopt_directories().await;
                if let Err(error) =
                    CorrectionLock::resume_abandoned(&self.store, &self.data_dir).await
                {
                    tracing::warn!("cannot complete an interrupted correction: {error}");
                }
                next_adoption = Instant::now() + ADOPTION_INTERVAL;
            }
            self.run_deferred_lookups().await;
            self.store_losses().await;
            let next_flush = Instant::now() + LOSS_FLUSH_INTERVAL;
            let next_wakeup = self
                .deferred_lookups
                .get_next_due_time()
                .map_or(next_flush, |due_at| due_at.min(next_flush));
            tokio::select! {
                biased;
                has_segment = async { sealed.wait_for(|&last| last > segment_number).await.is_ok() } => if !has_segment { break },
                () = sleep_until(next_wakeup) => continue,
            }
            segment_number += 1;
            if let Err(error) =
                self.process_segment_unless_removed(&directory, segment_number, false).await
            {
                tracing::error!("cannot process segment {segment_number}: {error}");
            }
            self.monitor.spool.last_stored_segment.store(segment_number, Relaxed);
        }
        self.store_losses().await;
        directory.remove().map_err(CollectorError::for_path(&path))
    }

    /// Stores the segments of exited processes that used the same store.
    async fn adopt_directories(&mut self) {
        let (root, store) = (spool::locate_root(&self.data_dir), self.store.clone());
        let mut adopted_names = Vec::new();
        for directory in LockedDirectory::adopt_in(&root, store.get_identity()) {
            directory.load_inventory();
            match self.drain_directory(directory.clone()).await {
                Ok(()) => adopted_names.push(directory.get_name()),
                Err(error) => tracing::warn!("cannot drain an adopted spool directory: {error}"),
            }
            self.monitor.spool.count_removed_segments(&directory);
        }
        if !adopted_names.is_empty()
            && let Err(error) = remove_stale_entries(&store, &adopted_names).await
        {
            tracing::debug!("cannot remove the published backlog of an adopted spool: {error}");
        }
    }

    /// Stores the journal, segments and losses of an adopted `directory`, then removes it.
    async fn drain_directory(&mut self, directory: LockedDirectory) -> Result<(), CollectorError> {
        let path = directory.path().to_owned();
        let mut delivery = Delivery::resume_journal(&directory);
        self.retrier
            .retry_until_success(async || delivery.send_batches(&self.store, &directory).await)
            .await;
        remove_journals(&directory)?;
        for number in directory.list_segment_numbers().map_err(CollectorError::for_path(&path))? {
            self.process_segment_unless_removed(&directory, number, true).await?;
        }
        let losses = LossCounters::load_unstored_rows(&path);
        self.retrier.retry_until_success(|| self.store.insert_losses(&losses)).await;
        directory.remove().map_err(CollectorError::for_path(&path))
    }
}
