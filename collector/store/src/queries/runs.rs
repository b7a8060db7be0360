//! Reads runs. A run's outcome is computed at query time, because it depends on the current time.

use blackreel_protocol::redaction::credentials::remove_url_credentials;
use blackreel_schemas::recording::Origin;
use blackreel_schemas::report::{Run, RunFilter, RunOutcome, RunSummary};
use blackreel_schemas::{Id, Tag, Usd};
use clickhouse::{Row, RowOwned, RowRead};
use serde::Deserialize;

use super::conversions::build_run;
use crate::sql::{Sql, build_in_list, sql};
use crate::{RunTarget, Store, StoreError};

pub(super) const DEFAULT_LIMIT: u32 = 50;
/// The SQL expression for the outcome of a `run_totals` row, as in the view `runs`. A tool call
/// without a result counts as outstanding for five minutes.
const RUN_OUTCOME: &str = "
    multiIf(
        mark.1 != 0, if(mark.2, 'failed', 'ok'),
        failures > 0 OR exit.2, 'failed',
        outstanding_calls > 0 AND exit.1 = 0
            AND ended_at > toUnixTimestamp64Micro(now64(6) - INTERVAL 5 MINUTE), 'open',
        'ok'
    )";
/// The failure reason of a `run_totals` row, given its `outcome`.
const RUN_REASON: &str =
    "multiIf(outcome != 'failed', '', mark.1 != 0, mark.3, failures > 0, last_error.2, exit.3)";
/// True where [`RUN_OUTCOME`] is `failed`.
pub(crate) const HAS_FAILED: &str = "if(mark.1 != 0, mark.2, failures > 0 OR exit.2)";

#[derive(Row, Deserialize)]
struct RunSummaryRow {
    run: Id,
    outcome: RunOutcome,
    reason: String,
    ended_at: i64,
    exchanges: i64,
    cost: Usd,
    priced: i64,
    unpriced: i64,
    estimated: i64,
    input_tokens: i64,
    output_tokens: i64,
    tool_calls: i64,
    origin: Origin,
    launch: Id,
    forked_from: Id,
    name: String,
    app: String,
    title: String,
    models: Vec<String>,
    tools: Vec<String>,
    tags: Vec<String>,
    finding_kinds: Vec<String>,
}

impl Store {
    /// Returns the runs that match `filter`, newest first.
    pub async fn list_runs(&self, filter: &RunFilter) -> Result<Vec<RunSummary>, StoreError> {
        let mut conditions = build_run_conditions(filter);
        if let Some(launch) = filter.launch {
            let runs = self.list_launch_runs(launch).await?;
            conditions.push(sql!(
                "run IN {runs}",
                runs = build_in_list(runs.into_iter().chain([Id::NONE]))
            ));
        }
        let limit = filter.limit.unwrap_or(DEFAULT_LIMIT);
        let before = filter.until.map(Id::min_for_timestamp).into_iter().chain(filter.before).min();
        self.query_newest_summaries(&conditions, before, limit).await
    }

    pub(super) async fn query_newest_summaries(
        &self,
        conditions: &[Sql],
        before: Option<Id>,
        limit: u32,
    ) -> Result<Vec<RunSummary>, StoreError> {
        let sql = |window: &Sql| {
            build_summary_query(&[conditions, std::slice::from_ref(window)].concat(), limit)
        };
        let rows =
            self.select_from_newest_runs::<RunSummaryRow>(before, limit as usize, sql).await?;
        Ok(rows.into_iter().map(RunSummary::from).collect())
    }

    /// Queries increasingly large windows of the runs before `before` until `requested_count` rows
    /// match, because ClickHouse would scan the entire table to return its last rows. `sql` builds
    /// the query from a window's condition.
    pub(super) async fn select_from_newest_runs<T: RowOwned + RowRead>(
        &self,
        before: Option<Id>,
        requested_count: usize,
        sql: impl Fn(&Sql) -> Sql,
    ) -> Result<Vec<T>, StoreError> {
        // A smaller window would not be faster to read.
        let unit = requested_count.max(DEFAULT_LIMIT as usize);
        let mut width = 4 * unit;
        while width <= 2000 * unit {
            let Some(window) = self.find_window_condition(before, width).await? else { break };
            let rows = self.select(&sql(&window)).await?;
            if rows.len() >= requested_count {
                return Ok(rows);
            }
            // Twice the window size that the current match rate predicts.
            width *= (2 * requested_count).checked_div(rows.len()).unwrap_or(usize::MAX).min(20);
        }
        self.select(&sql(&sql!("true"))).await
    }

    /// A condition that selects about the newest `count` runs, or `None` if there are at most
    /// `count`.
    pub(super) async fn find_window_condition(
        &self,
        before: Option<Id>,
        count: usize,
    ) -> Result<Option<Sql>, StoreError> {
        let before = before.unwrap_or(Id::from(u128::MAX));
        let sql = sql!(
            "SELECT run FROM run_totals WHERE run < {before} ORDER BY run DESC LIMIT 1 OFFSET {count}",
            before,
            count
        );
        Ok(self
            .select::<u128>(&sql)
            .await?
            .pop()
            .map(|run| sql!("run >= {run}", run = Id::from(run))))
    }

    pub async fn get_run(&self, run: Id) -> Result<Run, StoreError> {
        let condition = [RunTarget::Run(run).to_sql_condition()];
        let (mut summaries, rows) = tokio::try_join!(
            self.query_summaries(&condition, 1),
            self.select_rows_where(&condition[0])
        )?;
        let summary = summaries
            .pop()
            .ok_or_else(|| StoreError::NotFound(format!("run {run} was not found in the store")))?;
        Ok(build_run(summary, &rows))
    }

    pub(super) async fn query_summaries(
        &self,
        conditions: &[Sql],
        limit: u32,
    ) -> Result<Vec<RunSummary>, StoreError> {
        let rows = self.select::<RunSummaryRow>(&build_summary_query(conditions, limit)).await?;
        Ok(rows.into_iter().map(RunSummary::from).collect())
    }
}

fn build_summary_query(conditions: &[Sql], limit: u32) -> Sql {
    let conditions =
        Sql::join("", conditions.iter().map(|condition| sql!(" AND {condition}", condition)));
    sql!(
        "SELECT
            run,
            {RUN_OUTCOME} AS outcome,
            {RUN_REASON},
            ended_at, exchanges, cost, priced, unpriced, estimated,
            input_tokens, output_tokens, tool_calls, origin, launch, forked_from, name, app, title,
            arraySort(models), arraySort(tools), arraySort(tags),
            arrayFilter((kind, count) -> count > (kind = 'weak_definition'), findings.1, findings.2) AS finding_kinds
        FROM run_totals FINAL
        WHERE exchanges > 0{conditions}
        ORDER BY run DESC LIMIT {limit}",
        RUN_OUTCOME,
        RUN_REASON,
        conditions,
        limit,
    )
}

pub(super) fn build_run_conditions(filter: &RunFilter) -> Vec<Sql> {
    let mut conditions = Vec::new();
    conditions.extend(
        filter.since.map(|since| sql!("run >= {since}", since = Id::min_for_timestamp(since))),
    );
    let until = filter.until.map(Id::min_for_timestamp).into_iter().chain(filter.before);
    conditions.extend(until.map(|until| sql!("run < {until}", until)));
    conditions.extend(
        filter.outcome.map(|outcome| sql!("outcome = '{outcome}'", outcome = outcome.name())),
    );
    conditions.extend(filter.min_cost.map(|cost| sql!("cost >= {cost}", cost = cost.0)));
    conditions.extend(filter.app.as_ref().map(|app| sql!("app = {app}", app = Sql::bind(app))));
    let lists =
        [("models", &filter.model), ("tools", &filter.tool), ("finding_kinds", &filter.finding)];
    let required_members =
        lists.into_iter().filter_map(|(list, member)| Some((list, member.as_ref()?)));
    let tags: Vec<String> = filter.tags.iter().map(ToString::to_string).collect();
    for (list, member) in required_members.chain(tags.iter().map(|tag| ("tags", tag))) {
        conditions.push(sql!("has({list}, {member})", list, member = Sql::bind(member)));
    }
    conditions
}

impl From<RunSummaryRow> for RunSummary {
    fn from(totals: RunSummaryRow) -> Self {
        let text = |text: String| Some(text).filter(|text| !text.is_empty());
        let tags = totals.tags.iter().filter_map(|tag| tag.parse::<Tag>().ok());

        Self {
            id: totals.run,
            outcome: totals.outcome,
            reason: text(remove_url_credentials(&totals.reason)),
            started_at: totals.run.to_timestamp(),
            duration_ms: (totals.ended_at - totals.run.to_micros()) as f64 / 1e3,
            exchange_count: totals.exchanges,
            cost_usd: totals.cost.to_known_cost(totals.unpriced > 0 && totals.priced == 0),
            unpriced_exchanges: totals.unpriced,
            estimated_exchanges: totals.estimated,
            input_tokens: totals.input_tokens,
            output_tokens: totals.output_tokens,
            tool_call_count: totals.tool_calls,
            origin: totals.origin,
            launch: totals.launch.to_option(),
            forked_from: totals.forked_from.to_option(),
            name: text(totals.name),
            app: text(totals.app),
            title: text(totals.title),
            tags: tags.map(Into::into).collect(),
            models: totals.models,
            tools: totals.tools,
            finding_kinds: totals.finding_kinds,
        }
    }
}
