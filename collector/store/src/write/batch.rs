//! Inserts, and the queries that determine how much of an unacknowledged batch was stored.

use std::collections::HashMap;
use std::time::Duration;

use blackreel_schemas::Id;
use clickhouse::{Client, Row, RowOwned, RowRead, RowWrite};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};

use super::rollup::{RollupTable, WriterProgress};
use crate::StoreError;
use crate::error::{QUERY_ID_IN_USE, STATEMENT_TIMEOUT, with_timeout};
use crate::sql::{Sql, build_id_condition, sql};

const BUSY_POLL_INTERVAL: Duration = Duration::from_millis(20);

/// Runs the statements of one batch. Statements on the same table share a query id, and ClickHouse
/// runs only one statement per id at a time, so a check never overlaps an insert that timed out.
pub struct BatchStatements {
    shard: Client,
    all_shards: Client,
    query_id_prefix: String,
}

/// The sum of the signs of an exchange's rows, by version. A sum may be zero.
pub type SignSums = HashMap<i64, i64>;

impl BatchStatements {
    pub(crate) fn new(shard: Client, query_id_prefix: String) -> Self {
        Self { all_shards: shard.clone(), shard, query_id_prefix }
    }

    /// Sets the client for the queries that must read all shards.
    pub(crate) fn with_read_client(self, all_shards: Client) -> Self {
        Self { all_shards, ..self }
    }

    /// ClickHouse discards the insert if `token` is still in its deduplication log.
    pub async fn insert<'a, T: RowOwned + RowWrite>(
        &self,
        table: &str,
        rows: impl IntoIterator<Item = &'a T>,
        token: &str,
    ) -> Result<(), StoreError> {
        let rows: Vec<&T> = rows.into_iter().collect();
        if rows.is_empty() {
            return Ok(());
        }
        let client = (self.shard.clone())
            .with_setting("query_id", self.format_query_id(table))
            .with_setting("async_insert", "0")
            .with_setting("insert_deduplication_token", token)
            // The rows of a batch have distinct keys already.
            .with_setting("optimize_on_insert", "0")
            // An error in a user-defined materialized view must not block inserts.
            .with_setting("materialized_views_ignore_errors", "1")
            // An import may span years of daily partitions.
            .with_setting("max_partitions_per_insert_block", "0");
        retry_while_busy(|| async {
            let mut insert = client.insert::<T>(table).await?;
            for &row in &rows {
                insert.write(row).await?;
            }
            insert.end().await
        })
        .await
    }

    pub async fn query_progress(
        &self,
        table: RollupTable,
        writer: u64,
    ) -> Result<WriterProgress, StoreError> {
        let condition = table.build_progress_condition(Some(writer));
        let query = sql!(
            "SELECT max(progress) FROM {table} WHERE {condition}",
            condition,
            table = table.name()
        );
        let mut rows = self.select::<u128>(&self.shard, table.name(), &query).await?;
        Ok(rows.pop().map_or_default(WriterProgress::from))
    }

    /// Returns the sign sums of `exchanges`. A row may be cancelled on a different shard, so the
    /// query reads all shards.
    pub async fn sum_signs(&self, exchanges: &[Id]) -> Result<HashMap<Id, SignSums>, StoreError> {
        #[derive(Row, Deserialize)]
        struct SignSum {
            id: Id,
            version: i64,
            sum: i64,
        }
        let query = sql!(
            "SELECT id, version, sum(sign) FROM exchange_summaries WHERE {condition} GROUP BY id, version",
            condition = build_id_condition(exchanges)
        );
        let mut sums: HashMap<Id, SignSums> = HashMap::new();
        for row in self.select::<SignSum>(&self.all_shards, "exchange_summaries", &query).await? {
            sums.entry(row.id).or_default().insert(row.version, row.sum);
        }
        Ok(sums)
    }

    pub async fn wait_until_idle(&self, table: &str) -> Result<(), StoreError> {
        self.select::<u8>(&self.shard, table, &sql!("SELECT 1")).await.map(drop)
    }

    async fn select<T: RowOwned + RowRead>(
        &self,
        client: &Client,
        table: &str,
        sql: &Sql,
    ) -> Result<Vec<T>, StoreError> {
        let query = sql.to_query(client).with_setting("query_id", self.format_query_id(table));
        // A replica must not respond before it has every acknowledged insert.
        let query = query.with_setting("select_sequential_consistency", "1");
        retry_while_busy(|| query.clone().fetch_all()).await
    }

    fn format_query_id(&self, table: &str) -> String {
        format!("blackreel-{}-{table}", self.query_id_prefix)
    }
}

async fn retry_while_busy<T, F: Future<Output = clickhouse::error::Result<T>>>(
    statement: impl Fn() -> F,
) -> Result<T, StoreError> {
    let deadline = Instant::now() + STATEMENT_TIMEOUT;
    loop {
        match with_timeout(statement()).await {
            Err(error)
                if error.get_code() == Some(QUERY_ID_IN_USE) && Instant::now() < deadline =>
            {
                sleep(BUSY_POLL_INTERVAL).await;
            }
            result => return result,
        }
    }
}

pub fn measure_bytes(row: &(impl Serialize + ?Sized)) -> usize {
    postcard::serialized_size(row).unwrap_or(usize::MAX / 2)
}
