//! Computes the rows that one exchange adds to each rollup table.
//!
//! The views `signed_spend`, `signed_bill` and `signed_findings` compute the same measures for
//! queries that cannot use a rollup.

use std::collections::BTreeSet;
use std::sync::Arc;

use blackreel_schemas::Id;
use blackreel_schemas::item::ToolOutcome;
use blackreel_schemas::rows::{
    BillLine, ExchangeKind, ExchangeOutcome, ExchangeRow, LatencySource, Metering, Pricing,
};
use foldhash::HashMap;

use super::dimensions::{Dimensions, format_tags};
use super::measures::{CountMap, Max, RollupMeasure, rollup_row};
use super::{RollupRow, RollupTable, Summable, WriterProgress};
use crate::sql::{Sql, sql};

/// An exchange whose bill line count times tag count exceeds this limit is rolled up under each tag
/// as one summary row with an empty `key`. A query for one tag's lines reads such exchanges from
/// the exchange rows.
pub(crate) const MAX_TAGGED_LINES: usize = 256;
/// A progress row's `tag` is this prefix followed by the writer id. A user's tag contains `=`.
const WRITER_TAG_PREFIX: &str = "#";

rollup_row! {
    SpendRollupRow {
        key { is_day: bool, tag: Arc<str>, started_at: u32, app: Arc<str>, model: Arc<str>, }
        measures {
            exchanges: i64, failed: i64, unpriced: i64, undecoded: i64, estimated: i64,
            cost: i64, estimated_cost: i64,
            input_tokens: i64, cache_read_tokens: i64, cache_write_tokens: i64, output_tokens: i64,
            latencies: CountMap<u16>,
            progress: Max<u128>,
        }
    }
}

rollup_row! {
    BillRollupRow {
        key {
            is_day: bool, tag: Arc<str>, started_at: u32, app: Arc<str>, model: Arc<str>,
            is_tool: bool, key: Arc<str>, server: Arc<str>,
        }
        measures {
            calls: i64, unpriced: i64, defining_requests: i64, defining_runs: i64,
            definition_tokens: i64, arguments_tokens: i64, result_tokens: i64, carried_tokens: i64,
            definition_cost: i64, arguments_cost: i64, result_cost: i64, carried_cost: i64,
            fees: i64, estimated_cost: i64,
            results: i64, failed: i64, succeeded: i64, result_bytes: i64,
            gap_latencies: i64, reported_latencies: i64,
            latencies: CountMap<u16>,
            progress: Max<u128>,
        }
    }
}

rollup_row! {
    FindingsRollupRow {
        key {
            tag: Arc<str>, started_at: u32, app: Arc<str>, model: Arc<str>,
            kind: Arc<str>, cause: Arc<str>,
        }
        measures { steps: i64, lost: i64, lost_micros: i64, progress: Max<u128>, }
    }
}

rollup_row! {
    /// The columns `mark` and `exit` come from `run_events`. A progress row's `run` is its writer.
    RunTotalsRow {
        key { run: Id, }
        measures {
            ended_at: Max<i64>,
            exchanges: i64, cost: i64, priced: i64, unpriced: i64, estimated: i64,
            input_tokens: i64, output_tokens: i64,
            tool_calls: i64, outstanding_calls: i64, failures: i64,
            last_error: Max<(Id, String)>,
            origin: Max<String>, launch: Max<Id>, forked_from: Max<Id>,
            name: Max<String>, app: Max<String>, title: Max<String>,
            models: BTreeSet<Arc<str>>, tools: BTreeSet<Arc<str>>, tags: BTreeSet<Arc<str>>,
            findings: CountMap<Arc<str>>,
            progress: Max<u128>,
        }
    }
}

/// The members of [`RollupRow`] for a table whose key has a `tag`.
macro_rules! impl_progress_methods {
    () => {
        fn from_progress(writer: u64, progress: WriterProgress) -> Self {
            let tag = format_writer_tag(writer).into();
            Self { tag, progress: Max(progress.into()), ..Self::default() }
        }

        fn get_progress(&self) -> Option<(u64, WriterProgress)> {
            let writer = self.tag.strip_prefix(WRITER_TAG_PREFIX)?.parse().ok()?;
            Some((writer, self.progress.0.into()))
        }
    };
}

impl RollupRow for SpendRollupRow {
    const TABLE: RollupTable = RollupTable::Spend;

    impl_progress_methods!();

    fn emit_rows(exchange: &ExchangeRow, emit: &mut impl FnMut(Self)) {
        let Some(Dimensions { periods, tags, app, model }) = Dimensions::new(exchange) else {
            return;
        };
        let is_timed = exchange.kind == ExchangeKind::Model;
        let row = Self {
            app,
            model,
            exchanges: 1,
            failed: (exchange.outcome == ExchangeOutcome::Failed).into(),
            unpriced: (exchange.pricing == Pricing::Unpriced).into(),
            undecoded: (exchange.kind == ExchangeKind::Undecoded).into(),
            estimated: is_estimated(exchange).into(),
            cost: exchange.cost.0,
            estimated_cost: if is_estimated(exchange) { exchange.cost.0 } else { 0 },
            input_tokens: exchange.input_tokens.cast_signed(),
            cache_read_tokens: exchange.cache_read_tokens.cast_signed(),
            cache_write_tokens: exchange.cache_write_tokens.cast_signed(),
            output_tokens: exchange.output_tokens.cast_signed(),
            latencies: CountMap::from_iter(
                is_timed.then(|| to_latency_bucket(exchange.duration_micros)),
            ),
            ..Self::default()
        };
        for tag in tags {
            for (is_day, started_at) in periods {
                emit(Self { is_day, tag: tag.clone(), started_at, ..row.clone() });
            }
        }
    }
}

impl RollupRow for BillRollupRow {
    const TABLE: RollupTable = RollupTable::Bill;

    impl_progress_methods!();

    fn emit_rows(exchange: &ExchangeRow, emit: &mut impl FnMut(Self)) {
        let Some(Dimensions { periods, tags, app, model }) = Dimensions::new(exchange) else {
            return;
        };
        let mut emit_for_tags = |tags: &[Arc<str>], row: &Self| {
            for tag in tags {
                for (is_day, started_at) in periods {
                    let (tag, app, model) = (tag.clone(), app.clone(), model.clone());
                    emit(Self { is_day, tag, started_at, app, model, ..row.clone() });
                }
            }
        };
        let is_summarized = exchange.bill.len() * exchange.tags.len() > MAX_TAGGED_LINES;
        let (line_tags, summary_tags) = tags.split_at(if is_summarized { 1 } else { tags.len() });
        let activity = Self::sum_activity_by_tool(exchange);
        let mut summary = Self::default();
        for line in &exchange.bill {
            let mut row = Self::from_line(exchange, line);
            if let Some(activity) = activity.get(line.key.as_str()).filter(|_| line.is_tool) {
                Summable::merge(&mut row, activity.clone());
            }
            emit_for_tags(line_tags, &row);
            Summable::merge(&mut summary, row);
        }
        emit_for_tags(summary_tags, &summary);
    }
}

impl BillRollupRow {
    fn from_line(exchange: &ExchangeRow, line: &BillLine) -> Self {
        let is_defined = line.tokens.definition > 0;
        Self {
            is_tool: line.is_tool,
            key: line.key.as_str().into(),
            server: line.server.as_str().into(),
            unpriced: (exchange.pricing == Pricing::Unpriced).into(),
            defining_requests: is_defined.into(),
            defining_runs: (is_defined && exchange.id == exchange.run).into(),
            definition_tokens: line.tokens.definition,
            arguments_tokens: line.tokens.arguments,
            result_tokens: line.tokens.result,
            carried_tokens: line.tokens.carried,
            definition_cost: line.cost.definition.0,
            arguments_cost: line.cost.arguments.0,
            result_cost: line.cost.result.0,
            carried_cost: line.cost.carried.0,
            fees: line.fees.0,
            estimated_cost: if is_estimated(exchange) { line.sum_cost().0 } else { 0 },
            ..Self::default()
        }
    }

    /// The measures that come from calls and results.
    fn sum_activity_by_tool(exchange: &ExchangeRow) -> HashMap<&str, Self> {
        let mut rows: HashMap<&str, Self> = HashMap::default();
        for call in &exchange.calls {
            rows.entry(&call.tool).or_default().calls += 1;
        }
        for result in &exchange.results {
            let row = rows.entry(&result.tool).or_default();
            row.results += 1;
            row.failed += i64::from(result.outcome == ToolOutcome::Failed);
            row.succeeded += i64::from(result.outcome == ToolOutcome::Succeeded);
            row.result_bytes.merge(result.bytes.cast_signed());
            row.gap_latencies += i64::from(result.latency_source == LatencySource::Gap);
            row.reported_latencies += i64::from(result.latency_source == LatencySource::Reported);
            if result.latency_source != LatencySource::Unknown {
                row.latencies.add(to_latency_bucket(result.latency_micros), 1);
            }
        }
        rows
    }
}

impl RollupRow for FindingsRollupRow {
    const TABLE: RollupTable = RollupTable::Findings;

    impl_progress_methods!();

    fn emit_rows(exchange: &ExchangeRow, emit: &mut impl FnMut(Self)) {
        let dimensions = exchange.findings.first().and_then(|_| Dimensions::new(exchange));
        let Some(Dimensions { periods: [(_, hour), _], tags, app, model }) = dimensions else {
            return;
        };
        for finding in &exchange.findings {
            let row = Self {
                started_at: hour,
                app: app.clone(),
                model: model.clone(),
                kind: finding.kind.name().into(),
                cause: finding.cause.as_str().into(),
                steps: 1,
                lost: finding.lost.0,
                lost_micros: finding.lost_micros.cast_signed(),
                ..Self::default()
            };
            tags.iter().for_each(|tag| emit(Self { tag: tag.clone(), ..row.clone() }));
        }
    }
}

impl RollupRow for RunTotalsRow {
    const TABLE: RollupTable = RollupTable::Runs;

    fn from_progress(writer: u64, progress: WriterProgress) -> Self {
        Self { run: u128::from(writer).into(), progress: Max(progress.into()), ..Self::default() }
    }

    fn get_progress(&self) -> Option<(u64, WriterProgress)> {
        Some((u64::try_from(u128::from(self.run)).ok()?, self.progress.0.into()))
    }

    fn emit_rows(exchange: &ExchangeRow, emit: &mut impl FnMut(Self)) {
        if exchange.run == Id::NONE {
            return;
        }
        let fails_run = exchange.outcome.is_run_failure(exchange.kind);
        let is_ok = exchange.outcome == ExchangeOutcome::Ok;
        let opened_calls = exchange.calls.iter().filter(|call| is_ok && !call.server).count();
        let closed_calls =
            exchange.results.iter().filter(|result| result.caller != exchange.id).count();
        let model = Some(exchange.model.as_str()).filter(|model| !model.is_empty());
        let title = (exchange.id == exchange.run).then(|| exchange.title.clone());
        let error = fails_run.then(|| (exchange.id, exchange.error.clone()));
        emit(Self {
            run: exchange.run,
            ended_at: Max(exchange.get_end_micros()),
            exchanges: 1,
            cost: exchange.cost.0,
            priced: (!matches!(exchange.pricing, Pricing::Free | Pricing::Unpriced)).into(),
            unpriced: exchange.has_unknown_cost().into(),
            estimated: is_estimated(exchange).into(),
            input_tokens: exchange.input_tokens.cast_signed(),
            output_tokens: exchange.output_tokens.cast_signed(),
            tool_calls: exchange.calls.len() as i64,
            outstanding_calls: opened_calls as i64 - closed_calls as i64,
            failures: i64::from(fails_run) - i64::from(exchange.recovers_failure),
            last_error: Max(error.unwrap_or_default()),
            origin: Max(exchange.origin.to_string()),
            launch: Max(exchange.launch),
            forked_from: Max(exchange.forked_from),
            name: Max(exchange.run_name.clone()),
            app: Max(exchange.app.clone()),
            title: Max(title.unwrap_or_default()),
            models: model.into_iter().map(Arc::from).collect(),
            tools: exchange.calls.iter().map(|call| call.tool.as_str().into()).collect(),
            tags: format_tags(exchange).collect(),
            findings: exchange.findings.iter().map(|finding| finding.kind.name().into()).collect(),
            progress: Max(0),
        });
    }
}

impl RollupTable {
    /// The SQL condition that selects the progress row of `writer`, or those of all writers.
    pub(crate) fn build_progress_condition(self, writer: Option<u64>) -> Sql {
        match (self, writer) {
            (Self::Runs, Some(writer)) => sql!("run = {writer}", writer),
            (Self::Runs, None) => sql!("run <= {max_writer}", max_writer = u64::MAX),
            (_, Some(writer)) => {
                sql!("tag = {tag}", tag = Sql::quote_literal(&format_writer_tag(writer)))
            }
            (_, None) => sql!(
                "(startsWith(tag, '{WRITER_TAG_PREFIX}') AND progress != 0)",
                WRITER_TAG_PREFIX
            ),
        }
    }
}

fn format_writer_tag(writer: u64) -> String {
    format!("{WRITER_TAG_PREFIX}{writer}")
}

fn is_estimated(exchange: &ExchangeRow) -> bool {
    exchange.metering == Metering::Estimated || exchange.pricing == Pricing::Approximate
}

/// Returns the latency bucket of `micros`. A bucket is 1% wide. Unlike a quantile state, a bucket's
/// count can be cancelled.
fn to_latency_bucket(micros: u64) -> u16 {
    (100.0 * (micros as f64).ln_1p()).round_ties_even() as u16
}
