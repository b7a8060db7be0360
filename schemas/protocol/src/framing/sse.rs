//! Parses the server-sent events in a recorded body, with their offsets.

use std::borrow::Cow;

/// A stream event that has a data field.
#[derive(Debug, PartialEq, Eq)]
pub struct StreamEvent<'a> {
    pub name: &'a [u8],
    pub data: Cow<'a, [u8]>,
    /// The offset just past the event's blank line.
    pub end: usize,
}

/// Whether `body` starts with a server-sent event. The content type is not used, because some
/// providers set it incorrectly.
pub fn is_stream(body: &[u8]) -> bool {
    let start = strip_bom(body).trim_ascii_start();
    ["data:", "event:", ":", "id:", "retry:"]
        .iter()
        .any(|field| start.starts_with(field.as_bytes()))
}

/// Parses the events of `body`. The last event may lack its terminating blank line, which some
/// providers omit.
pub fn parse_events(body: &[u8]) -> impl Iterator<Item = StreamEvent<'_>> {
    let mut rest = strip_bom(body);
    std::iter::from_fn(move || {
        let mut name: &[u8] = b"";
        let mut data: Option<Cow<'_, [u8]>> = None;
        while !rest.is_empty() {
            let line = take_line(&mut rest);
            if let Some(value) = parse_field(line, b"data:") {
                data = Some(match data {
                    None => value.into(),
                    Some(previous) => {
                        let mut joined = previous.into_owned();
                        joined.push(b'\n');
                        joined.extend_from_slice(value);
                        joined.into()
                    }
                });
            } else if let Some(value) = parse_field(line, b"event:") {
                name = value;
            } else if line.is_empty() {
                if data.is_some() {
                    break;
                }
                name = b"";
            }
        }
        Some(StreamEvent { name, data: data?, end: body.len() - rest.len() })
    })
}

fn strip_bom(body: &[u8]) -> &[u8] {
    body.trim_prefix("\u{feff}".as_bytes())
}

fn take_line<'a>(rest: &mut &'a [u8]) -> &'a [u8] {
    let (line, tail) = rest.split_at(memchr::memchr2(b'\n', b'\r', rest).unwrap_or(rest.len()));
    *rest = tail.strip_prefix(b"\r\n").or_else(|| tail.get(1..)).unwrap_or_default();
    line
}

fn parse_field<'a>(line: &'a [u8], name: &[u8]) -> Option<&'a [u8]> {
    let value = line.strip_prefix(name)?;
    Some(value.trim_prefix(b" "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn all_line_endings_comments_and_multiline_events_are_parsed() {
        for newline in ["\n", "\r\n", "\r"] {
            let body = ": ping\n\nevent: a\ndata: 1\ndata:2\n\ndata: 3".replace('\n', newline);
            let events: Vec<_> = parse_events(body.as_bytes()).collect();
            let first_end = body.len() - "data: 3".len();
            assert_eq!(
                events,
                [
                    StreamEvent { name: b"a", data: b"1\n2".into(), end: first_end },
                    StreamEvent { name: b"", data: b"3".into(), end: body.len() },
                ]
            );
        }
    }
}
