//! The token count and category of one item. Both types are stored in the `context` column.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::decode::item_summary::ItemSummary;

/// The tool name for a result that has no matching call.
pub(crate) const UNKNOWN_TOOL: &str = "(unknown)";

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum TokenCategory {
    /// The provider's hidden preamble.
    Overhead,
    System,
    User,
    Assistant,
    Thinking,
    Definition(Arc<str>),
    Call(Arc<str>),
    Result(Arc<str>),
}

/// The token count and category of one item in a prompt or reply.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct TokenSlot {
    pub hash: u64,
    pub category: TokenCategory,
    pub tokens: u32,
    /// `tokens` is based on reported usage, and is valid until the model changes.
    pub is_measured: bool,
    /// The estimate for an item that is not measured.
    #[serde(skip)]
    pub estimated_tokens: f32,
    #[serde(skip)]
    pub estimate_error: f32,
    #[serde(skip)]
    pub is_rough_estimate: bool,
    /// The model reads it for the first time.
    pub is_new: bool,
}

impl TokenSlot {
    pub(super) fn new(summary: &ItemSummary, category: TokenCategory) -> Self {
        let &ItemSummary { hash, estimated_tokens, estimate_error, is_rough_estimate, .. } =
            summary;
        Self {
            hash,
            category,
            tokens: 0,
            is_measured: false,
            estimated_tokens,
            estimate_error,
            is_rough_estimate,
            is_new: false,
        }
    }

    /// Creates a slot for tokens that correspond to no item.
    pub(super) fn new_implicit(category: TokenCategory, hash: u64, estimated_tokens: f32) -> Self {
        Self {
            hash,
            category,
            tokens: 0,
            is_measured: false,
            estimated_tokens,
            estimate_error: 0.0,
            is_rough_estimate: true,
            is_new: false,
        }
    }

    /// Returns this slot as carried into a later request.
    pub(super) fn to_carried(&self) -> Self {
        Self {
            estimated_tokens: self.tokens as f32,
            is_rough_estimate: false,
            is_new: false,
            ..self.clone()
        }
    }
}

/// Whether a slot of the reply was written by the model, rather than by a provider's tool.
pub(crate) fn is_output(slot: &TokenSlot) -> bool {
    !matches!(slot.category, TokenCategory::Result(_) | TokenCategory::Definition(_))
}

pub(crate) fn sum_tokens<'a>(slots: impl IntoIterator<Item = &'a TokenSlot>) -> u64 {
    slots.into_iter().map(|slot| u64::from(slot.tokens)).sum()
}
