//! The static prefixes (tool definitions and system prompt) of recent runs.

use blackreel_protocol::generational_cache::GenerationalCache;
use blackreel_protocol::key_hasher::KeyHasher;
use blackreel_schemas::Id;
use blackreel_schemas::rows::{ExchangeRow, Metering};

use super::cache_rules::MIN_CACHEABLE_TOKENS;
use super::state::PromptCacheState;
use super::step::StepContext;
use crate::tokens::slot::{TokenCategory, TokenSlot, sum_tokens};

const CACHE_BYTES: usize = 1 << 20;

pub(crate) struct PromptPrefixIndex {
    /// The start time of the latest run with each static prefix.
    start_times: GenerationalCache<u64, i64>,
    /// The first request of the latest run, keyed by app, model and set of tool names.
    first_requests: GenerationalCache<u64, FirstRequest>,
}

/// A run's first request.
#[derive(Clone)]
pub(super) struct FirstRequest {
    pub id: Id,
    pub static_prefix: Vec<TokenSlot>,
    pub cache: PromptCacheState,
    pub started_at: i64,
    pub ended_at: i64,
}

impl PromptPrefixIndex {
    pub fn new() -> Self {
        Self {
            start_times: GenerationalCache::with_max_bytes(CACHE_BYTES),
            first_requests: GenerationalCache::with_max_bytes(CACHE_BYTES),
        }
    }

    pub(super) fn record_prefix_use(
        &mut self,
        row: &ExchangeRow,
        static_prefix: &[TokenSlot],
    ) -> Option<i64> {
        let key = build_model_key(row, static_prefix)?
            .add_u64s(static_prefix.iter().map(|slot| slot.hash))
            .0;
        let age_micros =
            self.start_times.get(&key).map(|previous_start| row.started_at - previous_start);
        self.start_times.rotate_generations();
        self.start_times.insert(key, 0, row.started_at);
        age_micros.filter(|age_micros| *age_micros > 0)
    }

    /// If `step` starts a run, records it and returns the previous first request with the same key.
    pub(super) fn record_first_request(
        &mut self,
        step: &StepContext<'_>,
        cache: PromptCacheState,
    ) -> Option<FirstRequest> {
        let (row, static_prefix) =
            (step.row, step.parent.is_none().then(|| step.get_static_prefix())?);
        let tools = static_prefix.iter().filter_map(|slot| match &slot.category {
            TokenCategory::Definition(tool) => Some(KeyHasher::new(tool).0),
            _ => None,
        });
        let key =
            build_model_key(row, static_prefix)?.add_u64s([tools.fold(0, u64::wrapping_add)]).0;
        let previous_request = self
            .first_requests
            .get(&key)
            .filter(|previous_request| previous_request.started_at < row.started_at)
            .cloned();
        let (started_at, ended_at) = (row.started_at, row.get_end_micros());
        let first_request = FirstRequest {
            id: row.id,
            static_prefix: static_prefix.to_vec(),
            cache,
            started_at,
            ended_at,
        };
        self.first_requests.rotate_generations();
        self.first_requests.insert(key, size_of_val(static_prefix), first_request);
        previous_request
    }
}

fn build_model_key(row: &ExchangeRow, static_prefix: &[TokenSlot]) -> Option<KeyHasher> {
    (row.metering == Metering::Reported && sum_tokens(static_prefix) >= MIN_CACHEABLE_TOKENS)
        .then(|| KeyHasher::new(&row.app).add_text(&row.model))
}
