//! Isolates the exchanges that the store rejects, so that the rest of their batch is stored.

use std::collections::HashSet;

use blackreel_schemas::Id;
use blackreel_store::recording_codec::list_blob_addresses;

use super::Batch;
use super::insert_size::RecoveryAction;

/// The result of reducing a batch whose exchange rows could not be inserted.
#[derive(Debug)]
pub(super) enum BatchReduction {
    Bisected([Batch; 2]),
    /// The batch's only exchange is sent again without its decoded columns.
    Undecoded(Id, Batch),
    /// The batch's only exchange cannot be stored.
    Rejected(Id),
}

/// Returns `None` if `batch` has no exchange rows.
pub(super) fn reduce_failed_batch(
    mut batch: Batch,
    action: RecoveryAction,
) -> Option<BatchReduction> {
    let ids = batch.list_exchange_ids();
    Some(match (action, &ids[..]) {
        (_, []) => return None,
        // A rejected correction is not retried undecoded, because the stored row is more complete.
        (RecoveryAction::Reject, &[id])
            if batch.exchanges.len() == 1 && batch.strip_decoded_columns() =>
        {
            BatchReduction::Undecoded(id, batch)
        }
        (RecoveryAction::Reject, &[id]) => BatchReduction::Rejected(id),
        _ => {
            let second_ids: HashSet<_> = ids[ids.len() / 2..].iter().collect();
            let second_half = batch.split_off(|id| second_ids.contains(&id));
            BatchReduction::Bisected([batch, second_half])
        }
    })
}

/// Removes the recordings that reference the blob at `blob_index`, and returns their ids.
pub(super) fn remove_dependent_recordings(batch: &mut Batch, blob_index: usize) -> Vec<Id> {
    let Batch { blobs, recordings, .. } = batch;
    let blob = &blobs[blob_index];
    let dependent_recordings = recordings.extract_if(.., |row| {
        (row.day, row.scope) == (blob.day, blob.scope)
            && list_blob_addresses(row, blobs).contains(&blob.address)
    });
    dependent_recordings.map(|row| row.id).collect()
}
