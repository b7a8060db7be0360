//! The schedule of deferred lookups.

use std::time::Duration;

use blackreel_schemas::Id;
use blackreel_schemas::spool_entry::SpoolEntry;
use tokio::time::Instant;

/// The delay before each retry.
const LOOKUP_RETRY_DELAYS: [Duration; 3] =
    [Duration::from_secs(2), Duration::from_secs(10), Duration::from_secs(120)];
/// Bounds the queue: a prompt with synthetic history references a parent that never arrives.
const MAX_DEFERRED_LOOKUPS: usize = 10_000;

#[derive(Default)]
pub(super) struct LookupQueue(Vec<DeferredLookup>);

/// A scheduled lookup for a stored exchange or event that is not linked yet. A pending lookup does
/// not block the pipeline.
pub(super) struct DeferredLookup {
    due_at: Instant,
    pub attempt_count: usize,
    pub target: LookupTarget,
}

pub(super) enum LookupTarget {
    Parent { orphan: Id, keys: Vec<u64> },
    EventRun(SpoolEntry),
}

impl LookupQueue {
    /// Discards `target` if the queue is full, or if `attempt_count` has reached the retry limit.
    pub fn schedule_lookup(&mut self, target: LookupTarget, attempt_count: usize) {
        if let Some(&delay) = LOOKUP_RETRY_DELAYS.get(attempt_count)
            && self.0.len() < MAX_DEFERRED_LOOKUPS
        {
            self.0.push(DeferredLookup { due_at: Instant::now() + delay, attempt_count, target });
        }
    }

    pub fn get_next_due_time(&self) -> Option<Instant> {
        self.0.iter().map(|lookup| lookup.due_at).min()
    }

    /// If any lookup is due, also returns those that are almost due, so that they share one query.
    pub fn take_due_lookups(&mut self) -> Vec<DeferredLookup> {
        let now = Instant::now();
        if self.get_next_due_time().is_none_or(|due_at| due_at > now) {
            return Vec::new();
        }
        let cutoff = now + LOOKUP_RETRY_DELAYS[0] / 2;
        self.0.extract_if(.., |lookup| lookup.due_at <= cutoff).collect()
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::{advance, sleep_until};

    use super::*;

    fn build_target() -> LookupTarget {
        LookupTarget::Parent { orphan: Id::NONE, keys: vec![1] }
    }

    #[tokio::test(start_paused = true)]
    async fn unresolved_lookup_runs_three_times_with_increasing_delays() {
        let (mut queue, start) = (LookupQueue::default(), Instant::now());
        queue.schedule_lookup(build_target(), 0);
        let mut attempt_seconds = Vec::new();
        while let Some(due_at) = queue.get_next_due_time() {
            sleep_until(due_at).await;
            let lookup = queue.take_due_lookups().pop().unwrap();
            attempt_seconds.push(start.elapsed().as_secs());
            queue.schedule_lookup(lookup.target, lookup.attempt_count + 1);
        }
        assert_eq!(attempt_seconds, [2, 12, 132]);
    }

    #[tokio::test(start_paused = true)]
    async fn almost_due_lookup_is_returned_only_with_a_due_lookup() {
        let mut queue = LookupQueue::default();
        // The lookups are due at 2000, 3000 and 3001 ms.
        for delay_millis in [0, 1000, 1] {
            advance(Duration::from_millis(delay_millis)).await;
            queue.schedule_lookup(build_target(), 0);
        }
        advance(Duration::from_millis(998)).await;
        assert_eq!(queue.take_due_lookups().len(), 0);
        advance(Duration::from_millis(1)).await;
        assert_eq!(queue.take_due_lookups().len(), 2);
        assert_eq!(queue.get_next_due_time(), Some(Instant::now() + Duration::from_millis(1001)));
    }

    #[tokio::test(start_paused = true)]
    async fn full_queue_discards_new_lookups() {
        let mut queue = LookupQueue::default();
        (0..=MAX_DEFERRED_LOOKUPS).for_each(|_| queue.schedule_lookup(build_target(), 0));
        advance(LOOKUP_RETRY_DELAYS[0]).await;
        assert_eq!(queue.take_due_lookups().len(), MAX_DEFERRED_LOOKUPS);
        assert_eq!(queue.get_next_due_time(), None);
    }
}
