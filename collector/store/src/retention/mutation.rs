//! Rewrites this shard's tables. Unlike a lightweight delete, a mutation leaves no deleted data in
//! the new files.

use std::time::Duration;

use crate::error::with_timeout;
use crate::sql::{Sql, sql};
use crate::{Store, StoreError};

const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// The tables that store an exchange's content, keyed by `day`, `scope` and `id`.
pub(super) const BODY_TABLES: &[&str] = &["recordings", "words"];

/// A table of signed sums over time.
#[derive(clickhouse::Row, serde::Deserialize)]
pub(super) struct RollupTableInfo {
    pub table: String,
    /// The columns that are sums, and `progress`.
    sum_columns: Vec<String>,
}

impl RollupTableInfo {
    /// The condition that matches rows whose sums are all zero, excluding progress rows.
    pub fn build_zero_condition(&self) -> Sql {
        let columns = self.sum_columns.iter().map(|column| Sql::quote_identifier(column));
        Sql::join(" AND ", columns.map(|column| sql!("{column} = 0", column)))
    }
}

impl Store {
    pub(crate) async fn delete_where(
        &self,
        table: &str,
        condition: &Sql,
    ) -> Result<(), StoreError> {
        self.mutate_where(table, &sql!("DELETE"), condition).await
    }

    /// `condition` must be false after `change`, so that a repeated call costs only one query.
    pub(crate) async fn mutate_where(
        &self,
        table: &str,
        change: &Sql,
        condition: &Sql,
    ) -> Result<(), StoreError> {
        let exists_query = sql!(
            "SELECT 1 FROM {table} WHERE {condition} LIMIT 1",
            condition,
            table = Sql::quote_identifier(table)
        );
        let exists_query = exists_query.to_query(&self.get_shard_client().await?);
        if with_timeout(exists_query.fetch_optional::<u8>()).await?.is_none() {
            return Ok(());
        }
        self.run_mutation(table, change, condition).await
    }

    /// Runs `sql` without a timeout, because its duration grows with the size of the store.
    pub(crate) async fn execute(&self, sql: &Sql) -> Result<(), StoreError> {
        let statement =
            sql.to_query(&self.get_shard_client().await?).with_setting("mutations_sync", "2");
        Ok(statement.with_setting("allow_nondeterministic_mutations", "1").execute().await?)
    }

    /// Lists the rollup tables from the schema, so that new rollup tables are included
    /// automatically.
    pub(super) async fn list_rollup_tables(&self) -> Result<Vec<RollupTableInfo>, StoreError> {
        let rollups = sql!(
            "SELECT table, groupArrayIf(name, type LIKE '%(sum, %' OR name = 'progress')
            FROM system.columns
            WHERE database = currentDatabase() AND table IN (
                SELECT name FROM system.tables
                WHERE database = currentDatabase() AND engine LIKE '%AggregatingMergeTree'
            )
            GROUP BY table HAVING has(groupArray(name), 'started_at')"
        );
        self.select_local(&rollups).await
    }

    /// Makes the embedded engine remove replaced parts, and waits until they are removed. A server
    /// removes replaced parts after its `old_parts_lifetime`.
    pub(super) async fn drop_replaced_files(&self) -> Result<(), StoreError> {
        let query = sql!(
            "SELECT table || '/' || name FROM system.parts
            WHERE database = currentDatabase() AND _state IN ('Outdated', 'Deleting')"
        );
        if !self.is_embedded() {
            return Ok(());
        }
        let mut remaining_parts: Vec<String> = self.select(&query).await?;
        while !remaining_parts.is_empty() {
            self.execute(&sql!("SYSTEM START CLEANUP")).await?;
            tokio::time::sleep(POLL_INTERVAL).await;
            let replaced_parts: Vec<String> = self.select(&query).await?;
            remaining_parts.retain(|part| replaced_parts.contains(part));
        }
        Ok(())
    }
}
