//! Conversations that began before an upgrade and continue after it.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::fixture::{CONTINUATIONS_FILE, UpgradeFixture};
use super::reports::{assert_no_differences, list_differences};
use crate::support::{MockProvider, RawResponse, TestEnvironment, TestSidecar};

/// The members of an exchange that depend on the stored state of its ancestors.
const COMPARED_MEMBERS: [&str; 7] = ["run", "parent", "link", "turn", "usage", "cost_usd", "bill"];

/// The next exchange of a stored conversation.
#[derive(Serialize, Deserialize)]
pub struct Continuation {
    pub proxy_path: String,
    pub request_body: String,
    pub response_body: String,
    /// The [`COMPARED_MEMBERS`], as computed by the version that wrote the fixture.
    pub expected: Value,
}

impl UpgradeFixture {
    pub fn assert_conversations_continue(&self) {
        let provider = MockProvider::start_unscripted();
        let env = self.restore_environment(&provider);
        self.assert_conversations_continue_in(&env, &provider, &self.open_store(&env));
    }

    /// Sends the fixture's continuations and asserts that their bills match. `env` must not have
    /// been reindexed, which would replace the state that is under test.
    pub fn assert_conversations_continue_in(
        &self,
        env: &TestEnvironment,
        provider: &MockProvider,
        sidecar: &TestSidecar,
    ) {
        let continuations: Vec<Continuation> = self.read_json(CONTINUATIONS_FILE);
        let exchange_ids = send_continuations(&continuations, provider, sidecar);
        let assert_bills_match = |stage| {
            for (continuation, id) in continuations.iter().zip(&exchange_ids) {
                let (path, actual) = (&continuation.proxy_path, fetch_members(sidecar, id));
                let differences = list_differences(path, &continuation.expected, &actual);
                assert_no_differences(&differences, stage);
            }
        };
        assert_bills_match("in a continued conversation");
        env.build_command(&["reindex"]).expect_success();
        assert_bills_match("in a continued conversation after `reindex`");
        env.build_command(&["verify"]).expect_success();
    }
}

/// Sets `expected` of each of `continuations` from `sidecar`, which must have opened the fixture.
pub fn record_bills(
    continuations: &mut [Continuation],
    provider: &MockProvider,
    sidecar: &TestSidecar,
) {
    let exchange_ids = send_continuations(continuations, provider, sidecar);
    for (continuation, id) in continuations.iter_mut().zip(exchange_ids) {
        continuation.expected = fetch_members(sidecar, &id);
        assert!(continuation.expected["parent"].is_string(), "exchange {id} has no parent");
    }
}

/// Sends `continuations`, waits until they are stored, and returns their exchange ids.
fn send_continuations(
    continuations: &[Continuation],
    provider: &MockProvider,
    sidecar: &TestSidecar,
) -> Vec<String> {
    let send_request = |continuation: &Continuation| {
        let response = RawResponse::new(200).header("content-type", "application/json");
        provider.enqueue_response(response.with_chunks([continuation.response_body.clone()]));
        let request = sidecar.post(&continuation.proxy_path);
        let request = request.header("content-type", "application/json");
        let response = request.body(continuation.request_body.clone()).send();
        let exchange_id = response.get_exchange_id();
        response.expect_success();
        exchange_id
    };
    let exchange_ids: Vec<String> = continuations.iter().map(send_request).collect();
    sidecar.wait_until_stored(exchange_ids.len());
    exchange_ids
}

fn fetch_members(sidecar: &TestSidecar, exchange_id: &str) -> Value {
    let exchange = sidecar.get_json(&format!("/api/exchanges/{exchange_id}"));
    COMPARED_MEMBERS.into_iter().map(|name| (name, exchange[name].clone())).collect()
}
