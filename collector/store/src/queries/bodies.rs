//! Reads recordings and their blobs in batches of bounded byte size.
//!
//! No column stores a recording's size, so results are streamed, and a batch that exceeds the limit
//! is halved. A batch that reads a corrupt part is also halved, until the unreadable exchanges are
//! isolated.

use std::collections::HashMap;

use blackreel_schemas::Id;
use blackreel_schemas::rows::{RecordingRow, get_storage_day};

use super::blobs::BlobCache;
use crate::recording_codec::BlobMap;
use crate::sql::{Sql, build_in_list, list_columns, sql};
use crate::{Store, StoreError};

pub(crate) const PAGE_ROWS: usize = 2000;
pub(super) const PAGE_BYTES: usize = 64 << 20;
/// The factor by which `batch_length` grows after a successful batch.
const BATCH_GROWTH: usize = 8;

/// A recording's scope and id.
pub(super) type RecordingKey = (Id, Id);

pub(crate) struct BodyReader<'a> {
    store: &'a Store,
    /// Retained across batches, so that the blobs of a resent history are read once.
    cache: BlobCache,
    batch_length: usize,
}

impl<'a> BodyReader<'a> {
    pub fn new(store: &'a Store, cache: BlobCache) -> Self {
        Self { store, cache, batch_length: 1 }
    }

    /// The blobs of the rows that [`Self::read_prefix`] returned last, and possibly others.
    pub fn get_blobs(&self) -> &BlobMap {
        &self.cache.blobs
    }

    /// Reads a non-empty prefix of `keys`, which must not be empty. A key's row is `None` if the
    /// row is missing, or if the row or one of its blobs is in a corrupt part.
    pub async fn read_prefix(
        &mut self,
        mut keys: &[RecordingKey],
    ) -> Result<Vec<(RecordingKey, Option<RecordingRow>)>, StoreError> {
        let rows = loop {
            keys = &keys[..self.batch_length.min(keys.len())];
            match self.read_batch(keys).await {
                Ok(Some(rows)) => {
                    self.batch_length = PAGE_ROWS.min(self.batch_length * BATCH_GROWTH);
                    break rows;
                }
                Err(error) if !error.is_corruption() => return Err(error),
                Err(_) if keys.len() == 1 => break Vec::new(),
                Ok(None) | Err(_) => self.batch_length = keys.len() / 2,
            }
        };
        let mut rows: HashMap<_, _> =
            rows.into_iter().map(|row| ((row.scope, row.id), row)).collect();
        Ok(keys.iter().map(|key| (*key, rows.remove(key))).collect())
    }

    /// Reads the rows of `keys`. Returns `None` if there are several `keys` and the batch must be
    /// halved: the rows and the cache together exceed `PAGE_BYTES`, or a blob does not match its
    /// address.
    async fn read_batch(
        &mut self,
        keys: &[RecordingKey],
    ) -> Result<Option<Vec<RecordingRow>>, StoreError> {
        self.cache.max_bytes = Some(PAGE_BYTES);
        if self.cache.is_full() {
            self.cache.clear();
        }
        let max_bytes = if keys.len() == 1 { usize::MAX } else { PAGE_BYTES };
        let (columns, condition) = (list_columns::<RecordingRow>(), build_key_condition(keys));
        let query = sql!("SELECT {columns} FROM recordings WHERE {condition}", columns, condition);
        let (mut rows, mut row_bytes) = (Vec::new(), 0);
        let consume_row = |row| {
            row_bytes += count_row_bytes(&row);
            rows.push(row);
            row_bytes <= max_bytes
        };
        self.store.stream_rows(&query, consume_row).await?;
        if row_bytes > max_bytes {
            return Ok(None);
        }
        self.cache.max_bytes = Some(max_bytes - row_bytes);
        self.cache.has_mismatch = false;
        self.cache.load_trees(self.store, &rows).await?;
        if self.cache.is_full() {
            self.cache.clear();
            return Ok(None);
        }
        // One corrupt length misaligns the intact blobs that the same query reads after it.
        Ok((keys.len() == 1 || !self.cache.has_mismatch).then_some(rows))
    }
}

/// The condition on `recordings` that selects `keys`, which must not be empty.
pub(super) fn build_key_condition(keys: &[RecordingKey]) -> Sql {
    sql!(
        "toUInt16(day) IN {days} AND scope IN {scopes} AND id IN {ids}",
        days = build_in_list(keys.iter().map(|&(_, id)| get_storage_day(id))),
        scopes = build_in_list(keys.iter().map(|&(scope, _)| scope)),
        ids = build_in_list(keys.iter().map(|&(_, id)| id))
    )
}

fn count_row_bytes(row: &RecordingRow) -> usize {
    row.envelope.len()
        + size_of_val(&row.chunk_ends[..])
        + size_of_val(&row.chunk_micros[..])
        + size_of_val(&row.request[..])
}
