//! The lock that serializes corrections, and the operations that require it.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use blackreel_analysis::AnalyzedExchange;
use blackreel_schemas::Id;
use blackreel_schemas::rows::ExchangeRow;
use blackreel_store::Store;
use futures_util::FutureExt;

use crate::CollectorError;
use crate::delivery::{Batch, Delivery, WriterId, has_journal_files, remove_journals};
use crate::spool::LockedDirectory;

const DIRECTORY_NAME: &str = "correction";

/// An exclusive lock for correcting rows. Two concurrent corrections would cancel a row twice.
pub(crate) struct CorrectionLock<'a> {
    store: &'a Store,
    /// Holds the journal, which may be resumed only against the same store.
    directory: LockedDirectory,
    _lock: LockedDirectory,
}

impl<'a> CorrectionLock<'a> {
    /// Waits for the lock in `data_dir`, then completes any unfinished correction.
    pub async fn acquire(store: &'a Store, data_dir: &Path) -> Result<Self, CollectorError> {
        Self::from_lock(store, LockedDirectory::acquire(data_dir.join(DIRECTORY_NAME)).await?).await
    }

    async fn from_lock(store: &'a Store, lock: LockedDirectory) -> Result<Self, CollectorError> {
        // Format 1 wrote its journal here, without identifying the target store.
        remove_journals(&lock)?;
        let store_key = store.get_identity().to_key().to_string();
        let directory = LockedDirectory::acquire(lock.path().join(store_key)).await?;
        let correction_lock = Self { store, directory, _lock: lock };
        correction_lock
            .complete_delivery(Delivery::resume_journal(&correction_lock.directory))
            .await?;
        Ok(correction_lock)
    }

    /// Completes a correction whose process was killed or failed, unless another correction holds
    /// the lock.
    pub async fn resume_abandoned(store: &'a Store, data_dir: &Path) -> Result<(), CollectorError> {
        let root = data_dir.join(DIRECTORY_NAME);
        if has_journal_files(&root.join(store.get_identity().to_key().to_string()))
            && let Some(lock) = LockedDirectory::acquire(root).now_or_never()
        {
            Self::from_lock(store, lock?).await?;
        }
        Ok(())
    }

    /// Replaces the `stored_rows` that differ from their new rows in `analyses`, and returns
    /// their count. Also writes the search terms of each exchange that changed or has none.
    pub async fn replace_rows(
        &self,
        stored_rows: Vec<ExchangeRow>,
        analyses: Vec<AnalyzedExchange>,
    ) -> Result<u64, CollectorError> {
        let ids_with_terms: HashSet<Id> = self.store.find_ids_with_words(&stored_rows).await?;
        let mut rows_by_id: HashMap<Id, Vec<ExchangeRow>> = HashMap::new();
        stored_rows.into_iter().for_each(|row| rows_by_id.entry(row.id).or_default().push(row));
        let (mut batch, mut run_changes) = (Batch::new(WriterId::generate()), Vec::new());
        let mut changed_count = 0;
        for mut analysis in analyses {
            // The exchange may belong to another sidecar, or to a batch that is still being sent.
            let Some(old_rows) = rows_by_id.remove(&analysis.row.id) else { continue };
            // Retention is about to delete the exchange's recording.
            if old_rows.iter().any(|row| row.scope == Id::NONE) {
                continue;
            }
            let ExchangeRow { run, id, scope, version, writer, .. } = old_rows[0];
            let new_row = ExchangeRow { scope, version, writer, ..analysis.row };
            let is_changed = old_rows != std::slice::from_ref(&new_row);
            if is_changed || !ids_with_terms.contains(&id) {
                batch.search_terms.extend(analysis.exchange.take_search_terms(scope));
            }
            if is_changed {
                run_changes.extend((run == id && new_row.run != run).then_some((run, new_row.run)));
                old_rows.into_iter().for_each(|row| batch.cancel_row(row));
                batch.add_row(new_row);
                changed_count += 1;
            }
        }
        self.store.copy_events(&run_changes).await?;
        self.send_batch(batch).await?;
        Ok(changed_count)
    }

    /// Stores rows for recordings whose rows were lost. Each is paired with its recording's scope.
    pub async fn restore_rows(
        &self,
        exchanges: Vec<(AnalyzedExchange, Id)>,
    ) -> Result<(), CollectorError> {
        let mut batch = Batch { updates_rollups: false, ..Batch::new(WriterId::generate()) };
        for (mut analysis, scope) in exchanges {
            batch.search_terms.extend(analysis.exchange.take_search_terms(scope));
            batch.add_row(ExchangeRow { scope, ..analysis.row });
        }
        self.send_batch(batch).await
    }

    /// Cancels `rows`, which subtracts them from every rollup.
    pub async fn cancel_rows(&self, mut rows: Vec<ExchangeRow>) -> Result<(), CollectorError> {
        let mut batch = Batch::new(WriterId::generate());
        rows.sort_by_key(|row| row.id);
        rows.into_iter().for_each(|row| batch.cancel_row(row));
        match self.complete_delivery(Delivery::new(batch)).await? {
            0 => Ok(()),
            count => Err(CollectorError::CancellationRejected(count)),
        }
    }

    async fn send_batch(&self, batch: Batch) -> Result<(), CollectorError> {
        if !(batch.exchanges.is_empty() && batch.search_terms.is_empty()) {
            self.complete_delivery(Delivery::new(batch)).await?;
        }
        Ok(())
    }

    /// Returns how many exchanges the store rejected.
    async fn complete_delivery(&self, mut delivery: Delivery) -> Result<u64, CollectorError> {
        delivery.send_batches(self.store, &self.directory).await?;
        remove_journals(&self.directory)?;
        Ok(delivery.rejected_count)
    }
}
