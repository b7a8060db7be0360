//! Checks for unmatched or misordered tool calls and results in a request.

use blackreel_schemas::FindingKind;
use blackreel_schemas::item::Role;

use super::check::{Check, Violation};
use super::step::StepContext;
use crate::decode::item_summary::ItemKind;
use crate::linking::tool_results::find_call_index;
use crate::tokens::slot::UNKNOWN_TOOL;

/// The pairing errors in a request's history. If the provider accepted the request, only errors
/// since the last reply are included, because earlier errors were already reported.
#[derive(Default)]
pub(super) struct PairingErrors<'a> {
    calls_without_results: Vec<ToolHistoryEntry<'a>>,
    orphan_results: Vec<ToolHistoryEntry<'a>>,
    /// The first result that follows other content in its turn, and the hash of that content.
    misordered_result: Option<(ToolHistoryEntry<'a>, u64)>,
}

/// A tool call or tool result in the request's history.
#[derive(Clone, Copy)]
struct ToolHistoryEntry<'a> {
    id: &'a str,
    tool: &'a str,
    /// The item's index in the history.
    position: usize,
}

impl<'a> PairingErrors<'a> {
    pub fn from_step(step: &StepContext<'a>) -> Self {
        let (payload, options) = (step.payload, &step.payload.options);
        // An app can add items to a conversation through separate API calls, which OpenAI
        // validates.
        if !options.conversation.is_empty() && !step.is_rejected() {
            return Self::default();
        }
        let is_continuation = options.is_continuation();
        let stored_calls =
            step.parent.filter(|_| is_continuation).into_iter().flat_map(|parent| &parent.calls);
        let mut outstanding_calls: Vec<_> = stored_calls
            .map(|call| ToolHistoryEntry { id: &call.id, tool: &call.tool, position: 0 })
            .collect();
        // A call may be stored by the provider, or replaced by an item reference.
        let mut may_have_stored_calls = is_continuation && step.parent.is_none();

        let mut errors = Self::default();
        let (mut current_role, mut last_reply_start, mut preceding_hash) = (Role::User, 0, None);
        for (position, summary) in payload.iter_history().enumerate() {
            if summary.role == Role::Assistant && current_role == Role::User {
                (last_reply_start, preceding_hash) = (position, None);
            }
            current_role = if summary.role == Role::System { current_role } else { summary.role };
            match (&summary.kind, summary.role) {
                (ItemKind::Call { id, tool }, _) if summary.is_client_call() => {
                    // Some apps resend a call that the provider also stores.
                    outstanding_calls
                        .retain(|call| id.is_empty() || call.id != &**id || call.position > 0);
                    outstanding_calls.push(ToolHistoryEntry { id, tool, position });
                }
                (ItemKind::Result { call_id, tool, .. }, Role::User) => {
                    let result = ToolHistoryEntry { id: call_id, tool, position };
                    let calls = outstanding_calls.iter().map(|call| (call.id, call.tool));
                    match find_call_index(calls, call_id, tool)
                        .map(|index| outstanding_calls.remove(index))
                    {
                        Some(call) => {
                            let misordered_result = preceding_hash
                                .map(|hash| (ToolHistoryEntry { position, ..call }, hash));
                            errors.misordered_result =
                                misordered_result.or(errors.misordered_result);
                        }
                        None if may_have_stored_calls => {}
                        None => errors.orphan_results.push(result),
                    }
                }
                (ItemKind::Other, Role::Assistant) => may_have_stored_calls = true,
                (_, Role::User) => preceding_hash = preceding_hash.or(Some(summary.hash)),
                _ => {}
            }
        }
        errors.calls_without_results = outstanding_calls;
        if !step.is_rejected() {
            let is_new = |entry: &ToolHistoryEntry<'_>| entry.position >= last_reply_start;
            errors.calls_without_results.retain(|call| is_new(call) && current_role == Role::User);
            errors.orphan_results.retain(is_new);
            errors.misordered_result.take_if(|(result, _)| !is_new(result));
        }
        errors
    }
}

impl ToolHistoryEntry<'_> {
    fn format_id(&self, label: &str) -> Option<String> {
        (!self.id.is_empty())
            .then(|| format!("{label}: {}", super::evidence::truncate_to_prefix(self.id)))
    }
}

/// The history has a call, but not its result.
pub(super) struct MissingToolResult;

impl Check<PairingErrors<'_>> for MissingToolResult {
    const KIND: FindingKind = FindingKind::MissingToolResult;

    fn find_violations(
        step: &StepContext<'_>,
        errors: &PairingErrors<'_>,
    ) -> impl IntoIterator<Item = Violation> {
        errors.calls_without_results.iter().map(|call| Violation {
            cause: call.tool.to_owned(),
            message: format!(
                "The request goes on from a call to `{}` without its result.",
                call.tool
            ),
            evidence: step.format_evidence(call.format_id("Unanswered call")),
            fix: "Send a result for every call of a reply, with an error as the result if need be.",
            impact: step.divide_impact_if_rejected(errors.calls_without_results.len()),
        })
    }
}

/// The history has a result, but not its call.
pub(super) struct OrphanToolResult;

impl Check<PairingErrors<'_>> for OrphanToolResult {
    const KIND: FindingKind = FindingKind::OrphanToolResult;

    fn find_violations(
        step: &StepContext<'_>,
        errors: &PairingErrors<'_>,
    ) -> impl IntoIterator<Item = Violation> {
        errors.orphan_results.iter().map(|result| {
            let mut removed_call = step.parent.into_iter().flat_map(|parent| &parent.calls);
            let removed_call = removed_call.find(|call| call.id == result.id).map(|call| &*call.tool);
            let result_tool = Some(result.tool).filter(|tool| !tool.is_empty());
            Violation {
                cause: result_tool.or(removed_call).unwrap_or(UNKNOWN_TOOL).to_owned(),
                message: "The request has a result that matches no outstanding call.".to_owned(),
                evidence: step.format_evidence(result.format_id("Result for")),
                fix: "Keep each call in the history with its one result, and trim them only together.",
                impact: step.divide_impact_if_rejected(errors.orphan_results.len()),
            }
        })
    }
}

/// Anthropic requires a turn's tool results to precede its text.
pub(super) struct ToolResultNotFirst;

impl Check<PairingErrors<'_>> for ToolResultNotFirst {
    const KIND: FindingKind = FindingKind::ToolResultNotFirst;

    fn find_violations(
        step: &StepContext<'_>,
        errors: &PairingErrors<'_>,
    ) -> impl IntoIterator<Item = Violation> {
        let is_order_required = step.row.dialect == "anthropic" || step.is_claude();
        errors.misordered_result.filter(|_| is_order_required).map(|(result, preceding_hash)| {
            Violation {
                cause: result.tool.to_owned(),
                message: format!(
                    "Other content precedes the result of `{}` in its turn.",
                    result.tool
                ),
                evidence: step.format_evidence(step.evidence.quote_prefix(preceding_hash)),
                fix: "Put all `tool_result` blocks first in the message, and any text after them.",
                impact: step.divide_impact_if_rejected(1),
            }
        })
    }
}
