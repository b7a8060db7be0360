//! The SQL statements of a deletion. The `doomed` table lists the exchanges that are
//! pending deletion until all their data is removed.

use blackreel_schemas::Id;
use blackreel_schemas::recording::ExchangeLabels;
use blackreel_schemas::rows::ExchangeRow;

use super::mutation::BODY_TABLES;
use crate::error::with_timeout;
use crate::queries::mcp::IS_MCP_DISCOVERY;
use crate::sql::{Sql, build_in_list, list_columns_replacing, sql};
use crate::write::measure_bytes;
use crate::write::reconcile::UNUSED_CONTENT;
use crate::{RunTarget, Store, StoreError};

const PENDING_IDS: &str = "(SELECT id FROM doomed)";
const PENDING_SCOPES: &str = "(SELECT scope FROM doomed)";
const PENDING_RUNS: &str = "(SELECT run FROM doomed WHERE run != 0)";
/// A subquery for the run ids pending deletion. Includes exchange ids, because an exchange may have
/// been the root of a run before it was relinked.
const PENDING_AND_FORMER_RUNS: &str =
    "(SELECT arrayJoin([run, id]) AS each FROM doomed WHERE each != 0)";
const PAGE_ROWS: usize = 20_000;
const PAGE_BYTES: usize = 8 << 20;

/// Selects the data to delete. A run is always deleted entirely.
pub enum DeletionSelection {
    Target(RunTarget),
    /// The runs, and the exchanges outside any run, that have all of these tags.
    Tags(Vec<(String, String)>),
}

impl DeletionSelection {
    pub fn matches_labels(&self, labels: &ExchangeLabels) -> bool {
        match self {
            Self::Target(RunTarget::Run(_)) => false,
            Self::Target(RunTarget::Launch(launch)) => labels.launch == *launch,
            Self::Tags(tags) => tags.iter().all(|(key, value)| labels.tags.get(key) == Some(value)),
        }
    }
}

/// An exchange that is pending deletion, with the labels that identify its run.
#[derive(clickhouse::Row, serde::Deserialize)]
pub struct PendingDeletionRow {
    pub id: Id,
    pub launch: Id,
    pub run_name: String,
}

impl Store {
    /// The number of runs and of exchanges that deleting `selection` would remove.
    pub async fn count_selection(
        &self,
        selection: &DeletionSelection,
    ) -> Result<(u64, u64), StoreError> {
        let selection_query =
            build_uncancelled_query(&self.build_selection_condition(selection).await?);
        let counts = sql!(
            "SELECT uniqExactIf(run, run != 0), uniqExact(id) FROM ({selection_query})",
            selection_query
        );
        Ok(self.select(&counts).await?.pop().unwrap_or_default())
    }

    pub async fn mark_for_deletion(&self, selection: &DeletionSelection) -> Result<(), StoreError> {
        let selection_query =
            build_uncancelled_query(&self.build_selection_condition(selection).await?);
        Ok(self
            .prepare_query(&sql!("INSERT INTO doomed {selection_query}", selection_query))
            .await?
            .execute()
            .await?)
    }

    /// Marks the exchanges that were added to a run after it was marked for deletion.
    pub async fn mark_late_exchanges(&self) -> Result<(), StoreError> {
        self.execute(&sql!(
            "INSERT INTO doomed {rows}",
            rows = build_uncancelled_query(&sql!("run IN {PENDING_RUNS}", PENDING_RUNS))
        ))
        .await
    }

    /// Marks for deletion the `exchanges` whose row was rejected after their bodies had been
    /// stored.
    pub async fn mark_orphan_recordings(&self, exchanges: Vec<Id>) -> Result<(), StoreError> {
        let ids = build_in_list(exchanges.into_iter().chain([Id::NONE]));
        let insert = sql!(
            "INSERT INTO doomed SELECT id, 0, scope FROM recordings
            WHERE id IN {ids} AND id NOT IN (SELECT id FROM exchange_summaries WHERE id IN {ids})",
            ids
        );
        Ok(self.prepare_query(&insert).await?.execute().await?)
    }

    pub async fn has_pending_deletions(&self) -> Result<bool, StoreError> {
        Ok(!self.select::<u8>(&sql!("SELECT 1 FROM doomed LIMIT 1")).await?.is_empty())
    }

    pub async fn list_pending_deletions(&self) -> Result<Vec<PendingDeletionRow>, StoreError> {
        self.select(&sql!(
            "SELECT id, launch, run_name FROM exchange_summaries WHERE id IN {PENDING_IDS}",
            PENDING_IDS
        ))
        .await
    }

    /// Returns one page of the rows that are pending deletion and not yet cancelled.
    pub async fn list_uncancelled_pending_rows(&self) -> Result<Vec<ExchangeRow>, StoreError> {
        let columns = list_columns_replacing::<ExchangeRow>(&UNUSED_CONTENT);
        let query = sql!(
            "SELECT {columns} FROM exchange_summaries WHERE (id, version, sign) IN (
                SELECT id, version, toInt8(sign(sum(sign) AS total)) FROM exchange_summaries WHERE id IN {PENDING_IDS}
                GROUP BY id, version HAVING total != 0 ORDER BY id LIMIT {PAGE_ROWS}
            ) AND id IN {PENDING_IDS} LIMIT 1 BY id, version
            SETTINGS max_block_size = 256",
            columns,
            PENDING_IDS,
            PAGE_ROWS,
        );
        let mut cursor = self.prepare_query(&query).await?.fetch::<ExchangeRow>()?;
        let (mut rows, mut bytes) = (Vec::new(), 0);
        while bytes < PAGE_BYTES
            && let Some(row) = with_timeout(cursor.next()).await?
        {
            bytes += measure_bytes(&row);
            rows.push(row);
        }
        Ok(rows)
    }

    /// Notifies every collector that its cached rows may have been deleted.
    pub async fn announce_deletion(&self) -> Result<(), StoreError> {
        self.execute(&sql!("INSERT INTO deletions SELECT {id}", id = Id::now())).await
    }

    /// Removes all data of the exchanges that are pending deletion. Their rows must already be
    /// cancelled.
    pub async fn purge_pending_deletions(&self) -> Result<(), StoreError> {
        // A batch that was analyzed again after a crash may have left bodies under another scope.
        self.execute(&sql!(
            "INSERT INTO doomed SELECT id, 0, scope FROM recordings
            WHERE id IN {PENDING_IDS} AND (id, scope) NOT IN (SELECT id, scope FROM doomed)",
            PENDING_IDS
        ))
        .await?;
        for table in BODY_TABLES {
            self.delete_where(
                table,
                &sql!(
                    "scope IN {PENDING_SCOPES} AND id IN {PENDING_IDS}",
                    PENDING_SCOPES,
                    PENDING_IDS
                ),
            )
            .await?;
        }
        self.purge_unused_blobs(PENDING_SCOPES).await?;
        for table in ["exchange_summaries", "anchors"] {
            self.delete_where(table, &sql!("id IN {PENDING_IDS}", PENDING_IDS)).await?;
        }
        // A mark that arrived before its run is also stored with `run = 0`.
        let run_condition = sql!("run IN {PENDING_AND_FORMER_RUNS}", PENDING_AND_FORMER_RUNS);
        let unattached_condition = sql!(
            "run = 0 AND id IN (SELECT id FROM run_events WHERE {run_condition})",
            run_condition
        );
        self.delete_where("run_events", &unattached_condition).await?;
        for table in ["run_events", "run_totals"] {
            self.delete_where(table, &run_condition).await?;
        }
        self.remove_expired_days().await?;
        // A tag remains in a rollup's key after its sums are cancelled. Deleting all-zero rows is
        // safe during concurrent inserts.
        for rollup in self.list_rollup_tables().await? {
            self.optimize_table(&rollup.table).await?;
            self.delete_where(&rollup.table, &rollup.build_zero_condition()).await?;
        }
        self.drop_replaced_files().await?;
        self.execute(&sql!("TRUNCATE TABLE doomed")).await
    }

    /// The condition on `exchange_summaries` that matches `selection` and the other exchanges of
    /// its runs.
    pub(super) async fn build_selection_condition(
        &self,
        selection: &DeletionSelection,
    ) -> Result<Sql, StoreError> {
        let direct_condition = match selection {
            DeletionSelection::Target(target) => {
                let side_calls = self.list_side_calls(*target).await?.into_iter().chain([Id::NONE]);
                let (target_condition, side_calls) =
                    (target.to_sql_condition(), build_in_list(side_calls));
                let is_shared = sql!(
                    "{IS_MCP_DISCOVERY} AND run_name = '' AND launch IN
                        (SELECT launch FROM run_totals FINAL WHERE exchanges > 0 AND NOT ({target_condition}))",
                    IS_MCP_DISCOVERY,
                    target_condition,
                );
                sql!(
                    "{target_condition} OR (run = 0 AND id IN {side_calls} AND NOT ({is_shared}))",
                    target_condition,
                    side_calls,
                    is_shared
                )
            }
            DeletionSelection::Tags(tags) => {
                let build_tag_condition = |(key, value): &(String, String)| {
                    let (key, value) = (Sql::bind(key), Sql::bind(value));
                    sql!("mapContains(tags, {key}) AND tags[{key}] = {value}", key, value)
                };
                Sql::join(" AND ", tags.iter().map(build_tag_condition))
            }
        };
        Ok(sql!(
            "({direct_condition}) OR run IN (SELECT run FROM ({rows}) WHERE run != 0)",
            direct_condition,
            rows = build_uncancelled_query(&direct_condition)
        ))
    }
}

/// Selects the uncancelled exchanges that match `condition`, with the columns of the `doomed`
/// table. In a cluster, such a row may be the cancelling row for a row on another shard.
fn build_uncancelled_query(condition: &Sql) -> Sql {
    sql!(
        "SELECT id, run, scope FROM exchange_summaries WHERE {condition}
        GROUP BY id, run, scope, version HAVING sum(sign) != 0",
        condition
    )
}
