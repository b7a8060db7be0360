//! Ranks findings across runs. The sums come from rollups, which contain no content; each cause's
//! example is then read from the last hour in which it occurred.

use std::collections::{BTreeSet, HashMap};

use blackreel_schemas::item::parse_mcp_server;
use blackreel_schemas::report::{
    CostFilter, Finding, FindingFilter, FindingGroup, build_sort_key, is_significant,
};
use blackreel_schemas::rows::FindingRow;
use blackreel_schemas::{FindingKind, Id, Usd};
use clickhouse::Row;
use serde::Deserialize;

use super::conversions::build_finding;
use super::rollups::{RollupSpec, build_exchange_condition};
use crate::sql::{Sql, build_in_list, sql};
use crate::{RunTarget, Store, StoreError};

/// The minimum number of runs that must define a tool before it is reported as unused.
const MIN_UNUSED_RUNS: i64 = 3;

const FINDINGS_ROLLUP: RollupSpec = RollupSpec {
    table: "findings_rollup",
    has_days: false,
    needs_lines: false,
    signed_view: "signed_findings",
    dimensions: &["kind", "cause", "toUInt32(toStartOfHour(started_at)) AS hour"],
    measures: &["steps", "lost", "lost_micros"],
};

#[derive(Row, Deserialize)]
struct CauseSums {
    kind: FindingKind,
    cause: String,
    steps: i64,
    lost: Usd,
    lost_micros: i64,
    last_hour: u32,
}

const TOOL_USAGE_ROLLUP: RollupSpec = RollupSpec {
    table: "bill_rollup",
    has_days: true,
    needs_lines: true,
    signed_view: "signed_bill",
    dimensions: &["is_tool", "key"],
    measures: &["calls", "defining_runs", "defining_requests", "definition_cost"],
};

#[derive(Row, Deserialize)]
struct ToolUsageRow {
    tool: String,
    calls: i64,
    runs: i64,
    requests: i64,
    definition_cost: Usd,
}

#[derive(Row, Deserialize)]
struct ExampleRow {
    run: Id,
    id: Id,
    finding: FindingRow,
}

impl Store {
    /// Returns the finding groups that match `filter`: failures before waste, then by descending
    /// cost.
    pub async fn list_findings(
        &self,
        filter: &FindingFilter,
    ) -> Result<Vec<FindingGroup>, StoreError> {
        let cost_filter = &filter.exchanges;
        let target = self.resolve_filter_target(cost_filter).await?;
        let (mut causes, tools) = tokio::try_join!(
            self.query_causes(cost_filter, target),
            self.query_tool_usage(cost_filter, target)
        )?;

        let matches_filter = |kind: FindingKind, cause: &str| {
            filter.kind.is_none_or(|requested_kind| requested_kind == kind)
                && cost_filter.tool.as_ref().is_none_or(|tool| tool == cause)
                && cost_filter
                    .server
                    .as_deref()
                    .is_none_or(|server| parse_mcp_server(cause) == Some(server))
        };
        let count_calls = |name: &str| {
            tools.iter().find(|entry| entry.tool == name).map_or(0, |usage| usage.calls)
        };
        let limit = cost_filter.limit.map_or(usize::MAX, |limit| limit as usize);
        causes.retain(|entry| {
            matches_filter(entry.kind, &entry.cause)
                && is_significant(entry.kind, entry.steps, || count_calls(&entry.cause))
        });
        causes.sort_by_key(|entry| build_sort_key(entry.kind, entry.lost, entry.steps));
        causes.truncate(limit);

        let mut examples = self.query_examples(&causes, cost_filter, target).await?;
        let cause_groups = causes.into_iter().filter_map(|entry| {
            let example = examples.remove(&(entry.kind, entry.cause))?;
            Some(FindingGroup::new(
                example,
                entry.steps,
                entry.lost,
                entry.lost_micros.unsigned_abs(),
            ))
        });
        let unused_tool_groups = tools
            .iter()
            .filter(|entry| {
                entry.is_unused(&tools) && matches_filter(FindingKind::UnusedTool, &entry.tool)
            })
            .map(|usage| {
                FindingGroup::from_unused_tool(
                    &usage.tool,
                    usage.runs,
                    usage.requests,
                    usage.definition_cost,
                )
            });
        let mut groups: Vec<FindingGroup> = cause_groups.chain(unused_tool_groups).collect();
        groups.sort_by_key(|entry| {
            build_sort_key(entry.kind, entry.lost_usd.unwrap_or_default(), entry.count)
        });
        groups.truncate(limit);
        Ok(groups)
    }

    async fn query_causes(
        &self,
        cost_filter: &CostFilter,
        target: Option<RunTarget>,
    ) -> Result<Vec<CauseSums>, StoreError> {
        let sql = sql!(
            "SELECT CAST(kind AS String), cause, sum(hour_steps), sum(hour_lost), sum(hour_micros), max(hour)
            FROM (
                SELECT kind, cause, hour,
                    sum(steps) AS hour_steps, sum(lost) AS hour_lost, sum(lost_micros) AS hour_micros
                FROM ({rows}) GROUP BY kind, cause, hour HAVING hour_steps > 0
            ) GROUP BY kind, cause ORDER BY cause",
            rows = FINDINGS_ROLLUP.build_rows_query_without_latencies(cost_filter, target),
        );
        self.select(&sql).await
    }

    async fn query_tool_usage(
        &self,
        cost_filter: &CostFilter,
        target: Option<RunTarget>,
    ) -> Result<Vec<ToolUsageRow>, StoreError> {
        let sql = sql!(
            "SELECT CAST(key AS String), {sums} FROM ({rows}) WHERE is_tool GROUP BY key ORDER BY key",
            sums = TOOL_USAGE_ROLLUP.build_sums(),
            rows = TOOL_USAGE_ROLLUP.build_rows_query_without_latencies(cost_filter, target)
        );
        self.select(&sql).await
    }

    async fn query_examples(
        &self,
        causes: &[CauseSums],
        cost_filter: &CostFilter,
        target: Option<RunTarget>,
    ) -> Result<HashMap<(FindingKind, String), Finding>, StoreError> {
        if causes.is_empty() {
            return Ok(HashMap::new());
        }
        let hours: BTreeSet<u64> = causes.iter().map(|entry| entry.last_hour.into()).collect();
        let hours = hours.into_iter().map(|hour| {
            let end = hour + 3600;
            sql!("(started_at >= toDateTime({hour}) AND started_at < toDateTime({end}))", hour, end)
        });
        let sql = sql!(
            "SELECT run, id, finding FROM exchange_summaries ARRAY JOIN findings AS finding
            WHERE ({hours}) AND {condition} GROUP BY run, id, finding HAVING sum(sign) > 0
            ORDER BY id DESC LIMIT 1 BY finding.kind, finding.cause",
            hours = Sql::join(" OR ", hours),
            condition = build_exchange_condition(cost_filter, target)
        );
        let examples: Vec<ExampleRow> = self.select(&sql).await?;
        if examples.is_empty() {
            return Ok(HashMap::new());
        }
        let steps = sql!(
            "SELECT toUInt64(row_number() OVER (PARTITION BY run ORDER BY id)) AS step, id
            FROM exchange_summaries WHERE run IN {runs} GROUP BY run, id HAVING sum(sign) > 0
            QUALIFY id IN {ids}",
            runs = build_in_list(examples.iter().map(|entry| entry.run)),
            ids = build_in_list(examples.iter().map(|entry| entry.id))
        );
        let steps = self.select_pairs::<u64>(&steps).await?.into_iter();
        let steps: HashMap<Id, u64> = steps.map(|(step, id)| (id, step)).collect();
        let findings = examples.into_iter().filter_map(|ExampleRow { run, id, finding }| {
            let example = build_finding(&finding, run, id, *steps.get(&id)? as usize);
            Some(((finding.kind, finding.cause), example))
        });
        Ok(findings.collect())
    }
}

impl ToolUsageRow {
    fn is_unused(&self, tools: &[Self]) -> bool {
        // An entire MCP server may be declared as one tool, whose name is then a prefix of the
        // called names. The actions of Gemini's `computer` tool have names that no request defines.
        let is_subtool = |other: &Self| {
            other.tool.strip_prefix(&self.tool).is_some_and(|rest| rest.starts_with("__"))
                || (self.tool == "computer" && other.requests == 0)
        };
        self.calls == 0
            && self.runs >= MIN_UNUSED_RUNS
            && !tools.iter().any(|other| other.calls > 0 && is_subtool(other))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tool_with_called_subtool_is_not_unused() {
        let tool = |name: &str, calls, requests| ToolUsageRow {
            tool: name.to_owned(),
            calls,
            runs: requests,
            requests,
            definition_cost: Usd::ZERO,
        };
        for (uncalled_tool, other, is_unused) in [
            ("computer", tool("click_at", 1, 0), false),
            ("computer", tool("look_up", 1, 5), true),
            ("mcp__shop", tool("mcp__shop__refund", 1, 0), false),
            ("refund", tool("refund_all", 1, 0), true),
        ] {
            assert_eq!(tool(uncalled_tool, 0, 5).is_unused(&[other]), is_unused, "{uncalled_tool}");
        }
    }
}
