//! The derived rows that are not sums. Inserting them is idempotent.

use blackreel_schemas::Id;
use clickhouse::Client;

use crate::StoreError;
use crate::error::with_timeout;
use crate::sql::{Sql, build_in_list, sql};

/// The latest mark and exit of each run, as `run_totals` holds them.
const RUN_OUTCOMES_QUERY: &str = "SELECT run,
    maxIf((id, failed, reason), is_mark) AS mark, maxIf((id, failed, reason), NOT is_mark) AS exit
    FROM run_events";

const SPILL_TO_DISK: &str = "SETTINGS max_bytes_before_external_group_by = 100000000";

#[derive(Clone, Copy)]
pub enum DerivedIndex {
    Anchors,
    RunOutcomes,
}

impl DerivedIndex {
    pub const ALL: [Self; 2] = [Self::Anchors, Self::RunOutcomes];

    pub fn get_table(self) -> &'static str {
        match self {
            Self::Anchors => "anchors",
            Self::RunOutcomes => "run_totals",
        }
    }

    pub(crate) async fn add_missing_rows(self, client: &Client) -> Result<(), StoreError> {
        let target = match self {
            Self::Anchors => "anchors (key, id)",
            Self::RunOutcomes => "run_totals (run, mark, exit)",
        };
        let insert = sql!(
            "INSERT INTO {target} {rows}",
            target,
            rows = self.build_missing_rows_query(i64::MAX)
        );
        Ok(execute_insert(client, &insert).await?)
    }

    pub(crate) fn build_missing_rows_query(self, before_version: i64) -> Sql {
        match self {
            // Unlike the set of a NOT IN, an aggregation can spill to disk.
            Self::Anchors => sql!(
                "SELECT key, id FROM (
                    SELECT arrayJoin(anchors) AS key, id, false AS is_indexed FROM exchange_summaries
                    WHERE sign = 1 AND version < {before_version}
                    UNION ALL SELECT key, id, true FROM anchors
                ) GROUP BY key, id HAVING NOT max(is_indexed) {SPILL_TO_DISK}",
                before_version,
                SPILL_TO_DISK,
            ),
            Self::RunOutcomes => sql!(
                "SELECT run, max(latest_mark), max(latest_exit) FROM (
                    SELECT run, mark AS latest_mark, exit AS latest_exit, false AS is_indexed
                    FROM ({RUN_OUTCOMES_QUERY} WHERE run != 0 GROUP BY run {SPILL_TO_DISK})
                    UNION ALL SELECT run, mark, exit, true FROM run_totals WHERE mark.1 != 0 OR exit.1 != 0
                ) GROUP BY run
                HAVING max(latest_mark.1) > maxIf(latest_mark.1, is_indexed)
                    OR max(latest_exit.1) > maxIf(latest_exit.1, is_indexed) {SPILL_TO_DISK}",
                RUN_OUTCOMES_QUERY,
                SPILL_TO_DISK,
            ),
        }
    }
}

pub(crate) async fn update_run_outcomes(client: &Client, runs: &[Id]) -> Result<(), StoreError> {
    let insert = sql!(
        "INSERT INTO run_totals (run, mark, exit) {RUN_OUTCOMES_QUERY} WHERE run IN {runs} GROUP BY run",
        RUN_OUTCOMES_QUERY,
        runs = build_in_list(runs.iter().copied())
    );
    with_timeout(execute_insert(client, &insert)).await
}

/// Executes `insert` with a unique deduplication token. Otherwise ClickHouse would discard a block
/// that equals a block which was inserted earlier and then lost.
pub(crate) async fn execute_insert(client: &Client, insert: &Sql) -> clickhouse::error::Result<()> {
    let token = Id::now().to_string();
    insert.to_query(client).with_setting("insert_deduplication_token", token).execute().await
}
