//! Item methods that parse or render JSON.

use blackreel_schemas::item::{Content, ToolCallItem};
use serde_json::Value;

use crate::json::{LenientValue, parse};

/// The methods of [`Content`] that parse or render JSON.
pub trait ContentExt {
    /// Returns the id of the provider-stored item, if this is an `item_reference`.
    fn parse_referenced_id(&self) -> Option<String>;

    /// Creates media content from `source`. `media_type` is a MIME type, or a kind such as `image`.
    fn from_media(media_type: &str, source: &Value) -> Self;
}

impl ContentExt for Content {
    fn parse_referenced_id(&self) -> Option<String> {
        let Self::Opaque { kind, json } = self else { return None };
        let reference: Value = (kind == "item_reference").then(|| parse(json.as_bytes()))??;
        reference["id"].as_str().map(str::to_owned)
    }

    fn from_media(media_type: &str, source: &Value) -> Self {
        let kind =
            ["image", "audio", "video"].into_iter().find(|prefix| media_type.starts_with(prefix));
        Self::Media { kind: kind.unwrap_or("document").to_owned(), source: source.to_text() }
    }
}

/// The methods of [`ToolCallItem`] that parse JSON.
pub trait CallExt {
    /// Parses the call's arguments as JSON. Invalid JSON is returned as a string value.
    fn parse_arguments(&self) -> Value;
}

impl CallExt for ToolCallItem {
    fn parse_arguments(&self) -> Value {
        parse_arguments(&self.arguments)
    }
}

/// Parses `arguments` as JSON. Invalid JSON is returned as a string value.
pub fn parse_arguments(arguments: &str) -> Value {
    parse(arguments.as_bytes()).unwrap_or_else(|| arguments.into())
}
