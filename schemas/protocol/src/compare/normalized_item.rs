//! Normalizes an item or a request's settings into the text that is compared and displayed.

use std::sync::LazyLock;

use blackreel_schemas::item::{Content, Item, Role, ToolOutcome};
use regex::Regex;
use serde_json::Value;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::item::CallExt;
use crate::json::canonicalize;

static WORKING_DIRECTORY: LazyLock<Regex> = LazyLock::new(|| {
    let source = r#"(?i-u:(?:working|current) dir(?:ectory)?|cwd)(?: is)?[ :=>"'`]+(/[^ \n\r"'`<>]*[^ \n\r"'`<>.,;)])"#;
    Regex::new(source).expect("WORKING_DIRECTORY must be a valid regular expression")
});

#[derive(Debug)]
pub struct NormalizedItem {
    /// A label for the item, such as "call to `search`".
    pub heading: String,
    pub text: String,
    /// The decoded item; `None` for the model, the parameters and the parts of an undecoded
    /// request.
    pub item: Option<Item>,
    /// A hash of `heading` and `text`.
    pub hash: u64,
    /// A hash of a call's id, or of the id of a result's call; zero if there is none.
    pub(super) call_id: u64,
    pub(super) directory: Option<String>,
}

impl NormalizedItem {
    pub(super) fn new(heading: impl Into<String>, text: String) -> Self {
        let heading = heading.into();
        let hash = xxh3_64_with_seed(text.as_bytes(), xxh3_64(heading.as_bytes()));
        Self { heading, text, item: None, hash, call_id: 0, directory: None }
    }

    pub fn from_item(item: Item) -> Self {
        let mut normalized = Self::new(format_heading(&item), format_content(&item.content));
        let id = match &item.content {
            Content::Call(call) => &call.id,
            Content::Result(result) => &result.call_id,
            _ => "",
        };
        normalized.call_id = if id.is_empty() { 0 } else { xxh3_64(id.as_bytes()) };
        if matches!(item.content, Content::Text(_)) && item.role != Role::Assistant {
            let captures = WORKING_DIRECTORY.captures(&normalized.text);
            normalized.directory = captures.map(|groups| groups[1].to_owned());
        }
        Self { item: Some(item), ..normalized }
    }

    pub(super) fn content(&self) -> Option<&Content> {
        self.item.as_ref().map(|item| &item.content)
    }
}

fn format_heading(item: &Item) -> String {
    match (&item.content, item.role) {
        (Content::Text(_), Role::System) => "system prompt".to_owned(),
        (Content::Text(_), Role::User) => "user message".to_owned(),
        (Content::Text(_), Role::Assistant) => "assistant message".to_owned(),
        (Content::Thinking { .. }, _) => "thinking".to_owned(),
        (Content::Media { kind, .. } | Content::Opaque { kind, .. }, _) => format!("{kind} block"),
        (Content::Definition(definition), _) => format!("definition of `{}`", definition.name),
        (Content::Reference(name), _) => format!("reference to `{name}`"),
        (Content::Call(call), _) => format!("call to `{}`", call.name),
        (Content::Result(_), _) => "result".to_owned(),
    }
}

fn format_content(content: &Content) -> String {
    match content {
        Content::Text(text) | Content::Reference(text) => text.clone(),
        Content::Thinking { text, .. } => match crate::hashing::anchor::compute_anchor(content) {
            Some(signature) => format!("{text}\n(signature {signature:016x})"),
            None => text.clone(),
        },
        Content::Media { source, .. } if source.starts_with("http") => source.clone(),
        Content::Media { source, .. } => summarize_bytes(source.as_bytes()),
        Content::Definition(tool) => {
            let deferred = if tool.deferred { "(deferred)\n" } else { "" };
            format!(
                "{deferred}{}\n{}",
                tool.description,
                format_canonical_json(tool.schema.clone())
            )
        }
        Content::Call(call) => format_canonical_json(call.parse_arguments()),
        Content::Result(result) => {
            let failed = (result.outcome == ToolOutcome::Failed).then(|| "(error)".to_owned());
            failed
                .into_iter()
                .chain(result.content.iter().map(format_content))
                .collect::<Vec<_>>()
                .join("\n")
        }
        Content::Opaque { json, .. } => match serde_json::from_str(json) {
            Ok(Value::Object(mut members)) => {
                members.shift_remove("cache_control");
                format_canonical_json(members.into())
            }
            _ => json.clone(),
        },
    }
}

/// Formats canonical JSON with one member per line, so that a diff isolates the changed member.
pub(super) fn format_canonical_json(value: Value) -> String {
    format!("{:#}", canonicalize(value))
}

/// Formats the length and hash of `bytes`, as a placeholder for binary or very long data.
pub(super) fn summarize_bytes(bytes: &[u8]) -> String {
    format!("({} bytes, hash {:016x})", bytes.len(), xxh3_64(bytes))
}
