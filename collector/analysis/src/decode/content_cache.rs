//! The content of recently parsed items, for search terms and for the evidence of findings.

use blackreel_protocol::generational_cache::GenerationalCache;
use blackreel_schemas::item::{Content, Item};

use super::exchange::ParsedPayload;
use super::item_summary::ItemSummary;

const CACHE_BYTES: usize = 3 << 20;
const MAX_BLOB_BYTES: usize = 384 << 10;

pub(crate) struct ContentCache {
    /// Keyed by [`ItemSummary::hash`].
    items: GenerationalCache<u64, CachedItem>,
}

struct CachedItem {
    byte_count: usize,
    /// Distinguishes items that have the same `hash` but different content, such as two calls with
    /// the same id.
    content_hash: u64,
    content: Content,
}

impl ContentCache {
    pub(super) fn new() -> Self {
        Self { items: GenerationalCache::with_max_bytes(CACHE_BYTES) }
    }

    pub(super) fn rotate_generations(&mut self) {
        self.items.rotate_generations();
    }

    /// Caches `items`, which were parsed from a blob of length `blob_bytes`.
    pub(super) fn insert_items(
        &mut self,
        items: Vec<Item>,
        summaries: &[ItemSummary],
        blob_bytes: usize,
    ) {
        if items.len() == summaries.len() && blob_bytes < MAX_BLOB_BYTES {
            let byte_count = blob_bytes / summaries.len().max(1);
            for (Item { content, .. }, &ItemSummary { hash, content_hash, .. }) in
                items.into_iter().zip(summaries)
            {
                self.items.insert(
                    hash,
                    byte_count,
                    CachedItem { byte_count, content_hash, content },
                );
            }
        }
    }

    /// Moves the tool definitions and the system prompt of `payload` to the young generation.
    pub fn promote_static_prefix(&mut self, payload: &ParsedPayload) {
        for summary in payload.iter_static_prefix() {
            self.items.get_and_promote(&summary.hash, |item| item.byte_count);
        }
    }

    pub(super) fn get_content(&self, summary: &ItemSummary) -> Option<&Content> {
        let item =
            self.items.get(&summary.hash).filter(|item| item.content_hash == summary.content_hash);
        item.map(|item| &item.content)
    }

    pub fn get_content_hash(&self, hash: u64) -> Option<u64> {
        self.items.get(&hash).map(|item| item.content_hash)
    }

    pub fn get_text(&self, hash: u64) -> Option<String> {
        match &self.items.get(&hash)?.content {
            Content::Text(text) | Content::Thinking { text, .. } => Some(text.clone()),
            Content::Definition(tool) => Some(format!("{} {}", tool.description, tool.schema)),
            Content::Call(call) => Some(format!("{}({})", call.name, call.arguments)),
            Content::Result(result) => Some(result.join_text()),
            Content::Media { .. } | Content::Reference(_) | Content::Opaque { .. } => None,
        }
    }
}
