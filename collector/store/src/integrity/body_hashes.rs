//! Checks stored bodies against their hashes.

use std::collections::HashSet;

use blackreel_schemas::rows::RecordingRow;
use blackreel_schemas::{Id, Recording};
use clickhouse::Row;
use prost::Message;
use serde::Deserialize;

use crate::queries::blobs::BlobCache;
use crate::queries::bodies::{BodyReader, PAGE_ROWS};
use crate::recording_codec::tree::BlobNode;
use crate::recording_codec::{self, BlobKey, BlobMap};
use crate::sql::{build_id_condition, sql};
use crate::{Store, StoreError};

#[derive(Row, Deserialize)]
struct ListedExchange {
    run: Id,
    id: Id,
    scope: Id,
    /// The sum of `sign` over the exchange's rows.
    sign: i64,
}

impl Store {
    /// The exchanges whose recording is missing, incomplete, altered or unreadable, each with its
    /// run. `progress` is called with the number of recordings in each checked batch.
    pub async fn verify_recordings(
        &self,
        mut progress: impl FnMut(u64),
    ) -> Result<Vec<(Id, Id)>, StoreError> {
        let mut reader = BodyReader::new(self, BlobCache::without_bodies());
        let mut corrupt_exchanges = Vec::new();
        let mut after = (Id::NONE, Id::NONE);
        loop {
            // A recording is stored before its exchange row, so the recording of every listed
            // exchange is already inserted.
            let exchanges = self.list_exchanges_with_bodies(after).await?;
            let Some(last) = exchanges.last() else { break };
            after = (last.run, last.id);
            let live_exchanges = exchanges.iter().filter(|exchange| exchange.sign > 0);
            let keys: Vec<_> =
                live_exchanges.map(|exchange| (exchange.scope, exchange.id)).collect();
            let (mut keys, mut candidates) = (&keys[..], Vec::new());
            while !keys.is_empty() {
                let batch = reader.read_prefix(keys).await?;
                keys = &keys[batch.len()..];
                progress(batch.len() as u64);
                let mut checker =
                    BlobTreeChecker { blobs: reader.get_blobs(), complete_nodes: HashSet::new() };
                for ((_, exchange), row) in batch {
                    if !row.is_some_and(|row| checker.is_row_complete(&row)) {
                        candidates.push(exchange);
                    }
                }
            }
            corrupt_exchanges.extend(self.confirm_corruption(&candidates).await?);
        }
        corrupt_exchanges.sort_unstable();
        corrupt_exchanges.dedup();
        Ok(corrupt_exchanges)
    }

    /// Returns the page of exchanges after the `(run, id)` key `after`, in primary key order.
    async fn list_exchanges_with_bodies(
        &self,
        after: (Id, Id),
    ) -> Result<Vec<ListedExchange>, StoreError> {
        let (run, exchange) = after;
        // With `GROUP BY` or `WITH TIES`, ClickHouse would read past the page.
        let query = sql!(
            "SELECT run, id, scope, toInt64(sign) FROM exchange_summaries
            WHERE scope != 0 AND run >= {run} AND (run > {run} OR id > {exchange})
            ORDER BY run, id LIMIT {PAGE_ROWS}",
            run,
            exchange,
            PAGE_ROWS
        );
        let mut exchanges: Vec<ListedExchange> = self.select(&query).await?;
        let is_full = exchanges.len() == PAGE_ROWS;
        exchanges.dedup_by(|next, first| {
            let is_same = (next.run, next.id) == (first.run, first.id);
            if is_same {
                first.sign += next.sign;
            }
            is_same
        });
        // The last exchange may have further rows, so the next page starts with it.
        if is_full && exchanges.len() > 1 {
            exchanges.pop();
        }
        Ok(exchanges)
    }

    /// Returns the `candidates` that have not been deleted or expired since they were listed.
    async fn confirm_corruption(&self, candidates: &[Id]) -> Result<Vec<(Id, Id)>, StoreError> {
        let query = sql!(
            "SELECT id, run FROM exchange_summaries WHERE scope != 0 AND {condition}
            GROUP BY id, run HAVING sum(sign) > 0",
            condition = build_id_condition(candidates)
        );
        self.select_pairs(&query).await
    }
}

/// Checks that all blobs of a row are present, without concatenating them.
struct BlobTreeChecker<'a> {
    blobs: &'a BlobMap,
    /// The index blobs, each with its height, whose descendants are all present.
    complete_nodes: HashSet<(BlobKey, u8)>,
}

impl BlobTreeChecker<'_> {
    fn is_row_complete(&mut self, row: &RecordingRow) -> bool {
        Recording::decode(row.envelope.clone()).is_ok_and(|recording| recording.id == row.id)
            && recording_codec::list_roots(row)
                .is_some_and(|roots| roots.into_iter().all(|root| self.is_node_complete(row, root)))
    }

    fn is_node_complete(&mut self, row: &RecordingRow, node: BlobNode) -> bool {
        let key = (row.day, row.scope, node.address);
        let Some(bytes) = self.blobs.get(&key) else { return false };
        if node.height == 0 || self.complete_nodes.contains(&(key, node.height)) {
            return true;
        }
        let is_complete = node
            .decode_children(bytes)
            .is_some_and(|mut children| children.all(|child| self.is_node_complete(row, child)));
        if is_complete {
            self.complete_nodes.insert((key, node.height));
        }
        is_complete
    }
}
