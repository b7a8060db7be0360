//! Decodes escape sequences, and maps offsets in the decoded text back to the source.

use std::ops::Range;

pub(super) struct DecodedText {
    pub text: Vec<u8>,
    /// The offset after each escape sequence, in `text` and in the source.
    escape_ends: Vec<(usize, usize)>,
}

impl DecodedText {
    /// Decodes the content of a JSON string. No credential's name or delimiter is outside ASCII,
    /// so any other escaped character becomes `_`.
    pub fn from_json_string(source: &[u8]) -> Self {
        Self::decode(source, b'\\', |sequence| match sequence {
            [b'u', digits @ ..] => {
                let code = u8::try_from(parse_hex(digits.get(..4)?)?).ok();
                Some((code.filter(u8::is_ascii).unwrap_or(b'_'), 5))
            }
            [b'b' | b'f' | b'n' | b'r' | b't', ..] => Some((b' ', 1)),
            _ => Some((*sequence.first()?, 1)),
        })
    }

    pub fn from_percent_encoding(source: &[u8]) -> Self {
        Self::decode(source, b'%', |sequence| Some((parse_hex(sequence.get(..2)?)? as u8, 2)))
    }

    /// Decodes the escape sequences in `source`. `decode_sequence` receives the bytes after
    /// `prefix`, and returns the decoded byte and the number of bytes consumed.
    fn decode(
        source: &[u8],
        prefix: u8,
        decode_sequence: impl Fn(&[u8]) -> Option<(u8, usize)>,
    ) -> Self {
        let (mut text, mut escape_ends) = (Vec::with_capacity(source.len()), Vec::new());
        let mut offset = 0;
        for start in memchr::memchr_iter(prefix, source) {
            if start >= offset
                && let Some((byte, length)) = decode_sequence(&source[start + 1..])
            {
                text.extend_from_slice(&source[offset..start]);
                text.push(byte);
                offset = start + 1 + length;
                escape_ends.push((text.len(), offset));
            }
        }
        text.extend_from_slice(&source[offset..]);
        Self { text, escape_ends }
    }

    /// Returns the source range that encodes `range` of `text`. The result never splits an escape
    /// sequence.
    pub fn to_source_range(&self, range: Range<usize>) -> Range<usize> {
        let to_source_offset = |offset: usize| {
            let count = self.escape_ends.partition_point(|&(end, _)| end <= offset);
            let (end, source_end) = self.escape_ends[..count].last().copied().unwrap_or_default();
            source_end + (offset - end)
        };
        to_source_offset(range.start)..to_source_offset(range.end)
    }
}

fn parse_hex(digits: &[u8]) -> Option<u32> {
    digits.iter().try_fold(0, |code, &digit| Some(code * 16 + char::from(digit).to_digit(16)?))
}
