//! AWS event streams, the framing of Bedrock's streamed responses.
//!
//! A frame consists of its total length, its headers' length, a CRC-32 of both lengths, the
//! headers, the payload, and a CRC-32 of all preceding bytes. Integers are big-endian and four
//! bytes long.

use std::borrow::Cow;
use std::ops::Range;

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::json::JsonCursor;

const PRELUDE_BYTES: usize = 12;
const CHECKSUM_BYTES: usize = 4;

pub(crate) struct AwsFrame<'a> {
    /// The frame's byte range in the body.
    pub range: Range<usize>,
    /// False if the body ends within the frame.
    pub is_complete: bool,
    headers: &'a [u8],
    payload: &'a [u8],
}

pub(crate) fn is_stream(body: &[u8]) -> bool {
    parse_prelude(body).is_some()
}

/// Parses the frames of `body`, up to the first malformed frame.
pub(crate) fn parse_frames(body: &[u8]) -> impl Iterator<Item = AwsFrame<'_>> {
    let mut start = 0;
    std::iter::from_fn(move || {
        let rest = &body[start..];
        let (length, headers) = parse_prelude(rest)?;
        let inner = rest.get(PRELUDE_BYTES..rest.len().min(length.checked_sub(CHECKSUM_BYTES)?))?;
        let (headers, payload) = inner.split_at_checked(headers)?;
        let range = start..start + length.min(rest.len());
        start = range.end;
        Some(AwsFrame { is_complete: range.len() == length, range, headers, payload })
    })
}

/// Parses the prelude at the start of `bytes`, and returns the frame length and the headers'
/// length.
fn parse_prelude(bytes: &[u8]) -> Option<(usize, usize)> {
    let [length, headers, checksum] = bytes.get(..PRELUDE_BYTES)?.as_chunks().0 else {
        return None;
    };
    let number = |bytes: &[u8; 4]| u32::from_be_bytes(*bytes) as usize;
    (crc32fast::hash(&bytes[..8]).to_be_bytes() == *checksum)
        .then(|| (number(length), number(headers)))
}

impl<'a> AwsFrame<'a> {
    /// Returns the value of the string header `name`.
    pub fn get_header(&self, name: &str) -> Option<&'a [u8]> {
        let mut rest = self.headers;
        loop {
            let name_length = *rest.split_off_first()?;
            let header_name = rest.split_off(..usize::from(name_length))?;
            let length = match rest.split_off_first()? {
                0 | 1 => 0,
                2 => 1,
                3 => 2,
                4 => 4,
                5 | 8 => 8,
                9 => 16,
                _ => u16::from_be_bytes(rest.split_off(..2)?.try_into().ok()?).into(),
            };
            let value = rest.split_off(..length)?;
            if header_name == name.as_bytes() {
                return Some(value);
            }
        }
    }

    /// Returns the payload or, for Bedrock Invoke, the model's native event decoded from base64.
    pub fn decode_content(&self) -> Cow<'a, [u8]> {
        self.decode_wrapped_event().map_or(self.payload.into(), |(_, event)| event.into())
    }

    /// Replaces this frame's content in `body`, a copy of the stream. `content` must have the same
    /// length as the original content.
    pub fn overwrite_content(&self, body: &mut [u8], content: &[u8]) {
        let frame = &mut body[self.range.clone()];
        let payload = &mut frame[PRELUDE_BYTES + self.headers.len()..][..self.payload.len()];
        match self.decode_wrapped_event() {
            Some((range, _)) => {
                payload[range].copy_from_slice(BASE64_STANDARD.encode(content).as_bytes());
            }
            None => payload.copy_from_slice(content),
        }
        if self.is_complete {
            let (covered, checksum) = frame.split_at_mut(self.range.len() - CHECKSUM_BYTES);
            checksum.copy_from_slice(&crc32fast::hash(covered).to_be_bytes());
        }
    }

    /// Returns the range of the payload's base64 `bytes`, which may be truncated, and its decoded
    /// value.
    fn decode_wrapped_event(&self) -> Option<(Range<usize>, Vec<u8>)> {
        let mut cursor = JsonCursor::new(self.payload);
        cursor.consume_byte(b'{');
        while cursor.read_name()? != "bytes" {
            cursor.read_value()?;
            cursor.consume_byte(b',');
        }
        cursor.consume_byte(b'"');
        let text = cursor.peek_remaining().split(|&byte| byte == b'"').next()?;
        let range = cursor.position()..cursor.position() + text.len() / 4 * 4;
        Some((range.clone(), BASE64_STANDARD.decode(&self.payload[range]).ok()?))
    }
}
