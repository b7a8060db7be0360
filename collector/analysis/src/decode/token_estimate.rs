//! Estimates the token count of a text without a tokenizer.
//!
//! Tokenizers first split text into words, numbers and punctuation, and rarely merge across those
//! boundaries. Counting the segments is far more accurate than counting characters, especially for
//! JSON, base64 and CJK. The estimate only distributes the tokens that the provider's usage does
//! not attribute.

use std::ops::AddAssign;
use std::sync::LazyLock;
use std::{array, mem};

use blackreel_protocol::byte_class_runs;

#[derive(Clone, Copy, PartialEq, Eq)]
enum ByteClass {
    Lower,
    Upper,
    Digit,
    Space,
    Punctuation,
    NonAscii,
}

const BYTE_CLASSES: [ByteClass; 256] = {
    let mut classes = [ByteClass::Punctuation; 256];
    let mut byte = 0;
    while byte < 256 {
        classes[byte] = match byte as u8 {
            b'a'..=b'z' => ByteClass::Lower,
            b'A'..=b'Z' => ByteClass::Upper,
            b'0'..=b'9' => ByteClass::Digit,
            b' ' | b'\n' | b'\r' | b'\t' => ByteClass::Space,
            0x80.. => ByteClass::NonAscii,
            _ => ByteClass::Punctuation,
        };
        byte += 1;
    }
    classes
};

/// Precomputed results of [`estimate_ascii_run`] for short runs, indexed by its three arguments.
/// The lookup avoids branches.
static SHORT_RUN_ESTIMATES: LazyLock<[[[TokenEstimate; 32]; 2]; 5]> = LazyLock::new(|| {
    [ByteClass::Lower, ByteClass::Upper, ByteClass::Digit, ByteClass::Space, ByteClass::Punctuation]
        .map(|class| {
            [false, true].map(|is_joined| {
                array::from_fn(|length| estimate_ascii_run(class, is_joined, length))
            })
        })
});

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct TokenEstimate {
    pub tokens: f32,
    /// The typical difference between tokenizers on such text, in tokens.
    pub error: f32,
}

impl AddAssign for TokenEstimate {
    fn add_assign(&mut self, other: Self) {
        self.tokens += other.tokens;
        self.error += other.error;
    }
}

pub(super) fn estimate_tokens(text: &str) -> TokenEstimate {
    let (mut total, lookup_table) = (TokenEstimate::default(), &*SHORT_RUN_ESTIMATES);
    let (mut is_joined, mut capital_length) = (false, 0);
    byte_class_runs::for_each_run(text, &BYTE_CLASSES, |class, range| {
        // A single uppercase letter is counted with the lowercase run that follows it.
        let next = text.as_bytes().get(range.end);
        if class == ByteClass::Upper && range.len() == 1 && next.is_some_and(u8::is_ascii_lowercase)
        {
            return capital_length = 1;
        }
        let length = range.len() + mem::take(&mut capital_length);
        total += match lookup_table
            .get(class as usize)
            .and_then(|class_table| class_table[usize::from(is_joined)].get(length))
        {
            Some(estimate) => *estimate,
            None if class == ByteClass::NonAscii => estimate_non_ascii_run(&text[range]),
            None => estimate_ascii_run(class, is_joined, length),
        };
        is_joined = matches!(class, ByteClass::Lower | ByteClass::Upper | ByteClass::Digit);
    });
    total
}

/// Estimates the tokens in a run of `length` bytes of `class`. `is_joined` is true if a letter or
/// digit precedes the run.
fn estimate_ascii_run(class: ByteClass, is_joined: bool, length: usize) -> TokenEstimate {
    let length = length as f32;
    let tokens = match class {
        // Letters that directly follow other letters or digits are usually hashes, base64 or
        // identifiers.
        ByteClass::Lower if is_joined => (0.5 + length * 0.25).max(0.8),
        ByteClass::Upper if is_joined => (0.1 + length * 0.5).max(0.8),
        ByteClass::Lower => (length / 7.0).max(1.0),
        ByteClass::Upper => (length / 3.0).max(1.0),
        ByteClass::Digit => (length / 3.0).ceil(),
        // A single space is merged into the next word's token.
        ByteClass::Space if length < 2.0 => 0.1,
        ByteClass::Space => 1.0 + length / 40.0,
        _ if length < 2.0 => 0.8,
        _ => (length / 3.0).clamp(1.0, 1.5 + length / 12.0),
    };
    // Some tokenizers have one token per indentation depth, and others one per space.
    let error = if class == ByteClass::Space { 0.2 * (length - 1.0) } else { 0.08 * tokens };
    TokenEstimate { tokens, error }
}

fn estimate_non_ascii_run(text: &str) -> TokenEstimate {
    let (mut tokens, mut is_in_word) = (0.0, false);
    for length in text.chars().map(char::len_utf8) {
        tokens += match length {
            // Greek, Cyrillic, accented Latin and other alphabets.
            2 if is_in_word => 0.25,
            2 => 0.75,
            // CJK, symbols and emoji.
            _ => length as f32 / 3.3,
        };
        is_in_word = length == 2;
    }
    TokenEstimate { tokens, error: 0.5 * tokens }
}
