//! Redacts personal data and user-defined patterns in a recording, which remains replayable.
//!
//! Letters become `x` and digits `9`. This preserves lengths, chunk boundaries, and the syntax of
//! JSON numbers and e-mail addresses. Redaction is idempotent.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::LazyLock;

use blackreel_schemas::Recording;
use bytes::Bytes;
use regex::bytes::Regex;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::masking::{mask_across_events, mask_secrets};
use crate::framing::events;
use crate::util::byte_regex::compile_regex;

static PERSONAL_DATA_PATTERNS: LazyLock<[Regex; 4]> = LazyLock::new(|| {
    let sources = [
        r"[\w.+-]+@[A-Za-z0-9-]+(?:\.[A-Za-z0-9-]+)*\.[A-Za-z]{2,}",
        r"\B\+\d{1,3}(?: ?\(\d{1,4}\))?(?:[ .-]?\d){7,12}\b",
        r"(?:\(\d{3}\) ?|\b\d{3}[ .-])\d{3}[ .-]\d{4}\b",
        r"\b0\d{2,4} \d{3,4} ?\d{3,4}\b",
    ];
    sources.map(compile_regex)
});
static CARD_NUMBER_PATTERN: LazyLock<Regex> = LazyLock::new(|| {
    compile_regex(r"\b[2-6]\d{3}(?:\d{9,15}|(?:[ -]\d{4}){3}|[ -]\d{6}[ -]\d{4,5})\b")
});
/// Matches JSON escapes at any quoting depth, and the percent-encoded `@`, space and `+`.
static ESCAPE_PATTERN: LazyLock<Regex> =
    LazyLock::new(|| compile_regex(r#"\\+(?:u[0-9A-Fa-f]{4}|[nrtbf"/])|%(?:40|2[0Bb])"#));
/// Matches the text before a token count or an index, which billing and stream order depend on.
static COUNT_PREFIX_PATTERN: LazyLock<Regex> =
    LazyLock::new(|| compile_regex(r#"(?i)(?:tokens|count|index)": ?\d*$"#));

/// The patterns to redact: e-mail addresses, phone numbers, card numbers, and user-defined
/// patterns.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Redaction {
    patterns: Vec<RedactionPattern>,
    /// The length and hash of each literal pattern. The literal is sensitive, so it is not stored.
    #[serde(rename = "words")]
    literal_hashes: Vec<(usize, String)>,
    /// The literal patterns, which match faster than `literal_hashes`. Set only in the process that
    /// called `add_pattern`.
    #[serde(skip)]
    literal_patterns: Vec<RedactionPattern>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    patterns_only: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
struct RedactionPattern(Regex);

impl TryFrom<String> for RedactionPattern {
    type Error = regex::Error;

    fn try_from(source: String) -> Result<Self, regex::Error> {
        Regex::new(&source).map(Self)
    }
}

impl From<RedactionPattern> for String {
    fn from(pattern: RedactionPattern) -> Self {
        pattern.0.as_str().to_owned()
    }
}

impl Redaction {
    /// Creates a redaction without the built-in patterns.
    pub fn without_builtin_patterns() -> Self {
        Self { patterns_only: true, ..Self::default() }
    }

    /// Adds the regular expression `source` to the patterns to redact.
    pub fn add_pattern(&mut self, source: &str) -> Result<(), regex::Error> {
        let pattern = RedactionPattern::try_from(source.to_owned())?;
        let literal = source.replace(r"\.", ".");
        if literal.contains(|c| r"\+*?()[]{}^$".contains(c)) {
            self.patterns.push(pattern);
        } else {
            let words = literal.split('|').filter(|word| !word.is_empty());
            self.literal_hashes
                .extend(words.map(|word| (word.len(), format_hex(xxh3_64(word.as_bytes())))));
            self.literal_patterns.push(pattern);
        }
        Ok(())
    }

    /// Returns the union of `self` and `other`.
    #[must_use]
    pub(crate) fn merge(mut self, other: Self) -> Self {
        self.patterns.extend(other.patterns);
        self.patterns.sort_by(|one, other| one.0.as_str().cmp(other.0.as_str()));
        self.patterns.dedup_by(|one, other| one.0.as_str() == other.0.as_str());
        self.literal_hashes.extend(other.literal_hashes);
        self.literal_hashes.sort();
        self.literal_hashes.dedup();
        Self {
            literal_patterns: Vec::new(),
            patterns_only: self.patterns_only && other.patterns_only,
            ..self
        }
    }

    /// Returns `body` redacted, or borrowed if nothing matches.
    pub fn apply<'a>(&self, body: &'a [u8]) -> Cow<'a, [u8]> {
        let unescaped = UnescapedText::from_body(body);
        let mut redacted = Cow::Borrowed(body);
        for offset in self.find_matches(&unescaped.text).into_iter().flatten() {
            let placeholder = match unescaped.text[offset] {
                b'0'..=b'9' => b'9',
                byte if byte.is_ascii_alphabetic() || !byte.is_ascii() => b'x',
                _ => continue,
            };
            redacted.to_mut()[unescaped.to_source_range(offset)].fill(placeholder);
        }
        redacted
    }

    pub fn apply_to_text(&self, text: &mut String) {
        *text = String::from_utf8_lossy(&self.apply(text.as_bytes())).into_owned();
    }

    /// Redacts `recording` except for its labels, and returns whether it changed.
    pub(crate) fn apply_to_recording(&self, recording: &mut Recording) -> bool {
        let Recording { request, response, target, upstream, .. } = recording;
        let mut changed = self.apply_to_bytes(&mut request.body);
        if events::is_stream(&response.body) {
            let redacted =
                Bytes::from(mask_across_events(&response.body, |text| self.mask_and_redact(text)));
            changed |= std::mem::replace(&mut response.body, redacted) != response.body;
        } else {
            changed |= self.apply_to_bytes(&mut response.body);
        }
        for header in request.headers.iter_mut().chain(&mut response.headers) {
            changed |= self.apply_to_bytes(&mut header.value);
        }
        for url in [target, &mut upstream.url] {
            if let Cow::Owned(redacted) = self.mask_and_redact(url.as_bytes()) {
                (*url, changed) = (String::from_utf8_lossy_owned(redacted), true);
            }
        }
        changed
    }

    pub(crate) fn attach_to_recording(&self, recording: &mut Recording) {
        recording.redaction = serde_json::to_string(self).unwrap_or_default();
    }

    /// Masks secrets in `bytes`, then redacts it. The order is fixed because matches may overlap.
    pub(crate) fn mask_and_redact<'a>(&self, bytes: &'a [u8]) -> Cow<'a, [u8]> {
        match mask_secrets(bytes) {
            Cow::Borrowed(bytes) => self.apply(bytes),
            Cow::Owned(masked) => self.apply(&masked).into_owned().into(),
        }
    }

    fn find_matches(&self, text: &[u8]) -> Vec<Range<usize>> {
        let user_matches = self
            .patterns
            .iter()
            .chain(&self.literal_patterns)
            .flat_map(|pattern| pattern.0.find_iter(text));
        let is_count = |start: usize| {
            text.get(start).is_some_and(u8::is_ascii_digit)
                && COUNT_PREFIX_PATTERN.is_match(&text[start.saturating_sub(24)..start])
        };
        let mut ranges: Vec<_> = user_matches
            .map(|matched| matched.range())
            .filter(|matched| !is_count(matched.start))
            .collect();
        if !self.patterns_only {
            let is_fraction = |start: usize| matches!(text[..start], [.., b'0'..=b'9', b'.']);
            let cards = CARD_NUMBER_PATTERN.find_iter(text);
            let cards = cards.filter(|card| {
                !is_fraction(card.start()) && has_valid_luhn_checksum(card.as_bytes())
            });
            let personal =
                PERSONAL_DATA_PATTERNS.iter().flat_map(|pattern| pattern.find_iter(text));
            ranges.extend(personal.chain(cards).map(|matched| matched.range()));
        }
        for (length, hash) in
            self.literal_hashes.iter().filter(|_| self.literal_patterns.is_empty())
        {
            let hash = u64::from_str_radix(hash, 16).ok();
            let windows = text.windows((*length).max(1)).enumerate();
            let words = windows.filter(|(_, window)| Some(xxh3_64(window)) == hash);
            ranges.extend(words.map(|(start, word)| start..start + word.len()));
        }
        ranges
    }

    pub(crate) fn apply_to_bytes(&self, bytes: &mut Bytes) -> bool {
        let Cow::Owned(redacted) = self.mask_and_redact(bytes) else { return false };
        *bytes = redacted.into();
        true
    }
}

/// The text of a body with its escape sequences decoded.
struct UnescapedText {
    text: Vec<u8>,
    /// The range of each escape sequence in `text` and in the body.
    escapes: Vec<(Range<usize>, Range<usize>)>,
}

impl UnescapedText {
    fn from_body(body: &[u8]) -> Self {
        let (mut text, mut escapes) = (Vec::with_capacity(body.len()), Vec::new());
        let mut position = 0;
        for escape in ESCAPE_PATTERN.find_iter(body) {
            text.extend_from_slice(&body[position..escape.start()]);
            let sequence = str::from_utf8(escape.as_bytes()).unwrap_or_default();
            let decoded = match sequence.trim_start_matches('\\').split_at(1) {
                ("u" | "%", hex) => u32::from_str_radix(hex, 16).ok().and_then(char::from_u32),
                ("\"", _) => Some('"'),
                ("/", _) => Some('/'),
                _ => Some('\n'),
            };
            let start = text.len();
            text.extend_from_slice(
                decoded.unwrap_or('\u{fffd}').encode_utf8(&mut [0; 4]).as_bytes(),
            );
            escapes.push((start..text.len(), escape.range()));
            position = escape.end();
        }
        text.extend_from_slice(&body[position..]);
        Self { text, escapes }
    }

    /// Returns the range of the body that encodes the byte at `offset` in `text`.
    fn to_source_range(&self, offset: usize) -> Range<usize> {
        let preceding_count = self.escapes.partition_point(|(decoded, _)| decoded.start <= offset);
        let start = match self.escapes[..preceding_count].last() {
            Some((decoded, encoded)) if decoded.contains(&offset) => return encoded.clone(),
            Some((decoded, encoded)) => encoded.end + (offset - decoded.end),
            None => offset,
        };
        start..start + 1
    }
}

fn has_valid_luhn_checksum(number: &[u8]) -> bool {
    let digits = number.iter().rev().filter(|byte| byte.is_ascii_digit());
    let terms =
        digits.zip([1, 2].into_iter().cycle()).map(|(digit, weight)| (digit - b'0') * weight);
    terms.map(|term| u32::from(term / 10 + term % 10)).sum::<u32>() % 10 == 0
}

fn format_hex(hash: u64) -> String {
    format!("{hash:016x}")
}
