//! Connection failures of the provider or the app. The proxy's tests check each termination at byte
//! level.

use std::io::Read;
use std::net::TcpListener;
use std::thread::sleep;
use std::time::Duration;

use super::*;
use crate::support::RawResponse;

#[test]
fn refused_or_reset_connection_returns_502_in_the_providers_error_format() {
    let provider = start_provider();
    let env = TestEnvironment::new(&provider);
    // The socket is bound but not listening, so that connections are refused and the port stays
    // reserved.
    let refusing_socket = tokio::net::TcpSocket::new_v4().unwrap();
    refusing_socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let resetting_listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let anthropic = format!("anthropic=http://{}", refusing_socket.local_addr().unwrap());
    let openai = format!("openai=http://{}", resetting_listener.local_addr().unwrap());
    // Closing with bytes unread resets a connection.
    std::thread::spawn(move || resetting_listener.accept()?.0.read_exact(&mut [0]));
    let serve = env.build_command(&["serve", "--upstream", &anthropic, "--upstream", &openai]);
    let sidecar = TestSidecar::start(serve);

    for (dialect, count) in [(MockDialect::Anthropic, 1), (MockDialect::Chat, 2)] {
        let response = sidecar
            .post(&dialect.get_proxy_path())
            .json(&dialect.build_request_body("Hi", true))
            .send();
        let id = response.get_exchange_id();
        assert_eq!(response.status, 502);
        let body: Value = serde_json::from_slice(&response.read_body()).unwrap();
        assert_eq!(body["type"] == "error", dialect == MockDialect::Anthropic, "{body}");
        assert!(body["error"]["message"].expect_str().contains("no response from"), "{body}");

        sidecar.wait_until_stored(count);
        let exchange = fetch_exchange(&sidecar, &id);
        assert_eq!(exchange["outcome"], "failed");
        assert!(exchange["error"].expect_str().starts_with("no response from"), "{exchange}");
    }
}

#[test]
fn recording_identifies_which_side_aborted_a_stream() {
    let provider = MockProvider::start_unscripted();
    let env = TestEnvironment::new(&provider);
    let sidecar = env.start_sidecar();
    provider.enqueue_response(RawResponse::new(200).with_chunks([": ping\n\n"]).abort_connection());
    let mut aborted_response = build_prompt_request(&sidecar.proxy, "Cut").send();
    assert_eq!(aborted_response.read_chunk().unwrap().unwrap(), ": ping\n\n");
    assert!(aborted_response.read_chunk().unwrap().is_err());

    let (open_response, sender) = RawResponse::new(200).with_chunks([": ping\n\n"]).keep_open();
    provider.enqueue_response(open_response);
    let cancelled_id = build_prompt_request(&sidecar.proxy, "Left").send().get_exchange_id();
    wait_until("the provider's call to be cancelled", || sender.is_closed().then_some(()));

    sidecar.wait_until_stored(2);
    for (id, outcome, expected_error) in [
        (aborted_response.get_exchange_id(), "failed", "the provider aborted"),
        (cancelled_id, "cancelled", "the app disconnected"),
    ] {
        let exchange = fetch_exchange(&sidecar, &id);
        assert_eq!(exchange["outcome"], outcome);
        assert!(exchange["error"].expect_str().contains(expected_error), "{exchange}");
    }
}

#[test]
fn idle_stream_resumes_without_timing_out() {
    let provider = MockProvider::start_unscripted();
    let env = TestEnvironment::new(&provider);
    let sidecar = env.start_sidecar();
    let (stream, sender) = RawResponse::new(200).with_chunks([": before\n\n"]).keep_open();
    provider.enqueue_response(stream);
    let response = build_prompt_request(&sidecar.proxy, "Think hard").send();
    let id = response.get_exchange_id();

    let idle_duration = Duration::from_secs(select_test_size(1, 610));
    sleep(idle_duration);
    sender.send(": after\n\n".into()).unwrap();
    drop(sender);
    assert_eq!(response.expect_success(), ": before\n\n: after\n\n");
    sidecar.wait_until_stored(1);
    let recorded_ms = fetch_exchange(&sidecar, &id)["duration_ms"].as_f64().unwrap();
    assert!(recorded_ms >= idle_duration.as_millis() as f64);
    assert_eq!(
        sidecar.get_text(&format!("/api/exchanges/{id}/response")),
        ": before\n\n: after\n\n"
    );
}
