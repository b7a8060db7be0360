//! Retries lookups of rows that another sidecar may not have stored yet: an exchange's parent, or
//! the run of an exit or a mark.

use blackreel_schemas::Id;
use blackreel_schemas::spool_entry::SpoolEntry;

use super::lookup_queue::{DeferredLookup, LookupTarget};
use super::state::{EventStatus, Pipeline};
use crate::correction;

impl Pipeline {
    pub(super) async fn run_deferred_lookups(&mut self) {
        let due_lookups = self.deferred_lookups.take_due_lookups();
        if due_lookups.is_empty() {
            return;
        }
        let parent_keys = due_lookups.iter().flat_map(|lookup| match &lookup.target {
            LookupTarget::Parent { keys, .. } => keys.as_slice(),
            LookupTarget::EventRun(_) => &[],
        });
        let parent_keys: Vec<u64> = parent_keys.copied().collect();
        let anchors =
            self.retrier.retry_parent_query(|| self.store.find_by_anchor(&parent_keys)).await;
        let mut linkable_orphans = Vec::new();
        for DeferredLookup { attempt_count, target, .. } in due_lookups {
            match &target {
                LookupTarget::Parent { orphan, keys }
                    if anchors.iter().any(|(key, id)| keys.contains(key) && id < orphan) =>
                {
                    linkable_orphans.push((*orphan, keys.clone(), attempt_count));
                }
                LookupTarget::EventRun(event) if self.attach_event(event).await => {}
                _ => self.deferred_lookups.schedule_lookup(target, attempt_count + 1),
            }
        }
        linkable_orphans.sort();
        for orphans in linkable_orphans.chunks(correction::RELINK_BATCH_SIZE) {
            self.relink_orphans(orphans).await;
        }
    }

    /// Returns false if the event's run is still unknown. A mark that has since been removed from
    /// the store is dropped.
    async fn attach_event(&self, event: &SpoolEntry) -> bool {
        if let SpoolEntry::Mark(mark) = event {
            if self
                .retrier
                .retry_query(|| self.store.resolve_exact_match(&mark.target))
                .await
                .is_none()
            {
                return false;
            }
            if !self.retrier.retry_query(|| self.store.has_unattached_mark(mark.id)).await {
                return true;
            }
        }
        self.store_event(event).await == EventStatus::Stored
    }

    /// Each element of `orphans` is an exchange id, its unresolved keys and its attempt count.
    async fn relink_orphans(&mut self, orphans: &[(Id, Vec<u64>, usize)]) {
        self.invalidate_caches_after_removal().await;
        let ids: Vec<Id> = orphans.iter().map(|(orphan, ..)| *orphan).collect();
        let relink_result =
            correction::relink_exchanges(&self.store, &self.data_dir, &mut self.analyzer, &ids)
                .await;
        let unresolved_keys = relink_result
            .inspect_err(|error| tracing::warn!("cannot link exchanges to their parents: {error}"))
            .unwrap_or_default();
        for (orphan, keys, attempt_count) in orphans {
            let keys = unresolved_keys.get(orphan).unwrap_or(keys).clone();
            if !keys.is_empty() {
                self.deferred_lookups.schedule_lookup(
                    LookupTarget::Parent { orphan: *orphan, keys },
                    attempt_count + 1,
                );
            }
        }
    }
}
