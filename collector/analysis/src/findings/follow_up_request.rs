//! Checks for content that a follow-up request must resend but omits or alters.

use blackreel_schemas::FindingKind;

use super::check::{Check, Violation};
use super::state::SignedThinking;
use super::step::StepContext;
use crate::decode::item_summary::{ItemKind, ItemSummary};
use crate::tokens::slot::TokenCategory;

pub(super) fn collect_signed_thinking(step: &StepContext<'_>) -> SignedThinking {
    let reply = &step.payload.reply_summaries;
    let signed_blocks =
        reply.iter().filter(|summary| is_thinking(summary) && summary.anchor.is_some());
    let signed_blocks = signed_blocks.filter(|_| reply.iter().any(ItemSummary::is_client_call));
    SignedThinking(signed_blocks.map(|summary| (summary.hash, summary.content_hash)).collect())
}

/// A thinking block was not resent unchanged.
pub(super) struct ThinkingAltered;

impl ThinkingAltered {
    /// Describes how the request altered the thinking blocks that preceded the last tool calls.
    /// Returns `None` if no alteration is detected.
    fn describe_thinking_change(step: &StepContext<'_>) -> Option<&'static str> {
        // A signature is valid only for the model that produced it.
        step.parent.filter(|parent| step.is_rejected() || parent.model == step.row.model)?;
        let original_blocks = &step.parent_state?.thinking.0;
        let items_from_reply =
            step.payload.iter_history().rev().skip_while(|item| !item.is_from_assistant());
        let reply = items_from_reply.take_while(|summary| summary.is_from_assistant());
        let has_calls = reply.clone().any(ItemSummary::is_client_call);
        if original_blocks.is_empty() || !has_calls || step.iter_new_results().next().is_none() {
            return None;
        }
        let resent_blocks: Vec<_> = reply.filter(|summary| is_thinking(summary)).collect();
        // In OpenAI's formats the readable text is only a copy, which apps need not resend.
        let needs_text = step.is_claude() && !step.row.dialect.starts_with("openai");
        original_blocks.iter().find_map(|&(hash, content_hash)| {
            match resent_blocks.iter().find(|summary| summary.hash == hash) {
                Some(resent_block) => (resent_block.content_hash != content_hash && needs_text)
                    .then_some("was resent with different text"),
                None if resent_blocks.len() < original_blocks.len() => Some("was omitted"),
                None => Some("was resent with a different or missing signature"),
            }
        })
    }
}

impl Check<()> for ThinkingAltered {
    const KIND: FindingKind = FindingKind::ThinkingAltered;

    fn find_violations(step: &StepContext<'_>, (): &()) -> impl IntoIterator<Item = Violation> {
        // Claude requires its thinking blocks to be resent. Other models are checked only if the
        // provider's error mentions thinking.
        let is_thinking_error = || step.is_rejected_with(&["thinking", "thought", "reasoning"]);
        let change = (step.is_claude() || is_thinking_error())
            .then(|| Self::describe_thinking_change(step))
            .flatten();
        let is_history_error =
            || is_thinking_error() && step.is_rejected_with(&["signature", "cannot be modified"]);
        let message = match change {
            Some(change) => format!("The thinking that led to the last calls {change}."),
            None if is_history_error() => {
                "The provider rejects thinking in the history.".to_owned()
            }
            None => return None,
        };
        Some(Violation {
            cause: step.row.model.clone(),
            message,
            evidence: step.format_evidence(
                step.parent.map(|parent| format!("Returned in exchange {}", parent.id)),
            ),
            fix: "Append the reply's blocks to the history unchanged, signatures included.",
            impact: step.divide_impact_if_rejected(1),
        })
    }
}

/// A follow-up request declares no tools, although its history contains tool calls.
pub(super) struct ToolsDropped;

impl Check<()> for ToolsDropped {
    const KIND: FindingKind = FindingKind::ToolsDropped;

    fn find_violations(step: &StepContext<'_>, (): &()) -> impl IntoIterator<Item = Violation> {
        if step.iter_tool_names().next().is_some() {
            return None;
        }
        let parent_prompt = step.parent_prompt;
        let declared_count = parent_prompt
            .iter()
            .filter(|slot| matches!(slot.category, TokenCategory::Definition(_)))
            .count();
        // Apps also omit tools deliberately, to force a final reply or a summary.
        let has_client_calls = step.payload.reply.iter_calls().any(|call| !call.server);
        let is_rejected_with_results =
            || step.is_rejected() && step.iter_new_results().next().is_some();
        if !(step.is_rejected_with(&["tool"])
            || declared_count > 0 && (has_client_calls || is_rejected_with_results()))
        {
            return None;
        }
        let tool =
            step.context.get_prompt_slots().iter().rev().find_map(|slot| match &slot.category {
                TokenCategory::Call(tool) => Some(tool),
                _ => None,
            })?;
        let evidence_line = (declared_count > 0)
            .then(|| format!("Tools in the previous request: {declared_count}"));
        Some(Violation {
            cause: tool.to_string(),
            message: format!("The history calls `{tool}`, but the request declares no tools."),
            evidence: step.format_evidence(evidence_line),
            fix: "Send the same tools with every request, and set `tool_choice` to none to stop calls.",
            impact: step.divide_impact(1),
        })
    }
}

fn is_thinking(summary: &ItemSummary) -> bool {
    matches!(summary.kind, ItemKind::Thinking)
}
