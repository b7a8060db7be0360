//! Matches tool results to their calls.

use blackreel_schemas::item::{Role, ToolOutcome};
use blackreel_schemas::rows::{LatencySource, ResultRow};
use blackreel_schemas::{Id, Recording};

use super::link_result::LinkResult;
use super::node::OutstandingCall;
use crate::decode::ParsedPayload;
use crate::decode::item_summary::{ItemKind, ItemSummary};

/// The header in which Claude Code reports the durations of the preceding tool calls, in
/// milliseconds: `Bash=742;Read=9`.
const DURATIONS_HEADER: &str = "x-claude-code-prev-tool-durations";

/// A tool result that is matched to its call. `row.tokens` is not set yet.
pub(crate) struct MatchedResult {
    pub row: ResultRow,
    /// The [`ItemSummary::hash`] of the result.
    pub item_hash: u64,
    /// The result is in the exchange's reply, not in its prompt.
    pub is_in_reply: bool,
}

/// Returns the results that first appear in this exchange: client-side results in the request, and
/// server-side results in the reply.
pub(crate) fn collect_new_results<A>(
    recording: &Recording,
    payload: &ParsedPayload,
    link_result: &LinkResult<A>,
) -> Vec<MatchedResult> {
    let mut results = Vec::new();
    if let Some(parent) = link_result.get_continued_parent().filter(|_| link_result.is_first_child)
    {
        let gap_micros = (recording.id.to_micros() - parent.ended_at).max(0).unsigned_abs();
        let mut durations = parse_reported_durations(recording);
        for (mut row, item_hash) in
            match_results(parent.id, parent.calls.clone(), payload.collect_new_items())
        {
            let duration_index = durations.iter().position(|(tool, _)| *tool == row.tool);
            (row.latency_micros, row.latency_source) = match duration_index {
                Some(index) => (durations.remove(index).1, LatencySource::Reported),
                None => (gap_micros, LatencySource::Gap),
            };
            results.push(MatchedResult { row, item_hash, is_in_reply: false });
        }
    }
    let server_calls = payload.reply.iter_calls().zip(0..).filter(|(call, _)| call.server);
    let server_calls = server_calls.map(|(call, position)| OutstandingCall {
        position,
        id: call.id.clone(),
        tool: call.name.clone(),
    });
    let server_results =
        match_results(recording.id, server_calls.collect(), &payload.reply_summaries);
    results.extend(server_results.map(|(row, item_hash)| MatchedResult {
        row,
        item_hash,
        is_in_reply: true,
    }));
    results
}

/// Yields the row and the item hash of each result in `summaries` that has an outstanding call.
fn match_results<'a>(
    caller: Id,
    mut outstanding_calls: Vec<OutstandingCall>,
    summaries: impl IntoIterator<Item = &'a ItemSummary>,
) -> impl Iterator<Item = (ResultRow, u64)> {
    let build_row = move |summary: &ItemSummary| {
        let ItemKind::Result { call_id, tool, outcome, byte_count } = &summary.kind else {
            return None;
        };
        let calls = outstanding_calls.iter().map(|call| (&*call.id, &*call.tool));
        let call = outstanding_calls.remove(find_call_index(calls, call_id, tool)?);
        let is_server_result = summary.role == Role::Assistant;
        let row = ResultRow {
            caller,
            position: call.position,
            tool: call.tool,
            outcome: if is_server_result && *outcome == ToolOutcome::Unknown {
                ToolOutcome::Succeeded
            } else {
                *outcome
            },
            bytes: *byte_count,
            ..ResultRow::default()
        };
        Some((row, summary.hash))
    };
    summaries.into_iter().filter_map(build_row)
}

/// Returns the index in `calls` (pairs of id and tool name) of the call that a result belongs to.
/// If the provider sends no ids, clients generate their own, so the match falls back to tool name
/// and order.
pub(crate) fn find_call_index<'a>(
    mut calls: impl Iterator<Item = (&'a str, &'a str)> + Clone,
    call_id: &str,
    tool: &str,
) -> Option<usize> {
    let matches_name = |(id, called_tool): (&str, &str)| {
        (id.is_empty() || call_id.is_empty()) && (tool.is_empty() || called_tool == tool)
    };
    let index_by_id = calls.clone().position(|(id, _)| !id.is_empty() && id == call_id);
    index_by_id.or_else(|| calls.position(matches_name))
}

fn parse_reported_durations(recording: &Recording) -> Vec<(String, u64)> {
    let entries = recording.request.get_header(DURATIONS_HEADER).unwrap_or_default().split(';');
    let pairs = entries.flat_map(|entry| url::form_urlencoded::parse(entry.trim().as_bytes()));
    pairs
        .filter_map(|(tool, millis)| {
            Some((tool.into_owned(), millis.parse::<u64>().ok()?.checked_mul(1000)?))
        })
        .collect()
}
