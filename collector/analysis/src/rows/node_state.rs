//! The state that the token and findings stages attach to a node of the link graph.

use std::sync::Arc;

use blackreel_schemas::Id;
use blackreel_schemas::rows::ExchangeRow;

use super::context_column::InheritableState;
use crate::findings::state::CheckState;
use crate::linking::node::{ExchangeNode, GraphNode, NodeAttachment};
use crate::tokens::context_cache::TokenState;
use crate::tokens::snapshot::SlotSnapshot;

pub(crate) type AnalyzedNode = GraphNode<NodeState>;

pub(crate) struct NodeState {
    pub tokens: TokenState,
    pub checks: CheckState,
    /// The exchange has a stored recording, so a correction may recompute its slots.
    pub has_recording: bool,
    /// The row was computed but not stored, so the stored row may have different slots.
    pub is_dry_run: bool,
}

impl NodeAttachment for NodeState {
    fn count_new_bytes(&self, generation: u64) -> usize {
        let TokenState { snapshot, metadata } = &self.tokens;
        metadata.estimate_heap_bytes() + snapshot.count_new_bytes(generation)
    }
}

/// Builds the node of a stored `row` from the decoded parts of its `context` column.
pub(crate) fn build_node(
    row: &ExchangeRow,
    state: InheritableState,
    snapshot: Arc<SlotSnapshot>,
) -> AnalyzedNode {
    let InheritableState { link_state, metadata, check_state } = state;
    GraphNode {
        exchange: ExchangeNode::new(row, link_state, metadata.has_prompt()),
        attachment: NodeState {
            tokens: TokenState { snapshot, metadata },
            checks: check_state,
            has_recording: row.scope != Id::NONE,
            is_dry_run: false,
        },
    }
}

/// Whether the `context` column of `child` may be a delta against that of `parent`.
pub(crate) fn is_delta_base(
    parent: &AnalyzedNode,
    child: &ExchangeRow,
    child_has_recording: bool,
) -> bool {
    let NodeState { has_recording, is_dry_run, .. } = parent.attachment;
    // Deletion and retention may remove the rows of different runs independently.
    let is_same_run = parent.run == child.run && parent.run != Id::NONE;
    // A row that cannot be reanalyzed must not depend on a row that can be reanalyzed.
    is_same_run && !is_dry_run && (child_has_recording || !has_recording)
}
