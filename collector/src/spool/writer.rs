//! The thread that appends entries to segments, and seals each segment when it is due.

use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use blackreel_protocol::RecordingExt;
use blackreel_protocol::redaction::privacy::Privacy;
use blackreel_schemas::spool_entry::SpoolEntry;
use tokio::sync::watch;

use super::gauges::estimate_entry_size;
use super::inventory::SegmentSize;
use super::quota::DiskQuota;
use super::syncer::SyncRequest;
use super::{LockedDirectory, LossReason, Segment, SpoolGauges, metadata};

/// A segment is processed as one batch, so `MAX_SEGMENT_BYTES` and `MAX_SEGMENT_ENTRIES` bound the
/// collector's memory.
const MAX_SEGMENT_BYTES: u64 = 40 << 20;
const MAX_SEGMENT_ENTRIES: u64 = 2500;
/// How long a segment stays open to accumulate entries. Small batches cost ClickHouse ten times as
/// much work.
const SEAL_DELAY: Duration = Duration::from_millis(600);
/// While a segment is open, the writer polls the queue at this interval, so no request wakes it.
const POLL_INTERVAL: Duration = Duration::from_millis(10);
const WRITE_BYTES: usize = 256 << 10;
/// The interval between checks for removed files, in addition to the check before each write.
const REPAIR_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct SpoolWriter {
    directory: LockedDirectory,
    quota: DiskQuota,
    privacy: Privacy,
    gauges: Arc<SpoolGauges>,
    last_sealed_segment: watch::Sender<u64>,
    open_segment: Option<OpenSegment>,
    syncer: Sender<SyncRequest>,
    last_sync_request: Option<SyncRequest>,
    buffer: Vec<u8>,
    buffered_entries: u64,
    buffered_exchanges: u64,
    repaired_at: Instant,
}

struct OpenSegment {
    file: File,
    opened_at: Instant,
    bytes: u64,
    entries: u64,
    exchange_count: u64,
}

impl OpenSegment {
    fn is_full(&self) -> bool {
        self.bytes >= MAX_SEGMENT_BYTES || self.entries >= MAX_SEGMENT_ENTRIES
    }
}

impl SpoolWriter {
    pub(super) fn new(
        directory: &LockedDirectory,
        max_bytes: u64,
        privacy: Privacy,
        gauges: Arc<SpoolGauges>,
        last_sealed_segment: watch::Sender<u64>,
        syncer: Sender<SyncRequest>,
    ) -> Self {
        Self {
            directory: directory.clone(),
            quota: DiskQuota::new(directory.path(), max_bytes),
            privacy,
            gauges,
            last_sealed_segment,
            open_segment: None,
            syncer,
            last_sync_request: None,
            buffer: Vec::new(),
            buffered_entries: 0,
            buffered_exchanges: 0,
            repaired_at: Instant::now(),
        }
    }

    pub(super) fn run(mut self, queue: &Receiver<Option<SpoolEntry>>) {
        loop {
            if self.repaired_at.elapsed() >= REPAIR_INTERVAL {
                self.repair_directory();
            }
            let is_idle = self.open_segment.is_none() && !self.gauges.losses.is_unsaved();
            match queue.recv_timeout(if is_idle { REPAIR_INTERVAL } else { Duration::ZERO }) {
                Ok(Some(entry)) => self.add_entry(entry),
                Ok(None) | Err(RecvTimeoutError::Disconnected) => break,
                Err(RecvTimeoutError::Timeout) if is_idle => {}
                Err(RecvTimeoutError::Timeout) => {
                    self.flush();
                    std::thread::sleep(POLL_INTERVAL);
                }
            }
        }
        self.flush();
        self.seal_segment();
    }

    fn repair_directory(&mut self) {
        if self.is_open_segment_missing() {
            // Appending to a removed file would lose the entries.
            self.seal_segment();
        }
        self.gauges.repair_directory(&self.directory);
        self.repaired_at = Instant::now();
    }

    fn is_open_segment_missing(&self) -> bool {
        self.open_segment.is_some()
            && Segment::is_missing(self.directory.path(), *self.last_sealed_segment.borrow() + 1)
    }

    fn add_entry(&mut self, mut entry: SpoolEntry) {
        self.gauges.queued_bytes.fetch_sub(estimate_entry_size(&entry), Relaxed);
        if !self.quota.has_capacity(self.gauges.bytes.load(Relaxed)) {
            return self.gauges.losses.add(LossReason::SpoolFull, 1);
        }
        let sanitize_entry = || {
            if let SpoolEntry::Recording(recording) = &mut entry {
                recording.sanitize();
            }
            self.privacy.apply(&mut entry);
        };
        if catch_unwind(AssertUnwindSafe(sanitize_entry)).is_err() {
            // The entry may still contain a credential.
            return self.gauges.losses.add(LossReason::WriteFailed, 1);
        }
        self.buffered_exchanges += u64::from(matches!(entry, SpoolEntry::Recording(_)));
        Segment::append_record(&mut self.buffer, entry);
        self.buffered_entries += 1;
        if self.buffer.len() >= WRITE_BYTES || self.open_segment.is_none() {
            self.flush();
        }
    }

    /// Writes the buffer, then seals the segment if it is full or old enough.
    fn flush(&mut self) {
        if self.buffered_entries > 0 {
            if let Err(error) = self.write_buffer() {
                tracing::debug!("cannot write to {}: {error}", self.directory.path().display());
                self.gauges.losses.add(LossReason::WriteFailed, self.buffered_entries);
            }
            (self.buffered_entries, self.buffered_exchanges) = (0, 0);
            self.buffer.clear();
            self.buffer.shrink_to(2 * WRITE_BYTES);
        }
        // During a backlog, sealing by age would only produce more and smaller batches.
        let is_backlog_empty =
            self.gauges.last_stored_segment.load(Relaxed) == *self.last_sealed_segment.borrow();
        let is_due = |segment: &OpenSegment| {
            segment.is_full() || (is_backlog_empty && segment.opened_at.elapsed() >= SEAL_DELAY)
        };
        if self.open_segment.as_ref().is_some_and(is_due) {
            self.seal_segment();
        }
        self.gauges.losses.save();
    }

    fn write_buffer(&mut self) -> io::Result<()> {
        if self.open_segment.is_none() || self.is_open_segment_missing() {
            self.repair_directory();
        }
        let number = *self.last_sealed_segment.borrow() + 1;
        let segment = match &mut self.open_segment {
            Some(segment) => segment,
            None => {
                let path = Segment::build_path(self.directory.path(), number);
                let file = OpenOptions::new().append(true).create(true).mode(0o600).open(path)?;
                self.open_segment.insert(OpenSegment {
                    file,
                    opened_at: Instant::now(),
                    bytes: 0,
                    entries: 0,
                    exchange_count: 0,
                })
            }
        };
        if let Err(error) = segment.file.write_all(&self.buffer) {
            // Remove the partial write, since these entries are counted as lost.
            segment.file.set_len(segment.bytes)?;
            return Err(error);
        }
        segment.bytes += self.buffer.len() as u64;
        segment.entries += self.buffered_entries;
        segment.exchange_count += self.buffered_exchanges;
        let (exchange_count, gauge_bytes) = (self.buffered_exchanges, self.buffer.len() as u64);
        self.gauges.bytes.fetch_add(gauge_bytes, Relaxed);
        self.directory.get_inventory().add(number, SegmentSize { exchange_count, gauge_bytes });
        if !self.last_sync_request.is_some_and(|request| request.covers_segment(number)) {
            self.syncer.send(*self.last_sync_request.insert(SyncRequest::new(number))).ok();
        }
        Ok(())
    }

    fn seal_segment(&mut self) {
        let Some(segment) = self.open_segment.take() else { return };
        let number = *self.last_sealed_segment.borrow() + 1;
        // A backlog consists of full segments. The count file lets reports count its exchanges
        // without reading each segment.
        if segment.is_full() {
            let count_file = metadata::locate_exchange_count(self.directory.path(), number);
            count_file.write(&segment.exchange_count).ok();
        }
        self.last_sealed_segment.send_replace(number);
        // Sync a backlog segment immediately: it will not be stored within `SYNC_DELAY`, and
        // occupies the page cache until it is synced.
        if self.gauges.is_in_backlog(number) {
            self.syncer.send(SyncRequest::new_immediate(number)).ok();
        }
    }
}
