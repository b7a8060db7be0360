//! Processes one segment: analyzes its entries, delivers them, and removes or quarantines its file.

use std::fs::{self, File};
use std::io;
use std::panic::AssertUnwindSafe;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;

use blackreel_analysis::{DecodedExchange, UnlinkedExchange};
use blackreel_protocol::RecordingExt;
use blackreel_schemas::Id;
use blackreel_schemas::recording::Origin;
use blackreel_schemas::rows::ExchangeRow;
use blackreel_schemas::spool_entry::SpoolEntry;
use blackreel_store::recording_codec::{RecordingEncoder, RecordingParts};
use futures_util::FutureExt;
use rustix::io::Errno;
use tokio::time::sleep;

use super::lookup_queue::LookupTarget;
use super::retry::INITIAL_RETRY_DELAY;
use super::state::{EventStatus, Pipeline};
use crate::CollectorError;
use crate::delivery::{Batch, Delivery, remove_journals};
use crate::spool::{LockedDirectory, LossReason, Segment, SegmentReader, quarantine};

impl Pipeline {
    /// Processes segment `number`, or counts its exchanges as lost if its file has been removed.
    pub(super) async fn process_segment_unless_removed(
        &mut self,
        directory: &LockedDirectory,
        number: u64,
        is_adopted: bool,
    ) -> Result<(), CollectorError> {
        if Segment::is_missing(directory.path(), number) {
            self.monitor.spool.count_removed_segments(directory);
            return Ok(());
        }
        directory.get_inventory().set_in_progress(Some(number));
        let result = self.process_segment(directory, number, is_adopted).await;
        self.monitor
            .spool
            .bytes
            .fetch_sub(directory.unregister_segment(number).gauge_bytes, Relaxed);
        directory.get_inventory().set_in_progress(None);
        match result {
            // The file was removed after it had been opened, so its exchanges are stored.
            Err(CollectorError::File { error, .. }) if error.kind() == io::ErrorKind::NotFound => {
                self.monitor.processed_segment_count.fetch_add(1, Relaxed);
                remove_journals(directory)
            }
            result => result,
        }
    }

    /// Stores and removes segment `number`, or quarantines it if any entry cannot be stored.
    async fn process_segment(
        &mut self,
        directory: &LockedDirectory,
        number: u64,
        is_adopted: bool,
    ) -> Result<(), CollectorError> {
        let path = Segment::build_path(directory.path(), number);
        let store_future = async {
            let mut records = SegmentReader::new(open_with_retry(&path).await?);
            let store_future =
                AssertUnwindSafe(self.store_entries(directory, &mut records, is_adopted));
            store_future.catch_unwind().await.unwrap_or(Ok(records.valid_count))
        };
        let unstored_count = match store_future.await {
            Ok(unstored_count) => unstored_count,
            // Leave the segment for the newer version that wrote it.
            Err(error) if error.kind() == io::ErrorKind::Unsupported => {
                return Err(CollectorError::for_path(&path)(error));
            }
            Err(error) => {
                tracing::error!(
                    "cannot read a spool segment: {}",
                    CollectorError::for_path(&path)(error)
                );
                1
            }
        };
        self.monitor.spool.losses.add(LossReason::Quarantined, unstored_count);
        self.store_losses().await;
        if unstored_count > 0 {
            // The encoder's cache may list blobs that were never stored.
            self.encoder = RecordingEncoder::new();
        }
        if unstored_count == 0
            || !quarantine::remove_private_recordings(&path)
                .map_err(CollectorError::for_path(&path))?
        {
            fs::remove_file(&path).map_err(CollectorError::for_path(&path))?;
        } else {
            let quarantine_directory =
                directory.quarantine_segment(number).map_err(CollectorError::for_path(&path))?;
            tracing::error!(
                "cannot store {unstored_count} entries of segment {number}; quarantined in {}",
                quarantine_directory.display()
            );
        }
        self.monitor.processed_segment_count.fetch_add(1, Relaxed);
        remove_journals(directory)
    }

    /// Stores a segment's entries, and returns the number that the store rejected.
    async fn store_entries(
        &mut self,
        directory: &LockedDirectory,
        records: &mut SegmentReader<File>,
        is_adopted: bool,
    ) -> io::Result<u64> {
        self.invalidate_caches_after_removal().await;
        let mut run_events = Vec::new();
        let mut pending = self.analyzer.decode_batch(records.filter_map(|entry| match entry {
            SpoolEntry::Recording(mut recording) => {
                recording.remove_credentials();
                Some(*recording)
            }
            event => {
                run_events.push(event);
                None
            }
        }));
        records.failure.take().map_or(Ok(()), Err)?;

        let exchange_count = pending.len() as u64;
        self.remove_stored_exchanges(&mut pending, directory, is_adopted).await;
        let mut delivery = Delivery::new(self.build_batch(pending).await);
        self.retrier
            .retry_until_success(async || delivery.send_batches(&self.store, directory).await)
            .await;
        let mut unstored_event_count = 0;
        for event in run_events {
            match self.store_event(&event).await {
                EventStatus::Stored => {}
                EventStatus::RunUnknown => {
                    self.deferred_lookups.schedule_lookup(LookupTarget::EventRun(event), 0)
                }
                EventStatus::Unstored => unstored_event_count += 1,
            }
        }
        if !is_adopted {
            self.monitor.stored_count.fetch_add(exchange_count - delivery.rejected_count, Relaxed);
        }
        self.monitor.spool.losses.add(LossReason::Corrupt, records.corrupt_count);
        Ok(delivery.rejected_count + unstored_event_count)
    }

    /// Removes the already stored exchanges from `pending`. An adopted segment may have been sent
    /// without a journal, and a cassette may be imported twice.
    async fn remove_stored_exchanges(
        &self,
        pending: &mut Vec<UnlinkedExchange>,
        directory: &LockedDirectory,
        is_adopted: bool,
    ) {
        let possible_duplicates = pending
            .iter()
            .map(UnlinkedExchange::recording)
            .filter(|recording| is_adopted || recording.origin() == Origin::Imported);
        let ids: Vec<Id> = possible_duplicates.map(|recording| recording.id).collect();
        let mut seen_ids = self.retrier.retry_query(|| self.store.find_stored_ids(&ids)).await;
        if is_adopted {
            // The rollups may not include the rows of `stored_ids` yet.
            let stored_ids = Vec::from_iter(seen_ids.iter().copied());
            let rows =
                self.retrier.retry_query(|| self.store.list_rows_for_rollups(&stored_ids)).await;
            let mut delivery = Delivery::resume(Batch::from_stored_rows(rows));
            self.retrier
                .retry_until_success(async || delivery.send_batches(&self.store, directory).await)
                .await;
        }
        pending.retain(|exchange| seen_ids.insert(exchange.recording().id));
    }

    async fn build_batch(&mut self, pending: Vec<UnlinkedExchange>) -> Batch {
        if let Some(prices) = (self.reload_prices)() {
            self.analyzer.set_prices(prices);
        }
        let missing = self.analyzer.find_missing_keys(&pending);
        let ancestors =
            self.retrier.retry_parent_query(|| self.store.load_ancestors(&missing)).await;
        let mut batch = Batch::new(self.writer);
        for mut analysis in self.analyzer.analyze_batch(pending, ancestors) {
            self.monitor.telemetry.record_exchange(&analysis);
            if analysis.exchange.recording.numbers_only {
                batch.add_row(analysis.row);
                continue;
            }
            let (id, scope) =
                (analysis.row.id, analysis.row.run.to_option().unwrap_or(analysis.row.id));
            batch.search_terms.extend(analysis.exchange.take_search_terms(scope));
            let DecodedExchange { recording, blobs: pieces, response, .. } = analysis.exchange;
            let parts = RecordingParts { recording, blobs: pieces, response };
            batch.recordings.push(self.encoder.encode_recording(parts, scope, &mut batch.blobs));
            batch.add_row(ExchangeRow { scope, ..analysis.row });
            if !analysis.unresolved_keys.is_empty() {
                self.deferred_lookups.schedule_lookup(
                    LookupTarget::Parent { orphan: id, keys: analysis.unresolved_keys },
                    0,
                );
            }
        }
        batch
    }
}

/// Opens `path`, retrying on `EMFILE` and `ENFILE`, which do not indicate a problem with the file.
async fn open_with_retry(path: &Path) -> io::Result<File> {
    loop {
        match File::open(path) {
            Err(error)
                if matches!(Errno::from_io_error(&error), Some(Errno::MFILE | Errno::NFILE)) =>
            {
                sleep(INITIAL_RETRY_DELAY).await;
            }
            result => return result,
        }
    }
}
