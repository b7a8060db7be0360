//! Reads the decoded content of exchanges.

use std::collections::HashMap;

use blackreel_schemas::rows::{ExchangeRow, LinkMethod, RecordingRow};
use blackreel_schemas::{Id, Recording};

use super::blobs::BlobCache;
use super::bodies::build_key_condition;
use crate::recording_codec::tree::{BlobNode, remove_middle};
use crate::sql::build_id_condition;
use crate::{Store, StoreError, recording_codec, run_blocking};

/// The number of blobs read at each end of a request. It exceeds the number that any dialect has
/// before or after its history, so the omitted blobs are complete messages, and the remainder is
/// still a valid request.
const OUTER_BLOB_COUNT: usize = 12;
/// The number of trailing history blobs read for the resent reply and the user's messages, in
/// addition to one blob per tool result.
const RECENT_BLOB_COUNT: usize = 20;

impl Store {
    /// Loads the steps of the `exchanges` whose recordings are complete. The cost of loading a step
    /// does not depend on its position in the run, because the history that a request repeats from
    /// its parent is omitted.
    ///
    /// `build_step` receives each recording, and whether the exchange continues its parent.
    pub async fn map_step_recordings<T: Send + 'static>(
        &self,
        exchanges: &[Id],
        build_step: fn(Recording, bool) -> T,
    ) -> Result<HashMap<Id, T>, StoreError> {
        let rows = self.select_rows_where(&build_id_condition(exchanges)).await?;
        if rows.is_empty() {
            return Ok(HashMap::new());
        }
        let keys: Vec<_> = rows.iter().map(|row| (row.scope, row.id)).collect();
        let rows: HashMap<Id, ExchangeRow> = rows.into_iter().map(|row| (row.id, row)).collect();
        let stored = self.select_recordings(&build_key_condition(&keys)).await?;
        let max_depth = stored.iter().map(|stored| stored.request_depth).max().unwrap_or(0);
        let mut requests: Vec<(RecordingRow, Vec<BlobNode>)> = stored
            .into_iter()
            .filter_map(|stored| {
                recording_codec::list_request_roots(&stored).map(|roots| (stored, roots))
            })
            .collect();
        let mut cache = BlobCache::default();
        // Loads one tree level at a time, so that no index blob for the middle of the history is
        // read.
        for _ in 0..=max_depth {
            let mut blob_keys = Vec::new();
            for (stored, nodes) in &mut requests {
                if let Some(row) = rows.get(&stored.id).filter(|row| continues_parent(row)) {
                    let tail_count = OUTER_BLOB_COUNT + RECENT_BLOB_COUNT + row.results.len();
                    remove_middle(nodes, OUTER_BLOB_COUNT, tail_count);
                }
                let addresses = nodes.iter().map(|node| node.address).chain([stored.response]);
                blob_keys.extend(addresses.map(|address| (stored.day, stored.scope, address)));
            }
            cache.load_blobs(self, blob_keys).await?;
            let expand_request = |(stored, nodes)| {
                recording_codec::expand_nodes(&stored, nodes, &cache.blobs)
                    .map(|nodes| (stored, nodes))
            };
            requests = requests.into_iter().filter_map(expand_request).collect();
        }
        let decode_step = move |(stored, leaves): (RecordingRow, Vec<BlobNode>)| {
            let row = rows.get(&stored.id)?;
            let request = leaves.into_iter().map(|leaf| leaf.address).collect();
            let stored = RecordingRow { request, request_depth: 0, ..stored };
            Some((
                row.id,
                build_step(
                    recording_codec::decode_recording(stored, &cache.blobs)?,
                    continues_parent(row),
                ),
            ))
        };
        Ok(run_blocking(|| requests.into_iter().filter_map(decode_step).collect()).await)
    }
}

pub fn continues_parent(row: &ExchangeRow) -> bool {
    row.parent != Id::NONE && row.link != LinkMethod::Inferred
}
