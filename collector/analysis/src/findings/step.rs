//! The input of every check.

use blackreel_schemas::Usd;
use blackreel_schemas::rows::ExchangeRow;

use super::evidence::{ScopedEvidence, truncate_to_prefix};
use super::state::CheckState;
use crate::decode::ParsedPayload;
use crate::decode::item_summary::ItemSummary;
use crate::linking::node::ExchangeNode;
use crate::prices::Prices;
use crate::tokens::context::TokenContext;
use crate::tokens::slot::{TokenCategory, TokenSlot};

/// A model exchange, linked and billed.
pub(crate) struct StepContext<'a> {
    pub row: &'a ExchangeRow,
    pub payload: &'a ParsedPayload,
    pub context: &'a TokenContext,
    /// The exchange whose conversation this step continues.
    pub parent: Option<&'a ExchangeNode>,
    /// The check state of `parent`; `None` if there is no parent.
    pub parent_state: Option<&'a CheckState>,
    /// The prompt slots of `parent`; empty if there is no parent.
    pub parent_prompt: &'a [TokenSlot],
    pub evidence: ScopedEvidence<'a>,
    pub prices: &'a Prices,
}

/// The cost and duration that a violation wasted.
#[derive(Clone, Copy, Default)]
pub(super) struct Impact {
    pub dollars: Usd,
    pub micros: u64,
}

impl<'a> StepContext<'a> {
    /// Yields the names of the tools that the model can call.
    pub(super) fn iter_tool_names(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        self.context.slots.iter().filter_map(|slot| match &slot.category {
            TokenCategory::Definition(tool) => Some(&**tool),
            _ => None,
        })
    }

    /// Returns the slots of the overhead, the tool definitions and the system prompt.
    pub(super) fn get_static_prefix(&self) -> &'a [TokenSlot] {
        let prompt = self.context.get_prompt_slots();
        let is_static = |slot: &&TokenSlot| {
            matches!(
                slot.category,
                TokenCategory::Overhead | TokenCategory::System | TokenCategory::Definition(_)
            )
        };
        &prompt[..prompt.iter().take_while(is_static).count()]
    }

    /// False if the parent is in another run, which may be deleted separately.
    pub(super) fn has_parent_in_run(&self) -> bool {
        self.parent.is_some_and(|parent| parent.run == self.row.run)
    }

    pub(super) fn is_claude(&self) -> bool {
        self.row.model.contains("claude")
    }

    /// The provider rejected the request as invalid.
    pub(super) fn is_rejected(&self) -> bool {
        matches!(self.row.status, 400 | 422)
    }

    pub(super) fn is_rejected_with(&self, keywords: &[&str]) -> bool {
        self.is_rejected()
            && keywords.iter().any(|keyword| self.row.error.to_lowercase().contains(keyword))
    }

    /// Yields the client-side tool results after the last reply.
    pub(super) fn iter_new_results(&self) -> impl Iterator<Item = &ItemSummary> {
        self.payload.collect_new_items().into_iter().filter(|summary| summary.is_client_result())
    }

    /// Returns the step's cost and duration, divided by `part_count`.
    pub(super) fn divide_impact(&self, part_count: usize) -> Impact {
        Impact {
            dollars: Usd(self.row.cost.0 / part_count as i64),
            micros: self.row.duration_micros / part_count as u64,
        }
    }

    /// Returns the impact of each of `part_count` violations in the request: zero if the provider
    /// accepted the request.
    pub(super) fn divide_impact_if_rejected(&self, part_count: usize) -> Impact {
        if self.is_rejected() { self.divide_impact(part_count) } else { Impact::default() }
    }

    /// Joins the lines of `evidence`, and appends the provider's error if it rejected the request.
    pub(super) fn format_evidence(&self, evidence: impl IntoIterator<Item = String>) -> String {
        let rejection = self.is_rejected().then(|| truncate_to_prefix(&self.row.error));
        let rejection = rejection.map(|error| format!("Provider error: {error}"));
        evidence.into_iter().chain(rejection).collect::<Vec<_>>().join("\n")
    }
}
