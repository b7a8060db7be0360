//! The dialect-neutral parts of prompts and replies.

use std::borrow::Cow;

use serde::Serialize;
use serde_json::Value;

use crate::string_enum;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Item {
    pub role: Role,
    pub content: Content,
}

/// The author of an item. Tool definitions are `System`, and results from the app are `User`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    System,
    User,
    Assistant,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Content {
    Text(String),
    /// `signature` is the value that must be resent unchanged: a signature or encrypted reasoning.
    Thinking {
        text: String,
        signature: String,
    },
    /// An image, a document or audio. `source` is its data, URL or file id.
    Media {
        kind: String,
        source: String,
    },
    Definition(Definition),
    /// Loads a deferred definition, by name.
    Reference(String),
    Call(ToolCallItem),
    Result(ToolResult),
    /// A block of unknown type, or one that only the provider can decode.
    Opaque {
        kind: String,
        json: String,
    },
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Definition {
    pub name: String,
    pub description: String,
    /// The JSON Schema of the arguments; for a provider's tool, its settings.
    pub schema: Value,
    /// The provider supplies the text that the model reads, so its size is unknown.
    pub built_in: bool,
    /// The definition is excluded from the prompt until a [`Content::Reference`] loads it.
    pub deferred: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct ToolCallItem {
    /// Empty if the provider assigned no id.
    pub id: String,
    pub name: String,
    /// The model's raw output: usually JSON, but possibly free text or truncated.
    pub arguments: String,
    /// The provider ran the tool.
    pub server: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct ToolResult {
    /// Empty if the call had no id.
    pub call_id: String,
    /// The tool's name, if the wire format includes it. Used to match a result that has no id.
    pub name: String,
    pub content: Vec<Content>,
    /// The outcome in the wire format. OpenAI's formats have no error flag.
    pub outcome: ToolOutcome,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum ToolOutcome {
    #[default]
    Unknown,
    Succeeded,
    Failed,
}
string_enum!(ToolOutcome: Unknown = "unknown", Succeeded = "succeeded", Failed = "failed");

impl Role {
    pub fn build_items(self, contents: impl IntoIterator<Item = Content>) -> Vec<Item> {
        contents.into_iter().map(|content| content.into_item(self)).collect()
    }
}

impl Content {
    pub fn into_item(self, role: Role) -> Item {
        Item { role, content: self }
    }

    /// Returns the human-readable text, which is empty for media.
    pub fn to_readable_text(&self) -> Cow<'_, str> {
        match self {
            Self::Text(text)
            | Self::Thinking { text, .. }
            | Self::Reference(text)
            | Self::Opaque { json: text, .. } => text.into(),
            Self::Media { .. } => "".into(),
            Self::Definition(tool) => format!("{}\n\n{:#}", tool.description, tool.schema).into(),
            Self::Call(call) => call.arguments.as_str().into(),
            Self::Result(result) => result.join_text().into(),
        }
    }

    /// Returns `None` if `text` is empty, because clients add and drop empty blocks arbitrarily.
    pub fn from_text(text: &str) -> Option<Self> {
        (!text.is_empty()).then(|| Self::Text(text.to_owned()))
    }

    pub fn from_opaque_block(block: &Value) -> Self {
        let kind = block["type"].as_str().unwrap_or("unknown").to_owned();
        Self::Opaque { kind, json: block.to_string() }
    }
}

impl ToolResult {
    /// Joins the result's text parts with newlines.
    pub fn join_text(&self) -> String {
        let texts = self.content.iter().filter_map(|part| match part {
            Content::Text(text) | Content::Opaque { json: text, .. } => Some(text.as_str()),
            _ => None,
        });
        texts.collect::<Vec<_>>().join("\n")
    }
}

impl ToolOutcome {
    pub fn from_error_flag(failed: bool) -> Self {
        if failed { Self::Failed } else { Self::Succeeded }
    }
}

/// Formats the name of `tool` on `server` as Claude Code does. An empty `tool` names the server.
pub fn format_mcp_tool_name(server: &str, tool: &str) -> String {
    if tool.is_empty() { format!("mcp__{server}") } else { format!("mcp__{server}__{tool}") }
}

/// Returns the server in a `tool` name of the form `mcp__{server}__{tool}`.
pub fn parse_mcp_server(tool: &str) -> Option<&str> {
    tool.strip_prefix("mcp__")?.split("__").next()
}
