//! Splits a request body into blobs at item boundaries.
//!
//! Agents resend their history on every turn. The boundaries are deterministic, so resent history
//! produces the same blobs, which are neither stored nor parsed again. For any body, concatenating
//! the blobs in order reproduces it exactly.

use std::ops::Range;

use serde_json::Value;

use crate::json::JsonCursor;

/// Returns the content address of `blob`: the first 128 bits of its BLAKE3 hash.
pub fn hash_blob(blob: &[u8]) -> u128 {
    let mut truncated_hash = [0; 16];
    truncated_hash.copy_from_slice(&blake3::hash(blob).as_bytes()[..16]);
    u128::from_be_bytes(truncated_hash)
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BlobSpan<'a> {
    pub range: Range<usize>,
    /// The prompt part at the end of the blob. `None` if the blob contains only punctuation and
    /// options.
    pub part: Option<PromptPart<'a>>,
}

/// A prompt field's value, or one element of the history.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PromptPart<'a> {
    /// An index into the dialect's prompt fields.
    pub field: usize,
    pub json: &'a [u8],
}

/// The members of a request that are not part of the prompt.
#[derive(Clone, Debug, Default)]
pub struct RequestMembers<'a>(pub Vec<(&'a str, &'a [u8])>);

#[derive(Debug, Default)]
pub struct BodySplit<'a> {
    pub blobs: Vec<BlobSpan<'a>>,
    pub members: RequestMembers<'a>,
}

impl RequestMembers<'_> {
    /// Returns the value of the member `name`, or null if the member is missing.
    pub fn get(&self, name: &str) -> Value {
        let member = self.0.iter().rfind(|(key, _)| *key == name);
        member.and_then(|(_, json)| serde_json::from_slice(json).ok()).unwrap_or_default()
    }
}

impl<'a> BodySplit<'a> {
    /// Splits `body` around each of `fields`, and between the elements of the last one, which is
    /// the history. Returns `None` if `body` is not a JSON object. The members of an object named
    /// `request`, in which Gemini CLI wraps its prompt, are treated as top-level.
    ///
    /// `known_length` is called with the remaining text at the start of each part. It may return
    /// the length of that part, which avoids a scan.
    pub fn new(
        body: &'a [u8],
        fields: &[&str],
        mut known_length: impl FnMut(&[u8]) -> Option<usize>,
    ) -> Option<Self> {
        Self::split_body(body, fields, &mut known_length)
    }

    /// The non-generic implementation of `new`, which is compiled only once.
    fn split_body(
        body: &'a [u8],
        fields: &[&str],
        known_length: &mut dyn FnMut(&[u8]) -> Option<usize>,
    ) -> Option<Self> {
        let mut read_part =
            |cursor: &mut JsonCursor<'a>| match known_length(cursor.peek_remaining()) {
                Some(length) => cursor.read_bytes(length),
                None => cursor.read_value(),
            };
        let mut split = Self::default();
        let mut cursor = JsonCursor::new(body);
        let mut has_next =
            cursor.consume_byte(b'{').then(|| !cursor.peek_remaining().starts_with(b"}"))?;
        let mut is_in_wrapper = false;
        while has_next {
            let name = cursor.read_name()?;
            match fields.iter().position(|field| *field == name) {
                None if name == "request" && !is_in_wrapper && cursor.consume_byte(b'{') => {
                    is_in_wrapper = true;
                    if !cursor.peek_remaining().starts_with(b"}") {
                        continue;
                    }
                }
                None => split.members.0.push((name, cursor.read_value()?)),
                Some(field) => {
                    let is_history = field + 1 == fields.len() && cursor.consume_byte(b'[');
                    split.push_blob(cursor.position(), None);
                    while !(is_history && cursor.consume_byte(b']')) {
                        let json = read_part(&mut cursor)?;
                        split.push_blob(cursor.position(), Some(PromptPart { field, json }));
                        if !is_history {
                            break;
                        }
                        cursor.consume_byte(b',');
                    }
                }
            }
            is_in_wrapper = is_in_wrapper && !cursor.consume_byte(b'}');
            has_next = cursor.consume_byte(b',');
        }
        split.push_blob(body.len(), None);
        (cursor.consume_byte(b'}') && cursor.peek_remaining().is_empty()).then_some(split)
    }

    /// Returns the prompt's parts in model input order.
    pub fn list_parts(&self) -> Vec<PromptPart<'a>> {
        let mut parts: Vec<_> = self.blobs.iter().filter_map(|blob| blob.part).collect();
        parts.sort_by_key(|part| part.field);
        parts
    }

    fn push_blob(&mut self, end: usize, part: Option<PromptPart<'a>>) {
        let start = self.blobs.last().map_or(0, |blob| blob.range.end);
        self.blobs.push(BlobSpan { range: start..end, part });
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn split_blobs(body: &str) -> Option<Vec<&str>> {
        let split = BodySplit::new(body.as_bytes(), &["tools", "messages"], |_| None)?;
        Some(split.blobs.into_iter().map(|blob| &body[blob.range]).collect())
    }

    #[test]
    fn longer_history_starts_with_the_same_blobs() {
        let first = split_blobs(r#"{"n":1,"messages":[{"a":"]"}],"tools":[1,2]}"#).unwrap();
        let second =
            split_blobs(r#"{"n":1,"messages":[{"a":"]"}, {"b":2}],"tools":[1,2]}"#).unwrap();
        let head = r#"{"n":1,"messages":["#;
        assert_eq!(first, [head, r#"{"a":"]"}"#, r#"],"tools":"#, "[1,2]", "}"]);
        assert_eq!(second, [head, r#"{"a":"]"}"#, r#", {"b":2}"#, r#"],"tools":"#, "[1,2]", "}"]);
    }

    #[test]
    fn body_that_is_not_one_complete_object_is_not_split() {
        for body in ["", "[1]", r#"{"messages":[{"a":1}"#, r#"{"a":1} x"#] {
            assert_eq!(split_blobs(body), None, "{body}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn concatenated_blobs_equal_the_body(
            texts in prop::collection::vec(".{0,12}", 0..6),
            pretty: bool,
            padding in "[ \n]{0,2}",
        ) {
            let value = serde_json::json!({"x": texts, "messages": texts, "tools": texts.first()});
            let body = if pretty { format!("{padding}{value:#}{padding}") } else { value.to_string() };
            let blobs = split_blobs(&body).unwrap();
            prop_assert_eq!(blobs.len(), texts.len() + 4);
            prop_assert_eq!(blobs.concat(), body);
        }
    }
}
