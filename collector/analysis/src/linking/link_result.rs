//! The output of the linking stage.

use std::sync::Arc;

use blackreel_schemas::Id;
use blackreel_schemas::rows::LinkMethod;

use super::keys::LinkKeys;
use super::node::{GraphNode, LinkState};

const MAX_UNRESOLVED_KEYS: usize = 32;

pub(crate) struct LinkResult<A> {
    /// `None` if the exchange is not linked to an earlier exchange.
    pub run: Option<Id>,
    pub parent: Option<Arc<GraphNode<A>>>,
    pub link: LinkMethod,
    /// No other exchange has continued the parent, so this request's tool results are new.
    pub is_first_child: bool,
    /// For a sub-agent without an agent header, the tool that started it.
    pub spawning_tool: Option<String>,
    pub retry_of: Option<Arc<GraphNode<A>>>,
    /// The latest exchange with the same [`LinkKeys::group`].
    pub latest_in_group: Option<Arc<GraphNode<A>>>,
    /// The request contains a reply whose exchange was not found and may arrive later.
    pub is_orphan: bool,
}

impl<A> LinkResult<A> {
    /// Returns `parent` if this exchange continues its conversation.
    pub fn get_continued_parent(&self) -> Option<&GraphNode<A>> {
        self.parent.as_deref().filter(|_| self.link != LinkMethod::Inferred)
    }

    /// Builds the exchange's [`LinkState`]. Moves `outline` out of `link_keys`.
    pub fn build_state(&self, link_keys: &mut LinkKeys, is_queued: bool) -> LinkState {
        LinkState {
            scope: link_keys.scope,
            group: link_keys.group,
            request_hash: link_keys.request_hash,
            outline: std::mem::take(&mut link_keys.outline),
            is_queued,
            unresolved_keys: self.collect_unresolved_keys(link_keys),
        }
    }

    /// Returns the keys of a missing parent, then the unresolved keys of the linked parent or
    /// retried attempt.
    fn collect_unresolved_keys(&self, link_keys: &LinkKeys) -> Vec<u64> {
        let direct_candidates = link_keys
            .parent_candidates
            .iter()
            .filter(|candidate| self.is_orphan && candidate.is_direct);
        let predecessor = self.parent.as_ref().or(self.retry_of.as_ref());
        let inherited_keys =
            predecessor.into_iter().flat_map(|node| node.state.unresolved_keys.iter().copied());
        direct_candidates
            .map(|candidate| candidate.key)
            .chain(inherited_keys)
            .take(MAX_UNRESOLVED_KEYS)
            .collect()
    }
}
