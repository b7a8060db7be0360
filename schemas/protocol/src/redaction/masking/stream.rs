//! Masks secrets that span several deltas of a stream.

use std::borrow::Cow;
use std::collections::HashMap;
use std::ops::Range;
use std::sync::LazyLock;

use regex::bytes::Regex;

use super::aws_event_stream;
use super::secrets::mask_bytes;
use crate::util::byte_regex::compile_regex;

/// Matches a JSON member whose value is a string or an integer, any other string, a brace, or the
/// end of an event.
static TOKEN_PATTERN: LazyLock<Regex> = LazyLock::new(|| {
    compile_regex(
        r#""(\w+)"\s*:\s*(?:"((?:[^"\\\n]|\\.)*)"|(\d+))|"(?:[^"\\\n]|\\.)*"|[{}]|\n\r?\n"#,
    )
});
/// `MAX_INDEX_DEPTH` and `MAX_INDEX_COUNT` bound the nesting depth and the number per object of
/// tracked index members. Both exceed any real event, and keep the run time linear in the body
/// size.
const MAX_INDEX_DEPTH: usize = 8;
const MAX_INDEX_COUNT: usize = 4;

/// A string member of an event, which may be part of a longer text.
struct StringFragment<'a> {
    name: &'a [u8],
    /// The index members of the enclosing objects, which distinguish interleaved texts.
    indexes: Vec<IndexMember<'a>>,
    range: Range<usize>,
}

/// A nesting depth, and a member at that depth such as `"output_index": 2`.
type IndexMember<'a> = (usize, &'a [u8]);

struct OpenObject<'a> {
    first_fragment: usize,
    indexes: Vec<IndexMember<'a>>,
}

/// Returns the event stream `body` with secrets masked, including secrets that span events.
///
/// Fragments with the same member name and indexes are joined, masked and written back. This
/// function is much slower than [`super::mask_secrets`], so call it only if the reply has a secret.
pub fn mask_stream(body: &[u8]) -> Vec<u8> {
    mask_across_events(body, mask_bytes)
}

/// Like [`mask_stream`], with the custom function `mask`, which must preserve lengths.
pub(crate) fn mask_across_events(body: &[u8], mask: impl Fn(&[u8]) -> Cow<'_, [u8]>) -> Vec<u8> {
    aws_event_stream::mask_frames(body, |lines| mask_across_lines(lines, &mask).into()).into_owned()
}

fn mask_across_lines(body: &[u8], mask: impl Fn(&[u8]) -> Cow<'_, [u8]>) -> Vec<u8> {
    let mut texts: HashMap<_, Vec<Range<usize>>> = HashMap::new();
    for StringFragment { name, indexes, range } in find_fragments(body) {
        texts.entry((name, indexes)).or_default().push(range);
    }

    let mut output = body.to_vec();
    for ranges in texts.values() {
        let offsets = || ranges.iter().cloned().flatten();
        let joined_text: Vec<u8> = offsets().map(|offset| body[offset]).collect();
        if let Cow::Owned(masked_text) = mask(&joined_text) {
            offsets().zip(masked_text).for_each(|(offset, byte)| output[offset] = byte);
        }
    }
    mask(&output).into_owned()
}

fn find_fragments(body: &[u8]) -> Vec<StringFragment<'_>> {
    let (mut fragments, mut open_objects) = (Vec::new(), Vec::<OpenObject<'_>>::new());
    for token in TOKEN_PATTERN.captures_iter(body) {
        let (token_text, depth) = (token.get_match().as_bytes(), open_objects.len());
        match (token_text, [1, 2, 3].map(|group| token.get(group))) {
            (_, [Some(name), Some(text), _]) => {
                let (name, range) = (name.as_bytes(), text.range());
                fragments.push(StringFragment { name, indexes: Vec::new(), range });
            }
            // Gemini omits an index of zero in some chunks.
            (_, [Some(name), _, Some(count)]) if count.as_bytes() != b"0" => {
                let is_index = matches!(name.as_bytes(), [.., b'i' | b'I', b'n', b'd', b'e', b'x']);
                if let Some(object) =
                    open_objects.last_mut().filter(|_| is_index && depth <= MAX_INDEX_DEPTH)
                {
                    object.indexes.push((depth, token_text));
                }
            }
            (b"{", _) => open_objects
                .push(OpenObject { first_fragment: fragments.len(), indexes: Vec::new() }),
            (b"}", _) => close_objects(&mut open_objects, depth.saturating_sub(1), &mut fragments),
            ([b'\n', ..], _) => close_objects(&mut open_objects, 0, &mut fragments),
            _ => {}
        }
    }
    close_objects(&mut open_objects, 0, &mut fragments);
    fragments
}

/// Closes the objects deeper than `depth`. An index member may come after the text it applies to.
fn close_objects<'a>(
    open_objects: &mut Vec<OpenObject<'a>>,
    depth: usize,
    fragments: &mut [StringFragment<'a>],
) {
    for object in open_objects.drain(depth..).rev().filter(|object| !object.indexes.is_empty()) {
        for fragment in &mut fragments[object.first_fragment..] {
            fragment.indexes.extend(object.indexes.iter().take(MAX_INDEX_COUNT));
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn key_split_at_any_offset_across_interleaved_calls_is_masked() {
        let text = format!("use sk-ant-api03-{} now", "Q".repeat(30));
        for split_offset in 0..text.len() {
            let deltas = [(0, &text[..split_offset]), (1, "other"), (0, &text[split_offset..])];
            let event = |(index, arguments)| {
                format!("data: {}\n\n", json!({"arguments": arguments, "index": index}))
            };
            let body = deltas.map(event).concat();
            assert_eq!(
                mask_stream(body.as_bytes()),
                body.replace('Q', "*").as_bytes(),
                "key split at offset {split_offset}"
            );
        }
    }

    #[test]
    fn key_is_masked_when_one_event_contains_several_texts() {
        let candidate = |text: &str, index: Option<u8>| {
            let mut candidate = json!({"content": {"parts": [{"text": text}]}});
            index.into_iter().for_each(|index| candidate["index"] = index.into());
            candidate
        };
        let half = "Q".repeat(18);
        let chunks = [
            json!({"candidates": [candidate("ghp_", Some(0)), candidate("} or ghp_", Some(1))]}),
            json!({"candidates": [candidate(&half, Some(1))]}),
            json!({"candidates": [candidate(&half, None), candidate(&half, Some(1))]}),
            json!({"candidates": [candidate(&half, Some(0))]}),
        ];
        let events = chunks.iter().map(|chunk| format!("data: {chunk}\n\n")).collect();
        for body in [events, format!("{:#}", json!(chunks))] {
            assert_eq!(mask_stream(body.as_bytes()), body.replace('Q', "*").as_bytes(), "{body}");
        }
    }
}
