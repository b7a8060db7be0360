//! Proxy behavior as observed by an app, and recording of provider failures.

use std::iter;

use bytes::Bytes;

use crate::support::provider::MockTermination;
use crate::support::{
    ExpectJson, MockDialect, MockProvider, MockReply, RawResponse, TestEnvironment,
};

#[test]
fn each_chunk_reaches_the_client_before_the_provider_sends_the_next() {
    let provider = MockProvider::start_unscripted();
    let env = TestEnvironment::new(&provider);
    let sidecar = env.start_sidecar();
    for dialect in MockDialect::ALL {
        let (stream, sender) =
            RawResponse::new(200).header("content-type", "text/event-stream").keep_open();
        provider.enqueue_response(stream);
        let mut response = sidecar
            .post(&dialect.get_proxy_path())
            .json(&dialect.build_request_body("Hello", true))
            .send();

        // Comments and partial events are not buffered either.
        for chunk in [": ping\n\n", "data: {\"type\":", "\"ping\"}\n", "\n"] {
            sender.send(Bytes::from(chunk)).unwrap();
            assert_eq!(response.read_chunk().unwrap().unwrap(), chunk);
        }
        drop(sender);
        assert_eq!(response.read_body(), "");
    }
    sidecar.wait_until_stored(3);
}

#[test]
fn every_provider_failure_mode_fails_run() {
    let terminations = [
        MockTermination::HttpError(529, "Overloaded".to_owned()),
        MockTermination::Error("Overloaded".to_owned()),
        MockTermination::Aborted,
    ];
    for termination in terminations {
        let reply = MockReply::from_text("Well,").with_termination(termination.clone());
        let provider = MockProvider::start(move |_| reply.clone());
        let env = TestEnvironment::new(&provider);
        let sidecar = env.start_sidecar();
        for (dialect, stream) in MockDialect::ALL.into_iter().flat_map(|d| [(d, true), (d, false)])
        {
            let request =
                dialect.build_request_body(&format!("Hello, {dialect:?} {stream}"), stream);
            let mut response = sidecar.post(&dialect.get_proxy_path()).json(&request).send();
            let was_aborted = iter::from_fn(|| response.read_chunk()).any(|chunk| chunk.is_err());
            assert_eq!(
                was_aborted,
                termination == MockTermination::Aborted,
                "{request} ending in {termination:?}"
            );
        }
        sidecar.wait_until_stored(6);

        let runs = sidecar.get_json("/api/runs");
        assert_eq!(runs.expect_array().len(), 6);
        for run in runs.expect_array() {
            let run = sidecar.assert_bill_matches_cost(run["id"].expect_str());
            assert_eq!(run["outcome"], "failed", "{termination:?}: {run:#}");
        }
    }
}
