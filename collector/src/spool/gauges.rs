//! The counters that the spool's threads share with the pipeline.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use blackreel_schemas::spool_entry::SpoolEntry;

use super::{LockedDirectory, LossCounters, LossReason};

pub(crate) struct SpoolGauges {
    /// The sum of [`estimate_entry_size`] over the in-memory queue.
    pub(super) queued_bytes: AtomicUsize,
    pub(crate) bytes: AtomicU64,
    /// The number of the last segment that the store has acknowledged.
    pub(crate) last_stored_segment: AtomicU64,
    pub(crate) losses: LossCounters,
}

impl SpoolGauges {
    /// Counts as lost the exchanges of `directory` whose segments were removed before being stored.
    pub(crate) fn count_removed_segments(&self, directory: &LockedDirectory) {
        let removed = directory.get_inventory().remove_missing(directory.path());
        self.bytes.fetch_sub(removed.gauge_bytes, Relaxed);
        self.losses.add(LossReason::Removed, removed.exchange_count);
    }

    /// Counts removed segments, and recreates any missing part of this process's `directory`.
    pub(crate) fn repair_directory(&self, directory: &LockedDirectory) {
        self.count_removed_segments(directory);
        if let Err(error) =
            directory.restore().and_then(|()| self.losses.restore_in(directory.path()))
        {
            tracing::debug!(
                "cannot restore spool directory {}: {error}",
                directory.path().display()
            );
        }
        self.losses.save();
    }

    /// Whether `segment` exceeds `last_stored_segment` by more than 2.
    pub(super) fn is_in_backlog(&self, segment: u64) -> bool {
        segment > self.last_stored_segment.load(Relaxed) + 2
    }
}

/// Estimates the memory size of `entry`, in bytes.
pub(super) fn estimate_entry_size(entry: &SpoolEntry) -> usize {
    const HEADER_BYTES: usize = 4096;
    HEADER_BYTES
        + match entry {
            SpoolEntry::Recording(recording) => {
                recording.request.body.len() + recording.response.body.len()
            }
            SpoolEntry::Mark(mark) => mark.target.len() + mark.reason.len(),
            SpoolEntry::Exit(_) => 0,
        }
}
