//! Detects input tokens billed at the full rate that a prompt cache could have served.

use blackreel_protocol::dialect::TokenUsage;
use blackreel_schemas::duration::format_millis;
use blackreel_schemas::rows::{Metering, Pricing};
use blackreel_schemas::{FindingKind, Usd};

use super::cache_rules::{
    LIFETIME_MICROS, MIN_CACHEABLE_TOKENS, get_lifetime_micros, get_min_cacheable_tokens,
    requires_cache_markers,
};
use super::check::{Check, Violation};
use super::prefix::{PrefixChange, PrefixComparison};
use super::state::PromptCacheState;
use super::step::{Impact, StepContext};
use crate::prices::{PriceQuery, TokenRates};
use crate::tokens::slot::sum_tokens;

/// Some caches store fixed-size blocks, and omit the last partial block.
const MIN_MISSED_TOKENS: u64 = 256;

pub(super) fn compute_cache_state(
    step: &StepContext<'_>,
    prefix: &PrefixComparison<'_>,
) -> PromptCacheState {
    let Some(usage) = step.payload.reply.usage else { return PromptCacheState::default() };
    let (parent_state, cached_tokens) =
        (get_parent_cache_state(step), usage.cache_read + usage.cache_write);
    let prompt_tokens = sum_tokens(step.context.get_prompt_slots());
    PromptCacheState {
        cached_tokens: if requires_cache_markers(step) {
            cached_tokens.min(prompt_tokens)
        } else {
            prompt_tokens
        },
        reusable_tokens: prefix.common_tokens,
        is_long_lived: usage.cache_write_long > 0
            || (usage.cache_write == 0 && parent_state.is_long_lived),
        is_in_use: cached_tokens > 0 || parent_state.is_in_use,
    }
}

fn get_parent_cache_state(step: &StepContext<'_>) -> PromptCacheState {
    step.parent_state.map_or_default(|check_state| check_state.cache)
}

/// The prompt's prefix was cached, but was not read from the cache.
pub(super) struct CacheMiss;

impl CacheMiss {
    pub const STABLE_PREFIX_FIX: &str =
        "Keep what was sent the same, byte for byte, and put what varies at the end.";

    /// Returns `None` if there is no evidence that the model has a prompt cache.
    pub fn build_violation(
        step: &StepContext<'_>,
        missed_tokens: u64,
        PrefixChange { cause, description, evidence }: PrefixChange,
        fix: &'static str,
        is_in_use: bool,
    ) -> Option<Violation> {
        let usage = get_billed_usage(step)?;
        let rates = find_discounted_rates(step, &usage);
        if rates.is_none() && !is_in_use {
            return None;
        }
        let dollars = rates.map_or(0.0, |rates| {
            let usage_with_reads =
                TokenUsage { cache_read: usage.cache_read + missed_tokens, ..usage };
            let cache_write = usage.cache_write.saturating_sub(missed_tokens);
            let cache_write_long = usage.cache_write_long.saturating_sub(missed_tokens);
            let ideal_usage = TokenUsage { cache_write, cache_write_long, ..usage_with_reads };
            rates.compute_input_cost(&usage) - rates.compute_input_cost(&ideal_usage)
        });
        Some(Violation {
            cause,
            message: format!("The prompt cache missed {missed_tokens} tokens: {description}."),
            evidence,
            fix,
            impact: Impact { dollars: Usd::from_dollars(dollars.max(0.0)), micros: 0 },
        })
    }

    /// Returns the cause of the miss and its fix, or `None` if there is no evidence that a cache
    /// hit was possible.
    fn diagnose_cause(
        step: &StepContext<'_>,
        prefix: &PrefixComparison<'_>,
        cache: PromptCacheState,
        missed_tokens: u64,
    ) -> Option<(PrefixChange, &'static str)> {
        let build_change = |cause: &str, description, evidence| PrefixChange {
            cause: cause.to_owned(),
            description,
            evidence,
        };
        let (parent_model, model) = (&step.parent?.model, &step.row.model);
        if parent_model != model {
            let lines = match step.has_parent_in_run() {
                true => format!("- {parent_model}\n+ {model}"),
                false => format!("{}\n+ {model}", prefix.cite_earlier_exchange()),
            };
            let fix = "Keep a conversation on one model, since each model has a separate cache.";
            return cache
                .is_in_use
                .then(|| (build_change("model", "the model changed".to_owned(), lines), fix));
        }
        if prefix.age_micros > get_lifetime_micros(cache) {
            let [age, lifetime] = [prefix.age_micros, get_lifetime_micros(cache)]
                .map(|micros| format_millis(micros as f64 / 1e3));
            let evidence_line = format!(
                "{age} since the previous request; the guaranteed cache lifetime is {lifetime}"
            );
            let fix = "Request a longer cache lifetime where such pauses are common.";
            return Some((
                build_change("expired", "the cache entry had expired".to_owned(), evidence_line),
                fix,
            ));
        }
        if let Some(edit) =
            prefix.find_first_change(step).filter(|_| prefix.common_tokens < cache.cached_tokens)
        {
            return Some((edit, Self::STABLE_PREFIX_FIX));
        }
        let description =
            "no item of the prompt changed, so a setting changed or the provider evicted the entry";
        let fix = "Keep `tool_choice`, thinking settings, cache markers and the cache key the same within a run.";
        (cache.is_in_use && missed_tokens >= MIN_CACHEABLE_TOKENS).then(|| {
            (build_change("settings or provider", description.to_owned(), String::new()), fix)
        })
    }
}

impl Check<PrefixComparison<'_>> for CacheMiss {
    const KIND: FindingKind = FindingKind::CacheMiss;

    fn find_violations(
        step: &StepContext<'_>,
        prefix: &PrefixComparison<'_>,
    ) -> impl IntoIterator<Item = Violation> {
        let (usage, cache) = (get_billed_usage(step)?, get_parent_cache_state(step));
        let missed_tokens =
            cache.cached_tokens.min(prefix.resent_tokens).saturating_sub(usage.cache_read);
        if missed_tokens < MIN_MISSED_TOKENS
            || !(cache.is_in_use || cache.cached_tokens >= get_min_cacheable_tokens(step))
        {
            return None;
        }
        let (change, fix) = Self::diagnose_cause(step, prefix, cache, missed_tokens)?;
        Self::build_violation(step, missed_tokens, change, fix, cache.is_in_use)
    }
}

/// A long prompt prefix is unchanged between requests, but is never cached.
pub(super) struct CacheUnused;

impl Check<PrefixComparison<'_>> for CacheUnused {
    const KIND: FindingKind = FindingKind::CacheUnused;

    fn find_violations(
        step: &StepContext<'_>,
        prefix: &PrefixComparison<'_>,
    ) -> impl IntoIterator<Item = Violation> {
        let (usage, cache, is_explicit) =
            (get_billed_usage(step)?, get_parent_cache_state(step), requires_cache_markers(step));
        let cached_tokens = (usage.cache_read + usage.cache_write)
            .max(u64::from(is_explicit) * cache.cached_tokens);
        let uncached_tokens = prefix.common_tokens.saturating_sub(cached_tokens);
        let is_same_model = step.parent.is_none_or(|parent| parent.model == step.row.model);
        let is_avoidable = is_same_model
            && prefix.age_micros <= LIFETIME_MICROS
            && (is_explicit || !(cache.is_in_use || cached_tokens > 0));
        if uncached_tokens < get_min_cacheable_tokens(step) || !is_avoidable {
            return None;
        }
        let rates = find_discounted_rates(step, &usage)?;
        // Tokens read from the cache for the first time would also have incurred a cache write.
        let written_tokens = step.parent.map_or(0, |_| {
            prefix.common_tokens.saturating_sub(cache.reusable_tokens.max(cached_tokens))
        });
        let dollars = uncached_tokens as f64 * (rates.input - rates.cache_read)
            - written_tokens as f64 * (rates.cache_write - rates.input).max(0.0);
        Some(Violation {
            cause: if cached_tokens == 0 { "whole prompt" } else { "history" }.to_owned(),
            message: format!(
                "{uncached_tokens} tokens are sent again unchanged, and never cached."
            ),
            evidence: format!(
                "{} of {} tokens are unchanged from {} earlier; {cached_tokens} are cached",
                prefix.common_tokens,
                usage.input,
                format_millis(prefix.age_micros as f64 / 1e3),
            ),
            fix: match is_explicit {
                true => {
                    "Mark the system prompt and the last message for caching (`cache_control`, or `cachePoint`)."
                }
                false => {
                    "Give requests with a common prefix the same `prompt_cache_key`, or use the provider's explicit cache."
                }
            },
            impact: Impact { dollars: Usd::from_dollars(dollars.max(0.0)), micros: 0 },
        })
    }
}

/// Returns the usage of `step` if the provider reported it and the exchange was not free.
pub(super) fn get_billed_usage(step: &StepContext<'_>) -> Option<TokenUsage> {
    let is_charged = step.row.metering == Metering::Reported && step.row.pricing != Pricing::Free;
    step.payload.reply.usage.filter(|_| is_charged)
}

/// Returns the model's rates if it is priced and cache reads are cheaper than input.
fn find_discounted_rates(step: &StepContext<'_>, usage: &TokenUsage) -> Option<TokenRates> {
    let cache_write_long = usage.cache_write_long.min(1);
    let sample_usage = TokenUsage {
        input: usage.input,
        cache_read: 1,
        cache_write: 2,
        cache_write_long,
        ..TokenUsage::default()
    };
    let quote = step.prices.compute_quote(PriceQuery {
        exchange: step.row.id,
        provider: &step.row.provider,
        requested_model: &step.payload.options.model,
        model: &step.row.model,
        tier: &step.payload.reply.tier,
        usage: &sample_usage,
        web_searches: 0,
    });
    let has_discount = quote.rates.cache_read < 0.99 * quote.rates.input;
    (quote.pricing != Pricing::Unpriced && has_discount).then_some(quote.rates)
}
