//! The output of the decode stage.

use std::sync::Arc;

use blackreel_protocol::compression::StoredResponse;
use blackreel_protocol::dialect::{Dialect, Operation, Reply, RequestOptions};
use blackreel_protocol::mcp;
use blackreel_schemas::item::Role;
use blackreel_schemas::rows::{ExchangeKind, SearchTermsRow, get_storage_day};
use blackreel_schemas::{Id, Recording};
use bytes::Bytes;

use super::item_summary::ItemSummary;

/// A masked recording and its parsed content.
pub struct DecodedExchange {
    /// The request body is empty, and so is the response body if a reply was parsed from it.
    pub recording: Recording,
    /// The blobs of the request body, each with its content hash.
    pub blobs: Vec<(u128, Bytes)>,
    pub response: StoredResponse,
    pub(crate) payload: Option<ParsedPayload>,
    pub(crate) mcp: Option<mcp::McpRequest>,
}

pub(crate) struct ParsedPayload {
    pub dialect: &'static dyn Dialect,
    pub operation: Operation,
    pub options: RequestOptions,
    /// The tool definitions and the system prompt, with one entry per blob.
    pub static_prefix: Vec<Arc<[ItemSummary]>>,
    pub history: Vec<Arc<[ItemSummary]>>,
    /// The space-separated terms for the search index.
    pub search_terms: String,
    pub reply: Reply,
    pub reply_summaries: Vec<ItemSummary>,
}

impl DecodedExchange {
    pub fn take_search_terms(&mut self, scope: Id) -> Option<SearchTermsRow> {
        let (id, words) =
            (self.recording.id, std::mem::take(&mut self.payload.as_mut()?.search_terms));
        (!words.is_empty()).then(|| SearchTermsRow { day: get_storage_day(id), scope, id, words })
    }

    /// Returns the payload if an exchange of this `kind` consumes tokens.
    pub(crate) fn get_billable_payload(&self, kind: ExchangeKind) -> Option<&ParsedPayload> {
        self.payload
            .as_ref()
            .filter(|_| matches!(kind, ExchangeKind::Model | ExchangeKind::Embedding))
    }

    pub(crate) fn get_warm_up_payload(&self) -> Option<&ParsedPayload> {
        self.payload.as_ref().filter(|payload| payload.options.warm_up)
    }
}

impl ParsedPayload {
    pub fn iter_history(&self) -> impl DoubleEndedIterator<Item = &ItemSummary> + Clone {
        self.history.iter().flat_map(|part| part.iter())
    }

    pub fn iter_static_prefix(&self) -> impl Iterator<Item = &ItemSummary> + Clone {
        self.static_prefix.iter().flat_map(|part| part.iter())
    }

    /// Returns the history items after the last assistant item.
    pub fn collect_new_items(&self) -> Vec<&ItemSummary> {
        let is_from_client = |summary: &&ItemSummary| summary.role != Role::Assistant;
        let mut new_items: Vec<_> = self.iter_history().rev().take_while(is_from_client).collect();
        new_items.reverse();
        new_items
    }
}
