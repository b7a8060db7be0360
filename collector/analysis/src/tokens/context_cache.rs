//! The token state of earlier exchanges, and a cache of the contexts that are rebuilt from it.

use std::sync::{Arc, Weak};

use blackreel_protocol::generational_cache::GenerationalCache;
use blackreel_schemas::Id;

use super::context::{ContextMetadata, TokenContext};
use super::snapshot::{ContextError, SlotSnapshot};
use crate::linking::node::ExchangeNode;

const CACHE_BYTES: usize = 6 << 20;

/// The compact form of a [`TokenContext`], which is attached to a node of the link graph.
pub(crate) struct TokenState {
    pub snapshot: Arc<SlotSnapshot>,
    pub metadata: ContextMetadata,
}

/// The contexts of the latest exchanges. An evicted context is rebuilt from its [`TokenState`], so
/// this cache also rotates within a batch.
pub(crate) struct ContextCache {
    /// Each context is paired with the snapshot that it was built for, to detect stale entries.
    contexts: GenerationalCache<Id, (Weak<SlotSnapshot>, Arc<TokenContext>)>,
}

impl ContextCache {
    pub fn new() -> Self {
        Self { contexts: GenerationalCache::with_max_bytes(CACHE_BYTES) }
    }

    pub fn insert_context(&mut self, id: Id, state: &TokenState, context: TokenContext) {
        self.contexts.rotate_generations();
        let heap_bytes = context.estimate_heap_bytes();
        let entry = (Arc::downgrade(&state.snapshot), Arc::new(context));
        self.contexts.insert(id, heap_bytes, entry);
    }

    /// If the context of `node` cannot be rebuilt from `state`, logs the error and returns an empty
    /// context, so that a child's tokens are estimated.
    pub fn get_context(&self, node: &ExchangeNode, state: &TokenState) -> Arc<TokenContext> {
        if let Some((snapshot, context)) = self.contexts.get(&node.id)
            && snapshot.as_ptr() == Arc::as_ptr(&state.snapshot)
        {
            return context.clone();
        }
        Arc::new(TokenContext::rebuild(&state.snapshot, &state.metadata).unwrap_or_else(|error| {
            // The child of a provisional row is provisional too, and relinking corrects both.
            if error != ContextError::StaleBase || node.state.unresolved_keys.is_empty() {
                log_context_error(node.id, error);
            }
            TokenContext::default()
        }))
    }
}

pub(crate) fn log_context_error(exchange: Id, error: ContextError) {
    tracing::error!(
        "cannot read the token counts of exchange {exchange}: {error}; \
        run `blackreel reindex` to rebuild the exchange row"
    );
}
