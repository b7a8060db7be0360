//! Checks for repeated and oversized tool results.

use blackreel_protocol::key_hasher::KeyHasher;
use blackreel_schemas::{FindingKind, Usd};

use super::check::{Check, Violation};
use super::state::{DetectedLoop, LoopState, OversizedResultHashes};
use super::step::{Impact, StepContext};
use crate::decode::item_summary::ItemKind;
use crate::tokens::slot::{TokenCategory, TokenSlot, sum_tokens};

const MIN_LOOP_REPETITIONS: u32 = 3;
/// The maximum length of a detectable cycle of calls.
const MAX_TRACKED_CALLS: usize = 8;
const MIN_OVERSIZED_TOKENS: u32 = 5000;
const SUGGESTED_LIMIT_TOKENS: u32 = 2000;

pub(super) fn compute_loop_state(step: &StepContext<'_>) -> LoopState {
    let call_hashes =
        step.payload.reply_summaries.iter().filter(|summary| summary.is_client_call());
    let call_hashes = call_hashes.filter_map(|summary| Some(summary.echo_hash?.to_u64())).collect();
    let mut loop_state = LoopState { call_hashes, ..LoopState::default() };
    let parent_in_turn = step.parent.filter(|parent| parent.turn == step.row.turn);
    let Some((parent, check_state)) = parent_in_turn.zip(step.parent_state) else {
        return loop_state;
    };
    let parent_state = &check_state.loop_state;
    let completed_calls =
        step.iter_new_results().enumerate().filter_map(|(result_index, result)| {
            let ItemKind::Result { call_id, .. } = &result.kind else { return None };
            let index_by_id =
                parent.calls.iter().position(|call| !call.id.is_empty() && call.id == **call_id);
            let call_index = index_by_id.unwrap_or(result_index);
            let key = KeyHasher(*parent_state.call_hashes.get(call_index)?)
                .add_u64s([result.content_hash])
                .0;
            let previous_entry = parent_state.repeat_counts.iter().find(|(entry, _)| *entry == key);
            let repeat_count = previous_entry.map_or(1, |(_, repeat_count)| repeat_count + 1);
            Some((key, DetectedLoop { call_index, result_hash: result.hash, repeat_count }))
        });
    let completed_calls: Vec<_> = completed_calls.collect();

    // An identical test failure after each new edit is progress, not a loop.
    let is_progress = completed_calls.iter().any(|(_, entry)| entry.repeat_count == 1);
    let other_counts = parent_state
        .repeat_counts
        .iter()
        .filter(|(key, _)| completed_calls.iter().all(|(call_key, _)| call_key != key));
    let repeat_counts = completed_calls
        .iter()
        .map(|(key, entry)| (*key, entry.repeat_count))
        .chain(other_counts.copied());
    let repeat_counts =
        repeat_counts.map(|(key, repeat_count)| (key, if is_progress { 1 } else { repeat_count }));
    loop_state.repeat_counts = repeat_counts.take(MAX_TRACKED_CALLS).collect();
    let mut candidates = completed_calls.into_iter().map(|(_, entry)| entry);
    loop_state.detected_loop =
        candidates.find(|entry| entry.repeat_count >= MIN_LOOP_REPETITIONS && !is_progress);
    loop_state
}

/// The same call repeatedly returns the same result.
pub(super) struct ToolLoop;

impl Check<LoopState> for ToolLoop {
    const KIND: FindingKind = FindingKind::ToolLoop;

    fn find_violations(
        step: &StepContext<'_>,
        loop_state: &LoopState,
    ) -> impl IntoIterator<Item = Violation> {
        let &DetectedLoop { call_index, result_hash, repeat_count } =
            loop_state.detected_loop.as_ref()?;
        let tool = &step.parent?.calls.get(call_index)?.tool;
        let call = step.parent_state?.loop_state.call_hashes.get(call_index);
        let call = step
            .payload
            .iter_history()
            .rfind(|summary| summary.echo_hash.map(|echo| echo.to_u64()) == call.copied());
        let call = call.and_then(|call| step.evidence.quote_prefix(call.hash));
        let result = step.evidence.quote_prefix(result_hash).map(|text| format!("→ {text}"));
        Some(Violation {
            cause: tool.clone(),
            message: format!(
                "The same call to `{tool}` returned the same result {repeat_count} times."
            ),
            evidence: call.into_iter().chain(result).collect::<Vec<_>>().join("\n"),
            fix: "Describe an alternative action in the result, and stop the agent when a call repeats.",
            impact: step.divide_impact(1),
        })
    }
}

pub(super) fn find_oversized_results(step: &StepContext<'_>) -> OversizedResultHashes {
    let prompt = step.context.get_prompt_slots();
    let prompt_tokens = sum_tokens(prompt);
    let inherited_hashes =
        step.parent_state.map_or(&[][..], |check_state| &check_state.oversized_results.0);
    let large_slots = prompt.iter().filter(|slot| slot.tokens >= MIN_OVERSIZED_TOKENS);
    // Images are excluded, because they cannot be truncated.
    let is_dominant = |slot: &TokenSlot| {
        slot.is_new && !slot.is_fallback_estimate && 2 * u64::from(slot.tokens) >= prompt_tokens
    };
    let results = large_slots.filter(|slot| matches!(slot.category, TokenCategory::Result(_)));
    let oversized_slots =
        results.filter(|slot| is_dominant(slot) || inherited_hashes.contains(&slot.hash));
    OversizedResultHashes(oversized_slots.map(|slot| slot.hash).collect())
}

/// A single tool result is at least half of the prompt. Reported at this step and at each later
/// step that carries the result.
pub(super) struct OversizedResult;

impl Check<OversizedResultHashes> for OversizedResult {
    const KIND: FindingKind = FindingKind::OversizedResult;

    fn find_violations(
        step: &StepContext<'_>,
        oversized_results: &OversizedResultHashes,
    ) -> impl IntoIterator<Item = Violation> {
        oversized_results.0.iter().filter_map(|&hash| {
            let slot = step.context.get_prompt_slots().iter().rfind(|slot| slot.hash == hash)?;
            let TokenCategory::Result(tool) = &slot.category else { return None };
            let line = step.row.bill.iter().find(|line| line.is_tool && line.key == **tool)?;
            let (cost, tokens) = match slot.is_new {
                true => (line.cost.result, line.tokens.result),
                false => (line.cost.carried, line.tokens.carried),
            };
            let excess_fraction = f64::from(slot.tokens - SUGGESTED_LIMIT_TOKENS) / tokens.max(1) as f64;
            Some(Violation {
                cause: tool.to_string(),
                message: format!(
                    "A result of `{tool}` takes {} tokens, {}% of the prompt. The loss is what a \
                    cap of {SUGGESTED_LIMIT_TOKENS} would have saved.",
                    slot.tokens,
                    100 * u64::from(slot.tokens) / step.row.input_tokens.max(1),
                ),
                evidence: step.evidence.quote_prefix(hash).unwrap_or_default(),
                fix: "Cap the result: filter or page it, and return only the fields that the model needs.",
                impact: Impact { dollars: Usd::from_dollars(cost.to_dollars() * excess_fraction), micros: 0 },
            })
        })
    }
}
