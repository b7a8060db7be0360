//! The proxy's only body modification: setting `include_usage` on streamed Chat completions.
//!
//! LangChain and the OpenAI Agents SDK stop requesting usage when a base URL is set. The option
//! adds a final chunk without choices, which would crash an app that reads `choices[0]`, so that
//! chunk is removed. All other bytes are forwarded as soon as their event is complete.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use blackreel_protocol::framing::sse;
use blackreel_protocol::json::{JsonCursor, LenientValue};
use blackreel_schemas::recording::MAX_BODY_BYTES;
use bytes::Bytes;
use http::header::{ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_LENGTH};
use http::{HeaderValue, Method, Request, Response};
use hyper::body::{Body as _, Frame};
use serde_json::Value;

use crate::body::{self, Body, BoxError};
use crate::capture::CAPTURE_MEMORY_LIMIT;

/// An event larger than this cannot be the usage chunk, and is no longer buffered.
const MAX_BUFFERED_BYTES: usize = 1 << 16;

pub(crate) fn is_chat_completion(method: &Method, path: &str) -> bool {
    method == Method::POST && path.ends_with("/chat/completions")
}

/// Sets `include_usage` on a streaming Chat request that lacks it. Returns whether `request` was
/// modified.
pub(crate) async fn inject_include_usage(request: &mut Request<Body>) -> Result<bool, BoxError> {
    let mut reservation = CAPTURE_MEMORY_LIMIT.create_reservation();
    let length = request.body().size_hint().upper().filter(|&n| n <= MAX_BODY_BYTES as u64);
    // Both the original and the modified body are in memory.
    let is_reserved = length.is_some_and(|length| reservation.grow_to(2 * length as usize));
    if !is_reserved || request.headers().contains_key(CONTENT_ENCODING) {
        return Ok(false);
    }
    let original_body =
        body::read_to_end(std::mem::take(request.body_mut()), MAX_BODY_BYTES).await?;
    let Some(modified_body) = add_include_usage(&original_body) else {
        *request.body_mut() = body::from_bytes(original_body);
        return Ok(false);
    };
    request.headers_mut().insert(CONTENT_LENGTH, modified_body.len().into());
    // A chunk cannot be removed from a compressed stream.
    request.headers_mut().insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
    *request.body_mut() = body::from_bytes(reservation.attach(modified_body));
    Ok(true)
}

/// Returns `json` with `stream_options.include_usage` set and all other bytes unchanged.
fn add_include_usage(json: &[u8]) -> Option<Vec<u8>> {
    let mut cursor = JsonCursor::new(json);
    let (mut is_streaming, mut options) = (false, None);
    let mut has_next_member = cursor.consume_byte(b'{');
    let mut end = 0;
    while has_next_member {
        let (name, value) = (cursor.read_name()?, cursor.read_value()?);
        end = cursor.position();
        match name {
            "stream" => is_streaming = value == b"true",
            "stream_options" => options = Some(end - value.len()..end),
            _ => {}
        }
        has_next_member = cursor.consume_byte(b',');
    }
    if !is_streaming {
        return None;
    }
    let Some(options_range) = options else {
        let member = br#","stream_options":{"include_usage":true}"#;
        return Some([&json[..end], member, &json[end..]].concat());
    };
    let options: Option<serde_json::Map<_, _>> =
        serde_json::from_slice(&json[options_range.clone()]).ok()?;
    let mut options = options.unwrap_or_default();
    if options.insert("include_usage".to_owned(), true.into()) == Some(true.into()) {
        return None;
    }
    let options = Value::Object(options).to_string();
    Some([&json[..options_range.start], options.as_bytes(), &json[options_range.end..]].concat())
}

/// Removes the usage chunk that injection added to `response`.
pub fn strip_usage_chunk(mut response: Response<Body>) -> Response<Body> {
    let encoding = response.headers().get(CONTENT_ENCODING);
    if !response.status().is_success() || encoding.is_some_and(|name| name != "identity") {
        return response;
    }
    response.headers_mut().remove(CONTENT_LENGTH);
    response.map(|body| {
        body::into_boxed(UsageFilteredBody {
            body: Some(body),
            filter: UsageChunkFilter::new(),
            error: None,
        })
    })
}

struct UsageFilteredBody {
    /// `None` after the inner body has ended.
    body: Option<Body>,
    filter: UsageChunkFilter,
    /// The inner body's error, returned after the buffered bytes.
    error: Option<BoxError>,
}

impl hyper::body::Body for UsageFilteredBody {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let this = self.get_mut();
        while let Some(body) = &mut this.body {
            let mut output = Vec::new();
            match ready!(Pin::new(body).poll_frame(cx)) {
                Some(Ok(frame)) => {
                    this.filter.push(&frame.into_data().unwrap_or_default(), &mut output);
                }
                end => {
                    (this.body, this.error) = (None, end.and_then(Result::err));
                    this.filter.flush(&mut output);
                }
            }
            if !output.is_empty() {
                return Poll::Ready(Some(Ok(Frame::data(output.into()))));
            }
        }
        Poll::Ready(this.error.take().map(Err))
    }
}

/// Buffers each event of a stream until it is complete, and forwards all but the usage chunk.
struct UsageChunkFilter {
    buffer: Vec<u8>,
    last_byte: u8,
    dropped_last_event: bool,
}

impl UsageChunkFilter {
    fn new() -> Self {
        Self { buffer: Vec::new(), last_byte: b'\n', dropped_last_event: false }
    }

    fn push(&mut self, mut chunk: &[u8], output: &mut Vec<u8>) {
        output.reserve(chunk.len());
        while !chunk.is_empty() {
            let length =
                memchr::memchr2(b'\n', b'\r', chunk).map_or(chunk.len(), |index| index + 1);
            let (fragment, rest) = chunk.split_at(length);
            self.push_line_fragment(fragment, output);
            chunk = rest;
        }
    }

    /// Appends part of a line. Only the last byte of `fragment` can be a line ending.
    fn push_line_fragment(&mut self, fragment: &[u8], output: &mut Vec<u8>) {
        let previous_byte = std::mem::replace(&mut self.last_byte, fragment[fragment.len() - 1]);
        let ends_crlf = previous_byte == b'\r' && fragment == b"\n";
        if ends_crlf && self.buffer.is_empty() {
            // The event was flushed at its final CR, so this LF is forwarded only if the event was.
            output.extend((!self.dropped_last_event).then_some(b'\n'));
            return;
        }
        self.buffer.extend_from_slice(fragment);
        let is_newline = |byte| matches!(byte, b'\n' | b'\r');
        let is_blank_line = is_newline(previous_byte) && is_newline(fragment[0]) && !ends_crlf;
        let is_ping = self.buffer.starts_with(b":") && is_newline(self.last_byte);
        if is_blank_line || is_ping || self.buffer.len() > MAX_BUFFERED_BYTES {
            self.flush(output);
        }
    }

    fn flush(&mut self, output: &mut Vec<u8>) {
        self.dropped_last_event = is_usage_chunk(&self.buffer);
        if !self.dropped_last_event {
            output.extend_from_slice(&self.buffer);
        }
        self.buffer.clear();
    }
}

fn is_usage_chunk(event: &[u8]) -> bool {
    // Fast path that avoids parsing nearly every event.
    if memchr::memmem::find(event, b"_tokens\"").is_none() {
        return false;
    }
    let chunk = sse::parse_events(event).next().and_then(|e| serde_json::from_slice(&e.data).ok());
    chunk.is_some_and(|chunk: Value| {
        chunk["usage"].is_object()
            && chunk["choices"].array_or_empty().is_empty()
            && chunk["error"].is_null()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn inject_usage(json: &str) -> Option<String> {
        add_include_usage(json.as_bytes()).map(|json| String::from_utf8(json).unwrap())
    }

    #[test]
    fn injection_modifies_only_stream_options() {
        assert_eq!(
            inject_usage("{ \"n\": 1.0, \"stream\": true\n}").unwrap(),
            "{ \"n\": 1.0, \"stream\": true,\"stream_options\":{\"include_usage\":true}\n}"
        );
        assert_eq!(
            inject_usage(r#"{"stream_options": null, "stream":true}"#).unwrap(),
            r#"{"stream_options": {"include_usage":true}, "stream":true}"#
        );
        assert_eq!(
            inject_usage(r#"{"stream":true,"stream_options":{"a":1,"include_usage":false}}"#)
                .unwrap(),
            r#"{"stream":true,"stream_options":{"a":1,"include_usage":true}}"#
        );
    }

    #[test]
    fn injection_skips_inapplicable_and_malformed_requests() {
        for json in [
            r#"{"stream":true,"stream_options":{"include_usage":true}}"#,
            r#"{"stream":false}"#,
            r#"{"metadata":{"stream":true}}"#,
            r#"{"stream":true,"stream_options":7}"#,
            r#"{"stream":true,"messages":["#,
            "{}",
            "",
        ] {
            assert_eq!(inject_usage(json), None, "{json}");
        }
    }

    #[test]
    fn only_the_usage_chunk_is_removed_at_every_chunk_size() {
        let preceding_events = concat!(
            "data: {\"choices\":[],\"prompt_filter_results\":[],\"usage\":null}\n\n: ping\n\n",
            "data: {\"choices\":[{\"delta\":{}}],\"usage\":{\"total_tokens\":1}}\n\n",
        );
        let usage = "data: {\"choices\": [],\ndata: \"usage\":{\"total_tokens\":3}}\n\n";
        for newline in ["\n", "\r\n", "\r"] {
            let stream = [preceding_events, usage, "data: [DONE]"].concat().replace('\n', newline);
            let expected = [preceding_events, "data: [DONE]"].concat().replace('\n', newline);
            for size in 1..=stream.len() {
                let (mut filter, mut output) = (UsageChunkFilter::new(), Vec::new());
                stream.as_bytes().chunks(size).for_each(|chunk| filter.push(chunk, &mut output));
                filter.flush(&mut output);
                assert_eq!(String::from_utf8(output).unwrap(), expected, "chunks of {size}");
            }
        }
    }

    #[test]
    fn complete_events_and_pings_are_not_buffered() {
        for bytes in ["data: 1\n\n", "data: 1\r\n\r\n", ": ping\n"] {
            let mut output = Vec::new();
            UsageChunkFilter::new().push(bytes.as_bytes(), &mut output);
            assert_eq!(output, bytes.as_bytes());
        }
    }
}
