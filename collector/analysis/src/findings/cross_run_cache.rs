//! Detects cache misses on the static prefix (tool definitions and system prompt) that separate
//! runs share.

use blackreel_schemas::FindingKind;
use blackreel_schemas::duration::format_millis;

use super::cache::{CacheMiss, get_billed_usage};
use super::cache_rules::{
    MIN_CACHEABLE_TOKENS, get_lifetime_micros, get_min_cacheable_tokens, requires_cache_markers,
};
use super::check::{Check, Violation};
use super::prefix::{PrefixChange, PrefixComparison};
use super::prefix_index::FirstRequest;
use super::step::StepContext;
use crate::tokens::slot::sum_tokens;

/// The previous run cached its static prefix, but this run did not read the shared part from the
/// cache.
pub(super) struct CacheMissBetweenRuns;

impl Check<Option<FirstRequest>> for CacheMissBetweenRuns {
    const KIND: FindingKind = FindingKind::CacheMiss;

    fn find_violations(
        step: &StepContext<'_>,
        previous_request: &Option<FirstRequest>,
    ) -> impl IntoIterator<Item = Violation> {
        let (previous_request, usage) = (previous_request.as_ref()?, get_billed_usage(step)?);
        let age_micros = step.row.started_at - previous_request.started_at;
        let cached_tokens =
            previous_request.cache.cached_tokens.min(sum_tokens(&previous_request.static_prefix));
        let unread_tokens = cached_tokens.saturating_sub(usage.cache_read);
        if unread_tokens < MIN_CACHEABLE_TOKENS
            || age_micros > get_lifetime_micros(previous_request.cache)
            || !(previous_request.cache.is_in_use
                || cached_tokens >= get_min_cacheable_tokens(step))
            || (requires_cache_markers(step) && usage.cache_write == 0)
        {
            return None;
        }

        let prefix = PrefixComparison::from_prompts(
            previous_request.id,
            &previous_request.static_prefix,
            step.get_static_prefix(),
            age_micros,
        );
        let tokens_after_change = prefix.count_tokens_after_change(step);
        // A cache that is read only up to a marker can also miss the tokens before the change.
        let is_full_miss = requires_cache_markers(step) && usage.cache_read == 0;
        let missed_tokens = unread_tokens
            .min(tokens_after_change + if is_full_miss { prefix.common_tokens } else { 0 });
        // The static prefix's token counts are estimates, so a small miss is not significant.
        if missed_tokens < MIN_CACHEABLE_TOKENS.max(tokens_after_change / 2) {
            return None;
        }
        let (change, fix) = match prefix.find_first_change(step) {
            Some(edit) if tokens_after_change > 0 => (
                PrefixChange {
                    description: format!("since the run before, {}", edit.description),
                    ..edit
                },
                CacheMiss::STABLE_PREFIX_FIX,
            ),
            // A cache entry is readable only after the request that wrote it has completed.
            _ if previous_request.ended_at > step.row.started_at => return None,
            _ => (
                PrefixChange {
                    cause: "cache marker".to_owned(),
                    description: "this run rewrote the prefix that the previous run had cached"
                        .to_owned(),
                    evidence: format!(
                        "{} tokens are unchanged from {} earlier; none is read from the cache",
                        prefix.common_tokens,
                        format_millis(age_micros as f64 / 1e3)
                    ),
                },
                "Put a cache marker at the end of the prefix that runs share, not only after the variable content.",
            ),
        };
        CacheMiss::build_violation(
            step,
            missed_tokens,
            change,
            fix,
            previous_request.cache.is_in_use,
        )
    }
}
