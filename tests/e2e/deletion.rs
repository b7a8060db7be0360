//! Tests of the `delete` and `verify` commands.

use blackreel_store::engine::Engine;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::agent::generate_shop_reply;
use crate::support::chat::{ChatRun, generate_echo_reply};
use crate::support::http::block_on;
use crate::support::test_environment::{BLACKREEL, ENGINE_LIBRARY};
use crate::support::{
    ExpectJson, MockDialect, MockProvider, RawResponse, TestAgent, TestEnvironment, TestSidecar,
    wait_until,
};
use crate::tools_mcp::build_agent_with_shim;

const CONTENT_MARKER: &str = "Quokka7Zx";
const RUN_NAME: &str = "wombat4Jv";

/// Executes `sql` directly on the store, bypassing Blackreel.
pub fn execute_sql(env: &TestEnvironment, sql: &str) {
    let engine = Engine::new(&env.get_data_directory(), Some(ENGINE_LIBRARY.clone()));
    let engine = engine.with_program(BLACKREEL.into());
    let client = block_on(engine.get_client()).unwrap().with_database("blackreel");
    block_on(client.query(sql).with_setting("mutations_sync", "2").execute()).unwrap();
}

fn query_reports(env: &TestEnvironment) -> [Value; 4] {
    let query_costs = |by| env.run_json_command(&["costs", "--by", by]);
    [
        query_costs("tool"),
        query_costs("tag:customer"),
        env.run_json_command(&["runs"]),
        env.run_json_command(&["findings"]),
    ]
}

#[test]
fn deleting_run_removes_all_its_data_and_restores_previous_reports() {
    let provider = MockProvider::start(generate_echo_reply);
    let env = TestEnvironment::new(&provider);
    let sidecar = env.start_sidecar();
    ChatRun { sidecar: &sidecar, name: "other" }.send_turn("Hello", "found");
    sidecar.wait_until_stored(2);
    let before = query_reports(&env);

    let chat = ChatRun { sidecar: &sidecar, name: RUN_NAME };
    chat.mark_failed(CONTENT_MARKER);
    provider.enqueue_response(RawResponse::from_json(200, &json!({"input_tokens": 3})));
    let token_count_request = chat.build_post_request("/anthropic/v1/messages/count_tokens");
    token_count_request
        .json(&MockDialect::Anthropic.build_request_body(CONTENT_MARKER, false))
        .send()
        .expect_success();
    sidecar.wait_until_stored(3);
    chat.send_turn(CONTENT_MARKER, &format!("fail {CONTENT_MARKER}"));
    sidecar.wait_until_stored(5);
    wait_until("the outcome override to be stored", || {
        (env.run_json_command(&["runs"])[0]["reason"] == CONTENT_MARKER).then_some(())
    });
    // Matches the data parts of tables that are partitioned by day.
    let is_body_file = |file: &std::path::PathBuf| {
        let part = file.parent().unwrap().file_name().unwrap().to_string_lossy();
        part.find('_') == Some("20270104".len())
    };
    let bodies: Vec<_> = env.list_files().into_iter().filter(is_body_file).collect();
    assert!(!bodies.is_empty() && env.dump_rows().contains(CONTENT_MARKER));

    let dry_run_output =
        env.build_command(&["delete", RUN_NAME, "--dry-run"]).expect_success().stdout;
    assert!(dry_run_output.starts_with("Would delete the 3 exchanges of run"), "{dry_run_output}");
    assert_eq!(env.list_run_ids().len(), 2);
    env.build_command(&["delete", RUN_NAME]).expect_success();

    assert!(
        bodies.iter().all(|file| !file.exists()),
        "data part files with compressed bodies still exist after `delete`"
    );
    env.assert_not_stored(&[CONTENT_MARKER, RUN_NAME]);
    assert_eq!(query_reports(&env), before);
    assert!(env.build_command(&["verify"]).expect_success().stdout.contains("All 2 recordings"));
    assert!(
        env.build_command(&["delete", RUN_NAME])
            .expect_failure()
            .contains("no run has the id or name")
    );
    env.build_command(&["reindex"]).expect_success();
    assert_eq!(query_reports(&env), before);
}

#[test]
fn conversation_continued_after_deletion_becomes_new_complete_run() {
    let provider = MockProvider::start(generate_echo_reply);
    let env = TestEnvironment::new(&provider);
    let sidecar = env.start_sidecar();
    let chat = ChatRun { sidecar: &sidecar, name: RUN_NAME };
    let request = chat.send_turn(CONTENT_MARKER, "found");
    sidecar.wait_until_stored(2);
    let deleted_run_ids = env.list_run_ids();
    // This exchange is still in the spool when `delete` runs.
    chat.send_request(&request);
    assert!(
        env.build_command(&["delete", "last"]).expect_success().stdout.contains("the 3 exchanges")
    );

    chat.send_request(&request);
    sidecar.wait_until_stored(4);
    assert_eq!(env.get_single_run()["exchanges"].expect_array().len(), 1);
    assert_ne!(env.list_run_ids(), deleted_run_ids);
    env.build_command(&["verify"]).expect_success();
}

#[test]
fn delete_by_tag_purges_spool_of_terminated_sidecar() {
    let (provider, unavailable_clickhouse) =
        (MockProvider::start(generate_echo_reply), MockProvider::start_unscripted());
    let env = TestEnvironment::new(&provider);
    let mut sidecar = TestSidecar::start(env.build_command(&[
        "serve",
        "--clickhouse",
        unavailable_clickhouse.url(),
    ]));
    ChatRun { sidecar: &sidecar, name: RUN_NAME }.send_turn(CONTENT_MARKER, "found");
    let embeddings = sidecar.post("/openai/v1/embeddings").json(&json!({"input": CONTENT_MARKER}));
    embeddings.header("x-blackreel-tags", &format!("customer={RUN_NAME}")).send().read_body();
    ChatRun { sidecar: &sidecar, name: "other" }.send_turn("Hello", "the last result");
    wait_until("the last exchange to be spooled", || {
        env.find_files_containing("the last result").pop()
    });
    sidecar.process.stop(Signal::KILL);
    env.reassign_spool_to_embedded();

    let injection_tag = "customer=' OR 1 --";
    assert!(
        env.build_command(&["delete", "--tag", injection_tag])
            .expect_failure()
            .contains("no exchanges")
    );
    assert!(
        env.build_command(&["delete", "--tag", "team="]).expect_failure().contains("no exchanges")
    );
    env.build_command(&["delete", "--tag", &format!("customer={RUN_NAME}")]).expect_success();

    env.assert_not_stored(&[CONTENT_MARKER, RUN_NAME]);
    assert_eq!(env.get_single_run()["name"], "other");
}

#[test]
fn delete_purges_only_matching_entries_from_quarantined_segment() {
    let (provider, unavailable_clickhouse) =
        (MockProvider::start(generate_echo_reply), MockProvider::start_unscripted());
    let tag = format!("--tag=customer={RUN_NAME}");
    for selector in [RUN_NAME, &tag] {
        let env = TestEnvironment::new(&provider);
        assert!(env.list_run_ids().is_empty());
        execute_sql(
            &env,
            "ALTER TABLE exchange_summaries ADD CONSTRAINT picky CHECK status != 400",
        );
        let mut sidecar = TestSidecar::start(env.build_command(&[
            "serve",
            "--clickhouse",
            unavailable_clickhouse.url(),
        ]));
        let chat = ChatRun { sidecar: &sidecar, name: RUN_NAME };
        chat.send_turn(CONTENT_MARKER, "fail");
        chat.mark_failed(CONTENT_MARKER);
        ChatRun { sidecar: &sidecar, name: "other" }.send_turn("Hello", "fail at last");
        wait_until("the last exchange to be spooled", || {
            env.find_files_containing("fail at last").pop()
        });
        sidecar.process.stop(Signal::KILL);
        env.reassign_spool_to_embedded();

        assert!(
            env.build_command(&["delete", selector])
                .expect_success()
                .stdout
                .contains("spool/aside")
        );
        env.assert_not_stored(&[CONTENT_MARKER, RUN_NAME]);

        execute_sql(&env, "ALTER TABLE exchange_summaries DROP CONSTRAINT picky");
        let restore_script = r#"cd "$BLACKREEL_DATA_DIR/spool" && mv aside/* ."#;
        env.build_program_command("sh").args(["-c", restore_script]).expect_success();
        env.build_command(&["run", "--", "true"]).expect_success();
        assert_eq!(env.get_single_run()["exchanges"].expect_array().len(), 2);
    }
}

#[test]
fn mcp_handshake_is_deleted_with_last_run_of_its_launch() {
    let provider = MockProvider::start(generate_shop_reply);
    let (env, agent) = (TestEnvironment::new(&provider), build_agent_with_shim("chat", "legacy"));
    let command = env.build_command(&["run", "--", "sh", "-c", r#""$@" >first && "$@""#, "sh"]);
    command.args(agent.build_argv()).expect_success();
    let [second, first] = &env.list_run_ids()[..] else {
        panic!("expected exactly two runs in the store")
    };

    env.build_command(&["delete", second]).expect_success();
    let recorded = std::fs::read_to_string(env.resolve_path("first")).unwrap();
    assert_eq!(env.build_replay_command(first, &agent).expect_success().stdout, recorded);

    let count_handshakes = || {
        let count_query =
            "SELECT toUInt32(count()) AS n FROM exchange_summaries WHERE method = 'initialize'";
        env.run_json_command(&["sql", count_query])[0]["n"].as_u64().unwrap()
    };
    let before = count_handshakes();
    env.build_command(&["delete", first]).expect_success();
    assert!(count_handshakes() < before);
}

#[test]
fn interrupted_deletion_is_completed_without_deleting_another_run() {
    let provider = MockProvider::start(generate_echo_reply);
    let env = TestEnvironment::new(&provider);
    let sidecar = env.start_sidecar();
    ChatRun { sidecar: &sidecar, name: "other" }.send_turn("Hello", "found");
    ChatRun { sidecar: &sidecar, name: RUN_NAME }.send_turn(CONTENT_MARKER, "found");
    sidecar.wait_until_stored(4);
    let insert_pending = "INSERT INTO doomed SELECT id, run, scope FROM exchange_summaries WHERE run_name != 'other'";
    execute_sql(&env, insert_pending);

    assert!(
        env.build_command(&["delete", "last"]).expect_failure().contains("interrupted deletion")
    );
    env.assert_not_stored(&[CONTENT_MARKER, RUN_NAME]);
    assert_eq!(env.get_single_run()["name"], "other");
}

#[test]
fn verify_reports_each_exchange_with_altered_or_missing_body() {
    let provider = MockProvider::start(generate_shop_reply);
    let env = TestEnvironment::new(&provider);
    env.build_run_command(&TestAgent::from_dialect(MockDialect::Anthropic)).expect_success();
    let run = env.get_single_run();
    let ids: Vec<&str> =
        run["exchanges"].expect_array().iter().map(|each| each["id"].expect_str()).collect();
    let run_verify = || {
        let report = env.build_command(&["verify"]).run_to_completion();
        let reported = ids.iter().map(|id| report.stdout.contains(&format!("Exchange {id}")));
        (report.status.success(), reported.collect::<Vec<_>>())
    };
    assert_eq!(run_verify(), (true, vec![false; 3]));

    let alter = "ALTER TABLE pieces UPDATE bytes = replaceOne(bytes, 'Depot 7', 'Depot 8') WHERE 1";
    execute_sql(&env, alter);
    assert_eq!(run_verify(), (false, vec![false, false, true]));
    execute_sql(&env, "ALTER TABLE recordings DELETE WHERE id = scope");
    assert_eq!(run_verify(), (false, vec![true, false, true]));

    env.build_command(&["delete", "last"]).expect_success();
    assert_eq!(run_verify(), (true, vec![false; 3]));
    assert_eq!(env.list_nonempty_tables(), ["deletions", "migrations"]);
}
