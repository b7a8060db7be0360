//! Builds the row columns that are computed from the recording, its payload and its links.

use blackreel_protocol::dialect::{Operation, Reply, is_stream};
use blackreel_schemas::item::ToolCallItem;
use blackreel_schemas::recording::Termination;
use blackreel_schemas::rows::{
    CallRow, ExchangeKind, ExchangeOutcome, ExchangeRow, LinkMethod, ResultRow,
};
use blackreel_schemas::{Id, Recording};

use super::node_state::NodeState;
use crate::decode::item_summary::ItemKind;
use crate::decode::{DecodedExchange, ParsedPayload};
use crate::linking::keys::LinkKeys;
use crate::linking::link_result::LinkResult;
use crate::linking::tool_results::MatchedResult;
use crate::prices::Prices;
use crate::tokens::context::TokenContext;

/// Builds a row without token counts, bill, results, findings and `context`. Moves `provided_keys`
/// out of `link_keys`.
pub(crate) fn build_row(
    exchange: &DecodedExchange,
    link_keys: &mut LinkKeys,
    link_result: &LinkResult<NodeState>,
    prices: &Prices,
) -> ExchangeRow {
    let recording = &exchange.recording;
    let kind = classify_exchange(exchange, link_result);
    let payload = exchange.get_billable_payload(kind);
    let (outcome, error) = determine_outcome(recording, payload.map(|payload| &payload.reply));
    // A warm-up that precedes its run belongs to no run, so it is not stored as the parent.
    let parent = link_result.parent.as_deref().filter(|parent| parent.run != Id::NONE);
    let turn =
        compute_turn(payload.filter(|_| kind == ExchangeKind::Model), link_keys, link_result);
    let mut row = ExchangeRow {
        sign: 1,
        kind,
        run: link_result
            .run
            .or(matches!(kind, ExchangeKind::Model | ExchangeKind::Undecoded)
                .then_some(recording.id))
            .unwrap_or(Id::NONE),
        parent: parent.map_or(Id::NONE, |parent| parent.id),
        link: link_result.link,
        retry_of: link_result.retry_of.as_ref().map_or(Id::NONE, |attempt| attempt.id),
        recovers_failure: is_recovery(link_result, turn),
        turn,
        agent: resolve_agent_name(kind, link_keys, link_result),
        provider: prices.resolve_provider(&recording.upstream),
        outcome,
        error,
        anchors: std::mem::take(&mut link_keys.provided_keys),
        ..build_base_row(recording)
    };
    if outcome != ExchangeOutcome::Ok {
        row.anchors.push(link_keys.attempt_key);
    }
    if let Some(payload) = payload {
        set_model_fields(&mut row, recording, payload);
    } else if exchange.get_warm_up_payload().is_some() && row.run == Id::NONE {
        // Before a run's first request, no turn has begun.
        row.turn = 0;
    }
    row
}

/// Returns the row of each of `results`, with its token count from `context`.
pub(crate) fn build_result_rows(
    results: Vec<MatchedResult>,
    context: &TokenContext,
) -> Vec<ResultRow> {
    let build_result_row = |MatchedResult { row, item_hash, is_in_reply }| {
        let slots =
            if is_in_reply { context.get_reply_slots() } else { context.get_prompt_slots() };
        let slot = slots.iter().rfind(|slot| slot.hash == item_hash);
        ResultRow { tokens: slot.map_or(0, |slot| slot.tokens.into()), ..row }
    };
    results.into_iter().map(build_result_row).collect()
}

pub(super) fn build_base_row(recording: &Recording) -> ExchangeRow {
    let labels = recording.labels.clone();
    ExchangeRow {
        id: recording.id,
        started_at: recording.id.to_micros(),
        origin: recording.origin(),
        launch: labels.launch,
        forked_from: labels.forked_from,
        run_name: labels.run_name,
        app: labels.app,
        tags: labels.tags.into_iter().collect(),
        upstream: recording.upstream.name.clone(),
        method: recording.method.clone(),
        path: recording.path().to_owned(),
        masked: recording.masked,
        is_truncated: recording.request.is_truncated || recording.response.is_truncated,
        status: recording.status as u16,
        duration_micros: recording.duration_micros,
        ..ExchangeRow::default()
    }
}

fn set_model_fields(row: &mut ExchangeRow, recording: &Recording, payload: &ParsedPayload) {
    let ParsedPayload { dialect, options, reply, .. } = payload;
    row.dialect = dialect.name().to_owned();
    row.model.clone_from(if reply.model.is_empty() { &options.model } else { &reply.model });
    row.routed_provider.clone_from(&reply.provider);
    row.streamed = options.stream;
    row.stop_reason.clone_from(&reply.stop_reason);
    row.first_token_micros =
        reply.first_token_end.and_then(|end| recording.find_arrival_micros(end));
    let to_call_row = |call: &ToolCallItem| CallRow {
        id: call.id.clone(),
        tool: call.name.clone(),
        arguments: call.arguments.clone(),
        server: call.server,
    };
    row.calls = reply.iter_calls().map(to_call_row).collect();
    // Agents insert reminder tags before the user's message, so text that starts with `<` has lower
    // priority.
    let prefixes =
        payload.collect_new_items().into_iter().filter_map(|summary| match &summary.kind {
            ItemKind::Text { prefix } if !prefix.is_empty() => Some(&**prefix),
            _ => None,
        });
    row.title =
        prefixes.max_by_key(|prefix| !prefix.starts_with('<')).unwrap_or_default().to_owned();
}

fn classify_exchange(
    exchange: &DecodedExchange,
    link_result: &LinkResult<NodeState>,
) -> ExchangeKind {
    let DecodedExchange { recording, payload, .. } = exchange;
    let Some(ParsedPayload { operation, options, reply, .. }) = payload else {
        return match &exchange.mcp {
            Some(request) if request.get_tool_name().is_some() => ExchangeKind::Tool,
            Some(_) => ExchangeKind::Side,
            None if link_result.link == LinkMethod::Inferred => ExchangeKind::Tool,
            None => ExchangeKind::Undecoded,
        };
    };
    let is_complete =
        recording.ending() == Termination::Complete && !recording.response.body.is_empty();
    // Only the first poll that returns the finished reply is a model exchange.
    let is_first_finished_poll = || {
        reply.finished
            && link_result.get_continued_parent().is_none_or(|parent| parent.state.is_queued)
    };
    match operation {
        Operation::Side => ExchangeKind::Side,
        _ if options.warm_up => ExchangeKind::Side,
        _ if is_complete && *reply == Reply::default() && !is_stream(&recording.response.body) => {
            ExchangeKind::Undecoded
        }
        Operation::Retrieve if !is_first_finished_poll() => ExchangeKind::Side,
        Operation::Generate | Operation::Retrieve => ExchangeKind::Model,
        Operation::Embed => ExchangeKind::Embedding,
    }
}

/// Success requires the dialect's terminal event; status 200 is not sufficient.
pub(super) fn determine_outcome(
    recording: &Recording,
    reply: Option<&Reply>,
) -> (ExchangeOutcome, String) {
    let error = reply.and_then(|reply| reply.error.as_ref());
    let is_finished = reply.is_some_and(|reply| reply.finished || reply.queued);
    let to_failure = |message: &str| (ExchangeOutcome::Failed, message.to_owned());
    match (recording.ending(), error) {
        (Termination::UpstreamUnreachable, _) => to_failure(&recording.failure),
        (_, Some(error)) if error.kind.is_empty() && !error.message.is_empty() => {
            to_failure(&error.message)
        }
        (_, Some(error)) if !error.message.is_empty() => {
            to_failure(&format!("{}: {}", error.kind, error.message))
        }
        _ if recording.status >= 400 || error.is_some() => {
            to_failure(&format!("status {}", recording.status))
        }
        _ if is_finished => (ExchangeOutcome::Ok, String::new()),
        (Termination::ClientDisconnected, _) => (
            ExchangeOutcome::Cancelled,
            "the app disconnected before the reply was complete".to_owned(),
        ),
        (Termination::UpstreamAborted, _) => {
            to_failure(&format!("the response was truncated: {}", recording.failure))
        }
        (Termination::Complete, _) if reply.is_some() && !recording.response.is_truncated => {
            to_failure("the response ended without its final event")
        }
        (Termination::Complete, _) => (ExchangeOutcome::Ok, String::new()),
    }
}

/// Whether the exchange recovers from a failure in the same `turn`: by retrying it, or by
/// continuing from its partial reply.
fn is_recovery(link_result: &LinkResult<NodeState>, turn: u32) -> bool {
    let continued_parent = link_result
        .get_continued_parent()
        .filter(|parent| link_result.is_first_child && parent.turn == turn);
    link_result.retry_of.as_deref().or(continued_parent).is_some_and(|node| node.is_run_failure())
}

/// Returns the turn number. Each user message starts a new turn.
fn compute_turn(
    payload: Option<&ParsedPayload>,
    link_keys: &LinkKeys,
    link_result: &LinkResult<NodeState>,
) -> u32 {
    let new_items = payload.map_or_default(ParsedPayload::collect_new_items);
    let is_user_message = new_items.iter().any(|summary| summary.is_user_text())
        && !new_items.iter().any(|summary| summary.is_client_result());
    let is_main_agent = link_keys.agent.is_empty() && link_result.link != LinkMethod::Inferred;
    match (
        &link_result.retry_of,
        link_result.parent.as_ref().or(link_result.latest_in_group.as_ref()),
    ) {
        (Some(attempt), _) => attempt.turn,
        (None, Some(predecessor)) => {
            let is_same_agent = link_result.parent.is_none() || predecessor.agent.is_empty();
            predecessor.turn + u32::from(is_user_message && is_main_agent && is_same_agent)
        }
        (None, None) => 1,
    }
}

/// A sub-agent without an agent header gets the name of the tool that started it.
fn resolve_agent_name(
    kind: ExchangeKind,
    link_keys: &LinkKeys,
    link_result: &LinkResult<NodeState>,
) -> String {
    let header_name = Some(&link_keys.agent).filter(|agent| !agent.is_empty());
    let tool_name = link_result.spawning_tool.as_ref().filter(|_| kind == ExchangeKind::Model);
    let parent_name = link_result.parent.as_ref().map(|parent| &parent.agent);
    header_name.or(tool_name).or(parent_name).cloned().unwrap_or_default()
}
