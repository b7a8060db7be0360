//! Queries for filter options, run counts and table sizes.

use blackreel_schemas::report::{
    CostFilter, FilterOptions, GroupBy, RunCount, RunFilter, TableSize,
};

use super::labels::build_label_expression;
use super::runs::{HAS_FAILED, build_run_conditions};
use crate::sql::{Sql, sql};
use crate::{Store, StoreError};

/// The number of latest runs from which filter options are collected. A filter in a URL also
/// accepts values outside this sample.
const FILTER_SAMPLE_RUNS: usize = 2000;
const MAX_FILTER_OPTIONS: u32 = 200;

impl Store {
    pub async fn query_filter_options(&self) -> Result<FilterOptions, StoreError> {
        let lists =
            ["if(app = '', [], [app])", "models", "tags", "tools", "findings.1"].map(|list| {
                sql!(
                    "arraySort(groupUniqArrayArray({MAX_FILTER_OPTIONS})({list}))",
                    MAX_FILTER_OPTIONS,
                    list
                )
            });
        let window = self.find_window_condition(None, FILTER_SAMPLE_RUNS).await?;
        let sql = sql!(
            "SELECT {lists} FROM run_totals FINAL WHERE exchanges > 0 AND {window}",
            lists = Sql::join(", ", lists),
            window = window.unwrap_or_else(|| sql!("true"))
        );
        Ok(self.select(&sql).await?.pop().unwrap_or_default())
    }

    /// Counts runs by the hour, day or month of their start, excluding replayed and imported runs.
    pub async fn count_runs(
        &self,
        group_by: Option<&GroupBy>,
        filter: &CostFilter,
    ) -> Result<Vec<RunCount>, StoreError> {
        let CostFilter { since, until, app, model, tags, .. } = filter.clone();
        let runs = RunFilter { since, until, app, model, tags, ..RunFilter::default() };
        let mut conditions = build_run_conditions(&runs);
        conditions.push(sql!("exchanges > 0 AND origin IN ('live', 'demo')"));
        // An id starts with its timestamp in milliseconds. Every zone's offset is a multiple of 15
        // minutes.
        let sql = sql!(
            "WITH toDateTime(quarter * 900, 'UTC') AS started_at
            SELECT {label} AS label, sum(runs), sum(failed) FROM (
                SELECT intDiv(toUInt64(bitShiftRight(run, 80)), 900000) AS quarter,
                    count() AS runs, countIf({HAS_FAILED}) AS failed
                FROM run_totals FINAL WHERE {conditions} GROUP BY quarter
            ) GROUP BY label",
            HAS_FAILED,
            label = build_label_expression(group_by, filter),
            conditions = Sql::join(" AND ", conditions)
        );
        self.select(&sql).await
    }

    /// Returns the size of each table, largest first.
    pub async fn list_table_sizes(&self) -> Result<Vec<TableSize>, StoreError> {
        self.select(&sql!(
            "SELECT table, sum(rows), sum(bytes_on_disk) AS size FROM system.parts
            WHERE active AND database = currentDatabase() GROUP BY table ORDER BY size DESC"
        ))
        .await
    }
}
