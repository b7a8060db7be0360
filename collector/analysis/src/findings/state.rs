//! The state that checks pass from an exchange to its children. It is stored in the `context`
//! column, so the order and types of the fields must not change.

use serde::{Deserialize, Serialize};

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct CheckState {
    pub(super) cache: PromptCacheState,
    pub(super) loop_state: LoopState,
    pub(super) oversized_results: OversizedResultHashes,
    pub(super) thinking: SignedThinking,
}

/// The state of the provider's prompt cache after an exchange.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(super) struct PromptCacheState {
    /// The length of the cached prompt prefix.
    pub cached_tokens: u64,
    /// The length of the prefix that this exchange could have read from the cache.
    pub reusable_tokens: u64,
    pub is_long_lived: bool,
    /// The conversation has read from or written to the cache.
    pub is_in_use: bool,
}

/// The turn's latest call-result pairs, each with its number of occurrences since the last new
/// pair.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct LoopState {
    pub repeat_counts: Vec<(u64, u32)>,
    /// The name and arguments of each call in the reply, hashed.
    pub call_hashes: Vec<u64>,
    #[serde(skip)]
    pub detected_loop: Option<DetectedLoop>,
}

#[derive(Debug)]
pub(super) struct DetectedLoop {
    /// The index into the parent's `calls`.
    pub call_index: usize,
    pub result_hash: u64,
    pub repeat_count: u32,
}

/// The hashes of the results that were at least half of the prompt when they were added.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct OversizedResultHashes(pub Vec<u64>);

/// The `hash` and `content_hash` of each signed thinking block in a reply that calls tools.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct SignedThinking(pub Vec<(u64, u64)>);
