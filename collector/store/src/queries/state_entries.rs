//! Access to the key-value metadata through a [`Store`].

use crate::sql::{Sql, sql};
use crate::state::put_value;
use crate::{Store, StoreError};

#[derive(Debug, clickhouse::Row, serde::Deserialize)]
pub struct StateEntry {
    /// The key, without the queried prefix.
    pub key: String,
    pub value: String,
    /// The time since the last write, measured by the server's clock.
    pub age_seconds: i64,
}

impl Store {
    /// Sets `key` to `value` on this process's shard.
    pub async fn put_state(&self, key: &str, value: &str) -> Result<(), StoreError> {
        put_value(&self.get_shard_client().await?, key, value).await
    }

    /// The entries of all shards whose keys start with `prefix`, sorted by key.
    pub async fn list_state(&self, prefix: &str) -> Result<Vec<StateEntry>, StoreError> {
        let prefix = Sql::bind(prefix);
        let sql = sql!(
            "SELECT substring(key, length({prefix}) + 1), value, dateDiff('second', updated_at, now64(6))
            FROM store_state FINAL WHERE startsWith(key, {prefix}) AND value != '' ORDER BY key",
            prefix,
        );
        self.select(&sql).await
    }
}
