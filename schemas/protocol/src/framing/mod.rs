//! Stream framing and content encodings of HTTP bodies.

pub(crate) mod aws_event_stream;
pub(crate) mod content_encoding;
pub(crate) mod events;
pub mod sse;
