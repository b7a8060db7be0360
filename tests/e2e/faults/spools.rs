//! A spool belongs to one store, and reports show its backlog.

use std::{fs, thread};

use rustix::process::Signal;

use super::relay::{FaultRelay, InjectedFault};
use super::*;
use crate::support::server::{ClickHouseServer, URL_CREDENTIALS};

const PAGES: [&str; 9] = [
    "/",
    "/runs",
    "/runs/last",
    "/runs/last/play",
    "/tools",
    "/tools/search",
    "/findings",
    "/compare",
    "/status",
];
const REPORTS: [&[&str]; 5] =
    [&["runs"], &["show", "last"], &["costs"], &["findings"], &["diff", "last", "last"]];

#[track_caller]
fn wait_until_spooled(env: &TestEnvironment, text: &str) {
    let spool = env.get_data_directory().join("spool");
    wait_until(&format!("`{text}` to be spooled"), || {
        env.find_files_containing(text).into_iter().find(|file| file.starts_with(&spool))
    });
}

/// Creates segments of one and two exchanges by killing `serve`, whose store must be unavailable.
fn create_orphaned_spool(env: &TestEnvironment, serve: TestCommand) -> Vec<String> {
    let mut sidecar = TestSidecar::start(serve);
    let mut exchanges = send_prompts(&sidecar, 1);
    wait_for_store_error(&sidecar);
    exchanges.extend(send_prompts(&sidecar, 1));
    let last_text = Id::now().to_string();
    exchanges.push(send_prompt(&sidecar, &last_text));
    wait_until_spooled(env, &last_text);
    sidecar.process.stop(Signal::KILL);
    exchanges
}

/// Builds a shell command from the first backticked command in `notice` that contains `flag`.
#[track_caller]
fn extract_command(env: &TestEnvironment, notice: &str, flag: &str) -> TestCommand {
    let command = notice.split('`').skip(1).step_by(2).find(|command| command.contains(flag));
    let command = command.unwrap_or_else(|| panic!("no command with {flag} in: {notice}"));
    let script = format!("blackreel() {{ \"$0\" \"$@\"; }}; {command}");
    env.build_program_command("sh")
        .args(["-c", &script, BLACKREEL])
        .without_env("BLACKREEL_DATA_DIR")
}

fn remove_spool(env: &TestEnvironment) {
    // Removal is retried, because it fails if the sidecar creates a file concurrently.
    wait_until("the spool directory to be removed", || {
        fs::remove_dir_all(env.get_data_directory().join("spool")).ok()
    });
}

/// Asserts that every report prints `expected`: to stdout for tables, to stderr for JSON and CSV.
#[track_caller]
fn assert_reports_contain(env: &TestEnvironment, flags: &[&str], expected: &str) {
    let sql: &[&str] = &["sql", "SELECT 1"];
    for report in REPORTS.into_iter().chain((!flags.contains(&"--server")).then_some(sql)) {
        let command = || env.build_command(report).args(flags);
        let table = command().expect_success();
        assert!(table.stdout.contains(expected), "{report:?}: {table:?}");
        for format in ["--json", "--csv"] {
            let output = command().args([format]).expect_success();
            assert!(output.stderr.contains(expected), "{report:?} {format}: {output:?}");
            assert!(!output.stdout.contains(expected), "{report:?} {format}: {output:?}");
        }
    }
}

#[track_caller]
fn assert_pages_contain(sidecar: &TestSidecar, expected: &str) {
    for path in PAGES {
        assert!(sidecar.get_text(path).contains(expected), "{path} does not contain `{expected}`");
    }
}

#[track_caller]
fn wait_for_backlog(sidecar: &TestSidecar, exchange_count: usize) -> Value {
    wait_until(&format!("a backlog of {exchange_count} exchanges to be reported"), || {
        let completeness = sidecar.get_json("/api/status")["completeness"].take();
        (completeness["backlog"]["exchanges"] == exchange_count).then_some(completeness)
    })
}

#[track_caller]
fn wait_until_complete(sidecar: &TestSidecar) {
    let expected =
        json!({"backlog": null, "store_errors": [], "damaged_tables": [], "unclaimed_spools": []});
    wait_until("`/api/totals` to report complete data", || {
        (sidecar.get_json("/api/totals")["completeness"] == expected).then_some(())
    });
    assert!(!sidecar.get_text("/").contains("Incomplete"));
}

fn format_link(sidecar: &TestSidecar) -> String {
    format!("{}/?token={}", sidecar.dashboard, sidecar.token)
}

#[test]
fn a_spool_of_another_store_is_not_adopted_and_is_reported_with_its_command() {
    let provider = start_provider();
    let env = TestEnvironment::new(&provider);
    let mut relay = FaultRelay::start_closed(&env);
    let url = relay.get_url().replace("//", "//ann:old-password@");
    let exchanges =
        create_orphaned_spool(&env, env.build_command(&["serve", "--clickhouse", &url]));

    let notice = env.build_command(&["run", "--", "true"]).expect_success().stderr;
    assert_eq!(env.list_run_ids().len(), 0, "the embedded store adopted the server's spool");
    assert!(notice.contains("Unclaimed spool: 3 exchanges"), "{notice}");
    assert!(notice.contains(&format!("{}/blackreel", relay.get_url())), "{notice}");
    assert!(env.find_files_containing("old-password").is_empty());

    let mut sidecar = env.start_sidecar();
    assert!(sidecar.process.read_stderr().contains("Unclaimed spool"));
    assert!(sidecar.get_text("/status").contains("blackreel adopt"));
    assert!(env.build_command(&["costs"]).expect_success().stdout.contains("Unclaimed spool"));
    send_prompt(&sidecar, "Delete me");
    sidecar.wait_until_stored(1);
    sidecar.process.stop(Signal::TERM);
    // `delete` must not wait for the other store's segments.
    env.build_command(&["delete", "last"]).expect_success();
    // A format-1 process adopts every directory whose name is an id.
    for entry in fs::read_dir(env.get_data_directory().join("spool")).unwrap() {
        assert!(entry.unwrap().file_name().to_str().unwrap().parse::<Id>().is_err());
    }

    relay.open();
    extract_command(&env, &notice, "--clickhouse").expect_success();
    assert_stored_once(&env, &exchanges);
    assert_eq!(env.build_command(&["costs", "--json"]).expect_success().stderr, "");
}

#[test]
fn spool_ownership_ignores_credentials_and_can_be_reassigned() {
    let provider = start_provider();
    let env = TestEnvironment::new(&provider);
    let server = ClickHouseServer::start(&env);
    let rejected_url = server.get_url().replace(URL_CREDENTIALS, "nobody:wrong");
    let serve = || env.build_command(&["serve", "--clickhouse", &rejected_url]);
    let count_runs =
        |url: &str| env.run_json_command(&["runs", "--clickhouse", url]).expect_array().len();
    create_orphaned_spool(&env, serve());
    let other_database = format!("{}/blackreel_other", server.get_url());
    env.build_command(&["run", "--clickhouse", &other_database, "--", "true"]).expect_success();
    assert_eq!(count_runs(&other_database), 0);
    env.build_command(&["run", "--clickhouse", &server.get_url(), "--", "true"]).expect_success();
    assert_eq!(count_runs(&server.get_url()), 3);

    let exchanges = create_orphaned_spool(&env, serve());
    drop(server);
    let notice = env.build_command(&["runs"]).expect_success().stdout;
    extract_command(&env, &notice, "--from").expect_success();
    assert_stored_once(&env, &exchanges);
    let error = extract_command(&env, &notice, "--from").expect_failure();
    assert!(error.contains("no unclaimed spool"), "{error}");
}

#[test]
fn reassignment_discards_a_journal_whose_blobs_are_in_the_old_store() {
    let provider = start_provider();
    let (env, old_server) = (TestEnvironment::new(&provider), TestEnvironment::new(&provider));
    let relay = FaultRelay::start(&old_server);
    let mut sidecar = relay.start_sidecar(&env);
    let chat = crate::support::chat::ChatRun { sidecar: &sidecar, name: "run" };
    let request = MockDialect::Chat.build_request_body("Hello", false);
    chat.send_request(&request);
    sidecar.wait_until_stored(1);
    relay.inject_insert_fault("exchange_summaries", InjectedFault::ResponseWithheld);
    chat.send_request(&request);
    relay.wait_for_fault();
    sidecar.process.stop(Signal::KILL);

    env.build_command(&["adopt", "--from", relay.get_url()]).expect_success();
    assert_eq!(list_verified_exchanges(&env).len(), 1);
    env.build_command(&["verify"]).expect_success();
}

#[test]
fn quarantined_segment_stays_assigned_to_its_store() {
    let provider = start_provider();
    let env = TestEnvironment::new(&provider);
    let relay = FaultRelay::start(&env);
    assert!(env.list_run_ids().is_empty());
    relay.execute_sql("ALTER TABLE exchange_summaries ADD CONSTRAINT reject_all CHECK status = 0");
    let mut sidecar = relay.start_sidecar(&env);
    let exchanges = send_prompts(&sidecar, 1);
    sidecar.process.stop(Signal::TERM);
    relay.execute_sql("ALTER TABLE exchange_summaries DROP CONSTRAINT reject_all");
    let restore_script = r#"cd "$BLACKREEL_DATA_DIR/spool" && mv aside/* ."#;
    env.build_program_command("sh").args(["-c", restore_script]).expect_success();

    let notice = env.build_command(&["run", "--", "true"]).expect_success().stderr;
    assert_eq!(env.list_run_ids().len(), 0, "the embedded store adopted the server's segment");
    extract_command(&env, &notice, "--clickhouse").expect_success();
    assert_stored_once(&env, &exchanges);
}

#[test]
fn embedded_spool_is_not_adopted_by_a_server_and_moves_with_its_data_directory() {
    let provider = start_provider();
    let (env, moved_env) = (
        TestEnvironment::without_data_directory(&provider),
        TestEnvironment::without_data_directory(&provider),
    );
    let blocking_file = env.get_data_directory().join("engine/data");
    fs::create_dir_all(blocking_file.parent().unwrap()).unwrap();
    fs::write(&blocking_file, "keeps the engine from starting").unwrap();
    let exchanges = create_orphaned_spool(&env, env.build_command(&["serve"]));
    fs::create_dir(moved_env.get_data_directory()).unwrap();
    fs::rename(
        env.get_data_directory().join("spool"),
        moved_env.get_data_directory().join("spool"),
    )
    .unwrap();

    let relay = FaultRelay::start(&moved_env);
    let notice = relay
        .configure_command(moved_env.build_command(&["run", "--", "true"]))
        .expect_success()
        .stderr;
    assert_eq!(moved_env.list_run_ids().len(), 0, "the server adopted the embedded store's spool");
    let report = moved_env.build_command(&["runs"]).expect_success().stdout;
    assert!(report.contains("No process is storing 3 of these exchanges"), "{report}");
    // The run may be in the backlog.
    assert!(
        moved_env
            .build_command(&["show", "last"])
            .expect_failure()
            .contains("a backlog of 3 exchanges")
    );
    relay.configure_command(extract_command(&moved_env, &notice, "--clickhouse")).expect_success();
    assert_stored_once(&moved_env, &exchanges);
}

#[test]
fn removed_spool_is_recreated_with_its_lock_and_journal() {
    let provider = start_provider();
    let env = TestEnvironment::new(&provider);
    let relay = FaultRelay::start(&env);
    let mut sidecar = relay.start_sidecar(&env);
    let mut exchanges = send_prompts(&sidecar, 1);
    sidecar.wait_until_stored(1);
    wait_until_drained(&env);
    remove_spool(&env);
    exchanges.extend(send_prompts(&sidecar, 3));
    sidecar.wait_until_stored(4);
    wait_until_drained(&env);

    relay.inject_insert_fault("exchange_summaries", InjectedFault::ResponseWithheld);
    exchanges.extend(send_prompts(&sidecar, 1));
    relay.wait_for_fault();
    let directory = list_segments(&env)[0].parent().unwrap().to_owned();
    assert!(fs::File::open(&directory).unwrap().try_lock().is_err());
    let is_journal = |entry: fs::DirEntry| entry.file_name().to_str().unwrap().starts_with("batch");
    assert!(fs::read_dir(&directory).unwrap().flatten().any(is_journal));
    sidecar.process.stop(Signal::KILL);
    relay.configure_command(env.build_command(&["run", "--", "true"])).expect_success();
    assert_stored_once(&env, &exchanges);
}

#[test]
fn each_exchange_of_a_removed_segment_is_stored_or_counted_as_lost() {
    for is_restarted in [false, true] {
        let provider = start_provider();
        let env = TestEnvironment::new(&provider);
        let relay = FaultRelay::start(&env);
        let mut sidecar = relay.start_sidecar(&env);
        relay.set_fault_rule(|url| {
            if url.contains("INSERT") { InjectedFault::RequestDropped } else { InjectedFault::None }
        });
        // The collector has this exchange in memory when the spool is removed.
        let in_progress = send_prompt(&sidecar, "First");
        relay.wait_for_fault();
        send_prompts(&sidecar, 4);
        send_prompt(&sidecar, "Last before the removal");
        wait_until_spooled(&env, "Last before the removal");
        remove_spool(&env);
        let mut expected = send_prompts(&sidecar, 2);
        wait_until("5 exchanges to be counted as dropped", || {
            let dropped_count = sidecar.get_json("/api/status")["dropped"].as_u64().unwrap();
            assert!(
                dropped_count <= 5,
                "expected at most 5 dropped exchanges, got {dropped_count}"
            );
            (dropped_count == 5).then_some(())
        });

        if is_restarted {
            sidecar.process.stop(Signal::TERM);
            sidecar = relay.start_sidecar(&env);
        } else {
            expected.push(in_progress);
        }
        relay.clear_faults();
        wait_until("the totals to account for 8 exchanges", || {
            let totals = sidecar.get_json("/api/totals");
            let counts = json!([totals["exchanges"], totals["dropped_exchanges"]]);
            (counts == json!([expected.len(), 8 - expected.len()])).then_some(())
        });
        assert_stored_once(&env, &expected);
    }
}

#[test]
fn a_removed_segment_of_an_adopted_directory_is_counted_as_lost() {
    let provider = start_provider();
    let env = TestEnvironment::new(&provider);
    let mut relay = FaultRelay::start_closed(&env);
    create_orphaned_spool(&env, relay.configure_command(env.build_command(&["serve"])));
    let sidecar = relay.start_sidecar(&env);
    // Only adoption accesses the store, so a store error shows that adoption has started.
    wait_for_store_error(&sidecar);
    remove_spool(&env);

    relay.open();
    wait_for_store_recovery(&sidecar);
    wait_until("the totals to account for 3 exchanges", || {
        let totals = sidecar.get_json("/api/totals");
        // The first segment was open when it was removed.
        (totals["exchanges"] == 1 && totals["dropped_exchanges"] == 2).then_some(())
    });
}

fn wait_for_store_recovery(sidecar: &TestSidecar) {
    wait_until("the store error to be cleared", || {
        sidecar.get_json("/api/status")["store_error"].is_null().then_some(())
    });
}

#[test]
fn every_report_and_page_shows_a_backlog_and_a_store_error() {
    let provider = start_provider();
    let (env, other_machine) = (TestEnvironment::new(&provider), TestEnvironment::new(&provider));
    let relay = FaultRelay::start(&env);
    let sidecar = relay.start_sidecar(&env);
    send_prompts(&sidecar, 1);
    sidecar.wait_until_stored(1);
    assert!(!sidecar.get_text("/").contains("backlog"));

    relay.set_fault_rule(|url| match url.contains("INSERT") && url.contains("pieces") {
        true => InjectedFault::RequestDropped,
        false => InjectedFault::None,
    });
    let (exchange_count, expected) = select_test_size(
        (100, "backlog of 100 exchanges"),
        (24_000, "backlog of 24,000 exchanges"),
    );
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| send_prompts(&sidecar, exchange_count / 4));
        }
    });
    // An outcome override does not count as an exchange.
    sidecar
        .post("/outcome")
        .json(&json!({"run": "none", "outcome": "failed"}))
        .send()
        .expect_success();
    let store_error = wait_for_store_error(&sidecar);
    wait_until("the backlog notice on `/runs`", || {
        sidecar.get_text("/runs").contains(expected).then_some(())
    });
    let completeness = wait_for_backlog(&sidecar, exchange_count);
    assert_eq!(completeness["store_errors"], json!([store_error]));
    assert_eq!(completeness["backlog"]["orphaned_exchanges"], 0);
    assert_eq!(sidecar.get_json("/api/totals")["completeness"]["backlog"], completeness["backlog"]);
    assert_pages_contain(&sidecar, expected);
    assert_pages_contain(&sidecar, "store error");
    assert_reports_contain(&env, &["--clickhouse", relay.get_url()], expected);
    assert_reports_contain(&other_machine, &["--server", &format_link(&sidecar)], expected);
    let costs = relay.configure_command(env.build_command(&["costs"])).expect_success().stdout;
    assert!(costs.contains(&store_error), "{costs}");

    let dashboard = relay.start_sidecar(&other_machine);
    assert_eq!(wait_for_backlog(&dashboard, exchange_count)["store_errors"], json!([store_error]));
    assert_pages_contain(&dashboard, expected);

    relay.clear_faults();
    while let remaining_count @ 1.. = list_segments(&env).len() {
        wait_until("a segment to be stored", || {
            (list_segments(&env).len() < remaining_count).then_some(())
        });
    }
    sidecar.wait_until_stored(exchange_count + 1);
    wait_until_complete(&sidecar);
    wait_until_complete(&dashboard);
    let entries = "SELECT key FROM store_state FINAL WHERE key LIKE 'backlog%' AND value != ''";
    wait_until("the backlog entry to be removed from `store_state`", || {
        env.run_json_command(&["sql", entries]).expect_array().is_empty().then_some(())
    });
}

#[test]
fn a_published_backlog_expires() {
    let provider = start_provider();
    let env = TestEnvironment::new(&provider);
    let relay = FaultRelay::start(&env);
    assert!(env.list_run_ids().is_empty());
    for (name, age_seconds) in [("expired", 3600), ("current", -3600)] {
        let value = json!({name: {"backlog": null, "store_error": format!("{name} error")}});
        relay.execute_sql(&format!(
            "INSERT INTO store_state (key, value, updated_at)
            SELECT 'backlog-1:{name}', '{value}', now64(6) - toIntervalSecond({age_seconds})"
        ));
    }
    let report = relay.configure_command(env.build_command(&["runs"])).expect_success().stdout;
    assert!(report.contains("current error") && !report.contains("expired"), "{report}");
}

#[test]
fn every_report_and_page_shows_corrupt_tables() {
    let provider = start_provider();
    let env = TestEnvironment::new(&provider);
    let relay = FaultRelay::start(&env);
    let sidecar = env.start_sidecar();
    send_prompts(&sidecar, 1);
    sidecar.wait_until_stored(1);
    relay.execute_sql("INSERT INTO store_state (key, value) VALUES ('damaged:words', 'a test')");

    wait_until("`/api/status` to report table `words` as corrupt", || {
        let status = sidecar.get_json("/api/status");
        (status["completeness"]["damaged_tables"] == json!(["words"])).then_some(())
    });
    assert_pages_contain(&sidecar, "<code>blackreel reindex</code>");
    assert_reports_contain(&env, &[], "corrupt tables: words");
    let body = MockDialect::Anthropic.build_request_body("Hello", true).to_string();
    let run = env
        .build_command(&["run", "--", "python3", "-c", shared_data_directory::AGENT_SCRIPT, &body])
        .expect_success();
    assert!(run.stderr.contains("corrupt tables: words"), "{run:?}");
}

#[test]
fn a_remote_report_uses_the_time_zone_of_the_client() {
    let provider = start_provider();
    let env = TestEnvironment::new(&provider);
    let sidecar = TestSidecar::start(env.build_command(&["serve"]).env("TZ", "Etc/GMT+12"));
    send_prompts(&sidecar, 1);
    sidecar.wait_until_stored(1);
    // These zones are 26 hours ahead of the server's, so their dates always differ.
    let unnamed_file = env.resolve_path("localtime");
    fs::copy("/usr/share/zoneinfo/Etc/GMT-14", &unnamed_file).unwrap();
    for zone in ["Etc/GMT-14", "<+14>-14", unnamed_file.to_str().unwrap()] {
        let get_day = |flags: &[&str]| {
            let costs = env.build_command(&["costs", "--by", "day", "--json"]).args(flags);
            costs.env("TZ", zone).expect_success().parse_json()[0]["key"].expect_str().to_owned()
        };
        assert_eq!(get_day(&["--server", &format_link(&sidecar)]), get_day(&[]), "{zone}");
    }
}
