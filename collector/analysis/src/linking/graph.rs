//! Links an exchange to earlier ones: its parent, its run, and the attempt that it retries.
//!
//! The graph is a bounded cache over the store. [`LinkGraph::find_missing_keys`] returns the keys
//! to load before linking; this module performs no I/O.

use std::collections::HashSet;
use std::sync::Arc;

use blackreel_protocol::generational_cache::GenerationalCache;
use blackreel_schemas::Id;
use blackreel_schemas::linking::MAX_NODES_PER_KEY;
use blackreel_schemas::rows::{ExchangeKind, ExchangeOutcome, LinkMethod};

use super::keys::{LinkKeys, ParentCandidate};
use super::link_result::LinkResult;
use super::node::{ExchangeNode, GraphNode, NodeAttachment};

const CACHE_BYTES: usize = 12 << 20;
/// After this timeout, a call without a result is no longer outstanding.
pub const CALL_TIMEOUT_MICROS: i64 = 300_000_000;

pub(crate) struct LinkGraph<A> {
    nodes: GenerationalCache<u64, Vec<Arc<GraphNode<A>>>>,
    /// Maps each exchange to the first exchange that continued or retried it.
    successors: GenerationalCache<Id, Id>,
    /// Maps an exchange and a spawn key to the first sub-agent that the call started.
    sub_agents: GenerationalCache<(Id, u64), Id>,
}

impl<A: NodeAttachment> LinkGraph<A> {
    pub fn new() -> Self {
        Self {
            nodes: GenerationalCache::with_max_bytes(CACHE_BYTES),
            successors: GenerationalCache::with_max_bytes(CACHE_BYTES / 4),
            sub_agents: GenerationalCache::with_max_bytes(CACHE_BYTES / 16),
        }
    }

    /// Evicts old exchanges. Must be called only after all added exchanges have been stored.
    pub fn rotate_generations(&mut self) {
        self.nodes.rotate_generations();
        self.successors.rotate_generations();
        self.sub_agents.rotate_generations();
    }

    /// Returns the lookup keys of `batch` that neither the batch nor the graph provides.
    pub fn find_missing_keys<'a>(
        &self,
        batch: impl Iterator<Item = (Id, &'a LinkKeys)>,
    ) -> Vec<u64> {
        let mut provided_keys = HashSet::new();
        let mut missing_keys = HashSet::new();
        for (id, link_keys) in batch {
            let is_cached = |key: u64| {
                provided_keys.contains(&key) || self.iter_nodes(key, id).next().is_some()
            };
            let has_available_parent = |candidate: &ParentCandidate| {
                provided_keys.contains(&candidate.key)
                    || self
                        .iter_nodes(candidate.key, id)
                        .any(|node| self.has_no_earlier_successor(node, id))
            };
            if !link_keys
                .parent_candidates
                .iter()
                .any(|candidate| candidate.is_direct && has_available_parent(candidate))
            {
                missing_keys.extend(
                    link_keys
                        .parent_candidates
                        .iter()
                        .map(|candidate| candidate.key)
                        .chain([link_keys.attempt_key]),
                );
            }
            let attempt_key = link_keys.is_sdk_retry.then_some(link_keys.attempt_key);
            missing_keys.extend(
                link_keys.group.into_iter().chain(attempt_key).filter(|&key| !is_cached(key)),
            );
            provided_keys.extend(link_keys.provided_keys.iter().copied());
        }
        missing_keys.into_iter().collect()
    }

    pub fn add_node(&mut self, node: GraphNode<A>, keys: &[u64]) {
        let mut heap_bytes = size_of_val(&node)
            + node.estimate_heap_bytes()
            + node.attachment.count_new_bytes(self.nodes.generation());
        let node = Arc::new(node);
        for key in keys.iter().copied().chain(node.pending_call_keys.iter().map(|(key, _)| *key)) {
            let nodes = self.nodes.get_or_insert_default(key, std::mem::take(&mut heap_bytes) + 32);
            nodes.retain(|cached_node| cached_node.id != node.id);
            if nodes.len() == MAX_NODES_PER_KEY {
                nodes.remove(0);
            }
            nodes.push(node.clone());
        }
    }

    pub fn add_successor(&mut self, predecessor: Id, successor: Id) {
        if self
            .successors
            .get(&predecessor)
            .is_none_or(|first_successor| successor < *first_successor)
        {
            self.successors.insert(predecessor, 0, successor);
        }
    }

    /// Yields the outstanding calls that match `key`, each as its exchange and call index.
    pub(super) fn find_outstanding_calls(
        &self,
        key: u64,
        id: Id,
    ) -> impl Iterator<Item = (&Arc<GraphNode<A>>, usize)> {
        self.iter_nodes(key, id).filter(move |node| self.is_outstanding(node, id)).flat_map(
            move |node| {
                let calls =
                    node.pending_call_keys.iter().filter(move |(call_key, _)| *call_key == key);
                calls.map(move |&(_, index)| (node, index))
            },
        )
    }

    /// Links exchange `id`. `caller` is the exchange whose tool call caused it, if one was matched.
    /// `has_prompt_item` returns whether the prompt of a node contains the item with a given hash.
    pub fn link_exchange(
        &mut self,
        id: Id,
        link_keys: &LinkKeys,
        caller: Option<Arc<GraphNode<A>>>,
        has_prompt_item: impl Fn(&GraphNode<A>, u64) -> bool,
    ) -> LinkResult<A> {
        let likely_attempt = self.find_latest_node(link_keys.attempt_key, id, |node| {
            self.is_unretried_failure(node, id) && node.is_retry_candidate(id, link_keys)
        });
        // Among identical conversations, a retry stays in the run of the failed attempt.
        let retried_run = likely_attempt.as_ref().map(|attempt| attempt.run);
        let resolve = |candidate| {
            Some((self.resolve_candidate(candidate, id, link_keys, retried_run)?, candidate))
        };
        let parent_match = link_keys.parent_candidates.iter().find_map(resolve);
        let latest_in_group = link_keys
            .group
            .and_then(|group| self.find_latest_node(group, id, |node| node.run != Id::NONE));
        let retry_of = match &parent_match {
            Some((parent, _)) => self.find_latest_node(link_keys.attempt_key, id, |node| {
                self.is_unretried_failure(node, id) && node.may_descend_from(parent)
            }),
            None => likely_attempt,
        };
        let caller =
            caller.or_else(|| self.assign_caller(id, link_keys, retried_run, has_prompt_item));
        let is_orphan = !link_keys.parent_candidates.is_empty()
            && !parent_match.as_ref().is_some_and(|(_, candidate)| {
                candidate.is_direct || candidate.link == LinkMethod::History
            });
        let (parent, link) = match (parent_match, caller) {
            (Some((parent, _)), _)
                if !link_keys.agent.is_empty() && parent.agent != link_keys.agent =>
            {
                (Some(parent), LinkMethod::Inherited)
            }
            (Some((parent, candidate)), _) => (Some(parent), candidate.link),
            (None, Some(caller)) => (Some(caller), LinkMethod::Inferred),
            (None, None) => (None, LinkMethod::None),
        };
        // A run name or session id takes precedence over any content match.
        let is_same_group = |node: &&Arc<GraphNode<A>>| {
            link_keys
                .group
                .zip(node.state.group)
                .is_none_or(|(request_group, node_group)| request_group == node_group)
        };
        let related_node =
            [&latest_in_group, &parent, &retry_of].into_iter().flatten().find(is_same_group);
        let run = related_node.and_then(|node| node.run.to_option());
        let is_first_child = link != LinkMethod::Inherited
            && parent.as_ref().is_some_and(|parent| self.has_no_earlier_successor(parent, id));
        let spawning_tool = parent
            .as_ref()
            .zip(link_keys.spawn_key)
            .and_then(|(caller, spawn_key)| caller.find_tool_name(spawn_key));
        LinkResult {
            run,
            parent,
            link,
            is_first_child,
            spawning_tool,
            retry_of,
            latest_in_group,
            is_orphan,
        }
    }

    /// Returns the most likely exchange for `candidate`. Among identical conversations, an exchange
    /// without a successor is preferred.
    fn resolve_candidate(
        &self,
        candidate: &ParentCandidate,
        id: Id,
        link_keys: &LinkKeys,
        retried_run: Option<Id>,
    ) -> Option<Arc<GraphNode<A>>> {
        let matches_outline =
            |node: &&Arc<GraphNode<A>>| node.state.outline.ends_with(&candidate.outline_suffix);
        let rank = |node: &&Arc<GraphNode<A>>| {
            let affinity = (node.state.scope == link_keys.scope, retried_run == Some(node.run));
            let is_available =
                candidate.link == LinkMethod::Named || self.has_no_earlier_successor(node, id);
            (affinity, is_available, node.ended_at <= id.to_micros(), node.id)
        };
        self.iter_nodes(candidate.key, id)
            .filter(|node| node.kind == ExchangeKind::Model || node.is_warm_up)
            .filter(|node| node.fork == link_keys.fork)
            .filter(matches_outline)
            .max_by_key(rank)
            .cloned()
    }

    /// Returns the exchange whose outstanding call started exchange `id`. Identical conversations
    /// each get one sub-agent.
    fn assign_caller(
        &mut self,
        id: Id,
        link_keys: &LinkKeys,
        retried_run: Option<Id>,
        has_prompt_item: impl Fn(&GraphNode<A>, u64) -> bool,
    ) -> Option<Arc<GraphNode<A>>> {
        let spawn_key = link_keys.spawn_key?;
        let is_possible_caller = |node: &&Arc<GraphNode<A>>| {
            // A sub-agent with an agent header may run in the background after its call has
            // returned.
            let is_eligible = !link_keys.agent.is_empty()
                || (self.has_no_earlier_successor(node, id)
                    && !node.is_duplicate_conversation(link_keys, spawn_key, |hash| {
                        has_prompt_item(node, hash)
                    }));
            is_eligible && id.to_micros() - node.ended_at < CALL_TIMEOUT_MICROS
        };
        let rank = |node: &&Arc<GraphNode<A>>| {
            let has_sub_agent =
                self.sub_agents.get(&(node.id, spawn_key)).is_some_and(|first| *first < id);
            (retried_run == Some(node.run), !has_sub_agent, node.id)
        };
        let caller =
            self.iter_nodes(spawn_key, id).filter(is_possible_caller).max_by_key(rank)?.clone();
        if link_keys.initial_prompt.is_some()
            && self.sub_agents.get(&(caller.id, spawn_key)).is_none()
        {
            self.sub_agents.insert((caller.id, spawn_key), 0, id);
        }
        Some(caller)
    }

    fn is_unretried_failure(&self, attempt: &ExchangeNode, id: Id) -> bool {
        // The app may detect a failure up to 50 ms before the proxy does.
        attempt.outcome != ExchangeOutcome::Ok
            && self.has_no_earlier_successor(attempt, id)
            && id.to_micros() - attempt.ended_at > -50_000
    }

    fn find_latest_node(
        &self,
        key: u64,
        before: Id,
        predicate: impl Fn(&ExchangeNode) -> bool,
    ) -> Option<Arc<GraphNode<A>>> {
        self.iter_nodes(key, before)
            .filter(|node| predicate(node))
            .max_by_key(|node| node.id)
            .cloned()
    }

    /// Yields only exchanges earlier than `before`, which prevents cycles when history is
    /// reanalyzed.
    fn iter_nodes(&self, key: u64, before: Id) -> impl Iterator<Item = &Arc<GraphNode<A>>> {
        // The newer version of a node must come last, because `max_by_key` returns the last
        // maximum.
        self.nodes.get_all(&key).flatten().filter(move |node| node.id < before)
    }

    fn is_outstanding(&self, node: &ExchangeNode, id: Id) -> bool {
        self.has_no_earlier_successor(node, id)
            && id.to_micros() - node.ended_at < CALL_TIMEOUT_MICROS
    }

    fn has_no_earlier_successor(&self, node: &ExchangeNode, exchange_id: Id) -> bool {
        self.successors.get(&node.id).is_none_or(|first| *first >= exchange_id)
    }
}
