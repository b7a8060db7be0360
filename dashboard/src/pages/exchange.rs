//! `/exchanges/{id}`: the prompt and reply items, and the raw request and response.

use std::ops::Range;

use askama::Template;
use axum::extract::{Path, State};
use axum::response::IntoResponse;
use blackreel_protocol::compare::{DiffLine, RequestDifference};
use blackreel_reports::{ExchangeItems, ItemCost, ReportQueries};
use blackreel_schemas::item::Content;
use blackreel_schemas::recording::{Header, HttpMessage};
use blackreel_schemas::report::Exchange;
use blackreel_schemas::{Id, Recording};
use blackreel_store as store;

use super::error::ErrorPage;
use super::render::{PageResult, render_template};
use crate::Dashboard;
use crate::components::{
    BlockBuilder, FormatCost, FormatMillis, FormatNumber, FormatText, FormatTimestamp, ItemBlock,
    PageUrl, format_curl_command, hash_item_text,
};
use crate::response::build_plain_text_response;

const ITEMS_PER_PAGE: usize = 100;
const CHUNKS_PER_PAGE: usize = 500;
const MAX_DISPLAYED_BYTES: usize = 48_000;
const MAX_LISTED_CHANGES: usize = 20;
const VIEWS: [&str; 4] = ["items", "request", "response", "timings"];

#[derive(Template)]
#[template(path = "exchange.html")]
struct ExchangePage {
    page_url: PageUrl,
    view: &'static str,
    exchange: Exchange,
    items: ExchangeItems,
    block_builder: BlockBuilder,
}

/// An item of the parent exchange that is missing from this prompt, and its replacement if any.
struct PromptChange {
    kind: &'static str,
    name: String,
    is_replaced: bool,
    lines: Vec<DiffLine>,
}

struct ChunkRow {
    offset_millis: f64,
    gap_millis: f64,
    bytes: usize,
    text: String,
}

pub(super) async fn render_page(
    State(dashboard): State<Dashboard>,
    Path(id): Path<String>,
    page_url: PageUrl,
) -> PageResult {
    let id: Id = id.parse()?;
    let (exchange, items) = tokio::try_join!(
        dashboard.store.get_exchange(id),
        dashboard.store.load_exchange_items(id)
    )?;
    let calls = items.prompt.iter().chain(&items.reply).filter_map(|it| match &it.item.content {
        Content::Call(call) => Some((&*call.id, &*call.name)),
        _ => None,
    });
    let block_builder = BlockBuilder::new(calls, false);
    let default_view = VIEWS[usize::from(items.prompt.is_empty() && items.reply.is_empty())];
    let view = VIEWS
        .into_iter()
        .find(|view| *view == page_url.get_parameter("view"))
        .unwrap_or(default_view);
    render_template(&ExchangePage { page_url, view, exchange, items, block_builder })
}

/// Serves an item's complete text.
pub(super) async fn get_item_text(
    State(dashboard): State<Dashboard>,
    Path((id, requested_hash)): Path<(String, String)>,
) -> Result<impl IntoResponse, ErrorPage> {
    let ExchangeItems { prompt, reply, .. } =
        dashboard.store.load_exchange_items(id.parse()?).await?;
    let mut texts = prompt
        .iter()
        .chain(&reply)
        .rev()
        .map(|item_cost| item_cost.item.content.to_readable_text());
    let text = texts.find(|text| hash_item_text(text) == requested_hash);
    let text = text.ok_or_else(|| {
        store::StoreError::NotFound(format!(
            "exchange {id} has no item with the hash `{requested_hash}`"
        ))
    })?;
    Ok(build_plain_text_response(text.into_owned().into()))
}

impl ExchangePage {
    fn is_view(&self, view: &str) -> bool {
        self.view == view
    }

    fn recording(&self) -> &Recording {
        &self.items.recording
    }

    /// The range of prompt items on this page. Defaults to the last page, which has the new items.
    fn compute_item_range(&self) -> Range<usize> {
        let length = self.items.prompt.len();
        let start = self
            .page_url
            .parse_index("item", length)
            .unwrap_or(length.saturating_sub(ITEMS_PER_PAGE));
        start..length.min(start + ITEMS_PER_PAGE)
    }

    fn build_previous_page_url(&self) -> PageUrl {
        self.page_url.with_parameter(
            "item",
            self.compute_item_range().start.saturating_sub(ITEMS_PER_PAGE) + 1,
        )
    }

    fn build_prompt_blocks(&self) -> impl Iterator<Item = ItemBlock> {
        let has_parent = self.items.prompt.iter().any(|item_cost| !item_cost.is_new);
        self.items.prompt[self.compute_item_range()].iter().map(move |item_cost| {
            let mut block = self.build_block(item_cost);
            block.is_new = has_parent && item_cost.is_new;
            block.is_collapsed |= !item_cost.is_new;
            block
        })
    }

    fn build_block(&self, item_cost: &ItemCost) -> ItemBlock {
        let mut block = self.block_builder.build_block(self.exchange.id, &item_cost.item);
        let cost = item_cost.cost.filter(|_| self.exchange.cost_usd.is_some());
        let annotations =
            [item_cost.tokens.map(|it| it.format_count("token")), cost.map(|it| it.to_string())];
        block.annotation = annotations.into_iter().flatten().collect::<Vec<_>>().join(" · ");
        block
    }

    fn list_changes(&self) -> Vec<PromptChange> {
        let mut new_items: Vec<_> =
            self.items.prompt.iter().filter(|item_cost| item_cost.is_new).collect();
        let build_change = |old| {
            let heading = self.block_builder.get_heading(old);
            let replacement_index = new_items
                .iter()
                .position(|new| self.block_builder.get_heading(&new.item) == heading);
            let new = replacement_index
                .map(|position| new_items.remove(position).item.content.to_readable_text());
            let (is_replaced, live) = (new.is_some(), new.unwrap_or_default().into_owned());
            let recorded = old.content.to_readable_text().into_owned();
            let lines = RequestDifference { summary: String::new(), recorded, live }.diff_lines();
            PromptChange { kind: heading.0, name: heading.1, is_replaced, lines }
        };
        self.items.dropped_items.iter().take(MAX_LISTED_CHANGES).map(build_change).collect()
    }

    fn get_selected_message(&self) -> &HttpMessage {
        if self.view == "request" { &self.recording().request } else { &self.recording().response }
    }

    fn format_body(&self) -> String {
        let body = &self.get_selected_message().body;
        String::from_utf8_lossy(&body[..body.len().min(MAX_DISPLAYED_BYTES)]).into_owned()
    }

    fn iter_headers(&self) -> impl Iterator<Item = (&str, String)> {
        let headers = self.get_selected_message().headers.iter();
        headers.map(|Header { name, value }| (&**name, String::from_utf8_lossy(value).into_owned()))
    }

    fn build_curl_command(&self) -> String {
        format_curl_command(self.recording())
    }

    fn get_first_chunk_index(&self) -> usize {
        self.page_url.parse_index("chunk", self.recording().chunk_ends.len()).unwrap_or(0)
    }

    fn list_chunks(&self) -> Vec<ChunkRow> {
        let mut previous = self.recording().head_micros;
        let chunks = self.recording().iter_chunks().map(|(micros, bytes)| ChunkRow {
            offset_millis: micros as f64 / 1e3,
            gap_millis: micros.saturating_sub(std::mem::replace(&mut previous, micros)) as f64
                / 1e3,
            bytes: bytes.len(),
            text: String::from_utf8_lossy(&bytes[..bytes.len().min(240)]).into_owned(),
        });
        chunks.skip(self.get_first_chunk_index()).take(CHUNKS_PER_PAGE).collect()
    }
}
