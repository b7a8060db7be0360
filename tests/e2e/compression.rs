//! Compressed bodies are forwarded unchanged in both directions, and a decoded copy is recorded.

use std::fs::{self, File};
use std::io::Write;

use bytes::Bytes;
use serde_json::{Value, json};

use crate::support::http::TestRequest;
use crate::support::{
    ExpectJson, MockDialect, MockProvider, MockReply, RawResponse, TestEnvironment,
};

const ENCODINGS: [&str; 3] = ["gzip", "br", "zstd"];

/// Compresses `parts` as one stream. Returns one flushed chunk per part, followed by the trailer.
fn compress_chunks(encoding: &str, parts: &[&[u8]]) -> Vec<Bytes> {
    let file = tempfile::NamedTempFile::new().unwrap();
    let output = File::create(&file).unwrap();
    let mut encoder: Box<dyn Write> = match encoding {
        "gzip" => Box::new(flate2::write::GzEncoder::new(output, flate2::Compression::fast())),
        "br" => Box::new(brotli::CompressorWriter::new(output, 4096, 3, 18)),
        _ => Box::new(zstd::Encoder::new(output, 1).unwrap().auto_finish()),
    };
    let mut read_offset = 0;
    let mut read_new_bytes = || {
        let file_bytes = Bytes::from(fs::read(&file).unwrap());
        file_bytes.slice(std::mem::replace(&mut read_offset, file_bytes.len())..)
    };
    let mut chunks = Vec::new();
    for part in parts {
        encoder.write_all(part).and_then(|()| encoder.flush()).unwrap();
        chunks.push(read_new_bytes());
    }
    drop(encoder);
    chunks.push(read_new_bytes());
    chunks
}

/// Returns a request body and the provider's uncompressed response body.
fn fetch_uncompressed_exchange(prompt: &str, stream: bool) -> (String, Bytes) {
    let provider = MockProvider::start(|_| {
        MockReply::from_text("是的 ☕").with_call("find", json!({"name": "紅茶"}))
    });
    let request = MockDialect::Anthropic.build_request_body(prompt, stream);
    let response =
        TestRequest::post(&format!("{}/v1/messages", provider.url())).json(&request).send();
    (request.to_string(), response.expect_success())
}

#[track_caller]
fn assert_is_decoded(exchange: &Value) {
    assert_eq!(exchange["outcome"], "ok", "{exchange:#}");
    assert_eq!(exchange["cut"], false);
    assert_eq!(exchange["usage"]["estimated"], false);
    assert_eq!(exchange["tool_calls"][0]["arguments"], json!({"name": "紅茶"}));
}

#[test]
fn each_encoding_is_forwarded_per_chunk_and_recorded_and_replayed_decoded() {
    let provider = MockProvider::start_unscripted();
    let env = TestEnvironment::new(&provider);
    let sidecar = env.start_sidecar();
    let mut sent_exchanges = Vec::new();
    for (encoding, stream) in ENCODINGS.into_iter().flat_map(|it| [(it, true), (it, false)]) {
        let (request_body, response_body) =
            fetch_uncompressed_exchange(&format!("In {encoding}, {stream}?"), stream);
        let body = compress_chunks(encoding, &[request_body.as_bytes()]).concat();
        let content_type = if stream { "text/event-stream" } else { "application/json" };
        let head = RawResponse::new(200)
            .header("content-type", content_type)
            .header("content-encoding", encoding);
        let (head, sender) = head.keep_open();
        provider.enqueue_response(head);
        let request = sidecar.post("/run/all/anthropic/v1/messages").body(body.clone());
        let mut response =
            request.header("content-encoding", encoding).header("accept-encoding", encoding).send();

        let upstream_request = provider.get_last_request();
        assert_eq!(*upstream_request.body(), body);
        assert_eq!(upstream_request.headers()["content-encoding"], encoding);
        assert_eq!(upstream_request.headers()["accept-encoding"], encoding);
        assert_eq!(response.headers["content-encoding"], encoding);
        // The chunk boundaries fall inside events, and some inside UTF-8 characters.
        for chunk in compress_chunks(encoding, &response_body.chunks(7).collect::<Vec<_>>()) {
            sender.send(chunk.clone()).unwrap();
            assert_eq!(response.read_chunk().unwrap().unwrap(), chunk);
        }
        drop(sender);
        sent_exchanges.push((
            response.get_exchange_id(),
            encoding,
            body,
            request_body,
            response_body,
        ));
        assert_eq!(response.read_body(), "");
    }
    sidecar.wait_until_stored(sent_exchanges.len());

    let mut replay = env.build_command(&["replay", "all", "--run-tools", "all"]).spawn();
    let base_url = replay.wait_for_line("export ANTHROPIC_BASE_URL=");
    for (id, encoding, body, request_body, response_body) in sent_exchanges {
        assert_is_decoded(&sidecar.get_json(&format!("/api/exchanges/{id}")));
        assert_eq!(
            sidecar.get(&format!("/api/exchanges/{id}/request")).expect_success(),
            request_body
        );
        assert_eq!(
            sidecar.get(&format!("/api/exchanges/{id}/response")).expect_success(),
            response_body
        );

        let request = TestRequest::post(&format!("{base_url}/v1/messages"));
        let response = request.header("content-encoding", encoding).body(body).send();
        assert!(!response.headers.contains_key("content-encoding"));
        assert_eq!(response.expect_success(), response_body);
    }
}

#[test]
fn truncated_compressed_stream_is_recorded_as_failed_with_partial_content() {
    let provider = MockProvider::start_unscripted();
    let env = TestEnvironment::new(&provider);
    let sidecar = env.start_sidecar();
    let (request_body, response_body) = fetch_uncompressed_exchange("And then?", true);
    let content_end =
        response_body.windows(20).position(|it| it == b"event: message_delta").unwrap();
    for (encoding, count) in ENCODINGS.into_iter().zip(1..) {
        let first_chunk = compress_chunks(
            encoding,
            &[&response_body[..content_end], &response_body[content_end..]],
        )
        .remove(0);
        provider.enqueue_response(
            RawResponse::new(200)
                .header("content-encoding", encoding)
                .with_chunks([first_chunk])
                .abort_connection(),
        );
        let mut response = sidecar.post("/anthropic/v1/messages").body(request_body.clone()).send();
        assert!(std::iter::from_fn(|| response.read_chunk()).any(|chunk| chunk.is_err()));

        sidecar.wait_until_stored(count);
        let exchange = sidecar.get_json(&format!("/api/exchanges/{}", response.get_exchange_id()));
        assert_eq!(exchange["outcome"], "failed", "{encoding}");
        assert_eq!(exchange["usage"]["estimated"], true);
        assert_eq!(exchange["tool_calls"].expect_array().len(), 1);
    }
}
