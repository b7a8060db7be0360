//! WebSockets are relayed as bytes, and each response on a Responses socket is an exchange.

use blackreel_schemas::Recording;
use blackreel_schemas::recording::Termination;
use serde_json::{Value, json};
use tungstenite::protocol::frame::Frame;
use tungstenite::protocol::frame::coding::{Data, OpCode};

use crate::harness::{HttpConnection, ProxyHarness, find_header, read_error_response};

#[tokio::test]
async fn websocket_is_relayed_and_handshake_recorded_but_codex_gets_426() {
    let harness = ProxyHarness::start().await;
    let upgrade = "HTTP/1.1\r\nconnection: Upgrade\r\nupgrade: websocket\r\n\r\n";
    let codex =
        upgrade.replacen("\r\n", "\r\noriginator: codex_exec\r\nx-codex-window-id: 1\r\n", 1);
    assert_eq!(
        read_error_response(harness.send_raw(format!("GET /up/v1/responses {codex}")).await)
            .await
            .0,
        426
    );

    let mut app = harness.send_raw(format!("GET /up/v1/realtime {upgrade}")).await;
    let mut provider = harness.accept_upstream().await;
    assert_eq!(find_header(&provider.read_head().await, "upgrade"), Some("websocket"));
    provider
        .write("HTTP/1.1 101 Go\r\nconnection: upgrade\r\nupgrade: websocket\r\n\r\ndown")
        .await;
    assert_eq!(find_header(&app.read_head().await, "upgrade"), Some("websocket"));
    assert_eq!(app.read_bytes(4).await, b"down");
    app.write("up").await;
    drop(app);
    assert_eq!(provider.read_to_end().await, b"up");
    drop(provider);

    let recording = harness.take_single_recording().await;
    assert_eq!((recording.status, recording.ending()), (101, Termination::Complete));
}

struct WebSocketFixture {
    harness: ProxyHarness,
    app: HttpConnection,
    provider: HttpConnection,
}

impl WebSocketFixture {
    async fn open() -> Self {
        let mut harness = ProxyHarness::start().await;
        let upgrade = "connection: upgrade\r\nupgrade: websocket\r\n";
        let extensions = "sec-websocket-extensions: permessage-deflate\r\n";
        let mut app = harness
            .send_raw(format!("GET /up/v1/responses HTTP/1.1\r\n{upgrade}{extensions}\r\n"))
            .await;
        let mut provider = harness.accept_upstream().await;
        assert_eq!(find_header(&provider.read_head().await, "sec-websocket-extensions"), None);
        provider.write(format!("HTTP/1.1 101 Go\r\n{upgrade}\r\n")).await;
        app.read_head().await;
        assert_eq!(harness.receive_recording().await.status, 101);
        Self { harness, app, provider }
    }

    async fn send_request(&mut self, message: &Value) {
        relay_message(message.to_string(), Some([1, 2, 3, 4]), &mut self.app, &mut self.provider)
            .await;
    }

    async fn send_events(&mut self, messages: &[&Value]) {
        for message in messages {
            relay_message(format!("{message:#}"), None, &mut self.provider, &mut self.app).await;
        }
    }

    /// Asserts that the next recording contains `request` and `events`.
    async fn assert_next_recording(&mut self, request: &Value, events: &[&Value]) -> Recording {
        let recording = self.harness.receive_recording().await;
        assert_eq!((&*recording.method, &*recording.target), ("POST", "/v1/responses"));
        assert_eq!(recording.request.body, request.to_string());
        let body = str::from_utf8(&recording.response.body).unwrap();
        let parse_event =
            |event: &str| serde_json::from_str(event.trim_start_matches("data: ")).unwrap();
        let recorded: Vec<Value> = body.split_terminator("\n\n").map(parse_event).collect();
        assert_eq!(json!(recorded), json!(events));
        recording
    }
}

/// Sends `text` in two frames separated by a ping, and asserts that each byte is relayed
/// individually.
async fn relay_message(
    text: String,
    mask: Option<[u8; 4]>,
    sender: &mut HttpConnection,
    receiver: &mut HttpConnection,
) {
    let (start, end) = text.as_bytes().split_at(text.len() / 2);
    let mut bytes = Vec::new();
    for mut frame in [
        Frame::message(start.to_vec(), OpCode::Data(Data::Text), false),
        Frame::ping("there?"),
        Frame::message(end.to_vec(), OpCode::Data(Data::Continue), true),
    ] {
        frame.header_mut().mask = mask;
        frame.format(&mut bytes).unwrap();
    }
    for byte in bytes {
        sender.write([byte]).await;
        assert_eq!(receiver.read_bytes(1).await, [byte]);
    }
}

fn build_create_request(stream_id: &str, input: &str) -> Value {
    json!({"type": "response.create", "stream_id": stream_id, "input": input})
}

fn build_response_events(stream_id: &str, response: &Value) -> [Value; 2] {
    ["response.created", "response.completed"]
        .map(|kind| json!({"type": kind, "stream_id": stream_id, "response": response}))
}

#[tokio::test]
async fn responses_are_matched_by_stream_id_then_by_order() {
    let mut socket = WebSocketFixture::open().await;
    let requests = [
        build_create_request("a", "紅茶"),
        build_create_request("b", "2"),
        build_create_request("a", "3"),
    ];
    let [first, second, third] = [("a", 1), ("b", 2), ("a", 3)]
        .map(|(stream_id, id)| build_response_events(stream_id, &json!({"id": id})));
    for request in &requests {
        socket.send_request(request).await;
    }
    socket.send_events(&[&second[0], &first[0], &second[1], &first[1], &third[0], &third[1]]).await;
    for (index, events) in [(1, second), (0, first), (2, third)] {
        let recording = socket.assert_next_recording(&requests[index], &events.each_ref()).await;
        assert_eq!((recording.status, recording.ending()), (200, Termination::Complete));
    }
}

#[tokio::test]
async fn error_is_recorded_as_response_and_steering_message_as_request() {
    let mut socket = WebSocketFixture::open().await;
    let request = build_create_request("", "1");
    let error = json!({"type": "error", "status": 429, "error": {"message": "Wait."}});
    socket.send_request(&request).await;
    socket.send_events(&[&error]).await;
    assert_eq!(socket.assert_next_recording(&request, &[&error]).await.status, 429);

    let steer = json!({"type": "response.steer", "previous_response_id": "r1", "input": "No!"});
    let first = build_response_events("", &json!({"id": "r1"}));
    let steered_events =
        build_response_events("", &json!({"id": "r2", "previous_response_id": "r1"}));
    socket.send_request(&request).await;
    socket.send_events(&[&first[0]]).await;
    socket.send_request(&steer).await;
    socket.send_events(&[&first[1], &steered_events[0], &steered_events[1]]).await;
    socket.assert_next_recording(&request, &first.each_ref()).await;
    socket.assert_next_recording(&steer, &steered_events.each_ref()).await;
}

#[tokio::test]
async fn open_response_termination_is_attributed_to_peer_that_closes_first() {
    for termination in [Termination::UpstreamAborted, Termination::ClientDisconnected] {
        let mut socket = WebSocketFixture::open().await;
        socket.send_request(&build_create_request("", "1")).await;
        socket.send_events(&[&build_response_events("", &json!({}))[0]]).await;
        let WebSocketFixture { mut harness, app, provider } = socket;
        let (first, mut second) = if termination == Termination::ClientDisconnected {
            (app, provider)
        } else {
            (provider, app)
        };
        drop(first);
        assert_eq!(second.read_to_end().await, b"");
        drop(second);
        let recording = harness.receive_recording().await;
        assert_eq!((recording.status, recording.ending()), (200, termination));
    }
}
