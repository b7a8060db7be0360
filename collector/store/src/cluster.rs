//! Reads across the shards of a ClickHouse cluster.
//!
//! Each process writes to one shard, exactly as to a standalone server. A second database mirrors
//! the shard's tables and views, with `Distributed` tables. The mirror is generated from the
//! shard's database, so migrations and queries are independent of sharding. A row may be cancelled
//! on a different shard, because every sum is signed.

use clickhouse::sql::Identifier;
use clickhouse::{Client, Row};
use serde::Deserialize;
use tokio::sync::OnceCell;

use crate::StoreError;
use crate::error::with_timeout;
use crate::migrations::statements::{self, LATEST_VERSION};
use crate::tables::DEFAULT_DATABASE;

pub(crate) struct Cluster {
    name: String,
    mirrored: OnceCell<()>,
}

#[derive(Row, Deserialize)]
struct TableInfo {
    name: String,
    engine: String,
    sorting_key: String,
}

impl Cluster {
    pub fn new(name: String) -> Self {
        Self { name, mirrored: OnceCell::new() }
    }

    /// Converts a client for one shard's migrated database into a client that reads all shards.
    pub async fn create_read_client(&self, shard: Client) -> Result<Client, StoreError> {
        let local_database = shard.database().unwrap_or(DEFAULT_DATABASE);
        let mirror_database = format!("{local_database}_{}", self.name);
        self.mirrored
            .get_or_try_init(|| {
                self.create_mirror_database(&shard, local_database, &mirror_database)
            })
            .await?;
        // Subqueries must also read every shard.
        Ok(shard.with_database(mirror_database).with_setting("prefer_global_in_and_join", "1"))
    }

    /// Creates `mirror_database` from `local_database`. Safe to interrupt and to run concurrently.
    /// A marker view, created last, indicates completion.
    async fn create_mirror_database(
        &self,
        shard: &Client,
        local_database: &str,
        mirror_database: &str,
    ) -> Result<(), StoreError> {
        let marker = format!("mirrors_format_{LATEST_VERSION}");
        let exists =
            shard.query("EXISTS ?.?").bind(Identifier(mirror_database)).bind(Identifier(&marker));
        if with_timeout(exists.fetch_one::<u8>()).await? == 1 {
            return Ok(());
        }
        let create =
            shard.query("CREATE DATABASE IF NOT EXISTS ?").bind(Identifier(mirror_database));
        with_timeout(create.execute()).await?;
        let mirror = shard.clone().with_database(mirror_database);

        let tables = shard.query(
            "SELECT name, engine, sorting_key FROM system.tables
            WHERE database = currentDatabase() AND endsWith(engine, 'MergeTree')",
        );
        for table in with_timeout(tables.fetch_all::<TableInfo>()).await? {
            let is_aggregating = table.engine.ends_with("AggregatingMergeTree");
            let distributed_table = if is_aggregating {
                format!("{}_by_shard", table.name)
            } else {
                table.name.clone()
            };
            let create = mirror
                .query("CREATE OR REPLACE TABLE ? AS ?.? ENGINE = Distributed(?, ?, ?)")
                .bind(Identifier(&distributed_table))
                .bind(Identifier(local_database))
                .bind(Identifier(&table.name));
            with_timeout(create.bind(&self.name).bind(local_database).bind(&table.name).execute())
                .await?;
            if is_aggregating {
                let view = build_merging_view(shard, &table, &distributed_table).await?;
                with_timeout(mirror.query_raw(&view).execute()).await?;
            }
        }
        let obsolete_tables = shard.query(
            "SELECT name FROM system.tables
            WHERE database = ? AND engine = 'Distributed' AND replaceOne(name, '_by_shard', '')
                NOT IN (SELECT name FROM system.tables WHERE database = currentDatabase())",
        );
        for table in
            with_timeout(obsolete_tables.bind(mirror_database).fetch_all::<String>()).await?
        {
            with_timeout(mirror.query("DROP TABLE IF EXISTS ?").bind(Identifier(&table)).execute())
                .await?;
        }
        let marker = format!("CREATE VIEW IF NOT EXISTS {marker} AS SELECT 1");
        for view in statements::list_view_statements().into_iter().chain([marker]) {
            with_timeout(mirror.query_raw(&view).execute()).await?;
        }
        Ok(())
    }
}

/// Builds a view that merges the rows of `table` across shards. `FINAL` merges rows only within
/// each shard, and a run may have rows on several shards.
async fn build_merging_view(
    shard: &Client,
    table: &TableInfo,
    distributed_table: &str,
) -> Result<String, StoreError> {
    let TableInfo { name, sorting_key, .. } = table;
    let columns = shard.query(
        "SELECT name, type FROM system.columns
        WHERE database = currentDatabase() AND table = ? ORDER BY position",
    );
    let columns: Vec<(String, String)> = with_timeout(columns.bind(name).fetch_all()).await?;
    let expressions = columns.iter().map(|(column, column_type)| {
        match column_type
            .strip_prefix("SimpleAggregateFunction(")
            .and_then(|rest| rest.split_once(','))
        {
            Some((function, _)) => format!("{function}(part.`{column}`) AS `{column}`"),
            None => format!("`{column}`"),
        }
    });
    let expressions = expressions.collect::<Vec<_>>().join(", ");
    Ok(format!(
        "CREATE OR REPLACE VIEW {name} AS SELECT {expressions} FROM {distributed_table} AS part GROUP BY {sorting_key}"
    ))
}
