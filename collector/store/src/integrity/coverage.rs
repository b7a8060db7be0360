//! Checks that each recording has exactly one exchange row, and an entry in the search index.

use std::collections::{HashMap, HashSet};

use blackreel_schemas::Id;
use blackreel_schemas::rows::{ExchangeRow, get_storage_day};

use crate::sql::{
    build_day_condition, build_id_condition, build_in_list, list_columns_replacing, sql,
};
use crate::write::reconcile::UNUSED_CONTENT;
use crate::{Store, StoreError};

impl Store {
    /// Maps the id of each recording that does not have exactly one exchange row to its scope. The
    /// result may include in-flight recordings.
    pub async fn find_recordings_without_one_row(&self) -> Result<HashMap<Id, Id>, StoreError> {
        let mut scopes = HashMap::new();
        for day in self.list_recording_days().await? {
            let query = sql!(
                "SELECT id, scope FROM recordings
                WHERE toUInt16(day) = {day} AND id NOT IN (SELECT id FROM doomed) AND id NOT IN (
                    SELECT id FROM exchange_summaries WHERE {is_in_day} GROUP BY id HAVING sum(sign) = 1
                )",
                day,
                is_in_day = build_day_condition(&(day..=day)),
            );
            scopes.extend(self.select_pairs::<Id>(&query).await?);
        }
        Ok(scopes)
    }

    /// Whether the search index lacks an exchange that has a word in its title or in a tool's name.
    pub async fn has_missing_words(&self) -> Result<bool, StoreError> {
        for day in self.list_recording_days().await? {
            let query = sql!(
                "SELECT id FROM exchange_summaries
                WHERE {is_in_day} AND scope != 0 AND kind = 'model'
                    AND (match(title, '^[A-Za-z]{{1,64}} ') OR match(calls.tool[1], '^[a-z]{{1,64}}(_|$)'))
                    AND id NOT IN (SELECT id FROM words WHERE toUInt16(day) = {day})
                    AND id IN (SELECT id FROM recordings WHERE toUInt16(day) = {day})
                GROUP BY id HAVING sum(sign) > 0 LIMIT 1",
                day,
                is_in_day = build_day_condition(&(day..=day)),
            );
            if !self.select::<u128>(&query).await?.is_empty() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The ids of the `rows` that are in the search index.
    pub async fn find_ids_with_words(
        &self,
        rows: &[ExchangeRow],
    ) -> Result<HashSet<Id>, StoreError> {
        if rows.is_empty() {
            return Ok(HashSet::new());
        }
        let query = sql!(
            "SELECT id FROM words WHERE toUInt16(day) IN {days} AND scope IN {scopes} AND id IN {ids}",
            days = build_in_list(rows.iter().map(|row| get_storage_day(row.id))),
            scopes = build_in_list(rows.iter().map(|row| row.scope)),
            ids = build_in_list(rows.iter().map(|row| row.id))
        );
        Ok(self.select::<u128>(&query).await?.into_iter().map(Id::from).collect())
    }

    /// Returns the uncancelled rows of `ids`. After corruption, an exchange can have several such
    /// rows, or a row with a negative `sign`.
    pub async fn list_uncancelled_rows(&self, ids: &[Id]) -> Result<Vec<ExchangeRow>, StoreError> {
        // A format-1 `context` contains the entire run, and is always replaced, so it is not read.
        let columns =
            list_columns_replacing::<ExchangeRow>(&[("context", "if(writer = 0, '', context)")]);
        let query = sql!(
            "SELECT {columns} FROM exchange_summaries WHERE {condition} SETTINGS max_block_size = 256",
            columns,
            condition = build_id_condition(ids)
        );
        let mut uncancelled: HashMap<(Id, i64), Vec<ExchangeRow>> = HashMap::new();
        for row in self.select::<ExchangeRow>(&query).await? {
            let rows = uncancelled.entry((row.id, row.version)).or_default();
            if rows.pop_if(|other| other.sign != row.sign).is_none() {
                rows.push(row);
            }
        }
        Ok(uncancelled.into_values().flatten().collect())
    }

    /// Returns the rows of `ids` with `sign = 1`, omitting the content that the rollups do not use.
    pub async fn list_rows_for_rollups(&self, ids: &[Id]) -> Result<Vec<ExchangeRow>, StoreError> {
        if ids.is_empty() {
            return Ok(Vec::new());
        }
        let [calls, ..] = UNUSED_CONTENT;
        let columns = list_columns_replacing::<ExchangeRow>(&[calls, ("context", "''")]);
        let query = sql!(
            "SELECT {columns} FROM exchange_summaries WHERE {condition} AND sign = 1 AND writer != 0
            SETTINGS max_block_size = 256",
            columns,
            condition = build_id_condition(ids),
        );
        self.select_local(&query).await
    }

    async fn list_recording_days(&self) -> Result<Vec<u32>, StoreError> {
        let days =
            self.select::<u16>(&sql!("SELECT DISTINCT toUInt16(day) FROM recordings")).await?;
        Ok(days.into_iter().map(u32::from).collect())
    }
}
