//! Storage and memory grow at most linearly with the length of a run.

use std::ops::Range;
use std::thread::sleep;
use std::time::{Duration, Instant};

use rustix::process::Signal;

use super::relay::FaultRelay;
use super::*;
use crate::support::RawResponse;

const MAX_MEMORY_BYTES: usize = 150_000_000;
const LONG_TIMEOUT: Duration = Duration::from_mins(15);
const CALL_TOKENS: usize = 20;
const RESULT_TOKENS: usize = 30;

/// Sends `steps` of a `previous_response_id` chain, about 300 bytes each, and returns their
/// exchange ids. Each step carries the result of the previous step's tool call.
fn send_chain(provider: &MockProvider, sidecar: &TestSidecar, steps: Range<usize>) -> Vec<String> {
    let send_step = |index: usize| {
        let tools = json!([{"type": "function", "name": "search", "parameters": {}}]);
        let mut request = json!({"model": "gpt-5.4", "tools": tools, "input": "Read every page."});
        if let Some(previous) = index.checked_sub(1) {
            request["previous_response_id"] = format!("resp_{previous}").into();
            request["input"] = json!([{
                "type": "function_call_output", "call_id": format!("call_{previous}"),
                "output": format!("Page {index} has {}", "some text ".repeat(8)),
            }]);
        }
        let call = json!({
            "type": "function_call", "call_id": format!("call_{index}"), "name": "search",
            "arguments": json!({"page": index}).to_string(),
        });
        let input_tokens = 100 + (CALL_TOKENS + RESULT_TOKENS) * index;
        let response = json!({
            "id": format!("resp_{index}"), "model": "gpt-5.4", "status": "completed",
            "output": [call], "usage": {"input_tokens": input_tokens, "output_tokens": CALL_TOKENS},
        });
        provider.enqueue_response(RawResponse::from_json(200, &response));
        send_json(sidecar, "/openai/v1/responses", &request)
    };
    steps.map(send_step).collect()
}

/// Sends a conversation that resends its history, after a system prompt that changes at each step.
fn send_resent_history(provider: &MockProvider, sidecar: &TestSidecar, step_count: usize) {
    let mut messages = Vec::new();
    for index in 0..step_count {
        messages.push(json!({"role": "user", "content": format!("Question {index}?")}));
        let system = format!("The time is {index}.");
        let request = json!({"model": "claude-sonnet-5", "system": system, "messages": messages});
        let content = json!([{"type": "text", "text": format!("Answer {index}.")}]);
        let usage = json!({"input_tokens": 30 + 16 * index, "output_tokens": 8});
        let response = json!({"id": format!("msg_{index}"), "content": content, "usage": usage});
        provider.enqueue_response(RawResponse::from_json(200, &response));
        send_json(sidecar, "/anthropic/v1/messages", &request);
        messages.push(json!({"role": "assistant", "content": content}));
    }
}

fn send_json(sidecar: &TestSidecar, path: &str, body: &Value) -> String {
    let response = sidecar.post(path).json(body).send();
    let exchange_id = response.get_exchange_id();
    response.expect_success();
    exchange_id
}

/// Polls `is_done` for up to `LONG_TIMEOUT`, because a debug build may exceed `WAIT_TIMEOUT` for
/// thousands of steps.
#[track_caller]
fn wait_with_long_timeout(description: &str, mut is_done: impl FnMut() -> bool) {
    let start = Instant::now();
    while !is_done() {
        assert!(start.elapsed() < LONG_TIMEOUT, "timed out waiting for {description}");
        sleep(Duration::from_millis(100));
    }
}

#[track_caller]
fn wait_until_all_stored(sidecar: &TestSidecar, count: usize) {
    wait_with_long_timeout("the run to be stored", || {
        sidecar.get_json("/api/status")["stored"] == count
    });
}

/// Asserts that the tables matching `pattern` grow at most fivefold, compressed and uncompressed,
/// when `send_run` sends four times `step_count` steps.
fn assert_linear_storage(
    pattern: &str,
    step_count: usize,
    send_run: impl Fn(&MockProvider, &TestSidecar, usize),
) {
    let [short, long] = [step_count, 4 * step_count].map(|step_count| {
        let provider = MockProvider::start_unscripted();
        let env = TestEnvironment::new(&provider);
        let sidecar = env.start_sidecar();
        send_run(&provider, &sidecar, step_count);
        wait_until_all_stored(&sidecar, step_count);
        assert_eq!(env.list_run_ids().len(), 1);
        let query = format!(
            "SELECT [sum(data_compressed_bytes), sum(data_uncompressed_bytes)] AS bytes
            FROM system.parts WHERE active AND database = 'blackreel' AND table LIKE '{pattern}'"
        );
        let bytes = env.run_json_command(&["sql", &query])[0]["bytes"].take();
        println!("{step_count} steps take {bytes} bytes, compressed and uncompressed");
        read_peak_memory_mib(&sidecar);
        serde_json::from_value::<[u64; 2]>(bytes).unwrap()
    });
    for (short, long) in short.into_iter().zip(long) {
        assert!(
            short > 0 && long <= 5 * short,
            "storage grew from {short} to {long} bytes for 4 times the steps; expected at most 5 times"
        );
    }
}

#[track_caller]
fn assert_bounded_memory(sidecar: &TestSidecar) {
    assert!(read_peak_memory_mib(sidecar).is_none_or(|mib| mib << 20 < MAX_MEMORY_BYTES));
}

/// Asserts that the bill of each of a chain's `step_count` steps has the provider's exact counts.
#[track_caller]
fn assert_exact_attribution(env: &TestEnvironment, step_count: usize) {
    let query = "SELECT [line.tokens.result, line.tokens.carried] AS tokens
        FROM (SELECT id, bill FROM exchange_summaries FINAL) ARRAY JOIN bill AS line
        WHERE line.key = 'search' ORDER BY id";
    let rows = env.run_json_command(&["sql", query]);
    assert_eq!(rows.expect_array().len(), step_count);
    for (index, row) in rows.expect_array().iter().enumerate().skip(1) {
        let carried = CALL_TOKENS * index + RESULT_TOKENS * (index - 1);
        assert_eq!(row["tokens"], json!([RESULT_TOKENS, carried]), "step {index}");
    }
}

#[track_caller]
fn assert_shows_token_counts(sidecar: &TestSidecar, exchange_id: &str) {
    let page = sidecar.get_text(&format!("/exchanges/{exchange_id}"));
    assert!(page.contains(&format!("{RESULT_TOKENS} tokens")), "{page}");
}

#[track_caller]
fn assert_reindex_changes(env: &TestEnvironment, row_count: usize) {
    let mut process = env.build_command(&["reindex"]).spawn();
    wait_with_long_timeout("reindex to exit", || process.child.try_wait().unwrap().is_some());
    let output = process.wait();
    assert!(output.status.success(), "{output:?}");
    assert!(output.stdout.contains(&format!("; {row_count} changed")), "{output:?}");
}

#[test]
fn the_storage_of_a_chain_is_linear_in_its_steps() {
    assert_linear_storage("%", select_test_size(200, 1250), |provider, sidecar, step_count| {
        send_chain(provider, sidecar, 0..step_count);
    });
}

#[test]
fn the_rows_of_a_resent_history_are_linear_in_its_steps() {
    assert_linear_storage("exchange_summaries", select_test_size(100, 400), send_resent_history);
}

#[test]
fn a_long_chain_needs_bounded_memory_in_large_batches_and_after_a_restart() {
    // `step_count` exceeds one page of `reindex`, and one page of the query for a row's base rows.
    let step_count = select_test_size(2100, 5000);
    let provider = MockProvider::start_unscripted();
    let env = TestEnvironment::new(&provider);
    let mut relay = FaultRelay::start_closed(&env);
    let mut sidecar = relay.start_sidecar(&env);
    send_chain(&provider, &sidecar, 0..step_count);
    relay.open();
    wait_until_all_stored(&sidecar, step_count);
    assert_bounded_memory(&sidecar);
    sidecar.process.stop(Signal::TERM);

    let sidecar = env.start_sidecar();
    let exchange_ids = send_chain(&provider, &sidecar, step_count..step_count + 2);
    sidecar.wait_until_stored(2);
    assert_shows_token_counts(&sidecar, &exchange_ids[1]);
    assert_bounded_memory(&sidecar);
    assert_exact_attribution(&env, step_count + 2);
    assert_reindex_changes(&env, 0);
}

#[test]
fn an_undecodable_context_is_reported_and_reindex_rewrites_it() {
    let provider = MockProvider::start_unscripted();
    let env = TestEnvironment::new(&provider);
    let relay = FaultRelay::start(&env);
    let mut sidecar = env.start_sidecar();
    let exchange_ids = send_chain(&provider, &sidecar, 0..4);
    sidecar.wait_until_stored(4);
    sidecar.process.stop(Signal::TERM);
    relay.execute_sql(
        "ALTER TABLE exchange_summaries UPDATE context = 'damaged' WHERE calls[1].id = 'call_2'
        SETTINGS mutations_sync = 2",
    );

    let sidecar = env.start_sidecar();
    send_chain(&provider, &sidecar, 4..5);
    sidecar.wait_until_stored(1);
    let message = format!("cannot read the token counts of exchange {}", exchange_ids[2]);
    assert!(sidecar.process.read_stderr().contains(&message));
    assert_eq!(sidecar.get(&format!("/exchanges/{}", exchange_ids[2])).status, 500);
    // The row of `exchange_ids[3]` is intact, but its token counts depend on the corrupt row of
    // `exchange_ids[2]`.
    let page = sidecar.get_text(&format!("/exchanges/{}", exchange_ids[3]));
    assert!(page.contains("Page 3 has") && !page.contains(&format!("{RESULT_TOKENS} tokens")));

    assert_reindex_changes(&env, 2);
    assert_reindex_changes(&env, 0);
    assert_exact_attribution(&env, 5);
    exchange_ids[1..].iter().for_each(|id| assert_shows_token_counts(&sidecar, id));
}

#[test]
fn a_chain_that_is_stored_before_its_start_is_relinked_with_exact_attribution() {
    // `STEP_COUNT` exceeds the number of rows that are relinked in one page.
    const STEP_COUNT: usize = 100;
    let provider = MockProvider::start_unscripted();
    let env = TestEnvironment::new(&provider);
    let mut relay = FaultRelay::start_closed(&env);
    let (delayed_sidecar, sidecar) = (relay.start_sidecar(&env), env.start_sidecar());
    send_chain(&provider, &delayed_sidecar, 0..5);
    let exchange_ids = send_chain(&provider, &sidecar, 5..STEP_COUNT);
    sidecar.wait_until_stored(STEP_COUNT - 5);
    relay.open();
    delayed_sidecar.wait_until_stored(5);

    // The last attempt to relink comes after more than two minutes.
    wait_with_long_timeout("the chain to be relinked into one run", || {
        sidecar.get_json("/api/runs").expect_array().len() == 1
    });
    assert_exact_attribution(&env, STEP_COUNT);
    assert_shows_token_counts(&sidecar, exchange_ids.last().unwrap());
    assert_eq!(sidecar.process.read_stderr(), "");
    assert_reindex_changes(&env, 0);
}
