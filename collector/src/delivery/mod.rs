//! Stores a batch exactly once, even if inserts fail or are not acknowledged.
//!
//! The insert order is bodies, exchange rows, anchors, rollups, so no row references a missing row.
//!
//! - **Nothing is counted twice.** Bodies and anchors merge when repeated. After any failure, the
//!   exchange table and each rollup's progress row are queried for stored rows. Deduplication tokens
//!   only guard against a request that is still in transit, so they may expire.
//! - **No batch blocks the queue.** An insert that is rejected, or too large for the server, is
//!   split. A row that fails alone is stored undecoded, or else dropped and counted.
//! - **No derived table blocks the queue.** A corrupt table is marked and skipped.

mod batch;
mod chunk_cursor;
mod insert_size;
mod journal;
mod recovery;
mod rejection;
mod sender;
mod stage;

use std::collections::VecDeque;

use blackreel_store::{self as store, Store};

pub(crate) use self::batch::{Batch, WriterId};
pub(crate) use self::journal::{has_journal_files, remove_journals};
use self::sender::BatchSender;
use crate::spool::LockedDirectory;

pub(crate) struct Delivery {
    queue: VecDeque<BatchSender>,
    /// The number of exchanges that the store rejected permanently.
    pub rejected_count: u64,
}

impl Delivery {
    pub fn new(batch: Batch) -> Self {
        Self { queue: [BatchSender::new(batch)].into(), rejected_count: 0 }
    }

    /// Resumes `batches`, which may be partially stored.
    pub fn resume(batches: impl IntoIterator<Item = Batch>) -> Self {
        Self { queue: batches.into_iter().map(BatchSender::resume).collect(), rejected_count: 0 }
    }

    /// Resumes the batch that was being sent from `directory` when its owner process exited.
    pub fn resume_journal(directory: &LockedDirectory) -> Self {
        Self::resume(journal::load_batch(directory))
    }

    /// Sends all queued batches. After an error, another call resumes with the failed batch.
    pub async fn send_batches(
        &mut self,
        store: &Store,
        directory: &LockedDirectory,
    ) -> Result<(), store::StoreError> {
        while let Some(sender) = self.queue.front_mut() {
            let remainder = sender.send_batch(store, directory).await?;
            self.rejected_count += sender.rejected_count;
            self.queue.pop_front();
            remainder
                .into_iter()
                .rev()
                .for_each(|batch| self.queue.push_front(BatchSender::new(batch)));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests;
