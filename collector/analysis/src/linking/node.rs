//! The nodes of the link graph.

use std::ops::Deref;

use blackreel_schemas::Id;
use blackreel_schemas::rows::{ExchangeKind, ExchangeOutcome, ExchangeRow};
use serde::{Deserialize, Serialize};

use super::keys::LinkKeys;

/// After this interval, a request counts as a retry of a failed request only if both have the same
/// parent.
const RETRY_WINDOW_MICROS: i64 = 120_000_000;

/// An exchange in the link graph, and the state `A` that later stages attach to it.
pub(crate) struct GraphNode<A> {
    pub exchange: ExchangeNode,
    pub attachment: A,
}

/// State that the graph caches and evicts with a node, but does not read.
pub(crate) trait NodeAttachment {
    /// Returns the heap bytes to add to the size of the cache's `generation`. Memory that nodes
    /// share must be counted once per generation.
    fn count_new_bytes(&self, generation: u64) -> usize;
}

/// The properties of an exchange that link later exchanges to it.
#[derive(Debug)]
pub(crate) struct ExchangeNode {
    pub id: Id,
    pub run: Id,
    pub fork: Option<Id>,
    pub kind: ExchangeKind,
    pub turn: u32,
    pub agent: String,
    pub model: String,
    pub ended_at: i64,
    pub status: u16,
    pub outcome: ExchangeOutcome,
    /// The client-side tool calls in the reply.
    pub calls: Vec<OutstandingCall>,
    /// Keys that match the sub-agents and tool traffic of `calls`, each with the call's index.
    /// These keys are not stored.
    pub pending_call_keys: Vec<(u64, usize)>,
    /// Warm-ups are the only side calls that have a prompt which a child can continue.
    pub is_warm_up: bool,
    pub state: LinkState,
}

/// A tool call that has no result yet.
#[derive(Clone, Debug)]
pub(crate) struct OutstandingCall {
    pub position: u32,
    pub id: String,
    pub tool: String,
}

/// The fields of an [`ExchangeNode`] that have no column of their own. They are stored in the
/// `context` column, in this order.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct LinkState {
    pub scope: u64,
    pub group: Option<u64>,
    pub request_hash: u64,
    pub outline: Vec<u64>,
    /// The response is queued; a later poll returns the reply.
    pub is_queued: bool,
    /// The keys of ancestors that were not stored. The row is provisional while this list is
    /// non-empty.
    pub unresolved_keys: Vec<u64>,
}

impl<A> Deref for GraphNode<A> {
    type Target = ExchangeNode;

    fn deref(&self) -> &ExchangeNode {
        &self.exchange
    }
}

impl ExchangeNode {
    pub fn new(row: &ExchangeRow, state: LinkState, has_prompt: bool) -> Self {
        let calls = row.calls.iter().zip(0..).filter(|(call, _)| !call.server);
        let calls = calls.map(|(call, position)| OutstandingCall {
            position,
            id: call.id.clone(),
            tool: call.tool.clone(),
        });
        Self {
            id: row.id,
            run: row.run,
            fork: row.forked_from.to_option().map(|_| row.launch),
            kind: row.kind,
            turn: row.turn,
            agent: row.agent.clone(),
            model: row.model.clone(),
            ended_at: row.get_end_micros(),
            status: row.status,
            outcome: row.outcome,
            calls: calls.collect(),
            pending_call_keys: Vec::new(),
            is_warm_up: row.kind == ExchangeKind::Side && has_prompt,
            state,
        }
    }

    pub(super) fn find_tool_name(&self, spawn_key: u64) -> Option<String> {
        let (_, index) = self.pending_call_keys.iter().find(|(key, _)| *key == spawn_key)?;
        self.calls.get(*index).map(|call| call.tool.clone())
    }

    /// Models often pass the user's message verbatim as a tool argument. A request that has the
    /// same message and also declares that tool is a duplicate conversation, not a sub-agent.
    pub(super) fn is_duplicate_conversation(
        &self,
        link_keys: &LinkKeys,
        spawn_key: u64,
        has_prompt_item: impl FnOnce(u64) -> bool,
    ) -> bool {
        link_keys.initial_prompt.as_ref().is_some_and(|prompt| {
            self.find_tool_name(spawn_key).is_some_and(|tool| prompt.tools.contains(&tool.into()))
                && has_prompt_item(prompt.hash)
        })
    }

    /// Whether request `id` may be a retry of this exchange. Unrelated clients can send identical
    /// requests, so a retry must start within `RETRY_WINDOW_MICROS`, and must have a different
    /// `request_hash` if the error was a permanent 4xx.
    pub(super) fn is_retry_candidate(&self, id: Id, link_keys: &LinkKeys) -> bool {
        let is_transient =
            !(400..500).contains(&self.status) || matches!(self.status, 408 | 409 | 429);
        id.to_micros() - self.ended_at < RETRY_WINDOW_MICROS
            && (is_transient || self.state.request_hash != link_keys.request_hash)
    }

    /// False only if this exchange and `parent` are definitively assigned to different runs.
    pub(super) fn may_descend_from(&self, parent: &Self) -> bool {
        [self.run, Id::NONE].contains(&parent.run)
            || self.state.group.is_some()
            || !self.state.unresolved_keys.is_empty()
    }

    pub fn is_run_failure(&self) -> bool {
        self.outcome.is_run_failure(self.kind)
    }

    pub(super) fn estimate_heap_bytes(&self) -> usize {
        8 * (self.state.outline.len() + self.state.unresolved_keys.len()) + 128 * self.calls.len()
    }
}
