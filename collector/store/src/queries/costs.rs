//! Queries for cost reports.

use std::collections::HashMap;

use blackreel_schemas::report::{
    CostBreakdown, CostFilter, CostRow, GroupBy, LineKind, OutcomeCounts, Spend,
};
use blackreel_schemas::rows::{BillComponents, LatencySource};
use blackreel_schemas::{Id, Usd};
use clickhouse::Row;
use serde::Deserialize;

use super::rollups::{
    LatencyBuckets, RollupSpec, build_exchange_condition, compute_percentiles,
    get_latency_sum_expression,
};
use crate::sql::{Sql, sql};
use crate::{RunTarget, Store, StoreError};

/// Each `measures` list is in the field order of the struct that it is decoded into.
#[rustfmt::skip]
const BILL_ROLLUP: RollupSpec = RollupSpec {
    table: "bill_rollup",
    has_days: true,
    needs_lines: false,
    signed_view: "signed_bill",
    dimensions: &["is_tool", "key", "server"],
    measures: &[
        "calls", "unpriced",
        "definition_tokens", "arguments_tokens", "result_tokens", "carried_tokens",
        "definition_cost", "arguments_cost", "result_cost", "carried_cost", "fees", "estimated_cost",
        "results", "failed", "succeeded", "result_bytes", "gap_latencies", "reported_latencies",
    ],
};

#[derive(Row, Deserialize)]
struct BillSums {
    label: String,
    is_tool: bool,
    server: String,
    calls: i64,
    unpriced: i64,
    tokens: BillComponents<i64>,
    cost: BillComponents<Usd>,
    fees: Usd,
    estimated_cost: Usd,
    results: i64,
    failed: i64,
    succeeded: i64,
    result_bytes: i64,
    gap_latencies: i64,
    reported_latencies: i64,
    latencies: LatencyBuckets,
}

#[rustfmt::skip]
const SPEND_ROLLUP: RollupSpec = RollupSpec {
    table: "spend_rollup",
    has_days: true,
    needs_lines: false,
    signed_view: "signed_spend",
    dimensions: &["model"],
    measures: &[
        "exchanges", "failed", "unpriced", "undecoded", "estimated", "cost", "estimated_cost",
        "input_tokens", "cache_read_tokens", "cache_write_tokens", "output_tokens",
    ],
};

#[derive(Row, Deserialize)]
struct SpendSums {
    label: String,
    counts: [i64; 5],
    cost: Usd,
    estimated_cost: Usd,
    tokens: [i64; 4],
    latencies: LatencyBuckets,
}

impl Store {
    /// Returns the bill grouped by `group_by`, sorted by descending cost or by time. The rows sum
    /// to the total.
    pub async fn query_costs(
        &self,
        group_by: &GroupBy,
        filter: &CostFilter,
    ) -> Result<Vec<CostRow>, StoreError> {
        let filters_lines = filter.tool.is_some() || filter.server.is_some();
        if let (GroupBy::Run, Some(limit @ 1..), false) = (group_by, filter.limit, filters_lines) {
            return self.query_most_expensive_runs(filter, limit).await;
        }
        let mut rows = self.query_all_cost_rows(group_by, filter).await?;
        if let Some(limit) = filter.limit.filter(|&limit| (limit as usize) < rows.len()) {
            let rest = rows.split_off(limit as usize);
            rows.push(CostRow::from_remainder(rest.len(), &rest, &[]));
        }
        Ok(rows)
    }

    /// No rollup of bills is keyed by run, so runs are ranked by `cost`, and bills are summed only
    /// for the top `limit`.
    async fn query_most_expensive_runs(
        &self,
        filter: &CostFilter,
        limit: u32,
    ) -> Result<Vec<CostRow>, StoreError> {
        let target = self.resolve_filter_target(filter).await?;
        let sql = sql!(
            "SELECT run, count() OVER () FROM exchange_summaries WHERE {condition} AND metering != 'none'
            GROUP BY run HAVING sum(sign) > 0 ORDER BY sum(sign * cost) DESC, run LIMIT {limit}
            SETTINGS optimize_aggregation_in_order = 1",
            limit,
            condition = build_exchange_condition(filter, target),
        );
        let ranked_runs = self.select::<(u128, u64)>(&sql).await?;
        let Some(&(_, count)) = ranked_runs.first() else { return Ok(Vec::new()) };
        let run_ids = ranked_runs.iter().map(|&(run, _)| Id::from(run)).collect();
        let top_runs_filter = CostFilter { run_ids, ..filter.clone() };
        let mut rows = self.query_all_cost_rows(&GroupBy::Run, &top_runs_filter).await?;
        if count > u64::from(limit) {
            let total_rows =
                self.query_all_cost_rows(&GroupBy::App, &filter.without_latencies()).await?;
            rows.push(CostRow::from_remainder(
                count as usize - ranked_runs.len(),
                &total_rows,
                &rows,
            ));
        }
        Ok(rows)
    }

    async fn query_all_cost_rows(
        &self,
        group_by: &GroupBy,
        filter: &CostFilter,
    ) -> Result<Vec<CostRow>, StoreError> {
        let needs_lines = matches!(group_by, GroupBy::Tool | GroupBy::Server)
            || filter.tool.is_some()
            || filter.server.is_some();
        let lines = RollupSpec { needs_lines, ..BILL_ROLLUP }.build_rows_query(
            Some(group_by),
            filter,
            self.resolve_filter_target(filter).await?,
        );
        let (is_tool, server) = match group_by {
            GroupBy::Tool => ("is_tool", "max(CAST(server AS String))"),
            GroupBy::Server => ("label != ''", "label"),
            _ => ("false", "''"),
        };
        let mut conditions = vec![sql!("true")];
        if let Some(tool) = &filter.tool {
            conditions.push(sql!("is_tool AND key = {tool}", tool = Sql::bind(tool)));
        }
        if let Some(server) = &filter.server {
            conditions.push(sql!("server = {server}", server = Sql::bind(server)));
        }
        let sql = sql!(
            "SELECT label, toBool({is_tool}) AS of_tool, {server}, {sums}, {latencies}
            FROM ({lines}) WHERE {conditions} GROUP BY label, of_tool",
            is_tool,
            server,
            lines,
            conditions = Sql::join(" AND ", conditions),
            sums = BILL_ROLLUP.build_sums(),
            latencies = get_latency_sum_expression(filter)
        );
        let sums = self.select::<BillSums>(&sql).await?.into_iter();
        let mut rows: Vec<CostRow> =
            sums.filter(BillSums::is_nonzero).map(|sums| sums.into_row(group_by)).collect();
        rows.sort_by(|a, b| group_by.compare_rows(a, b));
        Ok(rows)
    }

    /// Exchange counts, tokens and cost, keyed by the label of each hour, day or month. The empty
    /// label maps to the total.
    pub async fn query_spend(
        &self,
        unit: Option<&GroupBy>,
        filter: &CostFilter,
    ) -> Result<HashMap<String, Spend>, StoreError> {
        let target = self.resolve_filter_target(filter).await?;
        let sql = sql!(
            "SELECT label, {sums}, {latencies}
            FROM ({rows}) GROUP BY label WITH ROLLUP HAVING sum(exchanges) > 0",
            sums = SPEND_ROLLUP.build_sums(),
            latencies = get_latency_sum_expression(filter),
            rows = SPEND_ROLLUP.build_rows_query(unit, filter, target)
        );
        let sums = self.select::<SpendSums>(&sql).await?.into_iter();
        Ok(sums.map(|sums| (sums.label.clone(), sums.into())).collect())
    }

    pub(super) async fn list_unpriced_models(
        &self,
        filter: &CostFilter,
    ) -> Result<Vec<String>, StoreError> {
        let target = self.resolve_filter_target(filter).await?;
        let sql = sql!(
            "SELECT CAST(model AS String) AS name FROM ({rows})
            GROUP BY name HAVING sum(unpriced) > 0 ORDER BY name",
            rows = SPEND_ROLLUP.build_rows_query_without_latencies(filter, target)
        );
        self.select(&sql).await
    }

    pub(super) async fn resolve_filter_target(
        &self,
        filter: &CostFilter,
    ) -> Result<Option<RunTarget>, StoreError> {
        match &filter.run {
            Some(selector) => self.resolve_selector(selector).await.map(Some),
            None => Ok(None),
        }
    }
}

impl BillSums {
    /// False if corrections have cancelled every sum.
    fn is_nonzero(&self) -> bool {
        let is_free = self.cost == BillComponents::default() && self.fees == Usd::ZERO;
        !(is_free
            && self.tokens == BillComponents::default()
            && self.calls == 0
            && self.results == 0)
    }

    fn into_row(self, group_by: &GroupBy) -> CostRow {
        let cost = self.cost.into_array().into_iter().sum::<Usd>() + self.fees;
        let latency_count: i64 = self.latencies.1.iter().sum();
        let sources = [
            (LatencySource::Gap, self.gap_latencies),
            (LatencySource::Reported, self.reported_latencies),
            (LatencySource::Measured, latency_count - self.gap_latencies - self.reported_latencies),
        ];
        CostRow {
            key: group_by.format_key(self.label),
            kind: if self.is_tool { LineKind::Tool } else { LineKind::Other },
            server: Some(self.server).filter(|server| !server.is_empty()),
            calls: self.calls,
            cost_usd: cost.to_known_cost(self.unpriced != 0),
            estimated_usd: self.estimated_cost,
            unpriced: self.unpriced > 0,
            tokens: self.tokens,
            usd: CostBreakdown { parts: self.cost, fees: self.fees },
            outcomes: OutcomeCounts {
                succeeded: self.succeeded,
                failed: self.failed,
                unknown: (self.calls - self.succeeded - self.failed).max(0),
            },
            latency_ms: compute_percentiles(&self.latencies),
            // The least precise source is reported, because it bounds the accuracy of the
            // percentiles.
            latency_source: sources
                .into_iter()
                .find(|(_, count)| latency_count > 0 && *count > 0)
                .map(|(source, _)| source),
            mean_result_bytes: self.result_bytes.checked_div(self.results),
        }
    }
}

impl From<SpendSums> for Spend {
    fn from(sums: SpendSums) -> Self {
        let [exchanges, failed, unpriced, undecoded, estimated] = sums.counts;
        let [input_tokens, cache_read_tokens, cache_write_tokens, output_tokens] = sums.tokens;
        Self {
            cost_usd: sums.cost,
            estimated_usd: sums.estimated_cost,
            exchanges,
            failed_exchanges: failed,
            estimated_exchanges: estimated,
            unpriced_exchanges: unpriced,
            undecoded_exchanges: undecoded,
            input_tokens,
            cache_read_tokens,
            cache_write_tokens,
            output_tokens,
            latency_ms: compute_percentiles(&sums.latencies),
        }
    }
}
