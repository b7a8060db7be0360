//! The spool: an on-disk queue of recordings for the store.
//!
//! Each process appends to segments in a separate directory, on which it holds a file lock. An
//! unlocked directory is adopted by a process with the same store. Guarantees:
//!
//! - Submitting never blocks. Entries over the size limits are counted as lost.
//! - No credential reaches the disk.
//! - An entry is in a file within milliseconds, and synced or stored within a second.
//! - Corruption in a segment loses only the affected records.
//! - A directory that is removed is created again, and its unstored exchanges are counted as lost.

mod directory_name;
mod file_names;
mod gauges;
mod inventory;
mod layout;
mod locked_directory;
mod loss_counters;
pub(crate) mod metadata;
pub(crate) mod quarantine;
mod quota;
mod segment;
mod status;
mod syncer;
mod writer;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::{io, mem};

use blackreel_protocol::redaction::privacy::Privacy;
use blackreel_schemas::spool_entry::{EntrySink, SpoolEntry};
use parking_lot::Mutex;
use tokio::sync::watch;

pub(crate) use self::directory_name::DirectoryName;
pub(crate) use self::gauges::SpoolGauges;
use self::gauges::estimate_entry_size;
pub(crate) use self::layout::{list_files_with_prefix, locate_root};
pub(crate) use self::locked_directory::LockedDirectory;
pub(crate) use self::loss_counters::{LossCounters, LossReason};
pub(crate) use self::segment::{Segment, SegmentReader};
pub(crate) use self::status::DirectoryStatus;
use self::writer::SpoolWriter;

/// The maximum size of the in-memory queue, which fills when the disk is slow.
const MAX_QUEUED_BYTES: usize = 512 << 20;

/// The write side of this process's spool.
pub(crate) struct Spool {
    /// Sending `None` stops the writer thread.
    queue: mpsc::Sender<Option<SpoolEntry>>,
    gauges: Arc<SpoolGauges>,
    threads: Mutex<Vec<JoinHandle<()>>>,
}

impl Spool {
    /// Starts writing into `directory`. The receiver holds the number of the last sealed segment,
    /// and closes when the spool does.
    pub(crate) fn start(
        directory: &LockedDirectory,
        max_bytes: u64,
        privacy: Privacy,
    ) -> io::Result<(Self, watch::Receiver<u64>)> {
        let (queue, entries) = mpsc::channel();
        let (sync_sender, sync_receiver) = mpsc::channel();
        let (sealed_sender, sealed_receiver) = watch::channel(0);
        let path = directory.path().to_owned();
        let gauges = Arc::new(SpoolGauges {
            queued_bytes: 0.into(),
            bytes: 0.into(),
            last_stored_segment: 0.into(),
            losses: LossCounters::create_in(&path)?,
        });
        let writer = SpoolWriter::new(
            directory,
            max_bytes,
            privacy,
            gauges.clone(),
            sealed_sender,
            sync_sender,
        );
        let syncer_gauges = gauges.clone();
        let build_thread = |name: &str| thread::Builder::new().name(name.to_owned());
        let threads = vec![
            build_thread("spool").spawn(move || writer.run(&entries))?,
            build_thread("spool-sync")
                .spawn(move || syncer::run_sync_loop(&path, &sync_receiver, &syncer_gauges))?,
        ];
        Ok((Self { queue, gauges, threads: threads.into() }, sealed_receiver))
    }

    pub(crate) fn gauges(&self) -> &Arc<SpoolGauges> {
        &self.gauges
    }

    /// Writes, syncs and seals all submitted entries.
    pub(crate) fn close(&self) {
        self.queue.send(None).ok();
        for thread in mem::take(&mut *self.threads.lock()) {
            thread.join().ok();
        }
    }
}

impl EntrySink for Spool {
    fn submit(&self, entry: SpoolEntry) {
        let size = estimate_entry_size(&entry);
        let has_capacity =
            self.gauges.queued_bytes.fetch_add(size, Relaxed) + size <= MAX_QUEUED_BYTES;
        if !has_capacity || self.queue.send(Some(entry)).is_err() {
            self.gauges.queued_bytes.fetch_sub(size, Relaxed);
            self.gauges.losses.add(LossReason::SlowDisk, 1);
        }
    }
}

#[cfg(test)]
mod tests;
