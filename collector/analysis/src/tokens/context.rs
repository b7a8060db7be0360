//! The token slots of an exchange. Items shared with the parent inherit the parent's token counts.

use std::collections::VecDeque;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::calibration::TokenCalibration;
use super::classifier::ItemClassifier;
use super::slot::{TokenCategory, TokenSlot};
use super::snapshot::{ContextError, SlotSnapshot};
use crate::decode::ParsedPayload;
use crate::decode::item_summary::ItemKind;
use crate::linking::node::ExchangeNode;

/// The slots of a prompt and its reply, in the order of the next request.
#[derive(Debug, Default)]
pub(crate) struct TokenContext {
    pub slots: Vec<TokenSlot>,
    /// The index of the first history slot, after the overhead, tool definitions and system prompt.
    pub(super) history_start: usize,
    pub(super) reply_start: usize,
    pub(super) calibration: TokenCalibration,
    /// The number of prompt tokens in the provider's cache after this exchange.
    pub(super) cached_tokens: u64,
}

/// The fields of a [`TokenContext`] other than its slots. They are stored in this order.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct ContextMetadata {
    history_start: usize,
    reply_start: usize,
    calibration: TokenCalibration,
    cached_tokens: u64,
}

impl ContextMetadata {
    pub fn has_prompt(&self) -> bool {
        self.reply_start > 0
    }

    pub fn estimate_heap_bytes(&self) -> usize {
        self.calibration.estimate_heap_bytes()
    }
}

impl TokenContext {
    /// Builds the slots for the items of `payload`, reusing the parent's token counts. `parent_context`
    /// is the context of `parent`.
    pub fn new(
        payload: &ParsedPayload,
        model: &str,
        parent: Option<&ExchangeNode>,
        parent_context: &Self,
    ) -> Self {
        let mut classifier =
            ItemClassifier::new(payload, parent.map_or(&[], |parent| &parent.calls));
        let is_same_model = parent.is_some_and(|parent| parent.model == model);
        let parent = parent.and(Some(parent_context));
        let items = payload
            .iter_static_prefix()
            .chain(payload.iter_history())
            .chain(&payload.reply_summaries);
        let mut slots = Vec::with_capacity(1 + items.count());
        slots.push(create_overhead_slot(payload, model));
        slots.extend(
            payload.iter_static_prefix().filter_map(|summary| classifier.create_slot(summary)),
        );
        let mut history_start = slots.len();

        let options = &payload.options;
        // References to provider-stored items have no content, so the parent's history replaces
        // them.
        let has_stored_references =
            payload.iter_history().any(|summary| summary.is_stored_reference);
        let is_continuation = has_stored_references || options.is_continuation();
        let resent_count = payload.iter_history().count() - payload.collect_new_items().len();
        let mut replaced_count = 0;
        let is_poll = payload.static_prefix.is_empty() && payload.history.is_empty();
        if let Some(parent) =
            parent.filter(|parent| (is_continuation || is_poll) && !parent.slots.is_empty())
        {
            if payload.static_prefix.is_empty() && (options.inherits_static_prefix || is_poll) {
                slots.clear();
                history_start = parent.history_start;
            }
            let carried_slots =
                &parent.slots[if slots.is_empty() { 0 } else { parent.history_start }..];
            // The spare capacity is for the new items, which would otherwise double the allocation.
            slots.reserve_exact(carried_slots.len() + slots.capacity() - slots.len());
            slots.extend(
                carried_slots
                    .iter()
                    .map(|slot| TokenSlot { is_new: is_poll && slot.is_new, ..slot.to_carried() }),
            );
            replaced_count = if has_stored_references { resent_count } else { 0 };
        }
        for (position, summary) in payload.iter_history().enumerate().skip(replaced_count) {
            slots.extend(
                classifier
                    .create_slot(summary)
                    .map(|slot| TokenSlot { is_new: position >= resent_count, ..slot }),
            );
        }

        let reply_start = slots.len();
        slots.extend(
            payload.reply_summaries.iter().filter_map(|summary| classifier.create_slot(summary)),
        );
        let mut context = Self { slots, history_start, reply_start, ..Self::default() };
        if let Some(parent) = parent {
            context.inherit_counts(parent, is_same_model);
        }
        context
    }

    /// The inverse of [`SlotSnapshot::new`] and [`TokenContext::to_metadata`].
    pub fn rebuild(
        snapshot: &SlotSnapshot,
        metadata: &ContextMetadata,
    ) -> Result<Self, ContextError> {
        let &ContextMetadata { history_start, reply_start, ref calibration, cached_tokens } =
            metadata;
        let slots = snapshot.rebuild_slots()?;
        if history_start > reply_start || reply_start > slots.len() {
            return Err(ContextError::Undecodable);
        }
        Ok(Self {
            slots,
            history_start,
            reply_start,
            calibration: calibration.clone(),
            cached_tokens,
        })
    }

    pub fn to_metadata(&self) -> ContextMetadata {
        let &Self { history_start, reply_start, ref calibration, cached_tokens, .. } = self;
        ContextMetadata {
            history_start,
            reply_start,
            calibration: calibration.clone(),
            cached_tokens,
        }
    }

    fn inherit_counts(&mut self, parent: &Self, is_same_model: bool) {
        let prompt = &mut self.slots[..self.reply_start];
        let common_length = prompt
            .iter()
            .zip(&parent.slots)
            .take_while(|(prompt_slot, parent_slot)| prompt_slot.hash == parent_slot.hash)
            .count();
        let mut moved_slots: HashMap<u64, VecDeque<&TokenSlot>> = HashMap::default();
        for slot in &parent.slots[common_length..] {
            moved_slots.entry(slot.hash).or_default().push_back(slot);
        }
        for (position, slot) in prompt.iter_mut().enumerate() {
            let inherited_slot = match position < common_length {
                true => Some(&parent.slots[position]),
                false => moved_slots.get_mut(&slot.hash).and_then(VecDeque::pop_front),
            };
            slot.is_measured = false;
            if let Some(inherited_slot) = inherited_slot {
                slot.category = inherited_slot.category.clone();
                slot.tokens = inherited_slot.tokens;
                slot.is_measured = inherited_slot.is_measured && is_same_model;
            }
        }
        if is_same_model {
            self.calibration = parent.calibration.clone();
            self.cached_tokens = parent.cached_tokens;
        }
    }

    pub fn get_prompt_slots(&self) -> &[TokenSlot] {
        &self.slots[..self.reply_start]
    }

    pub fn get_reply_slots(&self) -> &[TokenSlot] {
        &self.slots[self.reply_start..]
    }

    pub fn estimate_heap_bytes(&self) -> usize {
        size_of::<Self>()
            + self.slots.capacity() * size_of::<TokenSlot>()
            + self.calibration.estimate_heap_bytes()
    }
}

fn create_overhead_slot(payload: &ParsedPayload, model: &str) -> TokenSlot {
    // Anthropic documents a system prompt of 300 to 700 tokens for tool use; other providers add
    // only a few tokens.
    let has_tools = payload
        .iter_static_prefix()
        .any(|summary| matches!(summary.kind, ItemKind::Definition { .. }));
    let has_preamble = has_tools && model.contains("claude");
    let slot = TokenSlot::new_implicit(
        TokenCategory::Overhead,
        has_tools.into(),
        if has_preamble { 450.0 } else { 5.0 },
    );
    TokenSlot { is_fallback_estimate: false, ..slot }
}
