//! Extracts an exchange's search terms from its new request items and its reply.
//!
//! Only distinct terms are stored, which takes less storage and indexing than the full text.
//! Queries are tokenized by the same rules.

use std::array;
use std::borrow::Cow;
use std::sync::LazyLock;

use blackreel_schemas::item::Content;
use foldhash::HashSet;
use xxhash_rust::xxh3::xxh3_64;

use crate::dialect::Reply;
use crate::util::byte_class_runs;

/// The maximum length of an indexed term. Longer alphanumeric sequences are assumed to be encoded
/// data.
const MAX_TERM_BYTES: usize = 64;

static IS_WORD_BYTE: LazyLock<[bool; 256]> =
    LazyLock::new(|| array::from_fn(|byte| byte >= 0x80 || (byte as u8).is_ascii_alphanumeric()));

/// Distinct words in lower case, with a space after each.
#[derive(Default)]
pub struct SearchTerms {
    term_hashes: HashSet<u64>,
    pub text: String,
}

impl SearchTerms {
    pub fn from_text(text: &str) -> Self {
        let mut terms = Self::default();
        terms.add_text(text);
        terms
    }

    pub fn add_reply(&mut self, reply: &Reply) {
        reply.items.iter().for_each(|item| self.add_content(&item.content));
        reply.error.iter().for_each(|error| self.add_text(&error.message));
    }

    pub fn add_content(&mut self, content: &Content) {
        match content {
            Content::Opaque { .. } => {}
            Content::Call(call) => {
                self.add_text(&call.name);
                self.add_text(&call.arguments);
            }
            content => self.add_text(&content.to_readable_text()),
        }
    }

    fn add_text(&mut self, text: &str) {
        let text = unescape_json(text).to_lowercase();
        let estimated_term_count = (text.len() / 16).min(1024);
        self.term_hashes.reserve(estimated_term_count);
        self.text.reserve(8 * estimated_term_count);
        let is_ascii = text.is_ascii();
        byte_class_runs::for_each_run(&text, &IS_WORD_BYTE, |may_be_word, range| {
            match &text[range] {
                _ if !may_be_word => {}
                word if is_ascii || word.is_ascii() => self.insert_term(word),
                words => self.add_non_ascii_words(words),
            }
        });
    }

    fn add_non_ascii_words(&mut self, words: &str) {
        for word in words.split(|c: char| !c.is_alphanumeric()) {
            word.split(is_unsegmented_script).for_each(|word| self.insert_term(word));
            // Scripts without word separators are indexed as unigrams and bigrams.
            for substring in word.split(|c| !is_unsegmented_script(c)) {
                let mut previous = 0;
                for (start, c) in substring.char_indices() {
                    let end = start + c.len_utf8();
                    self.insert_term(&substring[previous..end]);
                    self.insert_term(&substring[start..end]);
                    previous = start;
                }
            }
        }
    }

    fn insert_term(&mut self, word: &str) {
        if (1..=MAX_TERM_BYTES).contains(&word.len())
            && self.term_hashes.insert(xxh3_64(word.as_bytes()))
        {
            self.text.push_str(word);
            self.text.push(' ');
        }
    }
}

/// Decodes the escape sequences in `text` if it is JSON, as arguments and most results are.
/// Undecoded sequences would join adjacent words or encode letters.
fn unescape_json(text: &str) -> Cow<'_, str> {
    if !(text.starts_with(['{', '[']) && text.contains('\\')) {
        return text.into();
    }
    let (mut output, mut rest) = (String::with_capacity(text.len()), text);
    while let Some((before, escape)) = rest.split_once('\\') {
        let code =
            escape.strip_prefix('u').and_then(|hex| u32::from_str_radix(hex.get(..4)?, 16).ok());
        output.push_str(before);
        output.push(code.and_then(char::from_u32).unwrap_or(' '));
        rest = escape.get(if code.is_some() { 5 } else { 1 }..).unwrap_or(escape);
    }
    (output + rest).into()
}

/// Whether `c` belongs to a script without word separators: Thai, Lao, kana or Han.
fn is_unsegmented_script(c: char) -> bool {
    matches!(c, '\u{e00}'..='\u{eff}' | '\u{3040}'..='\u{30ff}' | '\u{3400}'..='\u{9fff}')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn terms_are_distinct_lowercase_and_unescaped() {
        for (text, expected) in [
            ("Refund order A-17, then refund_it. CAFÉ", "refund order a 17 then it café "),
            (r#"{"note": "one\ntwo caf\u00e9 C:\\new"}"#, "note one two café c new "),
            ("退款ok了", "ok 退 退款 款 了 "),
            (&format!("data {}", "QUJD".repeat(17)), "data "),
        ] {
            assert_eq!(SearchTerms::from_text(text).text, expected);
        }
    }
}
