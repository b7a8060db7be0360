//! The process-wide memory limit for copies of bodies, from their first byte until the spool has
//! written them.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;

pub static CAPTURE_MEMORY_LIMIT: MemoryLimit = MemoryLimit::new(1 << 30);

pub struct MemoryLimit {
    max_bytes: AtomicUsize,
    used_bytes: AtomicUsize,
}

/// Bytes reserved against a [`MemoryLimit`], released on drop.
pub(crate) struct MemoryReservation {
    memory_limit: &'static MemoryLimit,
    size: usize,
}

impl MemoryLimit {
    pub(crate) const fn new(bytes: usize) -> Self {
        Self { max_bytes: AtomicUsize::new(bytes), used_bytes: AtomicUsize::new(0) }
    }

    pub fn set_max_bytes(&self, bytes: usize) {
        self.max_bytes.store(bytes, Relaxed);
    }

    pub(crate) fn create_reservation(&'static self) -> MemoryReservation {
        MemoryReservation { memory_limit: self, size: 0 }
    }
}

impl MemoryReservation {
    pub(crate) fn size(&self) -> usize {
        self.size
    }

    /// Grows the reservation to `size` bytes. Returns false, with no change, if that exceeds the
    /// limit.
    pub(crate) fn grow_to(&mut self, size: usize) -> bool {
        let (additional, limit) =
            (size.saturating_sub(self.size), self.memory_limit.max_bytes.load(Relaxed));
        let try_add = |used: usize| used.checked_add(additional).filter(|&used| used <= limit);
        let is_granted = self.memory_limit.used_bytes.try_update(Relaxed, Relaxed, try_add).is_ok();
        self.size += if is_granted { additional } else { 0 };
        is_granted
    }

    /// Transfers this reservation to `bytes`. It is released when their last clone is dropped.
    pub(crate) fn attach(&mut self, bytes: Vec<u8>) -> Bytes {
        let _reservation = std::mem::replace(self, self.memory_limit.create_reservation());
        Bytes::from_owner(ReservedBytes { bytes, _reservation })
    }
}

impl Drop for MemoryReservation {
    fn drop(&mut self) {
        self.memory_limit.used_bytes.fetch_sub(self.size, Relaxed);
    }
}

struct ReservedBytes {
    bytes: Vec<u8>,
    _reservation: MemoryReservation,
}

impl AsRef<[u8]> for ReservedBytes {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}
