//! Parses a stream's events, merging consecutive deltas of the same text.
//!
//! Most events differ from the previous event only in a short text fragment. A byte comparison
//! detects such events many times faster than parsing.

use std::ops::Range;

use memchr::memmem;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::framing::sse::StreamEvent;
use crate::json::{JsonCursor, parse};

/// Members that change with each event, and that no decoder reads.
const IGNORED_MEMBERS: [&str; 2] = ["\"obfuscation\":", "\"sequence_number\":"];

/// A member's name and its string value.
pub(super) type DeltaFragment<'a> = (&'static str, &'a mut String);

/// A parsed stream event that may append a text fragment.
pub(super) trait DeltaEvent: DeserializeOwned {
    /// Returns the text that the event appends, if the event is otherwise idempotent.
    fn get_fragment(&mut self) -> Option<DeltaFragment<'_>>;
}

/// Parses `events`. An event with a fragment is merged with following events that match it.
pub(super) fn merge_deltas<'a, T: DeltaEvent>(
    events: impl Iterator<Item = StreamEvent<'a>>,
) -> impl Iterator<Item = (StreamEvent<'a>, Option<T>)> {
    let mut events = events.peekable();
    std::iter::from_fn(move || {
        let event = events.next()?;
        let mut parsed: Option<T> = parse(&event.data);
        if let Some((member, text)) = parsed.as_mut().and_then(T::get_fragment)
            && let Some(template) = EventTemplate::from_event(&event, member)
        {
            let mut appended_json = b"\"".to_vec();
            while let Some(escaped_text) =
                events.peek().and_then(|next| template.extract_fragment(next))
            {
                appended_json.extend_from_slice(escaped_text);
                events.next();
            }
            appended_json.push(b'"');
            text.extend(parse::<String>(&appended_json));
        }
        Some((event, parsed))
    })
}

/// Returns the only non-empty entry of `members`, if there is exactly one and it is a string.
pub(super) fn find_single_fragment<'a>(
    members: impl IntoIterator<Item = (&'static str, Option<&'a mut Value>)>,
) -> Option<DeltaFragment<'a>> {
    let present = members.into_iter().filter_map(|(name, value)| Some((name, value?)));
    let mut non_empty = present.filter(|(_, value)| **value != "");
    match (non_empty.next(), non_empty.next()) {
        (Some((name, Value::String(text))), None) => Some((name, text)),
        _ => None,
    }
}

/// An event, with the byte ranges in which matching events may differ.
struct EventTemplate<'a> {
    name: &'a [u8],
    json: &'a [u8],
    /// Sorted by start offset. Includes `fragment`.
    variable_ranges: Vec<Range<usize>>,
    fragment: Range<usize>,
}

impl<'a> EventTemplate<'a> {
    fn from_event(event: &'a StreamEvent<'_>, member: &str) -> Option<Self> {
        let json = strip_padding(&event.data);
        let key = ["\"", member, "\":"].concat();
        let mut texts = find_value_ranges(json, &key).filter(|range| json[range.start] == b'"');
        let fragment = texts.next().filter(|_| texts.next().is_none())?;
        let ignored_ranges = IGNORED_MEMBERS.iter().flat_map(|key| find_value_ranges(json, key));
        let ignored_ranges =
            ignored_ranges.filter(|range| !matches!(json[range.start], b'{' | b'['));
        let mut variable_ranges: Vec<_> = ignored_ranges.chain([fragment.clone()]).collect();
        variable_ranges.sort_unstable_by_key(|variable_range| variable_range.start);
        Some(Self { name: event.name, json, variable_ranges, fragment })
    }

    /// Returns the fragment of `event` without its quotes, if `event` matches the template.
    fn extract_fragment<'e>(&self, event: &'e StreamEvent<'_>) -> Option<&'e [u8]> {
        let (mut rest, mut offset, mut fragment) = (strip_padding(&event.data), 0, None);
        for variable_range in &self.variable_ranges {
            rest =
                rest.strip_prefix(self.json.get(offset..variable_range.start)?)?.trim_ascii_start();
            let value = JsonCursor::new(rest).read_value()?;
            fragment = fragment.or((*variable_range == self.fragment).then_some(value));
            (rest, offset) = (&rest[value.len()..], variable_range.end);
        }
        // `==` on two empty slices would dominate the run time, in glibc's `memcmp`.
        let is_match = event.name.iter().eq(self.name) && rest.iter().eq(&self.json[offset..]);
        fragment.filter(|_| is_match)?.strip_circumfix(b"\"", b"\"")
    }
}

/// Returns the range of each value that follows `key` in `json`.
fn find_value_ranges<'a>(json: &'a [u8], key: &'a str) -> impl Iterator<Item = Range<usize>> {
    memmem::find_iter(json, key).filter_map(|offset| {
        let mut cursor = JsonCursor::new(json);
        cursor.read_bytes(offset + key.len())?;
        let length = cursor.read_value()?.len();
        Some(cursor.position() - length..cursor.position())
    })
}

/// Strips the closing brace of `json`, and the random padding that Anthropic inserts before it.
fn strip_padding(json: &[u8]) -> &[u8] {
    json.trim_ascii().strip_suffix(b"}").unwrap_or_default().trim_ascii_end()
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;

    use super::*;
    use crate::dialect::lenient_deserialize::BoxedValue;

    #[derive(Deserialize)]
    struct TextDelta {
        text: BoxedValue,
    }

    impl DeltaEvent for TextDelta {
        fn get_fragment(&mut self) -> Option<DeltaFragment<'_>> {
            find_single_fragment([("text", self.text.get_mut())])
        }
    }

    fn merge_texts(lines: &[&str]) -> Vec<Value> {
        let events = lines.iter().map(|line| StreamEvent {
            name: b"",
            data: line.as_bytes().into(),
            end: 0,
        });
        merge_deltas(events)
            .map(|(_, line)| line.map_or(Value::Null, |TextDelta { text }| text.into()))
            .collect()
    }

    #[test]
    fn events_differing_only_in_text_and_ignored_members_are_merged() {
        let lines = [
            r#"{"sequence_number":9,"text":"a","obfuscation":"x"}"#,
            r#"{"sequence_number":10,"text":"\"\ud83d","obfuscation":"yz"   }"#,
            r#"{"sequence_number":11,"text":"\ude00\\","obfuscation":"" }"#,
        ];
        assert_eq!(merge_texts(&lines), ["a\"😀\\"]);
    }

    #[test]
    fn events_with_any_other_difference_are_not_merged() {
        for (other, text) in [
            (r#"{"text":"b","index":1}"#, Value::from("b")),
            (r#"{"text":"b","index":0,"stop":1}"#, "b".into()),
            (r#"{"text":7,"index":0}"#, 7.into()),
            (r#"{"text":"\x","index":0}"#, Value::Null),
            (r#"{"text":"b","index":0"#, Value::Null),
        ] {
            let lines = [r#"{"text":"a","index":0}"#, other, r#"{"text":"c","index":0}"#];
            assert_eq!(merge_texts(&lines), ["a".into(), text, "c".into()], "{other}");
        }
        let ambiguous = [r#"{"of":{"text":"x"},"text":"a"}"#, r#"{"of":{"text":"y"},"text":"a"}"#];
        assert_eq!(merge_texts(&ambiguous), ["a", "a"]);
    }
}
