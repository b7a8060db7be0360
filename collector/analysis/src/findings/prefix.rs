//! Compares a prompt's prefix with an earlier prompt that the provider may have cached.

use blackreel_schemas::Id;

use super::evidence::TextDifference;
use super::prefix_index::PromptPrefixIndex;
use super::step::StepContext;
use crate::tokens::slot::{TokenCategory, TokenSlot, sum_tokens};

#[derive(Default)]
pub(super) struct PrefixComparison<'a> {
    /// The number of tokens in the common prefix of both prompts.
    pub common_tokens: u64,
    /// The number of tokens resent from earlier prompts, at any position.
    pub resent_tokens: u64,
    /// The time since the earlier request started.
    pub age_micros: i64,
    /// The exchange of the earlier prompt.
    earlier_id: Id,
    /// The slots after the common prefix, in the earlier prompt and in the current prompt.
    old_suffix: &'a [TokenSlot],
    new_suffix: &'a [TokenSlot],
}

pub(super) struct PrefixChange {
    pub cause: String,
    /// The description of the change in the finding's message, such as "the system prompt changed
    /// at byte 14".
    pub description: String,
    pub evidence: String,
}

impl<'a> PrefixComparison<'a> {
    /// Compares the prompt of `step` with its parent's. A run's first request shares only its tool
    /// definitions and system prompt with other runs.
    pub fn from_step(step: &StepContext<'a>, prefix_index: &mut PromptPrefixIndex) -> Self {
        let prompt = step.context.get_prompt_slots();
        let Some(parent) = step.parent else {
            let static_prefix = step.get_static_prefix();
            let common_tokens = sum_tokens(static_prefix);
            return prefix_index.record_prefix_use(step.row, static_prefix).map_or_else(
                Self::default,
                |age_micros| Self {
                    common_tokens,
                    resent_tokens: common_tokens,
                    age_micros,
                    ..Self::default()
                },
            );
        };
        // A poll has its parent's prompt, but does not send it again.
        if parent.state.is_queued {
            return Self::default();
        }
        Self::from_prompts(
            parent.id,
            step.parent_prompt,
            prompt,
            step.row.started_at - parent.id.to_micros(),
        )
    }

    pub fn from_prompts(
        earlier_id: Id,
        earlier_prompt: &'a [TokenSlot],
        prompt: &'a [TokenSlot],
        age_micros: i64,
    ) -> Self {
        let common = prompt
            .iter()
            .zip(earlier_prompt)
            .take_while(|(slot_in_prompt, earlier_slot)| slot_in_prompt.hash == earlier_slot.hash);
        let common = common.count();
        // Skip the overhead slot: it changes only with the tool definitions, which identify the
        // cause better.
        let start = common.max(1);
        Self {
            common_tokens: sum_tokens(&prompt[..common]),
            resent_tokens: sum_tokens(prompt.iter().filter(|slot| !slot.is_new)),
            age_micros,
            earlier_id,
            old_suffix: earlier_prompt.get(start..).unwrap_or_default(),
            new_suffix: &prompt[start..],
        }
    }

    /// Counts the tokens that both prompts share after their first difference.
    pub fn count_tokens_after_change(&self, step: &StepContext<'_>) -> u64 {
        let count_shared_tokens = |(position, new): (usize, &TokenSlot)| {
            if self.old_suffix.iter().any(|old| old.hash == new.hash) {
                return Some(u64::from(new.tokens));
            }
            step.evidence.count_suffix_tokens(
                self.old_suffix.get(position)?.hash,
                new.hash,
                new.tokens,
            )
        };
        self.new_suffix.iter().enumerate().filter_map(count_shared_tokens).sum()
    }

    /// Returns the first change to the content of the earlier prompt.
    pub fn find_first_change(&self, step: &StepContext<'_>) -> Option<PrefixChange> {
        let (old, new) = (self.old_suffix.first()?, self.new_suffix.first());
        let contains_slot = |slots: &[TokenSlot], slot: &TokenSlot| {
            slots.iter().any(|candidate| candidate.hash == slot.hash)
        };
        let is_retained = contains_slot(self.new_suffix, old);
        let (slot, edit_description, sign) = match new {
            Some(new) if is_retained && contains_slot(self.old_suffix, new) => (old, "moved", ""),
            Some(new) if is_retained => (new, "was inserted", "+ "),
            Some(new) if !contains_slot(self.old_suffix, new) => {
                return Some(self.describe_edit(old, new, step));
            }
            _ => (old, "was removed", "- "),
        };
        let quote = step.evidence.quote_prefix(slot.hash).map(|text| format!("{sign}{text}"));
        let (cause, name) = describe_slot(slot, step);
        Some(PrefixChange {
            cause: match slot.category {
                TokenCategory::Definition(_) => "tool list".to_owned(),
                _ => cause,
            },
            description: format!("{name} {edit_description}"),
            evidence: quote.unwrap_or_else(|| self.cite_earlier_exchange()),
        })
    }

    fn describe_edit(
        &self,
        old: &TokenSlot,
        new: &TokenSlot,
        step: &StepContext<'_>,
    ) -> PrefixChange {
        let (location, [old_line, new_line]) = step
            .evidence
            .find_difference(old.hash, new.hash)
            .map_or_default(|TextDifference { byte_offset, excerpts }| {
                (format!(" at byte {byte_offset}"), excerpts)
            });
        let old_line =
            old_line.map_or_else(|| self.cite_earlier_exchange(), |excerpt| format!("- {excerpt}"));
        let new_line = new_line.map_or_default(|excerpt| format!("\n+ {excerpt}"));
        let (cause, name) = describe_slot(old, step);
        PrefixChange {
            cause,
            description: format!("{name} changed{location}"),
            evidence: old_line + &new_line,
        }
    }

    /// Returns an evidence line that cites `earlier_id`, for use when no quote is available.
    pub fn cite_earlier_exchange(&self) -> String {
        format!("Compared with exchange {}", self.earlier_id)
    }
}

/// Returns the finding's cause and the description of `slot` for its message. The name of a tool
/// that occurs only in another run is omitted.
fn describe_slot(slot: &TokenSlot, step: &StepContext<'_>) -> (String, String) {
    let is_in_run = step.has_parent_in_run()
        || step
            .context
            .get_prompt_slots()
            .iter()
            .any(|prompt_slot| prompt_slot.category == slot.category);
    let (cause, name) = match &slot.category {
        TokenCategory::Overhead | TokenCategory::System => {
            ("system prompt", "the system prompt".to_owned())
        }
        TokenCategory::User => ("history", "a user message".to_owned()),
        TokenCategory::Assistant => ("history", "a reply".to_owned()),
        TokenCategory::Thinking => ("thinking", "a thinking block".to_owned()),
        TokenCategory::Definition(tool) if is_in_run => {
            (&**tool, format!("the definition of `{tool}`"))
        }
        TokenCategory::Definition(_) => ("tool list", "a tool's definition".to_owned()),
        TokenCategory::Call(tool) if is_in_run => ("history", format!("a call to `{tool}`")),
        TokenCategory::Call(_) => ("history", "a tool call".to_owned()),
        TokenCategory::Result(tool) if is_in_run => (&**tool, format!("a result of `{tool}`")),
        TokenCategory::Result(_) => ("history", "a tool result".to_owned()),
    };
    (cause.to_owned(), name)
}
