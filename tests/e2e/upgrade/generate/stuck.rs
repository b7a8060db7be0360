//! The fixture `stuck`, which only format 1 can generate: two batches that exceed the embedded
//! engine's memory limit (code 241) on every retry.
//!
//! The first batch is a `delete --tag` over 660 exchanges with 100 tools and 40 KB of call
//! arguments. The second is a spool segment of 200 exchanges with 200 tools and 100 KB of call
//! arguments.

use std::fs;

use rustix::process::Signal;
use serde_json::json;

use super::archive::write_archive;
use super::conversation::build_request_with_tools;
use super::journals::wait_for_failed_batch_journal;
use super::{PRICES, run_with_failing_batches, write_reports};
use crate::support::provider::MockConversation;
use crate::support::{
    MockDialect, MockProvider, MockReply, TestEnvironment, TestSidecar, wait_until,
};
use crate::upgrade::fixture::{RECOVERED_REPORTS_FILE, SETTINGS_FILE, UpgradeFixture};
use crate::upgrade::reports::{FixtureReports, remove_members};

/// Appears in the tag, the prompt and the call arguments of each exchange that is being deleted.
pub const DELETED_CUSTOMER: &str = "thistledown";

const MEMORY_LIMIT_ERROR: &str = "Code: 241";
/// An exchange count per batch that format 1 can store within the memory limit.
const SAFE_BATCH_SIZE: usize = 20;

const STORED_TRAFFIC: TrafficSpec =
    TrafficSpec { customer: "stored", exchange_count: 3, tool_count: 100, argument_bytes: 100 };
const DELETED_TRAFFIC: TrafficSpec = TrafficSpec {
    customer: DELETED_CUSTOMER,
    exchange_count: 660,
    tool_count: 100,
    argument_bytes: 40_000,
};
/// The batch that is retried and blocks the spool, so that [`SPOOLED_TRAFFIC`] accumulates in one
/// segment.
const BLOCKING_TRAFFIC: TrafficSpec =
    TrafficSpec { customer: "stalled", exchange_count: 1, ..STORED_TRAFFIC };
const SPOOLED_TRAFFIC: TrafficSpec = TrafficSpec {
    customer: "spooled",
    exchange_count: 200,
    tool_count: 200,
    argument_bytes: 100_000,
};

/// No result contains an id or a date, so any store with the same traffic returns the same results.
const ROUTES: [&str; 6] = [
    "/api/totals",
    "/api/costs?by=tool",
    "/api/costs?by=model",
    "/api/costs?by=tag:customer",
    "/api/costs?by=tool&tag=customer=spooled",
    "/api/findings?kind=unused_tool",
];
const STATEMENTS: [&str; 4] = [
    "SELECT count() AS row_count, sum(exchange_count) AS exchanges, sum(cost_usd) AS usd FROM runs",
    "SELECT count() AS row_count, sum(cost_usd) AS usd FROM exchanges",
    "SELECT count() AS row_count, sum(length(arguments)) AS bytes FROM tool_calls",
    "SELECT count() AS row_count, sum(calls) AS call_count, sum(cost_usd) AS usd FROM tool_costs",
];

struct TrafficSpec {
    customer: &'static str,
    exchange_count: usize,
    tool_count: usize,
    argument_bytes: usize,
}

impl TrafficSpec {
    fn send_exchange(&self, sidecar: &TestSidecar) {
        let mut body = build_request_with_tools(self.customer, self.tool_count);
        body["max_tokens"] = self.argument_bytes.into();
        let request = sidecar.post(&MockDialect::Anthropic.get_proxy_path());
        let request = request.header("x-blackreel-tags", &format!("customer={}", self.customer));
        request.json(&body).send().expect_success();
    }
}

/// Calls a tool with the prompt, padded to `max_tokens` bytes.
fn generate_reply(conversation: &MockConversation) -> MockReply {
    let request = &conversation.request;
    let padding = "x".repeat(request["max_tokens"].as_u64().unwrap() as usize);
    let arguments = json!({"customer": request["messages"][0]["content"], "padding": padding});
    MockReply::default().with_call("tool_0", arguments)
}

pub fn generate_fixture(fixture: &UpgradeFixture) {
    let provider = MockProvider::start(generate_reply);
    let (env, mut sidecar) = create_store(&provider, &[STORED_TRAFFIC, DELETED_TRAFFIC]);
    let tag = format!("customer={DELETED_CUSTOMER}");
    let error = env.build_command(&["delete", "--tag", &tag]).expect_failure();
    assert!(error.contains(MEMORY_LIMIT_ERROR), "{error}");

    run_with_failing_batches(&env, || {
        BLOCKING_TRAFFIC.send_exchange(&sidecar);
        wait_for_failed_batch_journal(&env, &sidecar);
        (0..SPOOLED_TRAFFIC.exchange_count).for_each(|_| SPOOLED_TRAFFIC.send_exchange(&sidecar));
    });
    wait_until("the batch to exceed the memory limit", || {
        let status = sidecar.get_json("/api/status");
        status["store_error"].as_str()?.contains(MEMORY_LIMIT_ERROR).then_some(())
    });
    sidecar.process.stop(Signal::TERM);
    write_archive(&env, fixture);

    let (env, sidecar) =
        create_store(&provider, &[STORED_TRAFFIC, BLOCKING_TRAFFIC, SPOOLED_TRAFFIC]);
    let routes = ROUTES.map(|route| (route.to_owned(), sidecar.get_json(route)));
    let statements = STATEMENTS.map(|sql| (sql.to_owned(), env.run_json_command(&["sql", sql])));
    let mut reports: FixtureReports = routes.into_iter().chain(statements).collect();
    for report in reports.values_mut() {
        remove_members(report, &|_, name| name == "latency_ms");
    }
    write_reports(fixture, RECOVERED_REPORTS_FILE, &reports);
}

/// Creates an environment whose sidecar has stored all of `traffic`.
fn create_store(
    provider: &MockProvider,
    traffic: &[TrafficSpec],
) -> (TestEnvironment, TestSidecar) {
    let env = TestEnvironment::without_data_directory(provider);
    fs::write(env.resolve_path(SETTINGS_FILE), PRICES).unwrap();
    let sidecar = env.start_sidecar();
    let exchanges = traffic.iter().flat_map(|it| std::iter::repeat_n(it, it.exchange_count));
    let mut sent_count = 0;
    for batch in exchanges.collect::<Vec<_>>().chunks(SAFE_BATCH_SIZE) {
        batch.iter().for_each(|traffic| traffic.send_exchange(&sidecar));
        sent_count += batch.len();
        sidecar.wait_until_stored(sent_count);
    }
    (env, sidecar)
}
