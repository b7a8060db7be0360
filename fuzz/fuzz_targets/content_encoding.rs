//! Fuzzes the decompression of a chunked response in each content encoding.

#![no_main]

use blackreel_protocol::RecordingExt;
use blackreel_schemas::recording::{Header, MAX_BODY_BYTES};

libfuzzer_sys::fuzz_target!(|body: &[u8]| {
    for encoding in ["gzip", "deflate", "br", "zstd"] {
        let mut recording = blackreel_fuzz::build_recording("/", b"", body);
        recording.response.headers.push(Header::new("content-encoding", encoding));
        recording.chunk_ends = vec![body.len() as u32 / 2, body.len() as u32];
        recording.chunk_micros = vec![1, 2];
        recording.sanitize();
        let length = recording.response.body.len();
        assert!(length <= MAX_BODY_BYTES);
        assert_eq!(recording.iter_chunks().map(|(_, chunk)| chunk.len()).sum::<usize>(), length);
    }
});
