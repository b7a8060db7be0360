//! The rules of the providers' prompt caches: lifetimes, minimum lengths and markers.

use super::state::PromptCacheState;
use super::step::StepContext;

const MINUTE_MICROS: i64 = 60_000_000;
pub(super) const LIFETIME_MICROS: i64 = 5 * MINUTE_MICROS;
const LONG_LIFETIME_MICROS: i64 = 60 * MINUTE_MICROS;
/// The shortest prefix that any provider caches. `HIGH_MINIMUM_MODELS` require four times as many
/// tokens.
pub(super) const MIN_CACHEABLE_TOKENS: u64 = 1024;
const HIGH_MINIMUM_MODELS: [&str; 3] = ["haiku", "opus", "gemini"];

pub(super) fn get_lifetime_micros(cache: PromptCacheState) -> i64 {
    if cache.is_long_lived { LONG_LIFETIME_MICROS } else { LIFETIME_MICROS }
}

/// Whether the model caches only up to markers in the request. Other models cache every long
/// prompt.
pub(super) fn requires_cache_markers(step: &StepContext<'_>) -> bool {
    step.is_claude() || step.row.dialect.starts_with("bedrock")
}

pub(super) fn get_min_cacheable_tokens(step: &StepContext<'_>) -> u64 {
    let has_high_minimum = HIGH_MINIMUM_MODELS.iter().any(|family| step.row.model.contains(family));
    MIN_CACHEABLE_TOKENS * if has_high_minimum { 4 } else { 1 }
}
