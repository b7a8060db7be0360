//! Converts every stream framing to events, so that decoders are independent of the framing.

use serde_json::{Value, json};

use super::aws_event_stream::{self, AwsFrame};
use super::sse::{self, StreamEvent};
use crate::json::{JsonCursor, parse};

/// Whether `body` is a stream in any framing, so that a text may span its events.
pub fn is_stream(body: &[u8]) -> bool {
    sse::is_stream(body)
        || aws_event_stream::is_stream(body)
        || parse_json_events(body).nth(1).is_some()
}

/// Parses the server-sent events in `body`, then any trailing unframed JSON object, which Gemini
/// and some gateways send when they abort a stream.
pub(crate) fn parse_sse_events(body: &[u8]) -> impl Iterator<Item = StreamEvent<'_>> {
    let mut events = sse::parse_events(body);
    let mut end = 0;
    std::iter::from_fn(move || {
        let event = events.next().or_else(|| {
            let rest = body[end..].trim_ascii();
            rest.starts_with(b"{").then(|| StreamEvent {
                name: b"",
                data: rest.into(),
                end: body.len(),
            })
        })?;
        end = event.end;
        Some(event)
    })
}

/// Parses the complete frames of an AWS event stream.
pub(crate) fn parse_aws_events(body: &[u8]) -> impl Iterator<Item = StreamEvent<'_>> {
    let complete_frames = aws_event_stream::parse_frames(body).filter(|frame| frame.is_complete);
    complete_frames.map(|frame| convert_aws_frame(&frame))
}

/// Parses the objects of a JSON array (Gemini), or concatenated objects (Ollama).
pub(crate) fn parse_json_events(body: &[u8]) -> impl Iterator<Item = StreamEvent<'_>> {
    let mut cursor = JsonCursor::new(body);
    cursor.consume_byte(b'[');
    std::iter::from_fn(move || {
        cursor.consume_byte(b',');
        let data = cursor.read_value().filter(|value| value.starts_with(b"{"))?;
        Some(StreamEvent { name: b"", data: data.into(), end: cursor.position() })
    })
}

/// Converts `frame` to an event. An exception frame becomes an `error` event.
fn convert_aws_frame<'a>(frame: &AwsFrame<'a>) -> StreamEvent<'a> {
    let end = frame.range.end;
    let Some(kind) =
        frame.get_header(":exception-type").or_else(|| frame.get_header(":error-code"))
    else {
        let name = frame.get_header(":event-type").unwrap_or_default();
        return StreamEvent { name, data: frame.decode_content(), end };
    };
    let message = match frame.get_header(":error-message") {
        Some(message) => String::from_utf8_lossy(message).into(),
        None => parse::<Value>(&frame.decode_content()).unwrap_or_default()["message"].clone(),
    };
    let error = json!({"error": {"type": String::from_utf8_lossy(kind), "message": message}});
    StreamEvent { name: b"error", data: error.to_string().into_bytes().into(), end }
}
