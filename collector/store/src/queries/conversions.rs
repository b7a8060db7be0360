//! Builds report types from exchange rows.

use std::collections::{BTreeMap, HashMap};

use blackreel_protocol::item::parse_arguments;
use blackreel_protocol::redaction::credentials::remove_url_credentials;
use blackreel_schemas::Id;
use blackreel_schemas::report::{
    Exchange, ExchangeUsage, Finding, Run, RunSummary, ToolCallSummary, is_significant, to_millis,
    to_nonzero_millis, to_nonzero_usd,
};
use blackreel_schemas::rows::{
    CallRow, ExchangeRow, FindingRow, LatencySource, Metering, ResultRow,
};

pub(super) fn build_run(summary: RunSummary, rows: &[ExchangeRow]) -> Run {
    let mut results: HashMap<Id, Vec<&ResultRow>> = HashMap::new();
    for result in rows.iter().flat_map(|row| &row.results) {
        results.entry(result.caller).or_default().push(result);
    }
    let exchanges =
        rows.iter().map(|row| build_exchange(row, results.remove(&row.id).unwrap_or_default()));
    Run { summary, exchanges: exchanges.collect(), findings: build_run_findings(rows) }
}

/// `results` may include results of other exchanges' calls, which are ignored.
pub fn build_exchange<'a>(
    row: &ExchangeRow,
    results: impl IntoIterator<Item = &'a ResultRow>,
) -> Exchange {
    let matching_results = results.into_iter().filter(|result| result.caller == row.id);
    let results: BTreeMap<u32, &ResultRow> =
        matching_results.map(|result| (result.position, result)).collect();
    let tool_calls = row
        .calls
        .iter()
        .zip(0..)
        .map(|(call, position)| build_tool_call(call, results.get(&position).copied()));

    Exchange {
        id: row.id,
        run: row.run.to_option(),
        parent: row.parent.to_option(),
        link: row.link,
        retry_of: row.retry_of.to_option(),
        turn: row.turn,
        agent: to_non_empty(&row.agent),
        title: to_non_empty(&row.title),
        kind: row.kind,
        origin: row.origin,
        app: to_non_empty(&row.app),
        tags: row.tags.iter().cloned().collect(),
        upstream: row.upstream.clone(),
        provider: row.provider.clone(),
        answered_by: to_non_empty(&row.routed_provider),
        dialect: to_non_empty(&row.dialect),
        method: row.method.clone(),
        path: remove_url_credentials(&row.path),
        model: to_non_empty(&row.model),
        streamed: row.streamed,
        masked: row.masked,
        cut: row.is_truncated,
        status: (row.status != 0).then_some(row.status),
        outcome: row.outcome,
        stop_reason: to_non_empty(&row.stop_reason),
        error: to_non_empty(&remove_url_credentials(&row.error)),
        started_at: row.id.to_timestamp(),
        duration_ms: to_millis(row.duration_micros),
        first_token_ms: row.first_token_micros.map(to_millis),
        cost_usd: row.cost.to_known_cost(row.has_unknown_cost()),
        pricing: row.pricing,
        usage: (row.metering != Metering::None).then_some(ExchangeUsage {
            input_tokens: row.input_tokens,
            cache_read_tokens: row.cache_read_tokens,
            cache_write_tokens: row.cache_write_tokens,
            output_tokens: row.output_tokens,
            reasoning_tokens: row.reasoning_tokens,
            estimated: row.metering == Metering::Estimated,
        }),
        tool_calls: tool_calls.collect(),
        bill: row.bill.clone(),
    }
}

fn build_tool_call(call: &CallRow, result: Option<&ResultRow>) -> ToolCallSummary {
    let timed_result = result.filter(|result| result.latency_source != LatencySource::Unknown);
    ToolCallSummary {
        id: to_non_empty(&call.id),
        name: call.tool.clone(),
        arguments: parse_arguments(&call.arguments),
        server: call.server,
        outcome: result.map_or_default(|result| result.outcome),
        latency_ms: timed_result.map(|result| to_millis(result.latency_micros)),
        latency_source: timed_result.map(|result| result.latency_source),
        result_bytes: result.map(|result| result.bytes),
        result_tokens: result.map(|result| result.tokens),
    }
}

pub(super) fn build_finding(row: &FindingRow, run: Id, exchange: Id, step: usize) -> Finding {
    Finding {
        kind: row.kind,
        run,
        exchange,
        step,
        count: 1,
        cause: row.cause.clone(),
        message: row.message.clone(),
        evidence: to_non_empty(&remove_url_credentials(&row.evidence)),
        fix: row.fix.clone(),
        lost_usd: to_nonzero_usd(row.lost),
        lost_ms: to_nonzero_millis(row.lost_micros),
    }
}

/// Lists a run's findings in order. A persistent finding is listed once, at its first step.
fn build_run_findings(rows: &[ExchangeRow]) -> Vec<Finding> {
    let mut findings: Vec<Finding> = Vec::new();
    for (row, step) in rows.iter().zip(1..) {
        for finding_row in &row.findings {
            let occurrence = build_finding(finding_row, row.run, row.id, step);
            let is_same = |finding: &&mut Finding| {
                finding.kind == occurrence.kind && finding.cause == occurrence.cause
            };
            match findings.iter_mut().rfind(is_same).filter(|_| finding_row.kind.is_persistent()) {
                Some(first) => first.merge_occurrence(&occurrence),
                None => findings.push(occurrence),
            }
        }
    }
    let count_calls = |tool: &str| {
        rows.iter().flat_map(|row| &row.calls).filter(|call| call.tool == tool).count() as i64
    };
    findings.retain(|finding| {
        is_significant(finding.kind, finding.count, || count_calls(&finding.cause))
    });
    findings
}

fn to_non_empty(text: &str) -> Option<String> {
    (!text.is_empty()).then(|| text.to_owned())
}
