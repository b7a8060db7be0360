//! Lets a process detect deletions and expiries by other processes.

use blackreel_schemas::Id;
use jiff::Timestamp;

use crate::sql::{build_id_condition, sql};
use crate::{STATE_TABLE, Store, StoreError};

const EXPIRY_KEY: &str = "last_expiry";

/// Changes with each deletion, and with each expiry that removed bodies.
#[derive(Clone, Copy, Debug, Default, PartialEq, clickhouse::Row, serde::Deserialize)]
pub struct RemovalState {
    pub deletion_count: u64,
    /// A hash of the latest expiry's id.
    expiry_hash: u64,
}

impl Store {
    pub async fn get_removal_state(&self) -> Result<RemovalState, StoreError> {
        let sql = sql!(
            "SELECT assumeNotNull((SELECT count() FROM deletions)), argMax(xxh3(value), updated_at)
            FROM store_state WHERE key = '{EXPIRY_KEY}'",
            EXPIRY_KEY
        );
        match self.select(&sql).await {
            // Any data may have been removed, so a random `deletion_count` makes the state differ
            // from every earlier state.
            Err(error) if error.is_table_corruption(STATE_TABLE) => {
                Ok(RemovalState { deletion_count: rand::random(), expiry_hash: 0 })
            }
            state => Ok(state?.pop().unwrap_or_default()),
        }
    }

    /// Notifies other processes of an expiry. Unlike `announce_deletion`, leaves the collectors'
    /// link state intact.
    pub async fn announce_expiry(&self) -> Result<(), StoreError> {
        self.put_state(EXPIRY_KEY, &Id::now().to_string()).await
    }

    /// Counts the blobs, and the rows that reference a recording, that are older than `cutoff`.
    pub async fn count_body_rows_before(&self, cutoff: Timestamp) -> Result<u64, StoreError> {
        let sql = sql!(
            "SELECT count() FROM exchange_summaries WHERE started_at < {cutoff} AND scope != 0
            UNION ALL SELECT count() FROM pieces WHERE day < toDate({cutoff})",
            cutoff
        );
        Ok(self.select::<u64>(&sql).await?.into_iter().sum())
    }

    /// How many of `exchange_ids` are neither deleted nor expired.
    pub(crate) async fn count_exchanges_with_bodies(
        &self,
        exchange_ids: &[Id],
    ) -> Result<u64, StoreError> {
        let sql = sql!(
            "SELECT count() FROM (
                SELECT id FROM exchange_summaries WHERE {condition} AND scope != 0 GROUP BY id HAVING sum(sign) > 0
            )",
            condition = build_id_condition(exchange_ids),
        );
        Ok(self.select::<u64>(&sql).await?.into_iter().sum())
    }
}
