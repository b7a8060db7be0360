//! An in-memory list of a process's unstored segments, so that a segment's exchanges can be counted
//! after its file has been removed.

use std::collections::BTreeMap;
use std::path::Path;

use parking_lot::{Mutex, MutexGuard};

use super::Segment;

#[derive(Clone, Copy, Default)]
pub(crate) struct SegmentSize {
    pub exchange_count: u64,
    /// The bytes that the segment adds to `SpoolGauges::bytes`; zero for an adopted segment.
    pub gauge_bytes: u64,
}

#[derive(Default)]
pub(crate) struct Inventory(Mutex<InventoryState>);

#[derive(Default)]
struct InventoryState {
    segments: BTreeMap<u64, SegmentSize>,
    /// The number of the segment that the pipeline has open, and can store even if its file is
    /// removed.
    in_progress: Option<u64>,
}

impl SegmentSize {
    fn add(&mut self, other: Self) {
        self.exchange_count += other.exchange_count;
        self.gauge_bytes += other.gauge_bytes;
    }
}

impl Inventory {
    /// Adds `size` to segment `number`.
    pub fn add(&self, number: u64, size: SegmentSize) {
        self.lock().segments.entry(number).or_default().add(size);
    }

    pub fn set_in_progress(&self, number: Option<u64>) {
        self.lock().in_progress = number;
    }

    pub fn remove(&self, number: u64) -> SegmentSize {
        self.lock().segments.remove(&number).unwrap_or_default()
    }

    /// Removes the segments that have no file in `directory`, and returns their total size.
    pub fn remove_missing(&self, directory: &Path) -> SegmentSize {
        let InventoryState { segments, in_progress } = &mut *self.lock();
        let mut total = SegmentSize::default();
        segments
            .extract_if(.., |&number, _| {
                Some(number) != *in_progress && Segment::is_missing(directory, number)
            })
            .for_each(|(_, size)| total.add(size));
        total
    }

    fn lock(&self) -> MutexGuard<'_, InventoryState> {
        self.0.lock()
    }
}
