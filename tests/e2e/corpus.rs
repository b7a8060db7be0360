//! Sends recorded provider traffic through the proxy into ClickHouse, and reads it back.

use std::collections::BTreeSet;

use blackreel_protocol::dialect;
use blackreel_protocol::redaction::masking;
use bytes::Bytes;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use crate::support::corpus::CorpusExchange;
use crate::support::http::TestRequest;
use crate::support::{
    ExpectJson, MockProvider, RawResponse, TestEnvironment, TestSidecar, sample_corpus,
};

const TOKEN_FIELDS: [&str; 5] = [
    "input_tokens",
    "cache_read_tokens",
    "cache_write_tokens",
    "output_tokens",
    "reasoning_tokens",
];

/// Splits `body` at random offsets, also inside characters, into chunks of 1 byte to 2 KB.
fn split_randomly(mut body: Bytes, random: &mut StdRng) -> Vec<Bytes> {
    let mut chunks = Vec::new();
    while !body.is_empty() {
        let max_length = 1 << random.random_range(0..12);
        chunks.push(body.split_to(random.random_range(1..=max_length).min(body.len())));
    }
    chunks
}

/// Acts as both client and provider of `exchange`, and returns the recorded exchange's id.
fn proxy_exchange(
    exchange: &CorpusExchange,
    run: &str,
    chunks: Vec<Bytes>,
    sidecar: &TestSidecar,
    provider: &MockProvider,
) -> String {
    let mut response = RawResponse::new(exchange.status).with_chunks(chunks);
    for (name, value) in &exchange.response_headers {
        response = response.header(name, value);
    }
    provider.enqueue_response(response);

    let upstream = match exchange.dialect.as_str() {
        name @ ("anthropic" | "gemini") => name,
        _ => "openai",
    };
    let url = format!("{}/{upstream}{}", sidecar.proxy, exchange.path);
    let mut request = TestRequest::new(&exchange.method, &url).header("x-blackreel-run", run);
    for (name, value) in &exchange.request_headers {
        request = request.header(name, value);
    }
    let response = request.body(exchange.request_body.clone()).send();

    let upstream_request = provider.get_last_request();
    assert_eq!(upstream_request.method().as_str(), exchange.method, "{run}");
    assert_eq!(upstream_request.uri().to_string(), exchange.path, "{run}");
    assert_eq!(upstream_request.body(), &exchange.request_body, "{run}");
    for (name, value) in &exchange.request_headers {
        assert_eq!(upstream_request.headers()[name], value, "{run}");
    }
    assert_eq!(response.status, exchange.status, "{run}");
    for (name, value) in &exchange.response_headers {
        assert_eq!(response.headers[name], value, "{run}");
    }
    let id = response.get_exchange_id();
    assert_eq!(response.read_body(), exchange.decode_response_body(), "{run}");
    id
}

/// Returns whether `stored` equals `sent` except for masking, which preserves the length and may
/// change only text that matches a secret pattern, or a credential field.
fn is_stored_intact(sent: &[u8], stored: &[u8]) -> bool {
    let text = String::from_utf8_lossy(sent);
    let has_credentials = ["\"authorization", "\"headers\""].iter().any(|key| text.contains(key));
    let is_only_masked = sent.len() == stored.len()
        && sent.iter().zip(stored).all(|(sent, stored)| sent == stored || *stored == b'*');
    *masking::mask_secrets(sent) == *stored || (has_credentials && is_only_masked)
}

/// Extracts the values for which the corpus has expectations, under the corpus's keys.
fn extract_actual_values(stored: &Value) -> Value {
    let (server, client): (Vec<_>, Vec<_>) =
        stored["tool_calls"].expect_array().iter().partition(|call| call["server"] == true);
    let calls = client.iter().map(
        |call| json!({"id": call["id"], "name": call["name"], "arguments": call["arguments"]}),
    );
    let mut observed = json!({
        "model": stored["model"],
        "tool_calls": calls.collect::<Value>(),
        "server_tool_calls": server.len(),
    });
    for key in TOKEN_FIELDS {
        observed[key] = stored["usage"][key].clone();
    }
    observed
}

/// Converts empty call ids to null. Returns `None` if a call has no name: that expectation is
/// wrong, because it was read from an empty `custom` member next to the real `function`.
fn normalize_expectation(key: &str, expected: &Value) -> Option<Value> {
    let mut expected = expected.clone();
    for call in expected.as_array_mut().filter(|_| key == "tool_calls").into_iter().flatten() {
        if call["name"] == "" {
            return None;
        }
        if call["id"] == "" {
            call["id"] = Value::Null;
        }
    }
    Some(expected)
}

/// Lists the differences between the stored exchange and the sent and expected values.
fn find_mismatches(
    exchange: &CorpusExchange,
    stored: &Value,
    sidecar: &TestSidecar,
) -> Vec<String> {
    let id = stored["id"].expect_str();
    let mut mismatches = Vec::new();
    let request = Bytes::from(exchange.request_body.clone());
    for (side, sent) in [("request", request), ("response", exchange.decode_response_body())] {
        if !is_stored_intact(
            &sent,
            &sidecar.get(&format!("/api/exchanges/{id}/{side}")).expect_success(),
        ) {
            mismatches.push(format!("the stored {side} body differs from the sent body"));
        }
    }
    let path = exchange.path.split('?').next().unwrap();
    if dialect::detect_dialect(&exchange.method, path).is_some() {
        let observed = extract_actual_values(stored);
        for (key, expected) in &exchange.expect {
            let Some(expected) = normalize_expectation(key, expected) else { continue };
            if let Some(actual) = observed.get(key).filter(|actual| **actual != expected) {
                mismatches.push(format!("{key} is {actual}, expected {expected}"));
            }
        }
    } else if ["anthropic", "openai-chat", "openai-responses"].contains(&&*exchange.dialect) {
        mismatches.push(format!("no dialect matches {path}"));
    }
    mismatches
}

#[test]
#[ignore = "needs BLACKREEL_CORPUS"]
fn corpus_is_forwarded_stored_and_decoded_with_random_chunk_boundaries() {
    let mut random = StdRng::seed_from_u64(7411);
    let provider = MockProvider::start_unscripted();
    let env = TestEnvironment::new(&provider);
    let sidecar = env.start_sidecar();
    let conversations = sample_corpus();
    let mut sent_exchanges = Vec::new();
    for (conversation_index, conversation) in conversations.iter().enumerate() {
        for (index, exchange) in conversation.exchanges.iter().enumerate() {
            let run = format!("corpus-{conversation_index}");
            let chunks = split_randomly(exchange.decode_response_body(), &mut random);
            let id = proxy_exchange(exchange, &run, chunks, &sidecar, &provider);
            sent_exchanges.push((format!("{} #{index}", conversation.id), exchange, id));
        }
    }
    assert!(!sent_exchanges.is_empty(), "the corpus in BLACKREEL_CORPUS contains no exchanges");
    sidecar.wait_until_stored(sent_exchanges.len());

    let (mut all_mismatches, mut runs) = (Vec::new(), BTreeSet::new());
    for (name, exchange, id) in &sent_exchanges {
        let stored = sidecar.get_json(&format!("/api/exchanges/{id}"));
        let mismatches = find_mismatches(exchange, &stored, &sidecar);
        all_mismatches.extend(mismatches.iter().map(|mismatch| format!("{name}: {mismatch}")));
        runs.extend(stored["run"].as_str().map(str::to_owned));
    }
    assert!(
        all_mismatches.is_empty(),
        "{} mismatches:\n{}",
        all_mismatches.len(),
        all_mismatches.join("\n")
    );
    for run in runs {
        sidecar.assert_bill_matches_cost(&run);
    }
}
