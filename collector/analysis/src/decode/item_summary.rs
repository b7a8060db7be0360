//! The properties of an item that later stages use. The decoder caches these summaries per blob,
//! so that it parses each blob once.

use std::sync::Arc;

use blackreel_protocol::anchor::{ContentHash, compute_anchor};
use blackreel_protocol::item::ContentExt;
use blackreel_protocol::key_hasher::KeyHasher;
use blackreel_schemas::item::{Content, Definition, Item, Role, ToolOutcome};
use xxhash_rust::xxh3::{Xxh3Default, xxh3_64_with_seed};

use super::token_estimate;
use super::tool_schema::ToolSchema;

/// Tokens for the role markers and delimiters that a provider adds around each item.
const TEXT_FRAMING_TOKENS: f32 = 4.0;
const TOOL_FRAMING_TOKENS: f32 = 14.0;
/// Initial token estimates for items that have no text.
const MEDIA_TOKENS: f32 = 1000.0;
const BUILT_IN_TOOL_TOKENS: f32 = 500.0;
const MAX_TITLE_CHARS: usize = 160;

#[derive(Clone, Debug)]
pub(crate) struct ItemSummary {
    pub role: Role,
    pub kind: ItemKind,
    /// A hash that is equal for an item and for its copy in a later request.
    pub hash: u64,
    /// The hash of the content alone, excluding a result's call id.
    pub content_hash: u64,
    /// The estimated token count, and its typical deviation between tokenizers.
    pub estimated_tokens: f32,
    pub estimate_error: f32,
    /// `estimated_tokens` is not based on the item's text.
    pub is_fallback_estimate: bool,
    pub echo_hash: Option<ContentHash>,
    pub anchor: Option<u64>,
    /// The item is a reference to an item that the provider stores.
    pub is_stored_reference: bool,
    pub tool_schema: Option<Arc<ToolSchema>>,
}

#[derive(Clone, Debug)]
pub(crate) enum ItemKind {
    /// `prefix` is the start of a user message, and empty for other roles.
    Text {
        prefix: Box<str>,
    },
    Thinking,
    /// Media, or a block that only the provider reads.
    Other,
    Definition {
        tool: Arc<str>,
        is_deferred: bool,
    },
    Reference {
        tool: Arc<str>,
    },
    Call {
        id: Box<str>,
        tool: Arc<str>,
    },
    /// `tool` is empty unless the dialect includes the tool name in results.
    Result {
        call_id: Box<str>,
        tool: Arc<str>,
        outcome: ToolOutcome,
        byte_count: u64,
    },
}

impl ItemSummary {
    /// Summarizes `items`. Each tool that a result loads gets a separate summary after that result,
    /// so that its tokens are not billed to the result's tool.
    pub fn summarize_items(items: &[Item]) -> Vec<Self> {
        let mut summaries = Vec::with_capacity(items.len());
        for item in items {
            summaries.push(Self::from_item(item));
            if let Content::Result(result) = &item.content {
                let loaded_tools = result.content.iter().filter(|part| is_tool_declaration(part));
                summaries.extend(
                    loaded_tools.map(|part| Self::from_item(&part.clone().into_item(Role::System))),
                );
            }
        }
        summaries
    }

    pub fn from_item(item: &Item) -> Self {
        let stored_item_key =
            item.content.parse_referenced_id().map(|id| KeyHasher::hash_external_id(&id));
        let (echo_hash, anchor) =
            (ContentHash::from_item(item), compute_anchor(&item.content).or(stored_item_key));
        let mut size = SizeAccumulator::default();
        let tool_schema = match &item.content {
            Content::Definition(tool) => {
                Some(Arc::new(ToolSchema::new(tool, size.add_definition(tool))))
            }
            content => {
                size.add_content(content);
                None
            }
        };
        let kind = match &item.content {
            Content::Text(text) if item.role == Role::User => {
                ItemKind::Text { prefix: text.trim_start().chars().take(MAX_TITLE_CHARS).collect() }
            }
            Content::Text(_) => ItemKind::Text { prefix: Box::default() },
            Content::Thinking { .. } => ItemKind::Thinking,
            Content::Media { .. } | Content::Opaque { .. } => ItemKind::Other,
            Content::Definition(tool) => {
                ItemKind::Definition { tool: (*tool.name).into(), is_deferred: tool.deferred }
            }
            Content::Reference(tool) => ItemKind::Reference { tool: (**tool).into() },
            Content::Call(call) => {
                ItemKind::Call { id: (*call.id).into(), tool: (*call.name).into() }
            }
            Content::Result(result) => ItemKind::Result {
                call_id: (*result.call_id).into(),
                tool: (*result.name).into(),
                outcome: result.outcome,
                byte_count: size.byte_count,
            },
        };
        // Clients reformat assistant content when they resend it, so `hash` uses only invariant
        // fields.
        let content_hash = size.hasher.digest();
        let hash = match (&item.content, item.role) {
            (Content::Result(result), _) => {
                Some(xxh3_64_with_seed(result.call_id.as_bytes(), content_hash))
            }
            (_, Role::System | Role::User) => None,
            _ => anchor.or(echo_hash.map(ContentHash::to_u64)),
        };
        let hash = hash.unwrap_or(content_hash ^ item.role as u64);
        Self {
            role: item.role,
            kind,
            hash,
            content_hash,
            estimated_tokens: size.estimated_tokens,
            estimate_error: size.estimate_error,
            is_fallback_estimate: size.is_fallback_estimate,
            echo_hash,
            anchor,
            is_stored_reference: stored_item_key.is_some(),
            tool_schema,
        }
    }

    pub fn is_user_text(&self) -> bool {
        self.role == Role::User && matches!(self.kind, ItemKind::Text { .. })
    }

    pub fn is_from_assistant(&self) -> bool {
        self.role == Role::Assistant
    }

    /// Only client-side tool calls have an `echo_hash`.
    pub fn is_client_call(&self) -> bool {
        self.echo_hash.is_some() && matches!(self.kind, ItemKind::Call { .. })
    }

    pub fn is_client_result(&self) -> bool {
        self.role == Role::User && matches!(self.kind, ItemKind::Result { .. })
    }
}

fn is_tool_declaration(part: &Content) -> bool {
    matches!(part, Content::Reference(_) | Content::Definition(_))
}

#[derive(Default)]
struct SizeAccumulator {
    hasher: Xxh3Default,
    estimated_tokens: f32,
    estimate_error: f32,
    byte_count: u64,
    is_fallback_estimate: bool,
}

impl SizeAccumulator {
    fn add_content(&mut self, content: &Content) {
        match content {
            Content::Text(text) => self.add_texts(TEXT_FRAMING_TOKENS, &[text]),
            Content::Thinking { text, signature } => {
                // `text` may be a summary or empty; `signature` encodes the complete reasoning.
                self.add_texts(0.0, &[text]);
                self.add_fallback_estimate(
                    (signature.len() as f32 / 6.0 - self.estimated_tokens).max(0.0),
                    signature,
                );
            }
            Content::Media { source, .. } => self.add_fallback_estimate(MEDIA_TOKENS, source),
            Content::Opaque { json, .. } => {
                self.add_fallback_estimate(json.len() as f32 / 5.0, json)
            }
            Content::Definition(tool) => drop(self.add_definition(tool)),
            Content::Reference(tool) => self.add_texts(0.0, &[tool]),
            Content::Call(call) => {
                self.add_texts(TOOL_FRAMING_TOKENS, &[&call.name, &call.arguments])
            }
            Content::Result(result) => {
                self.estimated_tokens += TOOL_FRAMING_TOKENS - TEXT_FRAMING_TOKENS;
                result
                    .content
                    .iter()
                    .filter(|part| !is_tool_declaration(part))
                    .for_each(|part| self.add_content(part));
            }
        }
    }

    /// Adds the size of `tool`, and returns its schema as JSON.
    fn add_definition(&mut self, tool: &Definition) -> String {
        let schema = tool.schema.to_string();
        match tool.built_in {
            true => self.add_fallback_estimate(BUILT_IN_TOOL_TOKENS, &schema),
            false => self.add_texts(TOOL_FRAMING_TOKENS, &[&tool.name, &tool.description, &schema]),
        }
        schema
    }

    fn add_texts(&mut self, framing_tokens: f32, texts: &[&str]) {
        self.estimated_tokens += framing_tokens;
        for text in texts {
            let estimate = token_estimate::estimate_tokens(text);
            self.estimated_tokens += estimate.tokens;
            self.estimate_error += estimate.error;
            self.byte_count += text.len() as u64;
            self.hasher.update(text.as_bytes());
        }
    }

    fn add_fallback_estimate(&mut self, token_count: f32, data: &str) {
        self.estimated_tokens += token_count;
        self.byte_count += data.len() as u64;
        self.hasher.update(data.as_bytes());
        self.is_fallback_estimate = true;
    }
}
