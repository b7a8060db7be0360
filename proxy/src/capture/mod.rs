//! Records a copy of an exchange while it is forwarded.
//!
//! - Capture never parses, and never blocks or fails traffic.
//! - Each [`Capture`] submits exactly one recording, on drop. hyper drops it when the app
//!   disconnects.
//! - A complete response is submitted before the app receives its end.

mod body_buffer;
mod memory_limit;
mod recorder;
mod request_body;

pub use memory_limit::{CAPTURE_MEMORY_LIMIT, MemoryLimit};
pub(crate) use recorder::{
    Capture, CaptureTemplate, EXCHANGE_HEADER, Recorder, headers_to_message,
};
