//! Key-value metadata of the store. Writing an empty value removes the key.

use clickhouse::Client;

use crate::error::with_timeout;
use crate::sql::{Sql, sql};
use crate::{STATE_TABLE, StoreError};

/// The state key of the first retained day, in days since 1970. Retention has removed the earlier
/// days from the rollups.
pub(crate) const FIRST_RETAINED_DAY: &str = "first_retained_day";
/// The state key prefix of a corruption mark, followed by the table's name.
pub(crate) const CORRUPTION_MARK_PREFIX: &str = "damaged:";

pub(crate) async fn put_value(shard: &Client, key: &str, value: &str) -> Result<(), StoreError> {
    let insert = sql!(
        "INSERT INTO store_state (key, value) SELECT {key}, {value}",
        key = Sql::bind(key),
        value = Sql::bind(value)
    );
    with_timeout(insert.to_query(shard).execute()).await
}

pub(crate) async fn get_integer_value(
    shard: &Client,
    key: &str,
) -> Result<Option<u32>, StoreError> {
    let query = sql!(
        "SELECT toUInt32(value) FROM store_state FINAL WHERE key = {key} AND value != ''",
        key = Sql::bind(key)
    );
    with_timeout(query.to_query(shard).fetch_optional()).await
}

/// Marks `table` as corrupt. Reports show the mark until `reindex` repairs the table.
pub(crate) async fn mark_corrupt(
    shard: &Client,
    table: &str,
    cause: &(impl std::fmt::Display + Sync),
) -> Result<(), StoreError> {
    match get_integer_value(shard, &format!("{CORRUPTION_MARK_PREFIX}{table}")).await {
        Ok(None) => {
            tracing::error!("table {table} is corrupt: {cause}");
            put_corruption_mark(shard, table).await
        }
        // Reports already show a corruption notice while `STATE_TABLE` is unreadable.
        Err(error) if error.is_table_corruption(STATE_TABLE) => Ok(()),
        result => result.map(drop),
    }
}

/// Stores the corruption mark of `table`, without the cause: an error may quote content, which
/// deletion does not remove from `STATE_TABLE`.
pub(crate) async fn put_corruption_mark(shard: &Client, table: &str) -> Result<(), StoreError> {
    put_value(shard, &format!("{CORRUPTION_MARK_PREFIX}{table}"), "1").await
}
