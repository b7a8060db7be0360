//! Fuzzes the decoding of server-sent events, streamed JSON, error bodies, and every dialect's
//! replies.

#![no_main]

use blackreel_fuzz::{TARGETS, build_recording, decode_response};
use blackreel_protocol::RecordingExt;

libfuzzer_sys::fuzz_target!(|body: &[u8]| {
    decode_response(body);
    let mut error_recording = build_recording(TARGETS[0], b"", body);
    error_recording.status = 400;
    assert!(
        error_recording.detect_dialect().unwrap().0.decode_reply(&error_recording).error.is_some()
    );
});
