//! Tests each guarantee of `docs/guarantees.md` against the fault that could violate it.

mod batches;
mod corruption;
mod crashes;
mod disk;
mod erasure;
mod exchanges;
mod growth;
mod large_bodies;
mod limits;
mod network;
mod outages;
pub mod relay;
mod shared_data_directory;
mod spools;
mod upgrades;

use std::collections::BTreeMap;
use std::path::PathBuf;

use blackreel_schemas::Id;
use serde_json::{Value, json};

use crate::support::http::TestRequest;
use crate::support::process::TestCommand;
use crate::support::test_environment::BLACKREEL;
use crate::support::{
    ExpectJson, MockDialect, MockProvider, MockReply, TestEnvironment, TestSidecar,
    select_test_size, wait_until,
};

/// Starts a provider whose replies all have a cost and a tool call, so that they update every
/// rollup.
fn start_provider() -> MockProvider {
    MockProvider::start(|_| {
        MockReply::from_text("Let me look.").with_call("search", json!({"for": "it"}))
    })
}

fn build_prompt_request(proxy: &str, text: &str) -> TestRequest {
    let dialect = MockDialect::Anthropic;
    TestRequest::post(&format!("{proxy}{}", dialect.get_proxy_path()))
        .json(&dialect.build_request_body(text, true))
}

/// Sends `text` as a prompt, asserts that the response is complete, and returns the exchange id.
#[track_caller]
fn send_prompt(sidecar: &TestSidecar, text: &str) -> String {
    let response = build_prompt_request(&sidecar.proxy, text).send();
    let exchange_id = response.get_exchange_id();
    assert!(response.expect_success().ends_with(b"{\"type\":\"message_stop\"}\n\n"));
    exchange_id
}

#[track_caller]
fn send_prompts(sidecar: &TestSidecar, count: usize) -> Vec<String> {
    (0..count).map(|_| send_prompt(sidecar, &format!("What is {}?", Id::now()))).collect()
}

/// Builds a command that runs the shell code `setup` and then `serve`.
fn build_serve_with_setup(env: &TestEnvironment, setup: &str) -> TestCommand {
    let script = format!("{setup}; exec \"$@\"");
    let serve = env.build_command(&["serve"]);
    env.build_program_command("sh")
        .args(["-c", &script, "sh", BLACKREEL])
        .args(serve.inner.get_args())
}

/// Lists the pending segments in the spool, oldest first.
fn list_segments(env: &TestEnvironment) -> Vec<PathBuf> {
    let spool = env.get_data_directory().join("spool");
    let mut files = env.list_files();
    files.retain(|file| {
        file.extension().is_some_and(|extension| extension == "segment")
            && file.ancestors().nth(2) == Some(&spool)
    });
    files.sort();
    files
}

#[track_caller]
fn wait_until_drained(env: &TestEnvironment) {
    let list_directories =
        || std::fs::read_dir(env.get_data_directory().join("spool")).unwrap().flatten();
    wait_until("the spool to drain", || {
        let parse_id = |path: PathBuf| path.file_stem()?.to_str()?.parse::<Id>().ok();
        let spool_ids = list_directories().filter_map(|entry| parse_id(entry.path()));
        (spool_ids.count() <= 1 && list_segments(env).is_empty()).then_some(())
    });
}

#[track_caller]
fn wait_for_store_error(sidecar: &TestSidecar) -> String {
    wait_until("`/api/status` to report a store error", || {
        sidecar.get_json("/api/status")["store_error"].as_str().map(str::to_owned)
    })
}

#[track_caller]
fn fetch_exchange(sidecar: &TestSidecar, id: &str) -> Value {
    sidecar.get_json(&format!("/api/exchanges/{id}"))
}

/// Returns the sorted ids of the stored exchanges. Asserts that each is stored once, is complete,
/// and is counted once in each rollup.
#[track_caller]
fn list_verified_exchanges(env: &TestEnvironment) -> Vec<String> {
    let rows = "SELECT toString(id) AS exchange, toInt32(sum(sign)) AS times
        FROM exchange_summaries GROUP BY id HAVING times != 0";
    let rows = env.run_json_command(&["sql", rows]);
    let parse_id =
        |row: &Value| Id::from(row["exchange"].expect_str().parse::<u128>().unwrap()).to_string();
    let row_counts: BTreeMap<_, _> =
        rows.expect_array().iter().map(|row| (parse_id(row), &row["times"])).collect();
    assert!(row_counts.values().all(|count| **count == 1), "{row_counts:?}");

    let sums = "SELECT
        (SELECT [sum(sign), sum(sign * cost)] FROM exchange_summaries) AS rows,
        (SELECT [sum(exchanges), sum(cost)] FROM spend_rollup WHERE tag = '' AND NOT is_day) AS hourly,
        (SELECT [sum(exchanges), sum(cost)] FROM spend_rollup WHERE tag = '' AND is_day) AS daily,
        (SELECT [sum(exchanges), sum(cost)] FROM run_totals) AS runs,
        (SELECT sum(definition_cost + arguments_cost + result_cost + carried_cost + fees)
            FROM bill_rollup WHERE tag = '' AND is_day) AS bill,
        (SELECT toInt64(uniqExact(id)) FROM recordings
            WHERE (scope, id) IN (SELECT scope, id FROM exchange_summaries WHERE sign = 1)) AS recordings,
        (SELECT toInt32(count()) FROM recordings ARRAY JOIN arrayPushBack(request, response) AS piece
            WHERE piece != 0 AND (scope, piece) NOT IN (SELECT scope, address FROM pieces)) AS missing_pieces";
    let sums = &env.run_json_command(&["sql", sums])[0];
    let [count, cost] = sums["rows"].expect_array() else { panic!("{sums}") };
    let expected = json!({
        "rows": [count, cost], "hourly": [count, cost], "daily": [count, cost], "runs": [count, cost],
        "bill": cost, "recordings": count, "missing_pieces": 0,
    });
    assert_eq!(*sums, expected);
    row_counts.into_keys().collect()
}

#[track_caller]
fn assert_stored_once(env: &TestEnvironment, exchanges: &[String]) {
    let mut expected = exchanges.to_vec();
    expected.sort();
    assert_eq!(list_verified_exchanges(env), expected);
}

/// Returns the peak resident memory of `sidecar` in MiB, or `None` if the system does not report
/// it.
fn read_peak_memory_mib(sidecar: &TestSidecar) -> Option<usize> {
    let status = std::fs::read_to_string(format!("/proc/{}/status", sidecar.process.child.id()));
    let kib = status.ok()?.split_once("VmHWM:")?.1.split_whitespace().next()?.parse::<usize>();
    let mib = kib.ok()? >> 10;
    println!("the sidecar's memory peaked at {mib} MiB");
    Some(mib)
}
