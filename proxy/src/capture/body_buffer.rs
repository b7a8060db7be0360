//! A copy of one body, bounded by `MAX_BODY_BYTES` and the process's capture memory limit.
//!
//! Chunks are copied because retaining a hyper chunk would pin its entire read buffer: 8 KB for a
//! 100-byte token.

use blackreel_schemas::recording::{HttpMessage, MAX_BODY_BYTES};

use super::memory_limit::{CAPTURE_MEMORY_LIMIT, MemoryLimit, MemoryReservation};

const INITIAL_CAPACITY: usize = 4096;

/// Always holds a prefix of the body: after the first dropped byte, all later bytes are dropped.
pub(super) struct BodyBuffer {
    bytes: Vec<u8>,
    reservation: MemoryReservation,
    is_truncated: bool,
}

impl Default for BodyBuffer {
    fn default() -> Self {
        Self::with_limit(&CAPTURE_MEMORY_LIMIT)
    }
}

impl BodyBuffer {
    fn with_limit(limit: &'static MemoryLimit) -> Self {
        Self { bytes: Vec::new(), reservation: limit.create_reservation(), is_truncated: false }
    }

    pub(super) fn len(&self) -> usize {
        self.bytes.len()
    }

    /// Reserves a total capacity of `length` bytes, if the size and memory limits allow it.
    pub(super) fn reserve(&mut self, length: usize) {
        if self.reservation.grow_to(length.min(MAX_BODY_BYTES)) {
            self.bytes.reserve_exact(self.reservation.size() - self.len());
        }
    }

    pub(super) fn push(&mut self, chunk: &[u8]) {
        if self.is_truncated {
            return;
        }
        let length = self.len() + chunk.len();
        if length > self.reservation.size() {
            self.reserve(length.max(2 * self.reservation.size()).max(INITIAL_CAPACITY));
        }
        self.is_truncated = length > self.reservation.size();
        self.bytes
            .extend_from_slice(&chunk[..chunk.len().min(self.reservation.size() - self.len())]);
    }

    /// Moves the buffered bytes and their memory reservation into `message`.
    pub(super) fn move_into(&mut self, message: &mut HttpMessage) {
        message.body = self.reservation.attach(std::mem::take(&mut self.bytes));
        message.is_truncated = std::mem::replace(&mut self.is_truncated, true);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn buffer_stays_truncated_past_the_limit_and_dropping_the_body_releases_memory() {
        static SMALL_LIMIT: MemoryLimit = MemoryLimit::new(2 * INITIAL_CAPACITY);
        let (mut first, mut second) =
            (BodyBuffer::with_limit(&SMALL_LIMIT), BodyBuffer::with_limit(&SMALL_LIMIT));
        let mut message = HttpMessage::default();
        first.push(b"whole");
        second.push(b"a");
        second.push(&[b'a'; INITIAL_CAPACITY]);

        first.move_into(&mut message);
        assert_eq!((&message.body[..], message.is_truncated), (&b"whole"[..], false));
        assert!(!SMALL_LIMIT.create_reservation().grow_to(1));
        message.body = Default::default();
        second.push(b"after a gap");
        second.move_into(&mut message);
        assert_eq!(
            (&message.body[..], message.is_truncated),
            (&[b'a'; INITIAL_CAPACITY][..], true)
        );
        drop(message);
        assert!(SMALL_LIMIT.create_reservation().grow_to(2 * INITIAL_CAPACITY));
    }
}
