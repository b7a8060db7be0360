//! Checks and repairs the rollups and indexes of this process's shard.

use blackreel_schemas::rows::ExchangeRow;

use crate::sql::{build_in_list, sql};
use crate::write::indexes::execute_insert;
use crate::{DerivedIndex, Reconciler, Store, StoreError};

/// The number of run ids per mutation, which must fit within the default `max_query_size`.
const RUNS_PER_MUTATION: usize = 4000;

impl Store {
    pub async fn create_reconciler(&self) -> Result<Reconciler, StoreError> {
        Reconciler::new(self.get_shard_client().await?).await
    }

    /// Whether `index` lacks rows. Batches with a version of at least `before_version` are ignored,
    /// since they may still be in flight.
    pub async fn has_missing_rows(
        &self,
        index: DerivedIndex,
        before_version: i64,
    ) -> Result<bool, StoreError> {
        let exists_query = sql!(
            "SELECT 1 FROM ({rows}) LIMIT 1",
            rows = index.build_missing_rows_query(before_version)
        );
        let client = self.get_shard_client().await?;
        Ok(exists_query.to_query(&client).fetch_optional::<u8>().await?.is_some())
    }

    pub async fn add_missing_rows(&self, index: DerivedIndex) -> Result<(), StoreError> {
        index.add_missing_rows(&self.get_shard_client().await?).await
    }

    /// Recomputes each stale `last_error` in `run_totals`. The column is aggregated with `max`, so
    /// a correcting row cannot replace its text.
    pub async fn replace_stale_errors(&self) -> Result<(), StoreError> {
        let failures = sql!(
            "SELECT run, (id, error) AS failure FROM exchange_summaries
            WHERE {is_run_failure}
            GROUP BY run, id, error HAVING sum(sign) > 0",
            is_run_failure = ExchangeRow::IS_RUN_FAILURE_SQL
        );
        let client = self.get_shard_client().await?;
        let stale_runs_query = sql!(
            "SELECT DISTINCT run FROM run_totals
            WHERE last_error.2 != '' AND (run, last_error) NOT IN ({failures})",
            failures
        );
        for runs in
            stale_runs_query.to_query(&client).fetch_all::<u128>().await?.chunks(RUNS_PER_MUTATION)
        {
            let in_runs = sql!("run IN {runs}", runs = build_in_list(runs.iter().copied()));
            let change = &sql!("UPDATE last_error = (toUInt128(0), '')");
            self.mutate_where(
                "run_totals",
                change,
                &sql!("{in_runs} AND last_error.1 != 0", in_runs),
            )
            .await?;
            let insert = sql!(
                "INSERT INTO run_totals (run, last_error)
                SELECT run, failure FROM ({failures}) WHERE {in_runs}",
                failures,
                in_runs
            );
            execute_insert(&client, &insert).await?;
        }
        Ok(())
    }
}
