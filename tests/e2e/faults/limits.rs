//! Traffic that exceeds the capture limits is forwarded completely, and its recording is marked as
//! truncated.

use std::io::Write;
use std::iter;

use bytes::Bytes;
use flate2::Compression;
use flate2::write::GzEncoder;

use super::*;
use crate::support::RawResponse;

const MIB: usize = 1 << 20;
const MAX_BODY_BYTES: usize = 64 * MIB;

fn fetch_recorded_length(sidecar: &TestSidecar, id: &str, side: &str) -> usize {
    sidecar.get(&format!("/api/exchanges/{id}/{side}")).expect_success().len()
}

#[test]
fn concurrent_streams_can_exceed_the_default_file_descriptor_limit() {
    blackreel_proxy::server::raise_file_limit();
    let count = select_test_size(200, 5000);
    let provider = MockProvider::start_unscripted();
    let env = TestEnvironment::new(&provider);
    let sidecar = TestSidecar::start(build_serve_with_setup(&env, "ulimit -Sn 256"));
    let open_stream = |number| {
        let (stream, sender) = RawResponse::new(200).with_chunks([": first\n\n"]).keep_open();
        provider.enqueue_response(stream);
        (build_prompt_request(&sidecar.proxy, &format!("Question {number}")).send(), sender)
    };
    let streams: Vec<_> = (0..count).map(open_stream).collect();
    assert!(read_peak_memory_mib(&sidecar).is_none_or(|mib| mib < 100 + count / 10));

    let mut exchanges = Vec::new();
    for (response, sender) in streams {
        sender.send(": last\n\n".into()).unwrap();
        drop(sender);
        exchanges.push(response.get_exchange_id());
        assert_eq!(response.expect_success(), ": first\n\n: last\n\n");
    }
    sidecar.wait_until_stored(count);
    assert_stored_once(&env, &exchanges);
}

#[test]
fn large_body_is_forwarded_completely_in_both_directions() {
    let length = select_test_size(2 * MIB, 100 * MIB);
    let provider = MockProvider::start_unscripted();
    let env = TestEnvironment::new(&provider);
    let sidecar = env.start_sidecar();
    let body = Bytes::from(vec![b'.'; length]);
    provider.enqueue_response(RawResponse::new(200).with_chunks([body.clone()]));
    let response = sidecar.post("/anthropic/v1/messages").body(body.clone()).send();
    let id = response.get_exchange_id();
    assert!(response.expect_success() == body && *provider.get_last_request().body() == body);

    sidecar.wait_until_stored(1);
    assert!(read_peak_memory_mib(&sidecar).is_none_or(|mib| mib < 600));
    assert_eq!(fetch_exchange(&sidecar, &id)["cut"], length > MAX_BODY_BYTES);
    for side in ["request", "response"] {
        assert_eq!(fetch_recorded_length(&sidecar, &id, side), length.min(MAX_BODY_BYTES));
    }
}

#[test]
fn slow_readers_stay_within_the_capture_memory_limit_and_release_it() {
    let (reader_count, megabytes) = (8, 40);
    let provider = start_provider();
    let env = TestEnvironment::new(&provider);
    let sidecar = TestSidecar::start(env.build_command(&["serve", "--capture-mib=4"]));
    let megabyte = Bytes::from(vec![b'.'; MIB]);
    let open_stream = |_| {
        provider.enqueue_response(
            RawResponse::new(200).with_chunks(iter::repeat_n(megabyte.clone(), megabytes)),
        );
        (build_prompt_request(&sidecar.proxy, "Go on").send(), 0)
    };
    let mut streams: Vec<_> = (0..reader_count).map(open_stream).collect();
    // Reads the streams round-robin, one chunk at a time.
    while streams.iter().any(|(_, bytes_read)| *bytes_read < megabytes * MIB) {
        for (response, bytes_read) in &mut streams {
            *bytes_read += response.read_chunk().map_or(0, |chunk| chunk.unwrap().len());
        }
    }
    sidecar.wait_until_stored(reader_count);
    assert!(read_peak_memory_mib(&sidecar).is_none_or(|mib| mib < reader_count * megabytes / 2));
    for (response, _) in &streams {
        assert_eq!(fetch_exchange(&sidecar, &response.get_exchange_id())["cut"], true);
    }

    let next_id = send_prompt(&sidecar, &"word ".repeat(100_000));
    sidecar.wait_until_stored(reader_count + 1);
    assert_eq!(fetch_exchange(&sidecar, &next_id)["cut"], false);
}

#[test]
fn decompression_bomb_is_forwarded_unchanged_and_not_parsed() {
    let mut gzip = GzEncoder::new(Vec::new(), Compression::best());
    let (messages, megabytes) = ("0,".repeat(MIB / 2), select_test_size(3, 200));
    gzip.write_all(br#"{"messages":["#).unwrap();
    (0..megabytes).for_each(|_| gzip.write_all(messages.as_bytes()).unwrap());
    gzip.write_all(b"0]}").unwrap();
    let bomb = Bytes::from(gzip.finish().unwrap());
    assert!(bomb.len() * 1000 < megabytes * MIB, "{}", bomb.len());
    let provider = start_provider();
    let env = TestEnvironment::new(&provider);
    let sidecar = env.start_sidecar();

    provider.enqueue_response(
        RawResponse::new(200).header("content-encoding", "gzip").with_chunks([bomb.clone()]),
    );
    let request = sidecar.post("/anthropic/v1/messages").header("content-encoding", "gzip");
    let response = request.body(bomb.clone()).send();
    let id = response.get_exchange_id();
    assert!(response.expect_success() == bomb && *provider.get_last_request().body() == bomb);
    send_prompt(&sidecar, "And now?");

    sidecar.wait_until_stored(2);
    assert!(read_peak_memory_mib(&sidecar).is_none_or(|mib| mib < select_test_size(150, 600)));
    let exchange = fetch_exchange(&sidecar, &id);
    assert_eq!(exchange["kind"], "undecoded");
    assert_eq!(exchange["cut"], megabytes * MIB > MAX_BODY_BYTES);
}
