//! Loads the blobs that recordings reference, directly or through index blobs.

use std::collections::HashSet;

use blackreel_protocol::body_split;
use blackreel_schemas::rows::{BlobRow, RecordingRow};
use bytes::Bytes;

use crate::recording_codec::tree::{BlobNode, decode_index};
use crate::recording_codec::{self, BlobKey, BlobMap};
use crate::sql::{Sql, build_in_list, list_columns, sql};
use crate::{Store, StoreError};

/// The maximum number of blob keys per query, which bounds the length of the SQL text.
const KEYS_PER_QUERY: usize = 10_000;
/// An entry's memory excluding the blob's bytes, including the hash table's spare capacity.
const ENTRY_BYTES: usize = 2 * size_of::<(BlobKey, Bytes)>();

/// The loaded blobs that match their addresses. No blob is queried twice.
#[derive(Default)]
pub(crate) struct BlobCache {
    pub blobs: BlobMap,
    byte_count: usize,
    /// Loading stops once `byte_count` exceeds this limit.
    pub max_bytes: Option<usize>,
    /// A blob was omitted because its hash did not match its address.
    pub has_mismatch: bool,
    discards_bodies: bool,
}

impl BlobCache {
    /// A cache that retains the bytes of index blobs only. Any other blob is present but empty.
    pub fn without_bodies() -> Self {
        Self { discards_bodies: true, ..Self::default() }
    }

    pub fn is_full(&self) -> bool {
        self.max_bytes.is_some_and(|max_bytes| self.byte_count > max_bytes)
    }

    pub fn clear(&mut self) {
        self.blobs.clear();
        self.byte_count = 0;
    }

    /// Loads every blob that `rows` reference, one tree level at a time.
    pub async fn load_trees(
        &mut self,
        store: &Store,
        rows: &[RecordingRow],
    ) -> Result<(), StoreError> {
        let mut level = HashSet::new();
        for row in rows {
            let roots = recording_codec::list_roots(row).into_iter().flatten();
            level.extend(roots.map(|root| ((row.day, row.scope, root.address), root.height)));
        }
        while !level.is_empty() && !self.is_full() {
            self.load_blobs(store, level.iter().map(|&(key, _)| key).collect()).await?;
            let list_children = |(key @ (day, scope, address), height)| {
                let children =
                    BlobNode { address, height }.decode_children(self.blobs.get(&key)?)?;
                Some(children.map(move |child| ((day, scope, child.address), child.height)))
            };
            level = level.into_iter().filter_map(list_children).flatten().collect();
        }
        Ok(())
    }

    /// Loads the blobs for `keys`, ignoring keys that are not in the store.
    pub async fn load_blobs(
        &mut self,
        store: &Store,
        mut keys: Vec<BlobKey>,
    ) -> Result<(), StoreError> {
        keys.retain(|key| !self.blobs.contains_key(key));
        // In primary key order, so that two queries seldom read the same granule.
        keys.sort_unstable();
        keys.dedup();
        for keys in keys.chunks(KEYS_PER_QUERY) {
            let condition = sql!(
                "toUInt16(day) IN {days} AND scope IN {scopes} AND address IN {addresses}",
                days = build_in_list(keys.iter().map(|&(day, ..)| day)),
                scopes = build_in_list(keys.iter().map(|&(_, scope, _)| scope)),
                addresses = build_in_list(keys.iter().map(|&(.., address)| address))
            );
            self.load_where(store, &condition).await?;
            if self.is_full() {
                break;
            }
        }
        Ok(())
    }

    /// Loads the blobs that match `condition`.
    ///
    /// Each blob is verified against its address instead of ClickHouse's block checksum. On a
    /// checksum mismatch, ClickHouse searches for a flipped bit, which takes minutes for a 1 MB
    /// block.
    pub async fn load_where(&mut self, store: &Store, condition: &Sql) -> Result<(), StoreError> {
        let query = sql!(
            "SELECT {columns} FROM pieces WHERE {condition}",
            condition,
            columns = list_columns::<BlobRow>()
        );
        let mut consume_row = |row| {
            self.insert_blob(row);
            !self.is_full()
        };
        let unchecked_query = sql!("{query} SETTINGS checksum_on_read = 0", query);
        match store.stream_rows(&unchecked_query, &mut consume_row).await {
            // A corrupt length can cause any error. A retry with checksums enabled identifies the
            // corruption.
            Err(StoreError::Rejected { .. }) => store.stream_rows(&query, consume_row).await,
            result => result,
        }
    }

    fn insert_blob(&mut self, BlobRow { day, scope, address, mut bytes }: BlobRow) {
        if body_split::hash_blob(&bytes) != address {
            self.has_mismatch = true;
            return;
        }
        if self.discards_bodies && decode_index(&bytes).is_none() {
            bytes = Bytes::new();
        }
        self.blobs.entry((day, scope, address)).or_insert_with(|| {
            self.byte_count += ENTRY_BYTES + bytes.len();
            bytes
        });
    }
}
