//! Samples the latest runs that included a tool, for per-call data that the rollups do not store.

use std::cmp::Reverse;
use std::collections::HashMap;

use blackreel_protocol::RecordingExt;
use blackreel_schemas::item::Content;
use blackreel_schemas::report::{CallCost, CostFilter, ResultInputCost, ToolSample, ToolVersion};
use blackreel_schemas::rows::ResultRow;
use blackreel_schemas::{Id, Usd};
use clickhouse::Row;
use serde::Deserialize;

use super::rollups::build_exchange_condition;
use crate::sql::{Sql, build_in_list, sql};
use crate::{Store, StoreError};

const SAMPLED_RUNS: usize = 200;
/// Each sampled definition requires decoding a prompt.
const SAMPLED_DEFINITIONS: usize = 16;

#[derive(Row, Deserialize)]
struct ToolRow {
    run: Id,
    id: Id,
    is_defined: bool,
    cost: Usd,
    results: Vec<ResultRow>,
    /// The arguments of each call, indexed by the call's position in the exchange.
    arguments: Vec<String>,
}

impl Store {
    pub async fn sample_tool_calls(
        &self,
        tool: &str,
        filter: &CostFilter,
    ) -> Result<ToolSample, StoreError> {
        let name = Sql::bind(tool);
        let condition = build_exchange_condition(filter, None);
        // Restricting the query to the hours in the rollup avoids a full scan for a rarely used
        // tool.
        let runs = |window: &Sql| {
            sql!(
                "SELECT DISTINCT run FROM exchange_summaries
                WHERE {window} AND {condition} AND has(bill.key, {name}) AND toStartOfHour(started_at) IN (
                    SELECT started_at FROM bill_rollup
                    WHERE NOT is_day AND tag = '' AND is_tool AND key = {name}
                ) ORDER BY run DESC LIMIT {SAMPLED_RUNS}",
                window,
                condition,
                name,
                SAMPLED_RUNS,
            )
        };
        let before = filter.until.map(Id::min_for_timestamp);
        let runs = self.select_from_newest_runs::<u128>(before, SAMPLED_RUNS, runs).await?;
        if runs.is_empty() {
            return Ok(ToolSample::default());
        }
        let rows = sql!(
            "WITH arrayFirst(line -> line.is_tool AND line.key = {name}, bill) AS own
            SELECT run, id, toBool(own.tokens.definition > 0), own.cost.result + own.cost.carried,
                arrayFilter(result -> result.tool = {name}, results),
                arrayMap(call -> toValidUTF8(leftUTF8(call.arguments, 120)), calls)
            FROM exchange_summaries FINAL WHERE run IN {runs} AND {condition} ORDER BY run, id",
            name,
            condition,
            runs = build_in_list(runs.iter().copied())
        );
        let mut rows = self.select::<ToolRow>(&rows).await?;
        let first_exchanges = rows.chunk_by(|a, b| a.run == b.run);
        let first_exchanges =
            first_exchanges.filter_map(|run| Some(run.iter().find(|row| row.is_defined)?.id));
        let first_exchanges: Vec<Id> = first_exchanges.collect();
        let arguments: HashMap<Id, Vec<String>> =
            rows.iter_mut().map(|row| (row.id, std::mem::take(&mut row.arguments))).collect();
        let input_costs = rows.into_iter().map(|ToolRow { run, id, cost, results, .. }| {
            ResultInputCost { run, exchange: id, cost, results }
        });
        let input_costs: Vec<ResultInputCost> = input_costs.collect();
        let mut calls: Vec<_> = input_costs
            .chunk_by(|a, b| a.run == b.run)
            .flat_map(CallCost::from_input_costs)
            .collect();
        for call in &mut calls {
            let caller_arguments = arguments.get(&call.result.caller);
            let call_arguments = caller_arguments.and_then(|arguments_by_position| {
                arguments_by_position.get(call.result.position as usize)
            });
            call.arguments = call_arguments.cloned().unwrap_or_default();
        }
        calls.sort_by_key(|call| Reverse((call.cost, call.result.tokens)));
        let versions = self.list_tool_versions(tool, &first_exchanges).await?;
        Ok(ToolSample { runs: runs.len(), is_partial: runs.len() == SAMPLED_RUNS, calls, versions })
    }

    async fn list_tool_versions(
        &self,
        tool: &str,
        exchanges: &[Id],
    ) -> Result<Vec<ToolVersion>, StoreError> {
        let stride = exchanges.len().div_ceil(SAMPLED_DEFINITIONS).max(1);
        let sampled: Vec<Id> =
            exchanges.iter().step_by(stride).chain(exchanges.last()).copied().collect();
        let steps = self.map_step_recordings(&sampled, |recording, _| recording).await?;
        let decode_version = |&exchange: &Id| {
            let recording = steps.get(&exchange)?;
            let items = recording.detect_dialect()?.0.decode_prompt(recording)?.items;
            items.into_iter().find_map(|item| match item.content {
                Content::Definition(definition) if definition.name == tool => {
                    Some(ToolVersion { exchange, definition })
                }
                _ => None,
            })
        };
        let mut versions: Vec<ToolVersion> = sampled.iter().filter_map(decode_version).collect();
        versions.dedup_by(|later, earlier| later.definition == earlier.definition);
        versions.reverse();
        Ok(versions)
    }
}
