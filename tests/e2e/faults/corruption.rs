//! Corrupt tables are detected and repaired.

use std::fs;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use rustix::process::Signal;

use super::relay::{FaultRelay, InjectedFault};
use super::*;
use crate::deletion::execute_sql;
use crate::support::chat::{ChatRun, generate_echo_reply};

/// Builds a store with two runs, one of which is marked as failed. Its engine may still be running.
fn build_store(provider: &MockProvider) -> TestEnvironment {
    let env = TestEnvironment::new(provider);
    let mut sidecar = env.start_sidecar();
    ChatRun { sidecar: &sidecar, name: "first" }.send_turn("Hello there", "found");
    let chat = ChatRun { sidecar: &sidecar, name: "second" };
    chat.send_turn("Quokka facts", "found");
    chat.mark_failed("it was wrong");
    sidecar.process.stop(Signal::TERM);
    env
}

fn get_reports(env: &TestEnvironment) -> [Value; 4] {
    let sidecar = env.start_sidecar();
    ["/api/runs", "/api/costs?by=tool", "/api/totals", "/api/search?q=quokka"]
        .map(|path| sidecar.get_json(path))
}

/// Merges `table` into one part, stops the engine, and returns that part's `data.bin`.
fn find_data_file(env: &TestEnvironment, table: &str) -> PathBuf {
    execute_sql(env, &format!("OPTIMIZE TABLE {table} FINAL"));
    let query = format!("SELECT path FROM system.parts WHERE table = '{table}' AND active");
    let part = env.run_json_command(&["sql", &query])[0]["path"].expect_str().to_owned();
    // ClickHouse would load the merge's source parts instead of a corrupt merged part.
    let outdated_query =
        format!("SELECT 1 FROM system.parts WHERE table = '{table}' AND NOT active");
    wait_until("the inactive data parts to be removed", || {
        execute_sql(env, "SYSTEM START CLEANUP");
        env.run_json_command(&["sql", &outdated_query]).expect_array().is_empty().then_some(())
    });
    env.kill_engine();
    env.get_data_directory().join("engine").join(part).join("data.bin")
}

fn flip_byte(path: &PathBuf, get_index: impl Fn(usize) -> usize) {
    let mut bytes = fs::read(path).unwrap();
    let index = get_index(bytes.len());
    bytes[index] ^= 0xff;
    fs::write(path, bytes).unwrap();
}

#[track_caller]
fn assert_corruption_is_repaired(env: &TestEnvironment, tables: &[&str]) -> String {
    let verify = env.build_command(&["verify"]).run_to_completion();
    assert!(!verify.status.success(), "{verify:?}");
    for table in tables {
        assert!(verify.stdout.contains(&format!("Table {table} is corrupt")), "{verify:?}");
    }
    let reindex = env.build_command(&["reindex"]).expect_success().stdout;
    env.build_command(&["verify"]).expect_success();
    reindex
}

#[test]
fn an_emptied_part_is_reported_and_rebuilt() {
    let provider = MockProvider::start(generate_echo_reply);
    let env = build_store(&provider);
    let expected = get_reports(&env);
    for table in ["spend_rollup", "exchange_summaries"] {
        fs::write(find_data_file(&env, table), "").unwrap();
        let costs = env.build_command(&["costs"]).run_to_completion();
        assert!(format!("{costs:?}").contains("blackreel reindex"), "{table}: {costs:?}");

        assert!(
            env.build_command(&["delete", "first"]).expect_failure().contains("blackreel reindex")
        );
        assert_corruption_is_repaired(&env, &[table]);
        assert_eq!(get_reports(&env), expected, "{table}");
    }
}

#[test]
fn derived_tables_that_are_dropped_or_have_missing_or_duplicate_rows_are_rebuilt() {
    let provider = MockProvider::start(generate_echo_reply);
    let env = build_store(&provider);
    let expected = get_reports(&env);
    let duplicate_rows = "INSERT INTO spend_rollup SELECT * FROM spend_rollup";
    for statement in [
        duplicate_rows,
        "DROP TABLE bill_rollup",
        "TRUNCATE run_totals",
        "TRUNCATE anchors",
        "TRUNCATE words",
    ] {
        execute_sql(&env, statement);
    }
    let tables = ["spend_rollup", "bill_rollup", "run_totals", "anchors", "words"];
    assert_corruption_is_repaired(&env, &tables);
    assert_eq!(get_reports(&env), expected);

    execute_sql(
        &env,
        "INSERT INTO exchange_summaries SELECT * FROM exchange_summaries WHERE id = run",
    );
    assert_corruption_is_repaired(&env, &["exchange_summaries"]);
    assert_eq!(get_reports(&env), expected);
}

#[test]
fn reindex_replaces_a_stale_failure_reason() {
    let provider = MockProvider::start(generate_echo_reply);
    let env = TestEnvironment::new(&provider);
    let mut sidecar = env.start_sidecar();
    ChatRun { sidecar: &sidecar, name: "first" }.send_turn("Hello", "fail now");
    sidecar.process.stop(Signal::TERM);
    let expected = env.get_single_run();
    execute_sql(&env, "ALTER TABLE exchange_summaries UPDATE error = 'stale' WHERE error != ''");
    execute_sql(
        &env,
        "ALTER TABLE run_totals UPDATE last_error = (last_error.1, 'stale') WHERE last_error.1 != 0",
    );
    assert_eq!(env.get_single_run()["reason"], "stale");

    env.build_command(&["reindex"]).expect_success();
    assert_eq!(env.get_single_run(), expected);
}

/// Asserts that exchanges are still stored after `corrupt_table` corrupts `table`, which a sidecar reads
/// when a conversation continues.
fn assert_storing_continues_after_corruption(
    table: &str,
    corrupt_table: impl Fn(&TestEnvironment),
) {
    let provider = MockProvider::start(generate_echo_reply);
    let env = TestEnvironment::new(&provider);
    let mut sidecar = env.start_sidecar();
    let request = ChatRun { sidecar: &sidecar, name: "first" }.send_turn("Hello", "found");
    sidecar.process.stop(Signal::TERM);
    corrupt_table(&env);

    let sidecar = env.start_sidecar();
    ChatRun { sidecar: &sidecar, name: "first" }.send_request(&request);
    sidecar.wait_until_stored(1);
    assert_corruption_is_repaired(&env, &[table]);
    assert_eq!(env.get_single_run()["exchanges"].expect_array().len(), 3);
    assert_eq!(list_verified_exchanges(&env).len(), 3);
}

#[test]
fn a_corrupt_anchor_index_does_not_stop_storing() {
    assert_storing_continues_after_corruption("anchors", |env| {
        flip_byte(&find_data_file(env, "anchors"), |_| 30);
    });
}

#[test]
fn a_missing_rollup_and_a_corrupt_state_table_do_not_stop_storing() {
    assert_storing_continues_after_corruption("store_state", |env| {
        execute_sql(env, "DROP TABLE bill_rollup");
        execute_sql(env, "INSERT INTO store_state (key, value) VALUES ('last_expiry', '1')");
        flip_byte(&find_data_file(env, "store_state"), |_| 30);
    });
}

#[test]
fn rows_without_recordings_survive_a_repair_or_are_counted_as_lost() {
    // Enough rows for several granules, of which the test corrupts one.
    const EXCHANGE_COUNT: usize = 5000;
    let provider = start_provider();
    let env = TestEnvironment::new(&provider);
    let mut sidecar = TestSidecar::start(env.build_command(&["serve", "--numbers-only"]));
    send_prompt(&sidecar, "Hello");
    sidecar.process.stop(Signal::TERM);
    let copy = format!(
        "INSERT INTO exchange_summaries SELECT row.* REPLACE (row.run + number AS run, row.id + number AS id)
        FROM exchange_summaries AS row, numbers(1, {EXCHANGE_COUNT} - 1) AS copy"
    );
    execute_sql(&env, &copy);
    assert_corruption_is_repaired(&env, &["spend_rollup"]);
    assert_eq!(env.start_sidecar().get_json("/api/totals")["exchanges"], EXCHANGE_COUNT);

    flip_byte(&find_data_file(&env, "exchange_summaries"), |length| length / 2);
    let reindex = assert_corruption_is_repaired(&env, &["exchange_summaries"]);
    let totals = env.start_sidecar().get_json("/api/totals");
    let [stored_count, lost_count] =
        ["exchanges", "dropped_exchanges"].map(|it| totals[it].as_u64().unwrap());
    assert_eq!(stored_count + lost_count, EXCHANGE_COUNT as u64);
    assert!(0 < lost_count && lost_count < stored_count, "{totals}");
    assert!(reindex.contains(&format!("{lost_count} corrupt rows had no recording")), "{reindex}");
}

#[test]
fn tag_resembling_a_progress_row_is_summed_across_many_days() {
    let provider = start_provider();
    let env = TestEnvironment::new(&provider);
    let mut sidecar = env.start_sidecar();
    build_prompt_request(&sidecar.proxy, "Hello")
        .header("x-blackreel-tags", "#1=a")
        .send()
        .expect_success();
    sidecar.process.stop(Signal::TERM);
    let copy_to_earlier_days = "INSERT INTO exchange_summaries
        WITH bitShiftLeft(toUInt128(number * 86400000), 80) AS shift
        SELECT row.* REPLACE (
            toUInt128(row.run - shift) AS run, toUInt128(row.id - shift) AS id, 0 AS scope,
            row.started_at - toIntervalDay(number) AS started_at
        ) FROM exchange_summaries AS row, numbers(1, 29) AS copy";
    execute_sql(&env, copy_to_earlier_days);

    assert_corruption_is_repaired(&env, &["spend_rollup", "bill_rollup", "run_totals"]);
    assert_eq!(env.start_sidecar().get_json("/api/totals?tag=%231%3Da")["exchanges"], 30);
}

#[test]
fn interrupted_batch_or_correction_is_completed_and_not_reported_as_corruption() {
    let provider = start_provider();
    let env = TestEnvironment::new(&provider);
    let relay = FaultRelay::start(&env);
    let mut sidecar = relay.start_sidecar(&env);
    relay.inject_insert_fault("spend_rollup", InjectedFault::ResponseWithheld);
    let exchanges = send_prompts(&sidecar, 1);
    relay.wait_for_fault();
    sidecar.process.stop(Signal::KILL);
    relay.configure_command(env.build_command(&["verify"])).expect_success();

    fs::write(env.resolve_path("blackreel.toml"), "prices.tools.search = 1").unwrap();
    relay.inject_insert_fault("spend_rollup", InjectedFault::ResponseWithheld);
    let mut reindex = relay.configure_command(env.build_command(&["reindex"])).spawn();
    relay.wait_for_fault();
    reindex.stop(Signal::KILL);
    relay.configure_command(env.build_command(&["run", "--", "true"])).expect_success();
    assert_stored_once(&env, &exchanges);
}

#[test]
fn verify_and_repair_are_exact_under_concurrent_traffic() {
    let provider = start_provider();
    let env = TestEnvironment::new(&provider);
    let sidecar = env.start_sidecar();
    let mut exchanges = send_prompts(&sidecar, 3);
    sidecar.wait_until_stored(3);
    let is_done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        let traffic = scope.spawn(|| {
            let mut sent_ids = Vec::new();
            while !is_done.load(Relaxed) {
                sent_ids.extend(send_prompts(&sidecar, 1));
                std::thread::sleep(std::time::Duration::from_millis(50));
            }
            sent_ids
        });
        let checks = scope.spawn(|| {
            env.build_command(&["verify"]).expect_success();
            execute_sql(&env, "TRUNCATE spend_rollup");
            assert_corruption_is_repaired(&env, &["spend_rollup"]);
        });
        let checks = checks.join();
        is_done.store(true, Relaxed);
        exchanges.extend(traffic.join().unwrap());
        checks.unwrap();
    });
    sidecar.wait_until_stored(exchanges.len());
    assert_stored_once(&env, &exchanges);
}

#[test]
fn added_column_is_ignored_and_undecodable_value_is_reported() {
    let provider = MockProvider::start(generate_echo_reply);
    let env = build_store(&provider);
    let export = || env.build_command(&["export", "second"]).expect_success().stdout;
    let expected = export();
    for table in ["exchange_summaries", "recordings", "pieces", "run_events"] {
        execute_sql(
            &env,
            &format!("ALTER TABLE {table} ADD COLUMN later String DEFAULT 'x' FIRST"),
        );
    }
    assert_eq!(export(), expected);
    assert!(env.build_command(&["reindex"]).expect_success().stdout.contains("; 0 changed"));

    execute_sql(&env, "ALTER TABLE exchange_summaries UPDATE link = 'bogus' WHERE 1");
    let error = env.build_command(&["show", "second"]).expect_failure();
    assert!(error.contains("cannot decode") && error.contains("`bogus`"), "{error}");
}
