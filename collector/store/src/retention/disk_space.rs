//! The free disk space that rewriting a table needs.
//!
//! With insufficient space, ClickHouse postpones a mutation indefinitely and skips an `OPTIMIZE`,
//! both without an error. The documented grants exclude `system.parts` and `system.disks`, so sizes
//! come from `system.tables` and `mergeTreeIndex`.

use std::time::Duration;

use blackreel_schemas::Id;

use super::mutation::BODY_TABLES;
use crate::sql::{Sql, ToSql, sql};
use crate::{DeletionSelection, DiskSpaceError, Store, StoreError};

/// ClickHouse mutates a part, even one without a matching row, only if 110% of its size is free.
/// The extra 10% covers the error of the size estimate.
const MUTATION_PERCENT: u64 = 120;
/// ClickHouse merges parts only if twice their total size is free.
const MERGE_FACTOR: u64 = 2;
/// Each insert, merge and mutation reserves at least 1 MiB.
const MARGIN_BYTES: u64 = 2 << 20;
const SHORTAGE_POLL_INTERVAL: Duration = Duration::from_secs(1);
/// The timeout for removing replaced parts. A running statement prevents the removal of the parts
/// that it reads.
const CLEANUP_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Copy)]
enum RewriteKind {
    Mutation,
    /// `OPTIMIZE ... FINAL`.
    Merge,
}

/// The disk usage of a table on this process's shard.
struct DiskUsage {
    /// The name and estimated size in bytes of each active part.
    parts: Vec<(String, u64)>,
    total_bytes: u64,
    /// The free space on the table's disk.
    free_bytes: u64,
}

impl DiskUsage {
    fn find_shortage(&self, rewrite: RewriteKind, extra_bytes: u64) -> Option<DiskSpaceError> {
        let largest_part_bytes = self.parts.iter().map(|(_, bytes)| *bytes).max()?;
        let reserved_bytes = match rewrite {
            RewriteKind::Mutation => largest_part_bytes * MUTATION_PERCENT / 100,
            RewriteKind::Merge => self.total_bytes * MERGE_FACTOR,
        };
        let (required_bytes, free_bytes) =
            (reserved_bytes + extra_bytes + MARGIN_BYTES, self.free_bytes);
        (required_bytes > free_bytes).then_some(DiskSpaceError { required_bytes, free_bytes })
    }
}

impl Store {
    /// Fails, changing nothing, unless every statement of a deletion has the space that it needs.
    /// If `selection` is `None`, checks the interrupted deletion.
    pub async fn check_deletion_space(
        &self,
        selection: Option<&DeletionSelection>,
    ) -> Result<(), StoreError> {
        self.check_space(|| self.find_deletion_shortage(selection)).await
    }

    async fn find_deletion_shortage(
        &self,
        selection: Option<&DeletionSelection>,
    ) -> Result<Option<DiskSpaceError>, StoreError> {
        const TABLES: &str = "SELECT name FROM system.tables
            WHERE database = currentDatabase() AND endsWith(engine, 'MergeTree') AND total_rows > 0";
        let rollups = self.list_rollup_tables().await?;
        // The cancelling rows are inserted before any table is rewritten.
        let (mut usages, mut extra_bytes) = (Vec::new(), MARGIN_BYTES);
        for table in self.select_local::<String>(&TABLES.to_sql()).await? {
            let usage = self.measure_disk_usage(&table).await?;
            let is_rollup = rollups.iter().any(|rollup| rollup.table == table);
            // A server retains replaced parts for `old_parts_lifetime`, so the new parts
            // accumulate.
            extra_bytes += if self.is_embedded() {
                0
            } else if is_rollup {
                // The merge and the mutation each write one copy of the table.
                2 * usage.total_bytes
            } else {
                self.sum_affected_bytes(&table, &usage, selection).await?
            };
            usages
                .push((usage, if is_rollup { RewriteKind::Merge } else { RewriteKind::Mutation }));
        }
        let shortages =
            usages.iter().filter_map(|(usage, rewrite)| usage.find_shortage(*rewrite, extra_bytes));
        Ok(shortages.max_by_key(|shortage| shortage.required_bytes))
    }

    /// Merges all parts of `table`.
    pub(super) async fn optimize_table(&self, table: &str) -> Result<(), StoreError> {
        self.check_space(|| self.find_table_shortage(table, RewriteKind::Merge)).await?;
        self.execute(&sql!("OPTIMIZE TABLE {table} FINAL", table = Sql::quote_identifier(table)))
            .await
    }

    /// Runs a mutation to completion. A mutation that fails, or is blocked by insufficient disk
    /// space, is killed, because every later mutation of `table` would queue behind it.
    pub(super) async fn run_mutation(
        &self,
        table: &str,
        change: &Sql,
        condition: &Sql,
    ) -> Result<(), StoreError> {
        loop {
            self.check_space(|| self.find_table_shortage(table, RewriteKind::Mutation)).await?;
            let marker = Id::now().to_string();
            let alter = sql!(
                "ALTER TABLE {table} {change} WHERE ({condition}) AND NOT ignore({marker})",
                change,
                condition,
                table = Sql::quote_identifier(table),
                marker = Sql::quote_literal(&marker)
            );
            let pattern = format!("%{marker}%");
            let kill = sql!(
                "KILL MUTATION WHERE database = currentDatabase() AND NOT is_done
                    AND command LIKE {pattern}",
                pattern = Sql::quote_literal(&pattern)
            );
            let mut mutation = std::pin::pin!(self.execute(&alter));
            // Without grants on `system.merges` and `system.mutations`, the mutation waits for free
            // space.
            tokio::select! {
                result = &mut mutation => {
                    if result.is_err() {
                        self.execute(&kill).await.ok();
                    }
                    return result;
                }
                Ok(()) = self.wait_for_disk_shortage(table) => {}
            }
            self.execute(&kill).await.ok();
            // Killing the mutation releases the parts that it has replaced, which may free enough
            // space for the remaining parts.
            if mutation.await.is_ok() {
                return Ok(());
            }
        }
    }

    /// Returns when the free space is insufficient for a mutation of `table`, and no merge or
    /// mutation is running.
    async fn wait_for_disk_shortage(&self, table: &str) -> Result<(), StoreError> {
        const RUNNING: &str = "SELECT 1 FROM system.merges WHERE database = currentDatabase()";
        loop {
            tokio::time::sleep(SHORTAGE_POLL_INTERVAL).await;
            if self.select_local::<u8>(&RUNNING.to_sql()).await?.is_empty()
                && let Ok(Some(_)) = self.find_table_shortage(table, RewriteKind::Mutation).await
                && self.select_local::<u8>(&RUNNING.to_sql()).await?.is_empty()
            {
                return Ok(());
            }
        }
    }

    /// Fails if `find_shortage` returns a shortage even after the replaced parts have been removed.
    async fn check_space<F: Future<Output = Result<Option<DiskSpaceError>, StoreError>>>(
        &self,
        find_shortage: impl Fn() -> F,
    ) -> Result<(), StoreError> {
        if find_shortage().await?.is_none() {
            return Ok(());
        }
        tokio::time::timeout(CLEANUP_TIMEOUT, self.drop_replaced_files())
            .await
            .unwrap_or(Ok(()))?;
        find_shortage().await?.map_or(Ok(()), |shortage| Err(shortage.into()))
    }

    async fn find_table_shortage(
        &self,
        table: &str,
        rewrite: RewriteKind,
    ) -> Result<Option<DiskSpaceError>, StoreError> {
        Ok(self.measure_disk_usage(table).await?.find_shortage(rewrite, 0))
    }

    async fn measure_disk_usage(&self, table: &str) -> Result<DiskUsage, StoreError> {
        let (table, table_name) = (Sql::quote_identifier(table), Sql::quote_literal(table));
        let totals = sql!(
            "SELECT assumeNotNull((
                SELECT total_bytes FROM system.tables
                WHERE database = currentDatabase() AND name = {table_name}
            )), filesystemAvailable(CAST(_disk_name AS String)) FROM {table} LIMIT 1",
            table_name,
            table
        );
        let Some((total_bytes, free_bytes)) = self.select_local::<(u64, u64)>(&totals).await?.pop()
        else {
            return Ok(DiskUsage { parts: Vec::new(), total_bytes: 0, free_bytes: 0 });
        };
        // A column's last mark is the size of its file. In a compact part, all columns share one
        // file. The rest of `total_bytes`, such as indexes, is distributed in proportion to
        // `data_bytes`.
        let parts = sql!(
            "SELECT part_name, toUInt64({total_bytes} * (data_bytes / sum(data_bytes) OVER ())) FROM (
                SELECT part_name, 1 + arraySum(arrayDistinct(
                    [COLUMNS('[.]mark$') APPLY (mark -> max(ifNull(mark.1, 0)))]
                )) AS data_bytes
                FROM mergeTreeIndex(currentDatabase(), {table_name}, with_marks = true)
                GROUP BY part_name
            )",
            total_bytes,
            table_name,
        );
        Ok(DiskUsage { parts: self.select_local(&parts).await?, total_bytes, free_bytes })
    }

    /// The size of the parts of `table` that deleting `selection` may rewrite.
    async fn sum_affected_bytes(
        &self,
        table: &str,
        usage: &DiskUsage,
        selection: Option<&DeletionSelection>,
    ) -> Result<u64, StoreError> {
        if !(BODY_TABLES.contains(&table) || ["pieces", "exchange_summaries"].contains(&table)) {
            return Ok(usage.total_bytes);
        }
        let source = match selection {
            Some(selection) => {
                let condition = self.build_selection_condition(selection).await?;
                sql!("exchange_summaries WHERE {condition}", condition)
            }
            None => sql!("doomed"),
        };
        let sql = sql!(
            "SELECT DISTINCT CAST(_part AS String) FROM {table}
            WHERE scope IN (SELECT scope FROM {source})",
            source,
            table = Sql::quote_identifier(table)
        );
        let names: Vec<String> = self.select(&sql).await?;
        let affected = usage.parts.iter().filter(|(name, _)| names.contains(name));
        Ok(affected.map(|(_, bytes)| bytes).sum())
    }
}
