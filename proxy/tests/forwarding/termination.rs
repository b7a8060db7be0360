//! Every kind of termination produces one recording, which identifies the side that failed.

use std::time::Duration;

use blackreel_schemas::recording::Termination;
use tokio::net::{TcpSocket, TcpStream};

use crate::harness::{HarnessOptions, ProxyHarness, STREAM_HEAD, find_header, read_error_response};

#[tokio::test]
async fn refused_connection_returns_502_in_provider_format_without_credentials() {
    // Bound but not listening: connections are refused, and no other test can bind the port.
    let closed_socket = TcpSocket::new_v4().unwrap();
    closed_socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let url = format!("http://me:hunter2@{}", closed_socket.local_addr().unwrap());
    let harness = ProxyHarness::start_with_upstream(url.leak()).await;
    let request_body = "?".repeat(1 << 20);
    let (head, body) = harness
        .send_post("/up/v1/messages?key=hunter2", "", &request_body)
        .await
        .read_message()
        .await;

    let error: serde_json::Value = serde_json::from_slice(&body).unwrap();
    assert_eq!(error["type"], "error");
    assert!(head.starts_with("HTTP/1.1 502") && find_header(&head, "x-should-retry").is_none());
    let recording = harness.take_single_recording().await;
    assert_eq!((recording.status, recording.ending()), (502, Termination::UpstreamUnreachable));
    assert!(recording.failure.contains("refused"), "{}", recording.failure);
    assert!(!format!("{error} {}", recording.failure).contains("hunter2"));
    assert!(recording.request.body == request_body && !recording.request.is_truncated);
    assert_eq!(recording.response.body, body);
}

#[tokio::test]
async fn reset_before_response_head_returns_502_without_retry() {
    let harness = ProxyHarness::start().await;
    let (app, provider) = harness.start_exchange().await;
    provider.0.get_ref().set_zero_linger().unwrap();
    drop(provider);
    // A retry would block indefinitely in the provider's accept backlog.
    assert_eq!(read_error_response(app).await.0, 502);
    assert_eq!(harness.take_single_recording().await.ending(), Termination::UpstreamUnreachable);
}

#[tokio::test]
async fn reset_stream_is_truncated_for_the_app() {
    let harness = ProxyHarness::start().await;
    let (mut app, provider) = harness.start_stream().await;
    provider.0.get_ref().set_zero_linger().unwrap();
    drop(provider);
    assert_eq!(app.read_chunked_body().await, (Vec::new(), false));
    let recording = harness.take_single_recording().await;
    assert_eq!((recording.status, recording.ending()), (200, Termination::UpstreamAborted));
    assert_eq!(recording.response.body, "first");
}

#[tokio::test]
async fn truncated_stream_delivers_all_bytes_before_aborting() {
    for (ask_for_usage, length) in [(false, 10), (true, 10), (false, 8 << 20)] {
        let harness =
            HarnessOptions { ask_for_usage, ..HarnessOptions::default() }.start_proxy().await;
        let mut app = harness.send_post("/up/v1/chat/completions", "", r#"{"stream":true}"#).await;
        let mut provider = harness.accept_upstream().await;
        let body = "a".repeat(length);
        let response = format!("{STREAM_HEAD}{length:x}\r\n{body}\r\n");
        tokio::spawn(async move {
            provider.read_message().await;
            provider.write(response).await;
        });
        app.read_head().await;
        assert!(app.read_chunked_body().await == (body.into_bytes(), false));
        let recording = harness.take_single_recording().await;
        assert_eq!(recording.ending(), Termination::UpstreamAborted);
        assert_eq!(recording.response.body.len(), length);
    }
}

#[tokio::test]
async fn body_shorter_than_content_length_is_forwarded_truncated() {
    let harness = ProxyHarness::start().await;
    let (mut app, mut provider) = harness.start_exchange().await;
    provider.write("HTTP/1.1 200 OK\r\ncontent-length: 9\r\n\r\nshort").await;
    drop(provider);
    assert_eq!(find_header(&app.read_head().await, "content-length"), Some("9"));
    assert_eq!(app.read_to_end().await, b"short");
    assert_eq!(harness.take_single_recording().await.ending(), Termination::UpstreamAborted);
}

#[tokio::test]
async fn client_disconnect_before_response_head_cancels_upstream_request() {
    let harness = ProxyHarness::start().await;
    let (app, mut provider) = harness.start_exchange().await;
    drop(app);
    assert_eq!(provider.read_to_end().await, b"");
    let recording = harness.take_single_recording().await;
    assert_eq!((recording.status, recording.ending()), (0, Termination::ClientDisconnected));
    assert_eq!(recording.request.body, "question");
}

#[tokio::test]
async fn client_disconnect_from_idle_stream_cancels_upstream_request() {
    let harness = ProxyHarness::start().await;
    let (app, mut provider) = harness.start_stream().await;
    drop(app);
    assert_eq!(provider.read_to_end().await, b"");
    let recording = harness.take_single_recording().await;
    assert_eq!((recording.status, recording.ending()), (200, Termination::ClientDisconnected));
    assert_eq!(recording.response.body, "first");
}

#[tokio::test]
async fn aborted_request_is_attributed_to_the_client() {
    let harness = ProxyHarness::start().await;
    let app = harness.send_raw("POST /up/a HTTP/1.1\r\ncontent-length: 9\r\n\r\nhalf").await;
    let mut provider = harness.accept_upstream().await;
    provider.read_head().await;
    provider.read_bytes(4).await;
    drop(app);
    assert_eq!(provider.read_to_end().await, b"");
    let recording = harness.take_single_recording().await;
    assert_eq!(recording.ending(), Termination::ClientDisconnected);
    assert_eq!((&recording.request.body[..], recording.request.is_truncated), (&b"half"[..], true));
}

#[tokio::test]
async fn shutdown_closes_idle_connections_and_drains_open_streams() {
    let harness = HarnessOptions { grace_period: Duration::MAX, ..HarnessOptions::default() }
        .start_proxy()
        .await;
    let mut idle = harness.send_raw("").await;
    let (mut app, mut provider) = harness.start_stream().await;
    harness.stop.cancel();
    assert_eq!(idle.read_to_end().await, b"");
    assert!(TcpStream::connect(harness.address).await.is_err());
    provider.write_chunk("last").await;
    provider.write_chunk("").await;
    assert_eq!(app.read_chunked_body().await, (b"last".to_vec(), true));
    assert_eq!(harness.take_single_recording().await.ending(), Termination::Complete);
}

#[tokio::test]
async fn stream_exceeding_grace_period_is_recorded_as_truncated_before_serve_returns() {
    let mut harness = HarnessOptions { grace_period: Duration::ZERO, ..HarnessOptions::default() }
        .start_proxy()
        .await;
    let (mut app, _provider) = harness.start_stream().await;
    harness.stop.cancel();
    (&mut harness.server_task).await.unwrap();
    assert_eq!(harness.entries.len(), 1);
    let recording = harness.receive_recording().await;
    assert_eq!(recording.ending(), Termination::UpstreamAborted);
    assert!(recording.failure.contains("Blackreel stopped"));
    assert_eq!(app.read_chunked_body().await, (Vec::new(), false));
}
