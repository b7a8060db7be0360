//! Assigns a [`TokenCategory`] to each item.

use std::sync::Arc;

use blackreel_schemas::item::Role;
use foldhash::HashMap;

use super::slot::{TokenCategory, TokenSlot, UNKNOWN_TOOL};
use crate::decode::ParsedPayload;
use crate::decode::item_summary::{ItemKind, ItemSummary};
use crate::linking::node::OutstandingCall;

/// Creates the slots of one exchange, in order. A result gets the tool name of its call.
pub(super) struct ItemClassifier<'a> {
    tools_by_call: HashMap<&'a str, Arc<str>>,
    last_tool: Option<Arc<str>>,
    deferred_definitions: HashMap<&'a str, &'a ItemSummary>,
}

impl<'a> ItemClassifier<'a> {
    pub fn new(payload: &'a ParsedPayload, parent_calls: &'a [OutstandingCall]) -> Self {
        let deferred_definitions =
            payload.iter_static_prefix().filter_map(|summary| match &summary.kind {
                ItemKind::Definition { tool, is_deferred: true } => Some((&**tool, summary)),
                _ => None,
            });
        Self {
            tools_by_call: parent_calls
                .iter()
                .map(|call| (&*call.id, (*call.tool).into()))
                .collect(),
            last_tool: None,
            deferred_definitions: deferred_definitions.collect(),
        }
    }

    /// Creates the slot for `summary`. Returns `None` for an item that the model does not read.
    pub fn create_slot(&mut self, summary: &'a ItemSummary) -> Option<TokenSlot> {
        let category = match (&summary.kind, summary.role) {
            (ItemKind::Definition { is_deferred: true, .. }, _) => return None,
            (ItemKind::Definition { tool, .. }, _) => TokenCategory::Definition(tool.clone()),
            (ItemKind::Reference { tool }, _) => {
                return Some(TokenSlot::new(
                    self.deferred_definitions.remove(&**tool)?,
                    TokenCategory::Definition(tool.clone()),
                ));
            }
            (ItemKind::Call { id, tool }, _) => {
                self.tools_by_call.insert(id, tool.clone());
                self.last_tool = Some(tool.clone());
                TokenCategory::Call(tool.clone())
            }
            (ItemKind::Result { tool, .. }, _) if !tool.is_empty() => {
                TokenCategory::Result(tool.clone())
            }
            (ItemKind::Result { call_id, .. }, role) => {
                // A server-side result directly follows its call, and may omit the call id.
                let preceding_tool = self.last_tool.as_ref().filter(|_| role == Role::Assistant);
                let tool = self.tools_by_call.get(&**call_id).or(preceding_tool);
                TokenCategory::Result(tool.cloned().unwrap_or_else(|| UNKNOWN_TOOL.into()))
            }
            (ItemKind::Thinking, _) => TokenCategory::Thinking,
            (_, Role::System) => TokenCategory::System,
            (_, Role::User) => TokenCategory::User,
            (_, Role::Assistant) => TokenCategory::Assistant,
        };
        Some(TokenSlot::new(summary, category))
    }
}
