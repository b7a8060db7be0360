//! Lists all differences between two requests. Replay needs only the first difference.

use std::hash::Hash;
use std::ops::Range;
use std::sync::Arc;

use blackreel_schemas::item::{Content, Item};
use similar::{Algorithm, DiffTag, capture_diff_slices};

use super::tolerance::ComparisonContext;
use super::{NormalizedItem, NormalizedRequest, RequestComparator, RequestContext, RequestEntry};

/// An item that changed, or that exists on only one side.
#[derive(Clone, Debug)]
pub struct ItemChange {
    /// A label for the item, such as "result of `search`".
    pub heading: String,
    pub sides: [Option<Arc<NormalizedItem>>; 2],
}

impl NormalizedRequest {
    /// Builds a request from a reply's `items`, so that they are compared in the same way as when a
    /// later request resends them.
    pub fn from_reply(items: Vec<Item>) -> Self {
        let normalized_items =
            items.into_iter().map(|item| Arc::new(NormalizedItem::from_item(item)));
        Self { entries: super::normalize::normalize_order(normalized_items), ..Self::default() }
    }
}

impl RequestComparator {
    /// Lists the items that differ. Excludes thinking, whose signature changes on every request,
    /// and differences that replay tolerates.
    pub fn list_changes(
        &mut self,
        requests: [&NormalizedRequest; 2],
        contexts: [&RequestContext; 2],
    ) -> Vec<ItemChange> {
        let comparison = ComparisonContext::new(requests, contexts);
        let entries = requests.map(|request| {
            let is_compared = |entry: &&RequestEntry| {
                !matches!(entry.normalized.content(), Some(Content::Thinking { .. }))
            };
            request.entries.iter().filter(is_compared).collect::<Vec<_>>()
        });
        let hashes =
            entries.each_ref().map(|side| side.iter().map(|entry| entry.normalized.hash).collect());
        let mut changes = Vec::new();
        for (_, ranges) in diff_ranges::<u64>(&hashes).filter(|(is_equal, _)| !is_equal) {
            let entries = [0, 1].map(|side| &entries[side][ranges[side].clone()]);
            let headings: [Vec<_>; 2] = [0, 1].map(|side| {
                entries[side].iter().map(|entry| requests[side].format_heading(entry)).collect()
            });
            for indexes in align_keys(&headings, false) {
                let sides =
                    [0, 1].map(|side| Some(entries[side][indexes[side]?].normalized.clone()));
                if let [Some(a), Some(b)] = &sides
                    && self.check_equivalence([a, b], &comparison).is_some()
                {
                    continue;
                }
                let heading = (0..2).find_map(|side| Some(headings[side][indexes[side]?].clone()));
                changes.push(ItemChange { heading: heading.unwrap_or_default(), sides });
            }
        }
        changes
    }
}

/// Pairs the indexes of equal keys, in order. With `pair_unequal`, keys that replace one another
/// are paired too.
pub fn align_keys<T: Ord + Hash>(
    keys: &[Vec<T>; 2],
    pair_unequal: bool,
) -> Vec<[Option<usize>; 2]> {
    let mut pairs = Vec::new();
    for (is_equal, [mut a, mut b]) in diff_ranges(keys) {
        while (is_equal || pair_unequal) && !a.is_empty() && !b.is_empty() {
            pairs.push([a.next(), b.next()]);
        }
        pairs.extend(a.map(|a| [Some(a), None]).chain(b.map(|b| [None, Some(b)])));
    }
    pairs
}

/// Splits both lists into pairs of ranges, each with a flag that is true if the ranges are equal.
fn diff_ranges<T: Ord + Hash>(
    [a, b]: &[Vec<T>; 2],
) -> impl Iterator<Item = (bool, [Range<usize>; 2])> + use<T> {
    let operations = capture_diff_slices(Algorithm::Myers, a, b).into_iter();
    operations.map(|operation| {
        (operation.tag() == DiffTag::Equal, [operation.old_range(), operation.new_range()])
    })
}
