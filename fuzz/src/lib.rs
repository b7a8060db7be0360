//! Code shared by the fuzz targets.

use blackreel_protocol::RecordingExt;
use blackreel_schemas::Recording;

/// One request target for each decoder, and one that matches no dialect.
pub const TARGETS: [&str; 12] = [
    "/v1/messages",
    "/v1/chat/completions",
    "/v1/responses",
    "/v1/models/m:streamGenerateContent",
    "/v4/ai/language-model",
    "/v1/embeddings",
    "/model/m/converse-stream",
    "/model/m/invoke-with-response-stream",
    "/model/m/invoke",
    "/v1/completions",
    "/api/chat",
    "/search?q=1",
];

pub fn build_recording(target: &str, request: &[u8], response: &[u8]) -> Recording {
    let mut recording = Recording {
        method: "POST".into(),
        target: target.into(),
        status: 200,
        ..Recording::default()
    };
    recording.request.body = request.to_vec().into();
    recording.response.body = response.to_vec().into();
    recording
}

/// Decodes `body` as a response in every dialect, and asserts that the token counts are consistent.
pub fn decode_response(body: &[u8]) {
    for target in TARGETS {
        let recording = build_recording(target, b"", body);
        let Some((dialect, _)) = recording.detect_dialect() else { continue };
        let usage = dialect.decode_reply(&recording).usage.unwrap_or_default();
        assert!(usage.cache_read + usage.cache_write <= usage.input);
        assert!(usage.cache_write_long <= usage.cache_write);
        assert!(usage.reasoning <= Some(usage.output));
    }
}
