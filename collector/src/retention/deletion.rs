//! Deletes runs permanently.
//!
//! The exchanges are first listed in the `pending_rows` table, so that an interrupted deletion can be
//! resumed. Their rows are then cancelled, as in any correction, which updates the rollups.
//! Finally, every table is rewritten without them.

use std::collections::HashSet;
use std::path::Path;
use std::time::Duration;

use blackreel_schemas::spool_entry::SpoolEntry;
use blackreel_store::{DeletionSelection, Store};
use futures_util::future::BoxFuture;
use tokio::time::{Instant, sleep};

use super::removal_lock::{lock_removals, remove_abandoned_rewrites};
use crate::CollectorError;
use crate::correction::CorrectionLock;
use crate::spool::{self, LockedDirectory, quarantine};

const POLL_INTERVAL: Duration = Duration::from_millis(20);
/// The maximum time to wait for a sidecar to store one segment.
const SEGMENT_TIMEOUT: Duration = Duration::from_secs(30);

pub fn delete_selection<'a>(
    store: &'a Store,
    data_dir: &'a Path,
    selection: &'a DeletionSelection,
) -> BoxFuture<'a, Result<(), CollectorError>> {
    Box::pin(async move {
        let removal_lock = lock_removals(data_dir).await?;
        remove_abandoned_rewrites(&removal_lock, data_dir)?;
        store.check_deletion_space(Some(selection)).await?;
        store.mark_for_deletion(selection).await?;
        purge_quarantine(store, data_dir, Some(selection)).await?;
        execute_deletion(store, data_dir).await
    })
}

/// Resumes an interrupted deletion. Returns false if there is none.
pub fn finish_deletion<'a>(
    store: &'a Store,
    data_dir: &'a Path,
) -> BoxFuture<'a, Result<bool, CollectorError>> {
    Box::pin(async move {
        let removal_lock = lock_removals(data_dir).await?;
        remove_abandoned_rewrites(&removal_lock, data_dir)?;
        let is_unfinished = store.has_pending_deletions().await?;
        if is_unfinished {
            store.check_deletion_space(None).await?;
            purge_quarantine(store, data_dir, None).await?;
            execute_deletion(store, data_dir).await?;
        }
        Ok(is_unfinished)
    })
}

/// Removes the exchanges that are pending deletion from quarantined segments. An exchange that was
/// never stored has no run, so it is matched by its labels only.
async fn purge_quarantine(
    store: &Store,
    data_dir: &Path,
    selection: Option<&DeletionSelection>,
) -> Result<(), CollectorError> {
    let segments = quarantine::list_segments(data_dir);
    let pending_rows =
        if segments.is_empty() { Vec::new() } else { store.list_pending_deletions().await? };
    let ids: HashSet<_> = pending_rows.iter().map(|row| row.id).collect();
    let named_rows = pending_rows.iter().filter(|row| !row.run_name.is_empty());
    let names: HashSet<_> = named_rows.map(|row| (row.launch, &*row.run_name)).collect();
    let is_selected = |entry: &SpoolEntry| match entry {
        SpoolEntry::Recording(recording) => {
            let labels = &recording.labels;
            ids.contains(&recording.id)
                || names.contains(&(labels.launch, &*labels.run_name))
                || selection.is_some_and(|selection| selection.matches_labels(labels))
        }
        SpoolEntry::Mark(mark) => {
            names.iter().any(|(_, name)| *name == mark.target)
                || mark.target.parse().is_ok_and(|id| ids.contains(&id))
        }
        SpoolEntry::Exit(_) => false,
    };
    for path in segments {
        let (removed_entries, retained_entries): (Vec<_>, _) =
            quarantine::read_entries(&path).into_iter().flatten().partition(is_selected);
        if removed_entries.is_empty() {
            continue;
        }
        let exchanges = removed_entries.iter().filter_map(|entry| match entry {
            SpoolEntry::Recording(recording) => Some(recording.id),
            _ => None,
        });
        store.mark_orphan_recordings(exchanges.collect()).await?;
        quarantine::rewrite_segment(&path, retained_entries)
            .map_err(CollectorError::for_path(&path))?;
    }
    Ok(())
}

async fn execute_deletion(store: &Store, data_dir: &Path) -> Result<(), CollectorError> {
    // Must run first: a merge may collapse cancelled rows, removing the run names that marks refer
    // to.
    store.delete_unattached_marks().await?;
    // An in-flight batch may still add exchanges to a run that is pending deletion. A batch that
    // starts after `announce_deletion` cannot.
    cancel_pending_rows(store, data_dir).await?;
    loop {
        store.announce_deletion().await?;
        wait_for_spool(store, data_dir).await?;
        store.mark_late_exchanges().await?;
        if !cancel_pending_rows(store, data_dir).await? {
            return Ok(store.purge_pending_deletions().await?);
        }
    }
}

/// Returns false if no rows remained to be cancelled.
async fn cancel_pending_rows(store: &Store, data_dir: &Path) -> Result<bool, CollectorError> {
    let mut has_cancelled = false;
    loop {
        let correction_lock = CorrectionLock::acquire(store, data_dir).await?;
        let rows = store.list_uncancelled_pending_rows().await?;
        if rows.is_empty() {
            return Ok(has_cancelled);
        }
        correction_lock.cancel_rows(rows).await?;
        has_cancelled = true;
    }
}

/// Waits until the segments that are currently spooled in `data_dir` for `store` have been stored.
pub async fn wait_for_spool(store: &Store, data_dir: &Path) -> Result<(), CollectorError> {
    for segment in
        LockedDirectory::list_store_segments(&spool::locate_root(data_dir), store.get_identity())
    {
        let start = Instant::now();
        while segment.exists() {
            if start.elapsed() > SEGMENT_TIMEOUT {
                return Err(CollectorError::SpoolTimeout(segment));
            }
            sleep(POLL_INTERVAL).await;
        }
    }
    Ok(())
}
