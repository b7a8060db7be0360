//! Outcome overrides (marks) that arrived before their run, and are stored with `run = 0`.

use std::collections::HashSet;

use blackreel_protocol::key_hasher::KeyHasher;
use blackreel_schemas::Id;
use blackreel_schemas::rows::EventRow;
use blackreel_schemas::spool_entry::{EntryEnvelope, SpoolEntry};
use prost::Message;

use crate::sql::{build_in_list, list_columns, sql};
use crate::{Store, StoreError};

/// The SQL condition for an unexpired mark without a run. Retention clears `entry`.
const IS_UNATTACHED: &str = "run = 0 AND is_mark AND entry != ''";

impl Store {
    pub async fn has_unattached_mark(&self, mark_id: Id) -> Result<bool, StoreError> {
        let sql = sql!(
            "SELECT 1 FROM run_events WHERE {IS_UNATTACHED} AND id = {mark_id}",
            IS_UNATTACHED,
            mark_id
        );
        Ok(!self.select::<u8>(&sql).await?.is_empty())
    }

    /// Deletes the unattached marks whose target (an id, a run name or a provider's id) is pending
    /// deletion. A mark that was attached to a run later is deleted with that run.
    pub async fn delete_unattached_marks(&self) -> Result<(), StoreError> {
        let sql = sql!(
            "SELECT {columns} FROM run_events
            WHERE {IS_UNATTACHED} AND id NOT IN (SELECT id FROM run_events WHERE run != 0)",
            IS_UNATTACHED,
            columns = list_columns::<EventRow>()
        );
        let mut marks = Vec::new();
        for row in self.select::<EventRow>(&sql).await? {
            let envelope = EntryEnvelope::decode(row.entry)
                .map_err(|_| StoreError::UndecodableEvent(row.id))?;
            if let Some(SpoolEntry::Mark(mark)) = envelope.entry {
                marks.push((row.id, list_target_keys(&mark.target)));
            }
        }
        if marks.is_empty() {
            return Ok(());
        }
        let sql = sql!(
            "SELECT DISTINCT key FROM exchange_summaries
            ARRAY JOIN arrayPushBack(CAST(anchors AS Array(UInt128)), id) AS key
            WHERE id IN (SELECT id FROM doomed) AND key IN {keys}",
            keys = build_in_list(marks.iter().flat_map(|(_, keys)| keys.iter().copied()))
        );
        let deleted_keys: HashSet<u128> = self.select(&sql).await?.into_iter().collect();
        marks.retain(|(_, keys)| keys.iter().any(|key| deleted_keys.contains(key)));
        if marks.is_empty() {
            return Ok(());
        }
        let mark_ids = build_in_list(marks.into_iter().map(|(mark_id, _)| mark_id));
        self.delete_where("run_events", &sql!("run = 0 AND id IN {mark_ids}", mark_ids)).await
    }
}

/// The anchors and the exchange id that `target` may refer to.
fn list_target_keys(target: &str) -> Vec<u128> {
    let anchors =
        [KeyHasher::hash_run_name(target), KeyHasher::hash_external_id(target)].map(u128::from);
    anchors.into_iter().chain(target.parse::<Id>().map(u128::from)).collect()
}
