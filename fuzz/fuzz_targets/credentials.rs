//! Credential removal. Bodies keep their lengths, and a JSON request stays JSON.

#![no_main]

use blackreel_fuzz::build_recording;
use blackreel_protocol::RecordingExt;
use blackreel_protocol::redaction::credentials::remove_url_credentials;
use blackreel_schemas::recording::Header;
use serde_json::Value;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let text = String::from_utf8_lossy(input);
    assert_eq!(remove_url_credentials(&text).len(), text.len());

    let is_json = |body: &[u8]| serde_json::from_slice::<Value>(body).is_ok();
    for (target, content_type) in [
        ("/v1/responses", "application/json"),
        (&*format!("/search?{text}"), "application/x-www-form-urlencoded"),
        (&*format!("/{text}"), "multipart/form-data"),
    ] {
        let mut recording = build_recording(target, input, input);
        recording.request.headers =
            vec![Header::new("content-type", content_type), Header::new("x-config", input)];
        recording.remove_credentials();

        assert_eq!(recording.request.body.len(), input.len());
        assert_eq!(recording.response.body.len(), input.len());
        if content_type == "application/json" && is_json(input) {
            assert!(is_json(&recording.request.body));
        }
    }
});
