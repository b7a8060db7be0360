//! Blob splitting, credential removal, prompt decoding in every dialect, and normalization for
//! replay.

#![no_main]

use blackreel_fuzz::{TARGETS, build_recording};
use blackreel_protocol::RecordingExt;
use blackreel_protocol::body_split::BodySplit;
use blackreel_protocol::compare::RequestNormalizer;

libfuzzer_sys::fuzz_target!(|body: &[u8]| {
    let mut sanitized_recording = build_recording(TARGETS[0], body, body);
    sanitized_recording.sanitize();
    assert_eq!(sanitized_recording.request.body.len(), body.len());

    for target in TARGETS {
        let recording = build_recording(target, body, b"");
        let mut normalizer = RequestNormalizer::default();
        assert!(
            normalizer.normalize(&recording).is_identical_to(&normalizer.normalize(&recording))
        );
        let Some((dialect, _)) = recording.detect_dialect() else { continue };
        if let Some(split) = BodySplit::new(body, dialect.get_prompt_fields(), |_| None) {
            let blobs = split.blobs.into_iter().map(|blob| &body[blob.range]);
            assert_eq!(blobs.collect::<Vec<_>>().concat(), body);
        }
    }
});
