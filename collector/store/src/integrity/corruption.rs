//! Finds and removes corrupt parts, and tracks which tables are marked as corrupt.
//!
//! ClickHouse detaches a part that it cannot load, and continues without reporting an error.

use clickhouse::Client;

use crate::error::ACCESS_DENIED;
use crate::migrations::statements::list_table_statements;
use crate::sql::{Sql, ToSql, sql};
use crate::state::{self, CORRUPTION_MARK_PREFIX};
use crate::write::indexes::execute_insert;
use crate::{EXCHANGE_TABLE, REBUILDABLE_TABLES, STATE_TABLE, Store, StoreError};

/// The table for the readable rows of a corrupt part. The table's comment is the part's name.
const SALVAGE_TABLE: &str = "salvaged_rows";
/// ClickHouse reads entire granules, so a smaller range recovers no additional rows.
const MIN_SALVAGE_ROWS: u64 = 128;
/// A state key prefix, followed by the name of a detached part of [`EXCHANGE_TABLE`] that `reindex`
/// has replaced.
const REPLACED_PREFIX: &str = "replaced_part:";

impl Store {
    /// Returns the sorted names of the corrupt tables that `reindex` has not repaired.
    pub async fn list_corrupt_tables(&self) -> Result<Vec<String>, StoreError> {
        let result = tokio::try_join!(
            self.list_state(CORRUPTION_MARK_PREFIX),
            self.list_tables_with_detached_parts()
        );
        let (marked_entries, mut tables) = match result {
            Err(error) if error.is_table_corruption(STATE_TABLE) => {
                return Ok(vec![STATE_TABLE.to_owned()]);
            }
            result => result?,
        };
        tables.extend(marked_entries.into_iter().map(|entry| entry.key));
        tables.sort_unstable();
        tables.dedup();
        Ok(tables)
    }

    pub async fn mark_corrupt(
        &self,
        table: &str,
        cause: &(impl std::fmt::Display + Sync),
    ) -> Result<(), StoreError> {
        state::mark_corrupt(&self.get_shard_client().await?, table, cause).await
    }

    /// Marks the derived table that `error` identifies as corrupt. Returns `error` if it identifies
    /// no table.
    pub async fn record_corruption(&self, error: StoreError) -> Result<(), StoreError> {
        match error.find_corrupt_table() {
            Some(table) => self.mark_corrupt(table, &error).await,
            None => Err(error),
        }
    }

    /// Like [`Store::mark_corrupt`], for a caller that reports the corruption itself.
    pub async fn put_corruption_mark(&self, table: &str) -> Result<(), StoreError> {
        state::put_corruption_mark(&self.get_shard_client().await?, table).await
    }

    pub async fn clear_corruption_marks(
        &self,
        is_repaired: impl Fn(&str) -> bool,
    ) -> Result<(), StoreError> {
        for entry in self.list_state(CORRUPTION_MARK_PREFIX).await? {
            if is_repaired(&entry.key) {
                self.put_state(&format!("{CORRUPTION_MARK_PREFIX}{}", entry.key), "").await?;
            }
        }
        Ok(())
    }

    pub async fn list_tables_with_detached_parts(&self) -> Result<Vec<String>, StoreError> {
        match self.list_detached_parts().await {
            Err(error) if error.is_table_corruption(STATE_TABLE) => {
                Ok(vec![STATE_TABLE.to_owned()])
            }
            parts => Ok(parts?.into_iter().map(|(table, _)| table).collect()),
        }
    }

    /// The table and name of each broken part whose rows have not been replaced.
    async fn list_detached_parts(&self) -> Result<Vec<(String, String)>, StoreError> {
        let tables = Sql::join("', '", REBUILDABLE_TABLES);
        let query = sql!(
            "SELECT table, name FROM system.detached_parts
            WHERE database = currentDatabase() AND table IN ('{EXCHANGE_TABLE}', '{tables}')
                AND startsWith(name, 'broken')
                AND concat('{REPLACED_PREFIX}', name) NOT IN (SELECT key FROM store_state)",
            EXCHANGE_TABLE,
            tables,
            REPLACED_PREFIX
        );
        match self.select_local(&query).await {
            // On a server, the documented grants may not cover system tables.
            Err(error) if error.get_code() == Some(ACCESS_DENIED) => Ok(Vec::new()),
            parts => parts,
        }
    }

    /// Reads all of `table` on this shard, and returns the parts that fail their checksums.
    pub async fn find_corrupt_parts(&self, table: &str) -> Result<Vec<String>, StoreError> {
        let check = sql!("CHECK TABLE {table}", table = Sql::quote_identifier(table));
        let check = check.to_query(&self.get_shard_client().await?);
        let check = check.with_setting("check_query_single_value_result", "0");
        let parts = check.fetch_all::<(String, u8, String)>().await?.into_iter();
        Ok(parts.filter(|(_, has_passed, _)| *has_passed == 0).map(|(name, ..)| name).collect())
    }

    /// Makes every derived table readable. A table that loses rows is marked as corrupt, so that
    /// `reindex` rebuilds it.
    pub async fn remove_corrupt_parts(&self) -> Result<(), StoreError> {
        let client = self.get_shard_client().await?;
        self.finish_salvage(&client).await?;
        for table in REBUILDABLE_TABLES.into_iter().chain([EXCHANGE_TABLE]) {
            let parts = match self.find_corrupt_parts(table).await {
                Err(error) if table != EXCHANGE_TABLE && error.is_table_corruption(table) => {
                    self.mark_corrupt(table, &error).await?;
                    self.recreate_table(table).await?;
                    continue;
                }
                parts => parts?,
            };
            for part in parts {
                self.mark_corrupt(table, &format!("checksum mismatch in part {part}")).await?;
                if table == EXCHANGE_TABLE {
                    self.salvage_part(&client, &part).await?;
                } else {
                    let part = Sql::quote_literal(&part);
                    self.execute(&sql!("ALTER TABLE {table} DROP PART {part}", table, part))
                        .await?;
                }
            }
        }
        for (table, part) in self.list_detached_parts().await? {
            self.mark_corrupt(&table, &format!("ClickHouse detached part {part}")).await?;
            if table == EXCHANGE_TABLE {
                // `part` may contain the only copy of a row, so its files are retained for manual
                // recovery.
                self.put_state(&format!("{REPLACED_PREFIX}{part}"), "true").await?;
            } else {
                let (table, part) = (Sql::quote_identifier(&table), Sql::quote_literal(&part));
                let drop = sql!("ALTER TABLE {table} DROP DETACHED PART {part}", table, part)
                    .to_query(&client);
                drop.with_setting("allow_drop_detached", "1").execute().await?;
            }
        }
        Ok(())
    }

    async fn recreate_table(&self, table: &'static str) -> Result<(), StoreError> {
        self.execute(&sql!("DROP TABLE IF EXISTS {table} SYNC", table)).await?;
        for statement in list_table_statements(table) {
            self.execute(&statement.to_sql()).await?;
        }
        Ok(())
    }

    /// Replaces `part` with its readable rows, because a row without a recording cannot be rebuilt.
    async fn salvage_part(&self, client: &Client, part: &str) -> Result<(), StoreError> {
        let part = Sql::quote_literal(part);
        let create = sql!(
            "CREATE TABLE {SALVAGE_TABLE} AS {EXCHANGE_TABLE} COMMENT {part}",
            SALVAGE_TABLE,
            EXCHANGE_TABLE,
            part
        );
        self.execute(&create).await?;
        let in_part = sql!("FROM {EXCHANGE_TABLE} WHERE _part = {part}", EXCHANGE_TABLE, part);
        let row_count: u64 =
            sql!("SELECT count() {in_part}", in_part).to_query(client).fetch_one().await?;
        let mut ranges = vec![(0_u64, row_count)];
        while let Some((start, end)) = ranges.pop() {
            let rows = sql!(
                "* {in_part} AND _part_offset >= {start} AND _part_offset < {end}",
                in_part,
                start,
                end
            );
            // A failed insert would leave its first blocks, so the range is read first.
            let read = sql!("SELECT sum(ignore(*)) FROM (SELECT {rows})", rows);
            match read.to_query(client).fetch_one::<u64>().await.map_err(StoreError::from) {
                Ok(_) => {
                    let insert =
                        sql!("INSERT INTO {SALVAGE_TABLE} SELECT {rows}", SALVAGE_TABLE, rows);
                    execute_insert(client, &insert).await?;
                }
                Err(error) if error.is_corruption() => {
                    if end - start > MIN_SALVAGE_ROWS {
                        let middle = start.midpoint(end);
                        ranges.extend([(start, middle), (middle, end)]);
                    }
                }
                Err(error) => return Err(error),
            }
        }
        self.execute(&sql!(
            "ALTER TABLE {EXCHANGE_TABLE} DETACH PART {part}",
            EXCHANGE_TABLE,
            part
        ))
        .await?;
        self.finish_salvage(client).await
    }

    /// Moves the salvaged rows into the exchange table if the corrupt part was detached. Otherwise
    /// the copy was interrupted, and is discarded.
    async fn finish_salvage(&self, client: &Client) -> Result<(), StoreError> {
        let comment = sql!(
            "SELECT comment FROM system.tables
            WHERE database = currentDatabase() AND name = '{SALVAGE_TABLE}'",
            SALVAGE_TABLE
        );
        let Some(part) = comment.to_query(client).fetch_optional::<String>().await? else {
            return Ok(());
        };
        // A mutation changes only the suffix of a part's name, after the partition and the block
        // range.
        let prefix: String = part.split_inclusive('_').take(3).collect();
        let count = sql!(
            "SELECT count() FROM exchange_summaries WHERE startsWith(_part, {prefix})",
            prefix = Sql::quote_literal(&prefix)
        );
        if count.to_query(client).fetch_one::<u64>().await? == 0 {
            let partitions =
                sql!("SELECT DISTINCT _partition_id FROM {SALVAGE_TABLE}", SALVAGE_TABLE);
            for partition in partitions.to_query(client).fetch_all::<String>().await? {
                self.execute(&sql!(
                    "ALTER TABLE {SALVAGE_TABLE} MOVE PARTITION ID {partition} TO TABLE {EXCHANGE_TABLE}",
                    SALVAGE_TABLE,
                    EXCHANGE_TABLE,
                    partition = Sql::quote_literal(&partition),
                ))
                .await?;
            }
        }
        self.execute(&sql!("DROP TABLE {SALVAGE_TABLE} SYNC", SALVAGE_TABLE)).await
    }

    /// The paths of this shard's detached parts, which deletion does not modify.
    pub async fn list_detached_paths(&self) -> Result<Vec<String>, StoreError> {
        let query =
            sql!("SELECT path FROM system.detached_parts WHERE database = currentDatabase()");
        match self.select(&query).await {
            Err(error) if error.get_code() == Some(ACCESS_DENIED) => Ok(Vec::new()),
            paths => paths,
        }
    }
}
