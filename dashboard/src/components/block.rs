//! Renders a prompt or reply item. Long text is truncated, with a link to the complete text.

use std::collections::HashMap;
use std::ops::Range;

use askama::Template;
use blackreel_schemas::Id;
use blackreel_schemas::item::{Content, Item, Role, ToolOutcome};
use serde_json::Value;

use super::FormatNumber;
use super::markdown::Markdown;

const MAX_DISPLAYED_BYTES: usize = 12_000;
/// Sizes of JSON that is pretty-printed. Shorter JSON fits on one line; longer JSON is too costly
/// to parse for a truncated view.
const PRETTY_PRINT_BYTES: Range<usize> = 100..100_000;

#[derive(Template)]
#[template(path = "components/block.html")]
pub(crate) struct ItemBlock {
    /// The item's kind, which is also its CSS class.
    pub kind: &'static str,
    /// The name of the related tool, if any.
    pub name: String,
    pub text: String,
    /// Text displayed to the right of the heading.
    pub annotation: String,
    pub is_failed: bool,
    pub is_collapsed: bool,
    pub is_new: bool,
    /// For playback: the text's length at each time offset of the stream, as JSON.
    pub frames: Option<String>,
    remainder: Option<TruncatedRemainder>,
}

struct TruncatedRemainder {
    bytes: usize,
    url: String,
}

/// Builds the blocks of one page.
pub(crate) struct BlockBuilder {
    /// Tool names by call id, because a result may contain only the id.
    tools_by_call: HashMap<String, String>,
    is_saved: bool,
}

impl BlockBuilder {
    pub fn new<'a>(calls: impl IntoIterator<Item = (&'a str, &'a str)>, is_saved: bool) -> Self {
        let calls = calls.into_iter().map(|(id, tool)| (id.to_owned(), tool.to_owned()));
        Self { tools_by_call: calls.collect(), is_saved }
    }

    pub fn build_block(&self, exchange: Id, item: &Item) -> ItemBlock {
        let (kind, name) = self.get_heading(item);
        let full_text = item.content.to_readable_text();
        let is_json = matches!(item.content, Content::Call(_) | Content::Result(_));
        let indented = is_json.then(|| pretty_print_json(&full_text)).flatten();
        let text = indented.as_deref().unwrap_or(&full_text);
        // A saved page cannot fetch the remainder, so it is not truncated.
        let end =
            if self.is_saved { text.len() } else { text.floor_char_boundary(MAX_DISPLAYED_BYTES) };
        let build_url = || format!("/exchanges/{exchange}/items/{}", hash_item_text(&full_text));
        ItemBlock {
            kind,
            name,
            text: text[..end].to_owned(),
            annotation: String::new(),
            is_failed: matches!(&item.content, Content::Result(it) if it.outcome == ToolOutcome::Failed),
            is_collapsed: matches!(kind, "system" | "definition" | "opaque"),
            is_new: false,
            frames: None,
            remainder: (end < text.len())
                .then(|| TruncatedRemainder { bytes: full_text.len(), url: build_url() }),
        }
    }

    /// Returns the kind of `item`, and its name if it has one.
    pub fn get_heading(&self, item: &Item) -> (&'static str, String) {
        let (kind, name) = match (&item.content, item.role) {
            (Content::Text(_), Role::System) => ("system", ""),
            (Content::Text(_), Role::User) => ("user", ""),
            (Content::Text(_), Role::Assistant) => ("assistant", ""),
            (Content::Thinking { .. }, _) => ("thinking", ""),
            (Content::Media { kind, .. }, _) => ("media", &**kind),
            (Content::Opaque { kind, .. }, _) => ("opaque", &**kind),
            (Content::Definition(tool), _) => ("definition", &*tool.name),
            (Content::Reference(tool), _) => ("reference", &**tool),
            (Content::Call(call), _) => ("call", &*call.name),
            (Content::Result(result), _) => {
                let tool_name = self.tools_by_call.get(&result.call_id);
                ("result", &**tool_name.filter(|_| result.name.is_empty()).unwrap_or(&result.name))
            }
        };
        (kind, name.to_owned())
    }
}

impl ItemBlock {
    fn get_preview(&self) -> &str {
        let text = self.text.trim_start().split("\n\n").next().unwrap_or_default();
        &text[..text.floor_char_boundary(280)]
    }

    fn to_markdown(&self) -> Markdown {
        Markdown(self.text.clone())
    }
}

/// Returns a short hash that identifies `text` within its exchange.
pub(crate) fn hash_item_text(text: &str) -> String {
    blake3::hash(text.as_bytes()).to_hex()[..16].to_owned()
}

/// Pretty-prints `json`. Returns `None` if more than whitespace would change: parsing may round a
/// number or drop a duplicate key.
fn pretty_print_json(json: &str) -> Option<String> {
    let value: Value = PRETTY_PRINT_BYTES.contains(&json.len()).then(|| json.parse().ok())??;
    let indented = format!("{value:#}");
    let strip_whitespace = |text: &str| text.split_whitespace().collect::<String>();
    (strip_whitespace(json) == strip_whitespace(&indented)).then_some(indented)
}
