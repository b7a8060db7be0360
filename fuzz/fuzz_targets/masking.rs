//! Masking and redaction keep lengths, and JSON stays JSON.

#![no_main]

use std::sync::LazyLock;

use blackreel_protocol::redaction::Redaction;
use blackreel_protocol::redaction::masking::{mask_secrets, mask_stream};
use serde_json::Value;

static REDACTION: LazyLock<Redaction> = LazyLock::new(|| {
    let mut redaction = Redaction::default();
    redaction.add_pattern(r"acme_\w+").unwrap();
    redaction.add_pattern("crème").unwrap();
    redaction
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let quoted = Value::from(String::from_utf8_lossy(input)).to_string();
    for body in [input, quoted.as_bytes()] {
        let is_json = |body: &[u8]| serde_json::from_slice::<Value>(body).is_ok();
        for masked_body in [mask_secrets(body), mask_stream(body).into(), REDACTION.apply(body)] {
            assert_eq!(masked_body.len(), body.len());
            assert!(is_json(&masked_body) || !is_json(body));
        }
    }
});
