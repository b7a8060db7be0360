//! A request as a list of normalized items.

use std::collections::BTreeSet;
use std::sync::Arc;

use blackreel_schemas::item::{Content, Item, Role};

use super::NormalizedItem;

/// A request that is normalized for comparison.
#[derive(Clone, Debug, Default)]
pub struct NormalizedRequest {
    /// A hash of the masked bytes, the endpoint and the model.
    pub(super) digest: u64,
    /// The dialect's name or, for an undecoded request, its upstream, method and path.
    pub endpoint: String,
    /// The id of the response that this request continues without resending the history.
    pub previous_response: String,
    pub entries: Vec<RequestEntry>,
}

/// A normalized item at its position in a request.
#[derive(Clone, Debug)]
pub struct RequestEntry {
    pub normalized: Arc<NormalizedItem>,
    /// For a result: the index of its call in the request or, if the call is absent, a hash of the
    /// call id.
    pub(super) call_index: u64,
}

impl NormalizedRequest {
    /// Whether `other` has the same bytes, after masking.
    pub fn is_identical_to(&self, other: &Self) -> bool {
        self.digest == other.digest
    }

    pub fn iter_items(&self) -> impl DoubleEndedIterator<Item = &Item> {
        self.entries.iter().filter_map(|entry| entry.normalized.item.as_ref())
    }

    /// Returns the items of the last assistant message, and the user items that follow it.
    pub fn split_last_round(&self) -> (Vec<&Item>, Vec<&Item>) {
        let mut items = self.iter_items().rev().filter(|item| item.role != Role::System).peekable();
        let mut take_role = |role| {
            let role_items = std::iter::from_fn(|| items.next_if(|item| item.role == role));
            role_items.collect::<Vec<_>>().into_iter().rev().collect()
        };
        let user_items = take_role(Role::User);
        (take_role(Role::Assistant), user_items)
    }

    /// Counts the items of `other` that this request also has, to rank requests by similarity.
    pub fn count_common_items(&self, other: &Self) -> usize {
        let hashes: BTreeSet<u64> =
            self.entries.iter().map(|entry| entry.normalized.hash).collect();
        other.entries.iter().filter(|entry| hashes.contains(&entry.normalized.hash)).count()
    }

    /// Returns the last working directory that the prompt specifies, if any.
    pub(super) fn find_working_directory(&self) -> Option<&str> {
        self.entries.iter().rev().find_map(|entry| entry.normalized.directory.as_deref())
    }

    pub(super) fn format_heading(&self, entry: &RequestEntry) -> String {
        let format_result = |tool| format!("result of `{tool}`");
        self.find_tool_name(entry).map_or_else(|| entry.normalized.heading.clone(), format_result)
    }

    /// Returns the tool name of the call that the result in `entry` belongs to.
    pub(super) fn find_tool_name(&self, entry: &RequestEntry) -> Option<&str> {
        let Content::Result(_) = entry.normalized.item.as_ref()?.content else { return None };
        let mut calls = self.iter_items().filter_map(|item| match &item.content {
            Content::Call(call) => Some(call.name.as_str()),
            _ => None,
        });
        calls.nth(usize::try_from(entry.call_index).ok()?)
    }
}
