//! Finds prompt fields that a decoder does not copy into items, such as a tool's `strict` or an
//! image's `detail`. The model still receives them, so a change in them is a divergence.
//!
//! A fixed list of such fields would become outdated as providers add more. Instead, every string
//! and object of a part gets a unique marker and the part is decoded. A value whose marker is
//! missing from the output is undecoded.

use std::collections::HashSet;

use serde_json::Value;

use super::normalized_item::summarize_bytes;
use crate::dialect::Dialect;
use crate::json::{LenientValue, canonicalize, parse};
use crate::storage::body_split::PromptPart;

/// Delimits a marker's number on both sides. The character is in a Unicode private use area.
const MARKER_DELIMITER: char = '\u{e000}';
/// The name of the member that holds an object's marker. The name starts with `function`, because
/// decoders treat a Gemini tool's other members as tools.
const MARKER_MEMBER: &str = "function\u{e000}";
const MAX_VALUE_LENGTH: usize = 4096;

/// Discriminator members, which decoders dispatch on and do not copy.
const TAG_MEMBERS: &[&str] = &["type", "role"];
/// Members that do not affect the model, or that clients add and omit arbitrarily. The flags among
/// them are already represented in the items.
const IGNORED_MEMBERS: &[&str] = &[
    "annotations",
    "cache_control",
    "cacheControl",
    "cachePoint",
    "create_time",
    "created_at",
    "id",
    "index",
    "is_error",
    "itemId",
    "logprobs",
    "metadata",
    "parsed",
    "parsed_arguments",
    "parsed_output",
    "prompt_cache_breakpoint",
    "status",
    "timestamp",
];

/// A field that the decoder did not copy into any item.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct UndecodedField {
    /// The name of the tool definition or call that contains the field, if any.
    pub owner: Option<String>,
    /// The field's path and value, such as `content.image_url.detail: "high"`.
    pub line: String,
}

pub(super) fn find_undecoded_fields(
    dialect: &dyn Dialect,
    part: PromptPart<'_>,
) -> Vec<UndecodedField> {
    let Some(value) = parse(part.json).map(canonicalize) else { return Vec::new() };
    let marked = insert_markers(&value, &mut 0);
    let items = dialect.parse_items(dialect.get_prompt_fields()[part.field], &marked);
    let decoded = serde_json::to_string(&items).unwrap_or_default();
    let mut collector = UndecodedFieldCollector {
        decoded_markers: decoded.split(MARKER_DELIMITER).collect(),
        fields: Vec::new(),
    };
    collector.collect_fields(&value, &marked, "", None);
    collector.fields
}

fn insert_markers(value: &Value, count: &mut usize) -> Value {
    let mut next_marker = || {
        *count += 1;
        Value::from(format!("{MARKER_DELIMITER}{count}{MARKER_DELIMITER}"))
    };
    match value {
        Value::String(text) if !text.is_empty() => next_marker(),
        Value::Array(elements) => {
            elements.iter().map(|element| insert_markers(element, count)).collect()
        }
        Value::Object(members) => {
            let object_marker = (MARKER_MEMBER, next_marker());
            let members = members.iter().map(|(name, member)| {
                let is_tag = TAG_MEMBERS.contains(&&**name) && member.is_string();
                (&**name, if is_tag { member.clone() } else { insert_markers(member, count) })
            });
            members.chain([object_marker]).collect()
        }
        other => other.clone(),
    }
}

struct UndecodedFieldCollector<'a> {
    /// Contains the number of each marker in the decoder's output.
    decoded_markers: HashSet<&'a str>,
    fields: Vec<UndecodedField>,
}

impl UndecodedFieldCollector<'_> {
    fn collect_fields(&mut self, value: &Value, marked: &Value, path: &str, owner: Option<&str>) {
        if self.is_decoded(marked) {
            return;
        }
        match value {
            Value::Array(elements) => {
                for (element, marked) in elements.iter().zip(marked.array_or_empty()) {
                    self.collect_fields(element, marked, path, owner);
                }
            }
            Value::Object(members) => {
                let owner =
                    value["name"].as_str().filter(|_| self.is_decoded(&marked["name"])).or(owner);
                // If any other member was decoded, the decoder used the tags too.
                let is_partly_decoded =
                    self.has_decoded_value(marked) || path.is_empty() || path == ".content";
                for (name, member) in members {
                    let is_tag = is_partly_decoded
                        && TAG_MEMBERS.contains(&&**name)
                        && *member != "developer";
                    if !is_tag
                        && !IGNORED_MEMBERS.contains(&&**name)
                        && !name.starts_with("internal_")
                    {
                        self.collect_fields(
                            member,
                            &marked[name],
                            &format!("{path}.{name}"),
                            owner,
                        );
                    }
                }
            }
            _ if *value == "" => {}
            _ => {
                let json = value.to_string();
                // Masked credentials are not hashed, so that masks of different lengths still
                // match.
                let is_long = json.trim_matches(['"', '*']).len() > MAX_VALUE_LENGTH;
                let display_value = if is_long { summarize_bytes(json.as_bytes()) } else { json };
                let line = format!("{}: {display_value}", path.trim_start_matches('.'));
                self.fields.push(UndecodedField { owner: owner.map(String::from), line });
            }
        }
    }

    fn is_decoded(&self, marked: &Value) -> bool {
        let marker = marked.as_str().or(marked[MARKER_MEMBER].as_str());
        let number =
            marker.and_then(|marker| marker.strip_circumfix(MARKER_DELIMITER, MARKER_DELIMITER));
        number.is_some_and(|number| self.decoded_markers.contains(number))
    }

    fn has_decoded_value(&self, marked: &Value) -> bool {
        let members = marked.as_object().into_iter().flat_map(|members| members.values());
        self.is_decoded(marked)
            || members.chain(marked.array_or_empty()).any(|child| self.has_decoded_value(child))
    }
}
