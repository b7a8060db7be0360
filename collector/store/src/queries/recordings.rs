//! Reads the primary data: recordings and run events.

use std::collections::HashMap;

use blackreel_schemas::rows::{EventRow, ExchangeRow, RecordingRow, get_storage_day};
use blackreel_schemas::spool_entry::{EntryEnvelope, SpoolEntry};
use blackreel_schemas::{Id, Recording};
use prost::Message;

use super::blobs::BlobCache;
use super::bodies::{BodyReader, PAGE_BYTES, PAGE_ROWS, RecordingKey, build_key_condition};
use crate::sql::{Sql, build_in_list, list_columns, sql};
use crate::{RunTarget, Store, StoreError, recording_codec};

/// Recordings in order of scope and id.
pub struct RecordingPage {
    pub recordings: Vec<Recording>,
    /// The scope and id after which the next page starts; `None` if no recordings remain.
    pub last: Option<(Id, Id)>,
}

impl Store {
    /// One exchange's recording, masked as it was stored.
    pub async fn get_recording(&self, exchange: Id) -> Result<Recording, StoreError> {
        let scope = self
            .get_exchange_row(exchange)
            .await?
            .scope
            .to_option()
            .ok_or_else(|| build_body_not_stored_error(exchange))?;
        let mut rows = self.select_recordings(&build_key_condition(&[(scope, exchange)])).await?;
        let mut cache = BlobCache::default();
        cache.load_trees(self, &rows).await?;
        let recording =
            rows.pop().and_then(|row| recording_codec::decode_recording(row, &cache.blobs));
        recording.ok_or(StoreError::CorruptRecording(exchange))
    }

    /// The recordings of a run or a launch, sorted by start time. Each is assembled from its blobs
    /// lazily, so a long run is never entirely in memory.
    pub async fn load_recordings(
        &self,
        target: RunTarget,
    ) -> Result<impl Iterator<Item = Result<Recording, StoreError>> + use<>, StoreError> {
        let keys = sql!(
            "SELECT id, any(scope) FROM exchange_summaries WHERE {condition}
            GROUP BY id HAVING sum(sign) > 0 ORDER BY id",
            condition = target.to_sql_condition()
        );
        let keys: Vec<(Id, Id)> = self.select_pairs(&keys).await?;
        if keys.is_empty() {
            return Err(StoreError::NotFound(format!("{target} has no exchanges")));
        }
        if let Some(&(exchange, _)) = keys.iter().find(|(_, scope)| *scope == Id::NONE) {
            return Err(build_body_not_stored_error(exchange));
        }
        self.load_recordings_by_key(keys).await
    }

    /// The recordings of `rows`, which must be non-empty and sorted by start time.
    pub async fn load_recordings_for_rows(
        &self,
        rows: &[ExchangeRow],
    ) -> Result<impl Iterator<Item = Result<Recording, StoreError>> + use<>, StoreError> {
        self.load_recordings_by_key(rows.iter().map(|row| (row.id, row.scope)).collect()).await
    }

    async fn load_recordings_by_key(
        &self,
        keys: Vec<(Id, Id)>,
    ) -> Result<impl Iterator<Item = Result<Recording, StoreError>> + use<>, StoreError> {
        let (first, last) = (keys[0].0, keys[keys.len() - 1].0);
        let scopes = build_in_list(keys.iter().map(|&(_, scope)| scope));
        let condition = sql!(
            "toUInt16(day) BETWEEN {first_day} AND {last_day} AND scope IN {scopes}",
            scopes,
            first_day = get_storage_day(first),
            last_day = get_storage_day(last)
        );
        let mut cache = BlobCache::default();
        let (rows, ()) = tokio::try_join!(
            self.select_recordings(&condition),
            cache.load_where(self, &condition)
        )?;
        let mut rows: HashMap<Id, RecordingRow> =
            rows.into_iter().map(|row| (row.id, row)).collect();
        Ok(keys.into_iter().map(move |(exchange, _)| {
            rows.remove(&exchange)
                .and_then(|row| recording_codec::decode_recording(row, &cache.blobs))
                .ok_or(StoreError::CorruptRecording(exchange))
        }))
    }

    /// The exits and marks of a run or a launch, in order.
    pub async fn list_events(&self, target: RunTarget) -> Result<Vec<SpoolEntry>, StoreError> {
        let runs = sql!(
            "SELECT run FROM exchange_summaries WHERE run != 0 AND {condition}",
            condition = target.to_sql_condition()
        );
        let rows = sql!(
            "SELECT {columns} FROM run_events WHERE run IN ({runs}) ORDER BY id LIMIT 1 BY id",
            runs,
            columns = list_columns::<EventRow>()
        );
        let decode_entry = |row: EventRow| {
            let entry = EntryEnvelope::decode(row.entry).ok().and_then(|envelope| envelope.entry);
            entry.ok_or(StoreError::UndecodableEvent(row.id))
        };
        let rows = self.select::<EventRow>(&rows).await?.into_iter();
        // Retention clears `entry`.
        rows.filter(|row| !row.entry.is_empty()).map(decode_entry).collect()
    }

    pub async fn count_recordings(&self) -> Result<u64, StoreError> {
        Ok(self.select::<u64>(&sql!("SELECT count() FROM recordings")).await?.into_iter().sum())
    }

    /// Reads the recordings after the key `after`: at most `PAGE_BYTES` in total, or a single
    /// larger recording. A corrupt recording is logged and skipped.
    pub async fn read_recording_page(&self, after: (Id, Id)) -> Result<RecordingPage, StoreError> {
        let keys = self.list_recording_keys(after).await?;
        let mut reader = BodyReader::new(self, BlobCache::default());
        let mut page = RecordingPage { recordings: Vec::new(), last: None };
        let (mut read_count, mut page_bytes) = (0, 0);
        // The mean size so far predicts how many more recordings fit.
        let mut max_count = keys.len();
        while read_count < max_count {
            for (key, row) in reader.read_prefix(&keys[read_count..max_count]).await? {
                match row.and_then(|row| recording_codec::decode_recording(row, reader.get_blobs()))
                {
                    Some(recording) => {
                        page_bytes += recording.encoded_len();
                        if page_bytes > PAGE_BYTES && !page.recordings.is_empty() {
                            return Ok(page);
                        }
                        page.recordings.push(recording);
                    }
                    None => tracing::warn!("{}", StoreError::CorruptRecording(key.1)),
                }
                page.last = Some(key);
                read_count += 1;
            }
            max_count = keys.len().min(PAGE_BYTES / (page_bytes / read_count).max(1));
        }
        Ok(page)
    }

    async fn list_recording_keys(
        &self,
        after: RecordingKey,
    ) -> Result<Vec<RecordingKey>, StoreError> {
        let (scope, exchange) = after;
        let build_query = |table: &'static str| {
            sql!(
                "SELECT scope, id FROM {table}
                WHERE scope != 0 AND scope >= {scope} AND (scope > {scope} OR id > {exchange})
                ORDER BY scope, id LIMIT {PAGE_ROWS}",
                table,
                scope,
                exchange,
                PAGE_ROWS
            )
        };
        let mut keys = match self.select_pairs(&build_query("recordings")).await {
            // `exchange_summaries` has the same keys in a different order, so this query is a full
            // scan.
            Err(error) if error.is_corruption() => {
                self.select_pairs(&build_query("exchange_summaries")).await?
            }
            keys => keys?,
        };
        keys.dedup();
        Ok(keys)
    }

    pub(super) async fn select_recordings(
        &self,
        condition: &Sql,
    ) -> Result<Vec<RecordingRow>, StoreError> {
        let columns = list_columns::<RecordingRow>();
        self.select(&sql!("SELECT {columns} FROM recordings WHERE {condition}", columns, condition))
            .await
    }
}

fn build_body_not_stored_error(exchange: Id) -> StoreError {
    StoreError::NotFound(format!(
        "the content of exchange {exchange} is not stored, because of the setting numbers_only or keep_bodies_days"
    ))
}
