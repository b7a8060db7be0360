//! Sends one batch, table by table, and tracks its progress.

use std::collections::HashSet;
use std::mem;

use blackreel_schemas::Id;
use blackreel_schemas::rows::AnchorRow;
use blackreel_store::{BatchStatements, EXCHANGE_TABLE, Store, StoreError, with_row_type};

use super::chunk_cursor::ChunkCursor;
use super::insert_size::RecoveryAction;
use super::recovery::find_missing_exchanges;
use super::rejection::{BatchReduction, reduce_failed_batch, remove_dependent_recordings};
use super::stage::{DeliveryStage, STAGES};
use super::{Batch, journal};
use crate::spool::LockedDirectory;

/// Above this age, a batch queries the store before each stage, because `reindex` may treat the
/// batch as abandoned and insert its rows and sums.
const MAX_UNCHECKED_AGE_MICROS: i64 = 1_000_000;

pub(super) struct BatchSender {
    batch: Batch,
    stage_index: usize,
    cursor: ChunkCursor,
    is_journaled: bool,
    /// An insert was not acknowledged, so the store may contain more rows than are tracked here.
    has_unacknowledged_insert: bool,
    /// The exchanges whose rows are still to be inserted; `None` while that is unknown.
    missing_ids: Option<HashSet<Id>>,
    /// The error of the last insert of exchange rows, if the batch must be split or reduced.
    failure: Option<(RecoveryAction, StoreError)>,
    /// Batches that were split off, to be sent after this one.
    remainder: Vec<Batch>,
    pub rejected_count: u64,
}

impl BatchSender {
    pub fn new(batch: Batch) -> Self {
        Self {
            missing_ids: Some(batch.exchanges.iter().map(|row| row.id).collect()),
            batch,
            stage_index: 0,
            cursor: ChunkCursor::new(),
            is_journaled: false,
            has_unacknowledged_insert: false,
            failure: None,
            remainder: Vec::new(),
            rejected_count: 0,
        }
    }

    pub fn resume(batch: Batch) -> Self {
        Self {
            missing_ids: None,
            is_journaled: true,
            has_unacknowledged_insert: true,
            ..Self::new(batch)
        }
    }

    /// Returns the batches to send next. After an error, another call resumes at the failed stage.
    pub async fn send_batch(
        &mut self,
        store: &Store,
        directory: &LockedDirectory,
    ) -> Result<Vec<Batch>, StoreError> {
        let statements = store.prepare_statements(self.batch.id).await?;
        if self.has_unacknowledged_insert {
            // While the server is unresponsive, a timeout must not be attributed to a row.
            statements.wait_until_idle(EXCHANGE_TABLE).await?;
        }
        while let Some(&stage) = STAGES.get(self.stage_index) {
            if self.missing_ids.is_none() {
                self.missing_ids =
                    Some(find_missing_exchanges(&mut self.batch, store, &statements).await?);
            }
            self.apply_recovery_action();
            if !mem::replace(&mut self.is_journaled, true) {
                // On a full disk, sending the batch is the only way to free space.
                let save_result = journal::save_batch(&self.batch, directory);
                save_result.unwrap_or_else(|error| {
                    tracing::warn!("cannot save the batch journal: {error}")
                });
            }
            let table = stage.get_table();
            match self.send_stage(stage, &statements).await {
                Ok(true) => {}
                Ok(false) => continue,
                Err(error) if stage.is_rebuildable() && error.is_table_corruption(table) => {
                    store.mark_corrupt(table, &error).await?;
                }
                Err(error) => {
                    self.has_unacknowledged_insert = true;
                    return Err(error);
                }
            }
            (self.stage_index, self.cursor) = (self.stage_index + 1, ChunkCursor::new());
            if Id::now().to_micros() - self.batch.version > MAX_UNCHECKED_AGE_MICROS {
                self.has_unacknowledged_insert = true;
                self.missing_ids.take_if(|_| stage == DeliveryStage::SearchTerms);
            }
        }
        Ok(mem::take(&mut self.remainder))
    }

    /// Returns false if `stage` has rows left to insert.
    async fn send_stage(
        &mut self,
        stage: DeliveryStage,
        statements: &BatchStatements,
    ) -> Result<bool, StoreError> {
        let Self { batch, cursor, missing_ids, has_unacknowledged_insert, .. } = self;
        if missing_ids.as_ref().is_some_and(|ids| stage.is_skipped(batch, ids)) {
            return Ok(true);
        }
        let table = stage.get_table();
        let rejection = match stage {
            DeliveryStage::Blobs => cursor.insert_all(statements, table, &batch.blobs).await?,
            DeliveryStage::Recordings => {
                cursor.insert_all(statements, table, &batch.recordings).await?
            }
            DeliveryStage::SearchTerms => {
                cursor.insert_all(statements, table, &batch.search_terms).await?
            }
            DeliveryStage::Exchanges => return self.send_exchanges(statements).await,
            DeliveryStage::Anchors => {
                let anchors = batch.exchanges.iter().flat_map(AnchorRow::list_for_exchange);
                cursor.insert_all(statements, table, &anchors.collect::<Vec<_>>()).await?
            }
            DeliveryStage::Rollup(table) => {
                with_row_type!(table, R => {
                    cursor.insert_rollup::<R>(statements, batch, has_unacknowledged_insert).await?
                })
            }
        };
        let Some(error) = rejection else { return Ok(true) };
        if stage.is_rebuildable() {
            return Err(StoreError::Corrupt(error.to_string()));
        }
        self.reject_body(stage, &error);
        Ok(false)
    }

    async fn send_exchanges(&mut self, statements: &BatchStatements) -> Result<bool, StoreError> {
        self.batch.clear_bodies();
        let mut missing_ids = self.missing_ids.take().unwrap_or_default();
        let groups: Vec<_> =
            self.batch.group_rows().filter(|group| missing_ids.contains(&group[0].id)).collect();
        let excess = &groups[self.cursor.size.take_chunk(&groups).len()..];
        if !excess.is_empty() {
            // A batch's rows go into one insert, so that a rollup has all of them or none.
            let excess_ids: HashSet<Id> = excess.iter().map(|rows| rows[0].id).collect();
            self.remainder.push(self.batch.split_off(|id| excess_ids.contains(&id)));
            missing_ids.retain(|id| !excess_ids.contains(id));
            (self.missing_ids, self.is_journaled) = (Some(missing_ids), false);
            return Ok(false);
        }
        let rows: Vec<_> = groups.iter().copied().flatten().collect();
        let token = format!("{}-{}", self.batch.id, groups.len());
        let Err(error) = statements.insert(EXCHANGE_TABLE, rows, &token).await else {
            self.missing_ids = Some(HashSet::new());
            return Ok(true);
        };
        match self.cursor.size.record_failure(&error, &groups) {
            RecoveryAction::Retry => return Err(error),
            action => self.failure = Some((action, error)),
        }
        Ok(false)
    }

    /// Moves the rows of a failed insert into smaller or undecoded batches.
    fn apply_recovery_action(&mut self) {
        let Some((action, error)) = self.failure.take() else { return };
        let missing_ids = self.missing_ids.replace(HashSet::new()).unwrap_or_default();
        let failed_batch = self.batch.split_off(|id| missing_ids.contains(&id));
        self.is_journaled = false;
        match reduce_failed_batch(failed_batch, action) {
            None => {}
            Some(BatchReduction::Bisected(halves)) => {
                let exchange_count = halves.iter().flat_map(Batch::group_rows).count();
                tracing::debug!("splitting a batch of {exchange_count} exchanges: {error}");
                self.remainder.splice(..0, halves);
            }
            Some(BatchReduction::Undecoded(id, batch)) => {
                tracing::warn!("exchange {id} is stored undecoded: {error}");
                self.remainder.insert(0, batch);
            }
            Some(BatchReduction::Rejected(id)) => self.reject_exchange(id, &error),
        }
    }

    /// Skips the blob or recording at the cursor, and rejects the exchanges that depend on it.
    fn reject_body(&mut self, stage: DeliveryStage, error: &StoreError) {
        let index = self.cursor.offset;
        let rejected_ids = if stage == DeliveryStage::Blobs {
            self.cursor.offset += 1;
            remove_dependent_recordings(&mut self.batch, index)
        } else {
            vec![self.batch.recordings.remove(index).id]
        };
        rejected_ids.into_iter().for_each(|id| self.reject_exchange(id, error));
    }

    fn reject_exchange(&mut self, id: Id, error: &StoreError) {
        tracing::error!("cannot store exchange {id}: {error}");
        self.rejected_count += 1;
        self.is_journaled = false;
        self.batch.search_terms.retain(|row| row.id != id);
        self.batch.exchanges.retain(|row| row.id != id);
    }
}
