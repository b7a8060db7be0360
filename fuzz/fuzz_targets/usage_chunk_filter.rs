//! The usage chunk filter: its output is independent of chunking, and other streams are unchanged.

#![no_main]

use blackreel_proxy::body::{self, BoxError};
use bytes::Bytes;
use futures_util::{FutureExt, stream};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};

fn filter_usage_chunk(events: &[u8], chunk_length: usize) -> Bytes {
    let frame = |chunk| Ok::<_, BoxError>(Frame::data(Bytes::copy_from_slice(chunk)));
    let frames: Vec<_> = events.chunks(chunk_length).map(frame).collect();
    let response = http::Response::new(body::into_boxed(StreamBody::new(stream::iter(frames))));
    let body = blackreel_proxy::strip_usage_chunk(response).into_body();
    body.collect().now_or_never().unwrap().unwrap().to_bytes()
}

libfuzzer_sys::fuzz_target!(|events: &[u8]| {
    let output = filter_usage_chunk(events, usize::MAX);
    assert_eq!(filter_usage_chunk(events, 1), output);
    assert!(output == events || memchr::memmem::find(events, b"usage").is_some());
});
