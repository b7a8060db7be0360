//! Hashes of the reply content that a later request resends, used to link that request to its
//! parent exchange.
//!
//! Clients do not resend content verbatim: they merge and split text blocks, change punctuation,
//! re-serialise arguments and drop thinking. The hashes are invariant under these changes.

use std::sync::LazyLock;

use blackreel_schemas::item::{Content, Item, Role};
use serde_json::Value;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::item::CallExt;
use crate::json::{LenientValue, canonicalize, first_non_null, parse};

/// Hashes the call id, thinking signature or compaction in `content`. Returns `None` if the value
/// is not random enough to be unique: ids such as `call_0` repeat across conversations.
pub fn compute_anchor(content: &Content) -> Option<u64> {
    const MIN_RANDOM_LENGTH: usize = 16;
    let compaction: Value;
    let identifier: &str = match content {
        Content::Call(call) => &call.id,
        Content::Result(result) => &result.call_id,
        Content::Thinking { signature, .. } => signature,
        Content::Opaque { kind, json } if kind == "compaction" => {
            compaction = parse(json.as_bytes())?;
            let member_names = ["encrypted_content", "signature", "content"];
            first_non_null(member_names.map(|name| &compaction[name])).str_or_empty()
        }
        _ => return None,
    };
    let mut words = identifier.split(|c: char| !c.is_ascii_alphanumeric() && c != '-');
    let is_random = |word: &str| {
        word.len() >= MIN_RANDOM_LENGTH
            && !word.bytes().all(|b| b.is_ascii_lowercase() || b == b'-')
    };
    // Only alphanumerics are hashed, because some clients re-encode base64 in its other alphabet.
    let collect_alphanumerics =
        || identifier.bytes().filter(u8::is_ascii_alphanumeric).collect::<Vec<_>>();
    (identifier.len() > 4 * MIN_RANDOM_LENGTH || words.any(is_random))
        .then(|| xxh3_64(&collect_alphanumerics()))
}

/// A composable hash of items: concatenating two hashes gives the hash of the concatenated items.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ContentHash {
    text: u64,
    /// `BASE` raised to the length of the hashed text, which `concat` requires.
    power: u64,
    /// The sum of the call and result hashes, because parallel calls may be resent in any order.
    tools: u64,
}

impl ContentHash {
    const BASE: u64 = 0x9e37_79b9_7f4a_7c15;
    const EMPTY: Self = Self { text: 0, power: 1, tools: 0 };

    /// Returns `None` for items that clients may modify or omit.
    pub fn from_item(item: &Item) -> Option<Self> {
        let from_tools = |tools| Some(Self { tools, ..Self::EMPTY });
        match (&item.content, item.role) {
            (_, Role::System) => None,
            (Content::Text(text), _) => {
                Some(Self::from_text(text)).filter(|hash| *hash != Self::EMPTY)
            }
            (Content::Media { kind, .. }, Role::User) => Some(Self::from_text(kind)),
            (Content::Call(call), _) if !call.server => {
                let arguments = canonicalize(call.parse_arguments()).to_string();
                from_tools(xxh3_64_with_seed(arguments.as_bytes(), xxh3_64(call.name.as_bytes())))
            }
            // Apps truncate old results, so only the result count is hashed.
            (Content::Result(_), Role::User) => from_tools(1),
            _ => None,
        }
    }

    pub fn from_text(text: &str) -> Self {
        // A table lookup is branch-free. A branch that skips separators is mispredicted at every
        // word.
        static ASCII: LazyLock<[ContentHash; 128]> = LazyLock::new(|| {
            std::array::from_fn(|byte| ContentHash::from_char(char::from(byte as u8)))
        });
        let ascii = &*ASCII;
        let hash_char = |c| ascii.get(c as usize).copied().unwrap_or_else(|| Self::from_char(c));
        text.chars().map(hash_char).fold(Self::EMPTY, Self::concat)
    }

    fn from_char(c: char) -> Self {
        let is_typography =
            c.is_whitespace() || c.is_ascii_punctuation() || ('\u{2000}'..='\u{206f}').contains(&c);
        if is_typography {
            Self::EMPTY
        } else {
            Self { text: c.into(), power: Self::BASE, tools: 0 }
        }
    }

    #[must_use]
    pub fn concat(self, next: Self) -> Self {
        Self {
            text: self.text.wrapping_mul(next.power).wrapping_add(next.text),
            power: self.power.wrapping_mul(next.power),
            tools: self.tools.wrapping_add(next.tools),
        }
    }

    /// Returns the tool hash if nonzero, else the text hash: apps often drop text next to a call.
    pub fn to_u64(self) -> u64 {
        if self.tools == 0 { self.text } else { self.tools }
    }
}

/// Combines `item_hashes` into one hash per sequence of consecutive items with the same role.
pub fn hash_by_role(
    item_hashes: impl IntoIterator<Item = (Role, ContentHash)>,
) -> Vec<(Role, u64)> {
    let mut groups: Vec<(Role, ContentHash)> = Vec::new();
    for (role, item_hash) in item_hashes {
        match groups.last_mut() {
            Some((group_role, group_hash)) if *group_role == role => {
                *group_hash = group_hash.concat(item_hash)
            }
            _ => groups.push((role, item_hash)),
        }
    }
    groups.into_iter().map(|(role, group_hash)| (role, group_hash.to_u64())).collect()
}

#[cfg(test)]
mod tests {
    use blackreel_schemas::item::ToolCallItem;

    use super::*;

    fn hash_reply(contents: &[Content]) -> Vec<(Role, u64)> {
        let items = contents.iter().map(|content| content.clone().into_item(Role::Assistant));
        hash_by_role(items.filter_map(|item| Some((item.role, ContentHash::from_item(&item)?))))
    }

    fn build_text(text: &str) -> Content {
        Content::Text(text.to_owned())
    }

    fn build_call(id: &str, arguments: &str) -> Content {
        Content::Call(ToolCallItem {
            id: id.into(),
            name: "f".into(),
            arguments: arguments.into(),
            server: false,
        })
    }

    #[test]
    fn hash_ignores_block_splits_and_punctuation_but_not_word_changes() {
        let reply = hash_reply(&[build_text("It’s or"), build_text("der 12 — done.")]);
        assert_eq!(reply, hash_reply(&[build_text("It's order 12 - done.\n")]));
        assert_ne!(reply, hash_reply(&[build_text("It's order 21 - done.")]));
    }

    #[test]
    fn hash_ignores_reserialized_arguments_and_dropped_text() {
        let reply =
            hash_reply(&[build_text("Looking."), build_call("", r#"{"a": 1.0, "b": "x"}"#)]);
        assert_eq!(reply, hash_reply(&[build_call("invented", r#"{"b":"x","a":1,"c":null}"#)]));
        assert_ne!(reply, hash_reply(&[build_call("", r#"{"a":2,"b":"x"}"#)]));
    }

    #[test]
    fn only_random_ids_are_anchors() {
        for id in ["toolu_01HYRS22QTaC1QoZzAv2QBFE", "3f2b8c1e-77aa-4c0d-9e21-5b6f0a1c2d3e"] {
            assert!(compute_anchor(&build_call(id, "")).is_some(), "{id}");
        }
        for id in ["", "call_0", "functions.get_current_weather:0", "get-current-weather"] {
            assert_eq!(compute_anchor(&build_call(id, "")), None, "{id}");
        }
    }
}
