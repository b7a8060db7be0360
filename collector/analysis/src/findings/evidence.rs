//! Quotes content as evidence.
//!
//! A finding quotes an item only if a stored request of the same run and UTC day contains it.
//! `delete` removes entire runs and retention removes entire days, so a quote is always deleted
//! with its source.

use blackreel_protocol::generational_cache::GenerationalCache;
use blackreel_protocol::key_hasher::KeyHasher;
use blackreel_schemas::rows::{ExchangeRow, get_storage_day};

use crate::decode::ParsedPayload;
use crate::decode::content_cache::ContentCache;

const CACHE_BYTES: usize = 768 << 10;
const MAX_EXCERPT_BYTES: usize = 400;
/// The excerpt length on each side of a difference, and the maximum for the difference itself.
const MARGIN_BYTES: usize = 32;
const MAX_DIFFERENCE_BYTES: usize = 120;

/// The items that findings may quote.
pub(crate) struct QuotableItemIndex {
    /// Contains `scope_key ^ content_hash` for each item of a stored request.
    quotable_keys: GenerationalCache<u64, ()>,
}

/// The cached content that one exchange's findings may quote. The quote of an evicted item is
/// omitted.
#[derive(Clone, Copy)]
pub(crate) struct ScopedEvidence<'a> {
    cache: &'a ContentCache,
    index: &'a QuotableItemIndex,
    /// The hash of the exchange's run and UTC day.
    scope_key: u64,
}

/// The first difference between two versions of an item.
pub(super) struct TextDifference {
    pub byte_offset: usize,
    /// The text around the difference in the old and the new version; `None` for a version that is
    /// not quotable.
    pub excerpts: [Option<String>; 2],
}

impl QuotableItemIndex {
    pub fn new() -> Self {
        Self { quotable_keys: GenerationalCache::with_max_bytes(CACHE_BYTES) }
    }

    /// Makes the items of `request` quotable within the run and day of `row`, unless
    /// `is_metadata_only` is true.
    pub fn register_request<'a>(
        &'a mut self,
        cache: &'a ContentCache,
        row: &ExchangeRow,
        request: &ParsedPayload,
        is_metadata_only: bool,
    ) -> ScopedEvidence<'a> {
        let run = u128::from(row.run);
        let scope = [(run >> 64) as u64, run as u64, get_storage_day(row.id).into()];
        let scope_key = KeyHasher::new("quotes").add_u64s(scope).0;
        if !is_metadata_only {
            for key in request
                .iter_static_prefix()
                .chain(request.iter_history())
                .map(|request_item| scope_key ^ request_item.content_hash)
            {
                if self.quotable_keys.get_and_promote(&key, |()| 0).is_none() {
                    self.quotable_keys.insert(key, 0, ());
                }
            }
        }
        ScopedEvidence { cache, index: self, scope_key }
    }

    pub fn rotate_generations(&mut self) {
        self.quotable_keys.rotate_generations();
    }
}

impl ScopedEvidence<'_> {
    /// Returns the start of the item with this `hash`, if the item is cached and quotable.
    pub(super) fn quote_prefix(self, hash: u64) -> Option<String> {
        self.cache
            .get_text(hash)
            .filter(|_| self.is_quotable(hash))
            .map(|text| truncate_to_prefix(&text))
    }

    /// Returns `None` if the items `old_hash` and `new_hash` have the same text, or either is not
    /// cached.
    pub(super) fn find_difference(self, old_hash: u64, new_hash: u64) -> Option<TextDifference> {
        let (old, new) = (self.cache.get_text(old_hash)?, self.cache.get_text(new_hash)?);
        let (byte_offset, suffix_length) = measure_common_affixes(&old, &new);
        let excerpts = [(old_hash, &old), (new_hash, &new)].map(|(hash, text)| {
            let start = byte_offset.saturating_sub(MARGIN_BYTES);
            let end = (text.len() - suffix_length).min(byte_offset + MAX_DIFFERENCE_BYTES);
            self.is_quotable(hash).then(|| format_excerpt(text, start, end + MARGIN_BYTES))
        });
        (old != new).then_some(TextDifference { byte_offset, excerpts })
    }

    /// The share of the new item's `token_count` that is in the suffix common to both items.
    pub(super) fn count_suffix_tokens(
        self,
        old_hash: u64,
        new_hash: u64,
        token_count: u32,
    ) -> Option<u64> {
        let (old, new) = (self.cache.get_text(old_hash)?, self.cache.get_text(new_hash)?);
        let (_, suffix_length) = measure_common_affixes(&old, &new);
        (u64::from(token_count) * suffix_length as u64).checked_div(new.len() as u64)
    }

    fn is_quotable(self, hash: u64) -> bool {
        let key =
            self.cache.get_content_hash(hash).map(|content_hash| self.scope_key ^ content_hash);
        key.is_some_and(|key| self.index.quotable_keys.get(&key).is_some())
    }
}

/// Returns the first `MAX_EXCERPT_BYTES` of `text`, with line breaks escaped.
pub(super) fn truncate_to_prefix(text: &str) -> String {
    format_excerpt(text, 0, MAX_EXCERPT_BYTES)
}

/// Returns the last `MAX_EXCERPT_BYTES` of `text`, with line breaks escaped.
pub(super) fn truncate_to_suffix(text: &str) -> String {
    format_excerpt(text, text.len().saturating_sub(MAX_EXCERPT_BYTES), text.len())
}

/// Returns the byte lengths of the common prefix and the non-overlapping common suffix of `old_text`
/// and `new_text`.
fn measure_common_affixes(old_text: &str, new_text: &str) -> (usize, usize) {
    let prefix_length =
        old_text.bytes().zip(new_text.bytes()).take_while(|(old, new)| old == new).count();
    let [old_rest, new_rest] =
        [old_text, new_text].map(|text| text.as_bytes()[prefix_length..].iter().rev());
    (prefix_length, old_rest.zip(new_rest).take_while(|(old, new)| old == new).count())
}

fn format_excerpt(text: &str, start: usize, end: usize) -> String {
    let (start, end) = (text.floor_char_boundary(start), text.ceil_char_boundary(end));
    let [leading_marker, trailing_marker] =
        [start > 0, end < text.len()].map(|is_truncated| if is_truncated { "…" } else { "" });
    format!(
        "{leading_marker}{}{trailing_marker}",
        text[start..end].replace('\n', "\\n").replace('\r', "\\r")
    )
}
