//! Encodes arbitrary bytes as one line of text.
//!
//! Bodies are mostly JSON, which has many backslashes, so the escape characters are chosen to be
//! rare in JSON: `↵` is a line feed, and `␛` followed by two hex digits is any byte.

use std::fmt::Write;

const LINE_FEED: char = '↵';
const BYTE_ESCAPE: char = '␛';

pub(super) fn escape_bytes(bytes: &[u8]) -> String {
    let mut line = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        for c in chunk.valid().chars() {
            match c {
                '\n' => line.push(LINE_FEED),
                _ if requires_escaping(c) => {
                    push_escaped_bytes(&mut line, c.encode_utf8(&mut [0; 4]).as_bytes())
                }
                _ => line.push(c),
            }
        }
        push_escaped_bytes(&mut line, chunk.invalid());
    }
    // A trailing space is escaped, because editors remove trailing whitespace.
    if line.ends_with(' ') {
        line.pop();
        push_escaped_bytes(&mut line, b" ");
    }
    line
}

pub(super) fn unescape_line(line: &str) -> Option<Vec<u8>> {
    let mut parts = line.split(BYTE_ESCAPE);
    let mut bytes = parts.next()?.replace(LINE_FEED, "\n").into_bytes();
    for part in parts {
        let (hex, text) = part.split_at_checked(2)?;
        bytes.push(u8::from_str_radix(hex, 16).ok()?);
        bytes.extend_from_slice(text.replace(LINE_FEED, "\n").as_bytes());
    }
    Some(bytes)
}

/// Whether `c` controls a terminal, may be rewritten by an editor, or is invisible in a review.
fn requires_escaping(c: char) -> bool {
    c.is_control()
        || (c.is_whitespace() && c != ' ')
        || matches!(c, LINE_FEED | BYTE_ESCAPE | '\u{feff}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn push_escaped_bytes(line: &mut String, bytes: &[u8]) {
    for byte in bytes {
        let _ = write!(line, "{BYTE_ESCAPE}{byte:02x}");
    }
}
