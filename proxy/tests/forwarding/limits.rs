//! Size limits apply to recording, but not to forwarding.

use blackreel_schemas::recording::{MAX_BODY_BYTES, Termination};
use tokio::io::AsyncWriteExt;
use tokio::task::yield_now;

use crate::harness::{HttpConnection, ProxyHarness};

const BODY_MEGABYTES: u8 = 100;
const HEADERS: &str = "content-length: 104857600\r\n\r\n";

fn build_megabyte(number: u8) -> Vec<u8> {
    vec![number; 1 << 20]
}

async fn transfer_body(sender: &mut HttpConnection, receiver: &mut HttpConnection) {
    let write = async {
        for number in 0..BODY_MEGABYTES {
            sender.write(build_megabyte(number)).await;
        }
    };
    let read = async {
        receiver.read_head().await;
        for number in 0..BODY_MEGABYTES {
            assert!(receiver.read_bytes(1 << 20).await == build_megabyte(number));
        }
    };
    tokio::join!(write, read);
}

#[tokio::test]
async fn oversized_bodies_are_forwarded_completely_and_recorded_as_truncated() {
    let harness = ProxyHarness::start().await;
    let mut app = harness.send_raw(format!("POST /up/v1/files HTTP/1.1\r\n{HEADERS}")).await;
    let mut provider = harness.accept_upstream().await;
    transfer_body(&mut app, &mut provider).await;
    provider.write(format!("HTTP/1.1 200 OK\r\n{HEADERS}")).await;
    transfer_body(&mut provider, &mut app).await;

    let recording = harness.take_single_recording().await;
    assert_eq!(recording.ending(), Termination::Complete);
    assert_eq!(recording.chunk_ends.last(), Some(&(MAX_BODY_BYTES as u32)));
    for message in [recording.request, recording.response] {
        assert_eq!((message.body.len(), message.is_truncated), (MAX_BODY_BYTES, true));
        assert!(message.body.chunks(1 << 20).zip(0..).all(|(part, n)| part == build_megabyte(n)));
    }
}

#[tokio::test]
async fn slow_reader_applies_backpressure_without_data_loss() {
    let harness = ProxyHarness::start().await;
    let (mut app, mut provider) = harness.start_exchange().await;
    provider.write("HTTP/1.1 200 OK\r\n\r\n").await;

    // The proxy runs on this thread, so each yield lets it read more.
    let (block, mut sent_bytes, mut blocked_write_count) = (build_megabyte(7), 0, 0);
    while blocked_write_count < 1000 {
        match provider.0.get_ref().try_write(&block) {
            Ok(length) => (sent_bytes, blocked_write_count) = (sent_bytes + length, 0),
            Err(_) => blocked_write_count += 1,
        }
        assert!(
            sent_bytes < 2 * MAX_BODY_BYTES,
            "the proxy read {sent_bytes} bytes without applying backpressure"
        );
        yield_now().await;
    }
    provider.0.shutdown().await.unwrap();
    app.read_head().await;
    assert!(app.read_chunked_body().await == (vec![7; sent_bytes], true));
    assert_eq!(harness.take_single_recording().await.ending(), Termination::Complete);
}
