//! Traffic is forwarded unchanged, apart from a few documented exceptions.

use blackreel_schemas::recording::Termination;

use crate::harness::{
    EMPTY_OK, HarnessOptions, ProxyHarness, STREAM_HEAD, find_header, get_start_line,
};

fn sort_headers(head: &str) -> Vec<&str> {
    let mut lines: Vec<&str> = head.trim_end().lines().skip(1).collect();
    lines.sort_by_key(|line| line.split(':').next());
    lines
}

#[tokio::test]
async fn request_and_response_are_forwarded_unchanged_and_recorded() {
    let harness = ProxyHarness::start().await;
    let bytes: Vec<u8> = (0..=255).collect();
    let target = "/model/arn%3Aaws%2Fm//invoke?b=%20+&a='1'&a";
    let head = format!(
        "PATCH /up{target} HTTP/1.1\r\nhost: proxy\r\nx-api-key: k\r\nx-twice: 1\r\nx-twice: é\r\n\
         content-encoding: zstd\r\ncontent-length: 256\r\nconnection: x-hop\r\nx-hop: 1\r\n\
         proxy-authorization: p\r\nx-blackreel-app: shop\r\n\r\n"
    );
    let mut app = harness.send_raw([head.as_bytes(), &bytes].concat()).await;

    let mut provider = harness.accept_upstream().await;
    let (head, body) = provider.read_message().await;
    let host = format!("host: {}", harness.provider.local_addr().unwrap());
    assert_eq!(get_start_line(&head), format!("PATCH {target} HTTP/1.1"));
    let (encoding, length) = ("content-encoding: zstd", "content-length: 256");
    let expected = [encoding, length, &host, "x-api-key: k", "x-twice: 1", "x-twice: é"];
    assert_eq!(sort_headers(&head), expected);
    assert_eq!(body, bytes);

    let head = "HTTP/1.1 529 Overloaded\r\nset-cookie: b\r\nset-cookie: a\r\nkeep-alive: max=5\r\n\
                content-encoding: zstd\r\ncontent-length: 256\r\n\r\n";
    provider.write([head.as_bytes(), &bytes].concat()).await;
    let (head, body) = app.read_message().await;
    assert!(
        !harness.entries.is_empty(),
        "the recording must be submitted before the app receives the response"
    );
    let stats = harness.stats.clone();
    let recording = harness.take_single_recording().await;
    let id = format!("x-blackreel-exchange: {}", recording.id);
    assert_eq!(get_start_line(&head), "HTTP/1.1 529 Overloaded");
    assert_eq!(sort_headers(&head), [encoding, length, "set-cookie: b", "set-cookie: a", &id]);
    assert_eq!(body, bytes);

    assert_eq!((&*recording.method, &*recording.target), ("PATCH", target));
    assert_eq!((recording.status, recording.ending()), (529, Termination::Complete));
    for message in [recording.request, recording.response] {
        assert_eq!((&message.body[..], message.is_truncated), (&bytes[..], false));
        assert_eq!(message.get_header("content-encoding"), Some("zstd"));
    }
    let latencies = stats.compute_latencies();
    assert_eq!([latencies.overhead, latencies.first_byte].map(|each| each.count), [1, 1]);
}

#[tokio::test]
async fn each_chunk_arrives_before_the_next_is_sent_in_both_directions() {
    let harness = ProxyHarness::start().await;
    let chunks = [&b": ping\n\n"[..], b"data: \xe6\x97", b"\xa5\n\n", b""];
    let mut app =
        harness.send_raw("POST /up/a HTTP/1.1\r\ntransfer-encoding: chunked\r\n\r\n").await;
    let mut provider = harness.accept_upstream().await;
    provider.read_head().await;
    for chunk in chunks {
        app.write_chunk(chunk).await;
        assert_eq!(provider.read_chunk().await.unwrap(), chunk);
    }
    provider.write(STREAM_HEAD).await;
    app.read_head().await;
    for chunk in chunks {
        provider.write_chunk(chunk).await;
        assert_eq!(app.read_chunk().await.unwrap(), chunk);
    }

    let recording = harness.take_single_recording().await;
    assert_eq!(
        (recording.request.body.to_vec(), recording.request.is_truncated),
        (chunks.concat(), false)
    );
    assert_eq!(recording.iter_chunks().map(|(_, chunk)| chunk).collect::<Vec<_>>(), chunks[..3]);
    let (head, end) = (recording.head_micros, recording.duration_micros);
    assert!([&[head], &recording.chunk_micros[..], &[end]].concat().is_sorted());
}

#[tokio::test]
async fn base_url_path_query_and_credentials_are_sent_but_only_path_is_recorded() {
    let harness = ProxyHarness::start_with_upstream("http://me:p%40ss@PROVIDER/base/?key=k").await;
    let head = harness.run_exchange("/up/v1/a?b=1", "").await;
    assert_eq!(get_start_line(&head), "POST /base/v1/a?b=1&key=k HTTP/1.1");
    assert_eq!(find_header(&head, "authorization"), Some("Basic bWU6cEBzcw=="));
    assert_eq!(get_start_line(&harness.run_exchange("/up", "").await), "POST /base?key=k HTTP/1.1");

    let mut harness = harness;
    let recording = harness.receive_recording().await;
    let url = format!("http://{}/base", harness.provider.local_addr().unwrap());
    assert_eq!((recording.upstream.url, &*recording.target), (url, "/v1/a?b=1"));
    assert_eq!(recording.request.get_header("authorization"), None);
}

#[tokio::test]
async fn v1_prefix_is_added_for_ai_sdk_but_not_for_mcp_messages() {
    let anthropic = "anthropic-version: 2023-06-01\r\n";
    for (url, headers, expected) in [
        ("http://PROVIDER", anthropic, "POST /v1/messages?a HTTP/1.1"),
        ("http://PROVIDER/v1", anthropic, "POST /v1/messages?a HTTP/1.1"),
        ("http://PROVIDER", "", "POST /messages?a HTTP/1.1"),
    ] {
        let head = ProxyHarness::start_with_upstream(url)
            .await
            .run_exchange("/up/messages?a", headers)
            .await;
        assert_eq!(get_start_line(&head), expected);
    }
}

#[tokio::test]
async fn redirect_is_returned_to_the_app() {
    let harness = ProxyHarness::start().await;
    let (mut app, mut provider) = harness.start_exchange().await;
    provider.write("HTTP/1.1 307 Go\r\nlocation: /other\r\ncontent-length: 0\r\n\r\n").await;
    let (head, _) = app.read_message().await;
    assert_eq!(
        (get_start_line(&head), find_header(&head, "location")),
        ("HTTP/1.1 307 Go", Some("/other"))
    );
}

#[tokio::test]
async fn both_connections_are_reused_after_head_request() {
    let mut harness = ProxyHarness::start().await;
    let mut app = harness.send_raw("HEAD /up/api/hello HTTP/1.1\r\n\r\n").await;
    let mut provider = harness.accept_upstream().await;
    provider.read_head().await;
    provider.write("HTTP/1.1 200 OK\r\ncontent-length: 7\r\n\r\n").await;
    assert_eq!(find_header(&app.read_head().await, "content-length"), Some("7"));
    app.write("GET /up/v1/models HTTP/1.1\r\n\r\n").await;
    assert_eq!(
        sort_headers(&provider.read_head().await).len(),
        1,
        "only the `host` header must be added"
    );
    provider.write(EMPTY_OK).await;
    app.read_head().await;
    for _ in 0..2 {
        assert_eq!(harness.receive_recording().await.ending(), Termination::Complete);
    }
}

#[tokio::test]
async fn injected_usage_is_recorded_and_stripped_from_response() {
    let text = "data: {\"choices\":[{\"delta\":{\"content\":\"a\"}}]}\n\n";
    let usage = "data: {\"choices\":[],\"usage\":{\"prompt_tokens\":3}}\n\n";
    let done = "data: [DONE]\n\n";
    let (without_usage, with_usage) =
        (r#"{"stream":true}"#, r#"{"stream":true,"stream_options":{"include_usage":true}}"#);
    for (ask_for_usage, sent_body, expected_body, expected_usage) in [
        (true, without_usage, with_usage, ""),
        (true, with_usage, with_usage, usage),
        (false, without_usage, without_usage, usage),
    ] {
        let harness =
            HarnessOptions { ask_for_usage, ..HarnessOptions::default() }.start_proxy().await;
        let mut app = harness
            .send_post("/up/v1/chat/completions", "accept-encoding: br\r\n", sent_body)
            .await;
        let mut provider = harness.accept_upstream().await;
        let (head, body) = provider.read_message().await;
        let is_modified = sent_body != expected_body;
        assert_eq!(body, expected_body.as_bytes());
        assert_eq!(
            find_header(&head, "accept-encoding"),
            Some(if is_modified { "identity" } else { "br" })
        );

        provider.write(STREAM_HEAD).await;
        provider.write_chunk(text).await;
        app.read_head().await;
        assert_eq!(app.read_chunk().await.unwrap(), text.as_bytes());
        for chunk in [&usage[..20], &usage[20..], done, ""] {
            provider.write_chunk(chunk).await;
        }
        assert_eq!(
            app.read_chunked_body().await,
            ([expected_usage, done].concat().into_bytes(), true)
        );

        let recording = harness.take_single_recording().await;
        assert_eq!(
            (recording.is_usage_injected, recording.ending()),
            (is_modified, Termination::Complete)
        );
        assert_eq!(recording.request.body, sent_body);
        assert_eq!(recording.response.body, [text, usage, done].concat());
    }
}

#[tokio::test]
async fn inspected_request_is_forwarded_regardless_of_size_or_content() {
    let harness =
        HarnessOptions { ask_for_usage: true, ..HarnessOptions::default() }.start_proxy().await;
    let large_body = format!(r#"{{"messages":"{}"}}"#, "茶".repeat(4 << 20));
    for body in
        [large_body.as_bytes(), &large_body.as_bytes()[..4097], b"{\"stream\":true,\"\xff", b""]
    {
        let length = body.len();
        let head =
            format!("POST /up/v1/chat/completions HTTP/1.1\r\ncontent-length: {length}\r\n\r\n");
        let (mut app, (mut provider, received_body)) =
            tokio::join!(harness.send_raw([head.as_bytes(), body].concat()), async {
                let mut provider = harness.accept_upstream().await;
                let (_, received_body) = provider.read_message().await;
                (provider, received_body)
            });
        assert!(received_body == body);
        provider.write(EMPTY_OK).await;
        assert_eq!(get_start_line(&app.read_head().await), "HTTP/1.1 200 OK");
    }
}
