//! Attributes each token of an exchange to a category.
//!
//! The provider's usage is authoritative. Items inherited from the parent retain their token
//! counts, so the increase in input tokens measures the new items. The calibration distributes
//! only the remainder.

use blackreel_protocol::dialect::{Reply, TokenUsage};
use blackreel_schemas::Recording;
use blackreel_schemas::recording::Termination;
use blackreel_schemas::rows::{ExchangeOutcome, ExchangeRow, Metering};

use super::context::TokenContext;
use super::slot::{TokenCategory, TokenSlot, is_model_generated};

/// Sets the `tokens` of every slot in `context`, and returns the usage that they sum to.
pub(crate) fn attribute_usage(
    row: &ExchangeRow,
    recording: &Recording,
    reply: &Reply,
    context: &mut TokenContext,
) -> (TokenUsage, Metering) {
    let (usage, metering) = resolve_usage(row, recording, reply, context);
    context.attribute_totals(&usage, metering == Metering::Reported);
    (usage, metering)
}

/// Returns the reported usage, or else an estimate. A rejected request consumed no tokens, but a
/// request that the app cancelled may have consumed some.
fn resolve_usage(
    row: &ExchangeRow,
    recording: &Recording,
    reply: &Reply,
    context: &TokenContext,
) -> (TokenUsage, Metering) {
    let was_processed = match recording.ending() {
        _ if row.status >= 400 || reply.queued => false,
        Termination::ClientDisconnected => true,
        _ => row.outcome == ExchangeOutcome::Ok || !reply.items.is_empty(),
    };
    // Some providers send zero usage at the start of a stream, and the actual counts only at its
    // end.
    match reply.usage.filter(|usage| reply.finished || usage.input > 0) {
        Some(usage) if reply.finished => (usage, Metering::Reported),
        Some(usage) => {
            let output = usage.output.max(context.estimate_usage().output);
            (TokenUsage { output, ..usage }, Metering::Estimated)
        }
        None => (
            context.estimate_usage(),
            if was_processed { Metering::Estimated } else { Metering::None },
        ),
    }
}

impl TokenContext {
    /// Estimates the usage of an exchange whose response reported none.
    fn estimate_usage(&self) -> TokenUsage {
        let input = self.calibration.sum_expected_tokens(self.get_prompt_slots()) as u64;
        let output_slots = self.get_reply_slots().iter().filter(|slot| is_model_generated(slot));
        let output = self.calibration.sum_expected_tokens(output_slots) as u64;
        TokenUsage {
            input,
            cache_read: self.cached_tokens.min(input),
            output,
            ..TokenUsage::default()
        }
    }

    /// Sets `tokens` of every slot, so that the prompt sums to `usage.input` and the reply to
    /// `usage.output`.
    fn attribute_totals(&mut self, usage: &TokenUsage, is_reported: bool) {
        self.attribute_input(usage.input);
        self.attribute_output(usage);
        if is_reported {
            self.cached_tokens =
                if usage.cache_read + usage.cache_write > 0 { usage.input } else { 0 };
        } else {
            self.slots.iter_mut().for_each(|slot| slot.is_measured = false);
        }
    }

    fn attribute_input(&mut self, input: u64) {
        let (prompt, reply) = self.slots.split_at_mut(self.reply_start);
        let sum_measured_tokens = |prompt: &[TokenSlot]| {
            prompt
                .iter()
                .filter(|slot| slot.is_measured)
                .map(|slot| f64::from(slot.tokens))
                .sum::<f64>()
        };
        let expected_tokens = self.calibration.sum_expected_tokens(
            prompt.iter().filter(|slot| !slot.is_measured && !slot.is_fallback_estimate),
        );

        // Providers silently drop earlier thinking blocks from the prompt, usually at the end of a
        // turn.
        let unattributed_tokens = input as f64 - sum_measured_tokens(prompt);
        let is_old_thinking =
            |slot: &TokenSlot| slot.is_measured && slot.category == TokenCategory::Thinking;
        let thinking_tokens: f64 = prompt
            .iter()
            .filter(|slot| is_old_thinking(slot))
            .map(|slot| f64::from(slot.tokens))
            .sum();
        let is_new_turn =
            prompt.iter().any(|slot| slot.is_new && slot.category == TokenCategory::User);
        if unattributed_tokens + thinking_tokens / 2.0 < expected_tokens
            && (is_new_turn || unattributed_tokens < expected_tokens / 2.0)
        {
            prompt.iter_mut().filter(|slot| is_old_thinking(slot)).for_each(|slot| slot.tokens = 0);
        }

        // A remainder far below the estimate means that the provider edited the history. Recount
        // the history, and if that is insufficient, the entire prompt.
        for edited_from in [self.history_start, 0] {
            if input as f64 - sum_measured_tokens(prompt) < expected_tokens / 5.0 {
                prompt[edited_from..].iter_mut().for_each(|slot| slot.is_measured = false);
            }
        }
        prompt[0].is_measured &= prompt.iter().any(|slot| !slot.is_measured);

        // Server-side tools add their results and extra passes over the prompt to `input`. Those
        // tokens are billed to the tools, but are not valid measurements for the next request.
        let unattributed_tokens = input - sum_measured_tokens(prompt) as u64;
        let mut server_slots: Vec<_> =
            reply.iter_mut().filter(|slot| !is_model_generated(slot)).collect();
        server_slots
            .iter_mut()
            .for_each(|slot| (slot.is_fallback_estimate, slot.is_new) = (true, true));
        let is_exact = server_slots.is_empty();
        let mut slots: Vec<_> =
            prompt.iter_mut().filter(|slot| !slot.is_measured).chain(server_slots).collect();
        self.calibration.distribute_tokens(unattributed_tokens, &mut slots);
        slots.into_iter().for_each(|slot| slot.is_measured = is_exact);
    }

    fn attribute_output(&mut self, usage: &TokenUsage) {
        let has_reply_slot =
            |predicate: fn(&TokenSlot) -> bool| self.get_reply_slots().iter().any(predicate);
        let is_thinking = |slot: &TokenSlot| slot.category == TokenCategory::Thinking;
        let reasoning = usage.reasoning.filter(|&reasoning| reasoning > 0);
        let has_no_visible_output = !has_reply_slot(|slot| {
            is_model_generated(slot) && slot.category != TokenCategory::Thinking
        });
        if !has_reply_slot(is_thinking) && (reasoning.is_some() || has_no_visible_output) {
            let category = if reasoning.is_some() {
                TokenCategory::Thinking
            } else {
                TokenCategory::Assistant
            };
            self.slots.insert(self.reply_start, TokenSlot::new_implicit(category, 0, 1.0));
        }
        let output_slots =
            self.slots[self.reply_start..].iter_mut().filter(|slot| is_model_generated(slot));
        let reasoning = reasoning.filter(|_| !has_no_visible_output);
        let (mut thinking_slots, mut other_slots): (Vec<_>, Vec<_>) =
            output_slots.partition(|slot| reasoning.is_some() && is_thinking(slot));
        let reasoning = reasoning.unwrap_or(0).min(usage.output);
        self.calibration.distribute_tokens(reasoning, &mut thinking_slots);
        self.calibration.distribute_tokens(usage.output - reasoning, &mut other_slots);
        thinking_slots.into_iter().chain(other_slots).for_each(|slot| slot.is_measured = true);
    }
}
