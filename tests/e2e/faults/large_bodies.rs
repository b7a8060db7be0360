//! Long histories and large bodies in `reindex`, `verify` and the dashboard pages.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use rand::distr::{Alphanumeric, SampleString};
use rustix::process::Signal;

use super::*;
use crate::deletion::execute_sql;
use crate::support::RawResponse;

const MIB: usize = 1 << 20;

/// How a conversation builds each request from its history.
#[derive(Clone, Copy, Debug)]
enum HistoryMode {
    Resent,
    /// The system prompt differs at each step.
    ChangingPrefix,
    /// The oldest quarter of the messages is omitted.
    SlidingWindow,
}

/// Returns the id and the request body of each step of a run with the name `run_name`.
fn record_conversation(
    provider: &MockProvider,
    sidecar: &TestSidecar,
    run_name: &str,
    history: HistoryMode,
    step_count: usize,
) -> Vec<(String, String)> {
    let mut messages = Vec::new();
    let record_step = |step: usize| {
        messages
            .push(json!({"role": "user", "content": format!("Question {step} of {run_name}.")}));
        let (prompt_version, first_message) = match history {
            HistoryMode::Resent => (0, 0),
            HistoryMode::ChangingPrefix => (step, 0),
            HistoryMode::SlidingWindow => (0, step / 4 * 2),
        };
        let body = json!({
            "model": "claude-sonnet-4-5", "system": format!("Prompt {prompt_version}"),
            "messages": messages[first_message..], "max_tokens": 100,
        });
        let content = json!([{"type": "text", "text": format!("Answer {step} of {run_name}.")}]);
        let reply = json!({
            "id": format!("msg_{}", Id::now()), "type": "message", "role": "assistant",
            "model": "claude-sonnet-4-5", "content": content, "stop_reason": "end_turn",
            "usage": {"input_tokens": 10 + 20 * step, "output_tokens": 10},
        });
        provider.enqueue_response(RawResponse::from_json(200, &reply));
        messages.push(json!({"role": "assistant", "content": content}));
        let request = sidecar.post("/anthropic/v1/messages").header("x-blackreel-run", run_name);
        (send_request(request.json(&body)), body.to_string())
    };
    (0..step_count).map(record_step).collect()
}

/// Sends `request`, asserts that it succeeds, and returns the exchange id.
fn send_request(request: TestRequest) -> String {
    let response = request.send();
    let id = response.get_exchange_id();
    response.expect_success();
    id
}

fn select_value(env: &TestEnvironment, expression: &str) -> String {
    let query = format!("SELECT toString(({expression})) AS value");
    env.run_json_command(&["sql", &query])[0]["value"].expect_str().to_owned()
}

fn select_number(env: &TestEnvironment, expression: &str) -> u64 {
    select_value(env, expression).parse().unwrap()
}

fn format_id(id: &str) -> String {
    format!("toUInt128('{}')", u128::from(id.parse::<Id>().unwrap()))
}

/// Returns the ids of the exchanges that `verify` reports as corrupt.
#[track_caller]
fn list_corrupt_exchanges(env: &TestEnvironment) -> Vec<String> {
    let output = env.build_command(&["verify"]).run_to_completion();
    let lines = output.stdout.lines().filter_map(|line| line.strip_prefix("Exchange "));
    let ids: Vec<_> = lines.map(|line| line.split(' ').next().unwrap().to_owned()).collect();
    assert_eq!(output.status.success(), ids.is_empty(), "{output:#?}");
    ids
}

/// Asserts that `verify` and `reindex` report exactly `expected`, and that `reindex` completes.
#[track_caller]
fn assert_reported_as_corrupt(env: &TestEnvironment, exchanges: &[String], expected: &[String]) {
    assert_eq!(list_corrupt_exchanges(env), expected);
    let log = env.build_command(&["reindex"]).expect_success().stderr;
    let logged_ids: Vec<_> = exchanges.iter().filter(|id| log.contains(*id)).cloned().collect();
    assert_eq!(logged_ids, expected);
}

fn flip_byte(file: &File) {
    let (offset, mut byte) = (file.metadata().unwrap().len() / 3, [0]);
    file.read_exact_at(&mut byte, offset).unwrap();
    file.write_all_at(&[!byte[0]], offset).unwrap();
}

fn truncate_file(file: &File) {
    file.set_len(file.metadata().unwrap().len() / 3).unwrap();
}

/// Returns the bytes on disk and the uncompressed bytes of the tables that store bodies.
fn measure_storage(history: HistoryMode, step_count: usize) -> [u64; 2] {
    let provider = MockProvider::start_unscripted();
    let env = TestEnvironment::new(&provider);
    let sidecar = env.start_sidecar();
    record_conversation(&provider, &sidecar, "long", history, step_count);
    sidecar.wait_until_stored(step_count);
    for table in ["pieces", "recordings", "words"] {
        execute_sql(&env, &format!("OPTIMIZE TABLE {table} FINAL"));
    }
    ["bytes_on_disk", "data_uncompressed_bytes"].map(|column| {
        let parts = "system.parts WHERE active AND table IN ('pieces', 'recordings', 'words')";
        select_number(&env, &format!("SELECT sum({column}) FROM {parts}"))
    })
}

#[test]
fn four_times_the_steps_take_at_most_five_times_the_storage() {
    let step_count = select_test_size(100, 500);
    let mut sizes = Vec::new();
    for history in [HistoryMode::Resent, HistoryMode::ChangingPrefix, HistoryMode::SlidingWindow] {
        let [short, long] = [1, 4].map(|factor| measure_storage(history, factor * step_count));
        println!("{history:?}: {short:?} bytes for {step_count} steps, {long:?} for 4 times that");
        sizes.extend(short.into_iter().zip(long));
    }
    assert!(sizes.iter().all(|&(short, long)| long <= 5 * short), "{sizes:?}");
}

#[test]
fn long_history_is_read_verified_and_purged_through_its_index_blobs() {
    const STEP_COUNT: usize = 320;
    let provider = MockProvider::start_unscripted();
    let env = TestEnvironment::new(&provider);
    let sidecar = env.start_sidecar();
    let steps = record_conversation(&provider, &sidecar, "long", HistoryMode::Resent, STEP_COUNT);
    sidecar.wait_until_stored(STEP_COUNT);
    let ids: Vec<String> = steps.iter().map(|(id, _)| id.clone()).collect();
    assert_eq!(select_number(&env, "SELECT max(request_depth) >= 2 FROM recordings"), 1);
    let assert_request = |(id, body): &(String, String)| {
        assert!(sidecar.get_text(&format!("/api/exchanges/{id}/request")) == *body, "{id}");
    };
    steps.iter().rev().step_by(29).for_each(assert_request);
    assert!(
        sidecar.get_text(&format!("/runs/{}?step=300", ids[0])).contains("Question 299 of long.")
    );
    env.build_command(&["export", "long", "--output", "long.cassette"]).expect_success();
    assert_reported_as_corrupt(&env, &ids, &[]);

    // Simulate an interrupted deletion of another run in the same scope: the steps from index 300
    // on, whose recordings are already removed.
    let is_deleted = format!("id >= {}", format_id(&ids[300]));
    let rows = format!("SELECT id, 0, scope FROM exchange_summaries WHERE {is_deleted}");
    execute_sql(&env, &format!("INSERT INTO doomed (id, run, scope) {rows}"));
    execute_sql(&env, &format!("ALTER TABLE recordings DELETE WHERE {is_deleted}"));
    env.build_command(&["delete", "no-such-run"]).expect_failure();
    let count_blobs = |text: &str| {
        select_number(&env, &format!("SELECT uniqExact(address) FROM pieces WHERE {text}"))
    };
    assert_eq!(count_blobs("bytes LIKE '%Question%'"), 300);
    assert_request(&steps[299]);
    assert_eq!(list_corrupt_exchanges(&env), [""; 0]);

    // The later rows reference this blob only through index blobs.
    execute_sql(&env, "ALTER TABLE pieces DELETE WHERE bytes LIKE '%Question 100 of%'");
    assert_reported_as_corrupt(&env, &ids, &ids[100..300]);

    env.build_command(&["delete", "long"]).expect_success();
    assert_eq!(count_blobs("true"), 0);
}

#[test]
fn verify_and_reindex_use_bounded_memory_for_large_bodies() {
    let (response_count, request_count) = select_test_size((24, 16), (120, 80));
    let provider = MockProvider::start_unscripted();
    let env = TestEnvironment::new(&provider);
    let mut sidecar = env.start_sidecar();
    for index in 0..response_count + request_count {
        // A response is stored compressed, so its blob is small. A request's blob is large.
        let large_body = format!("{index}{}", " ".repeat(8 * MIB));
        let (request, response) = match index < response_count {
            true => (String::new(), large_body),
            false => (large_body, String::new()),
        };
        provider.enqueue_response(RawResponse::new(200).with_chunks([response]));
        send_request(sidecar.post("/anthropic/v1/files").body(request));
        if index % 4 == 3 {
            sidecar.wait_until_stored(index + 1);
        }
    }
    sidecar.process.stop(Signal::TERM);
    for (command, max_mib) in [("verify", 130), ("reindex", 260)] {
        let mut process = env.build_command(&[command]).spawn();
        let status_path = format!("/proc/{}/status", process.child.id());
        let mut peak_kib = 0;
        wait_until("the command to exit", || {
            let status = fs::read_to_string(&status_path).unwrap_or_default();
            let kib = status.split_once("VmHWM:").and_then(|(_, it)| it.split_whitespace().next());
            peak_kib = kib.map_or(peak_kib, |kib| kib.parse().unwrap());
            process.child.try_wait().unwrap()
        });
        let output = process.wait();
        println!("{command} peaked at {} MiB", peak_kib >> 10);
        assert!(output.status.success() && !output.stderr.contains("corrupt"), "{output:#?}");
        assert!(peak_kib >> 10 < max_mib, "{command} peaked at {peak_kib} KiB");
    }
}

#[test]
fn verify_and_reindex_process_every_exchange_across_pages() {
    const COPY_COUNT: usize = 2100;
    let provider = start_provider();
    let env = TestEnvironment::new(&provider);
    let sidecar = env.start_sidecar();
    let original = send_prompt(&sidecar, "Hello");
    sidecar.wait_until_stored(1);
    // Each copy has a row and a recording, and all copies are corrupt once the blobs are deleted.
    let (new_id, numbers) = ("id + number + 1 AS id", format!("numbers({COPY_COUNT}) AS numbers"));
    for table in ["exchange_summaries", "recordings"] {
        let copies = format!("SELECT {table}.* REPLACE ({new_id}) FROM {table}, {numbers}");
        execute_sql(&env, &format!("INSERT INTO {table} {copies}"));
    }
    let first = u128::from(original.parse::<Id>().unwrap());
    let ids: Vec<_> = (first..).take(1 + COPY_COUNT).map(|id| Id::from(id).to_string()).collect();
    execute_sql(&env, &format!("ALTER TABLE pieces DELETE WHERE scope = {}", format_id(&original)));
    assert_reported_as_corrupt(&env, &ids, &ids);
}

#[test]
fn corrupt_part_affects_only_its_own_exchanges() {
    let provider = MockProvider::start_unscripted();
    let env = TestEnvironment::new(&provider);
    let sidecar = env.start_sidecar();
    env.list_run_ids();
    // Each exchange stays in separate parts, with one file per column.
    for table in ["pieces", "recordings"] {
        let settings = "min_bytes_for_wide_part = 0, max_bytes_to_merge_at_max_space_in_pool = 0";
        execute_sql(&env, &format!("ALTER TABLE {table} MODIFY SETTING {settings}"));
    }
    let record_exchange = |index: usize| {
        provider.enqueue_response(RawResponse::new(200).with_chunks(["{}"]));
        // `body` is incompressible and large, so that a query fails after it has sent rows.
        let body = Alphanumeric.sample_string(&mut rand::rng(), 2 * MIB);
        let id = send_request(sidecar.post("/anthropic/v1/files").body(body));
        sidecar.wait_until_stored(index + 1);
        id
    };
    let ids: Vec<String> = (0..10).map(record_exchange).collect();

    let mut expected = Vec::new();
    for (index, table, column, corrupt_file) in [
        (2, "pieces", "bytes", flip_byte as fn(&File)),
        (6, "pieces", "bytes", truncate_file),
        (7, "recordings", "envelope", flip_byte),
        (8, "recordings", "id", flip_byte),
    ] {
        let part = format!("SELECT _part FROM {table} WHERE scope = {}", format_id(&ids[index]));
        let path =
            format!("SELECT path FROM system.parts WHERE table = '{table}' AND name IN ({part})");
        let directory = env.get_data_directory().join("engine").join(select_value(&env, &path));
        let path = directory.join(format!("{column}.bin"));
        corrupt_file(&File::options().read(true).write(true).open(path).unwrap());
        expected.push(ids[index].clone());
        assert_reported_as_corrupt(&env, &ids, &expected);
    }
}

#[test]
fn export_rejects_undecodable_run_event_and_accepts_empty_entry() {
    let provider = start_provider();
    let env = TestEnvironment::new(&provider);
    let sidecar = env.start_sidecar();
    let run = send_prompt(&sidecar, "Hello");
    sidecar.wait_until_stored(1);
    let export_with_entry = |entry: &str| {
        let values =
            format!("{}, {}, '{entry}'", format_id(&run), format_id(&Id::now().to_string()));
        execute_sql(&env, &format!("INSERT INTO run_events (run, id, entry) SELECT {values}"));
        env.build_command(&["export", &run, "--output", "run.cassette"])
    };
    export_with_entry("").expect_success();
    let error = export_with_entry("not protobuf").expect_failure();
    assert!(error.contains("cannot decode the entry of run event"), "{error}");
}
