//! Interrupted and concurrent migrations, and data from a newer version.

use std::thread;

use rustix::process::Signal;

use super::relay::{FaultRelay, InjectedFault};
use super::*;

const SCHEMA_QUERY: &str = "SELECT name, create_table_query FROM system.tables
    WHERE database = currentDatabase() ORDER BY name";

#[test]
fn repeatedly_interrupted_migration_is_completed_by_concurrent_starts() {
    let provider = start_provider();
    let env = TestEnvironment::without_data_directory(&provider);
    let relay = FaultRelay::start(&env);
    for statement_limit in (1..16).step_by(select_test_size(4, 1)) {
        let mut statements = 0..statement_limit;
        relay.set_fault_rule(move |_| {
            statements.next().map_or(InjectedFault::ResponseWithheld, |_| InjectedFault::None)
        });
        let mut report = relay.configure_command(env.build_command(&["runs"])).spawn();
        relay.wait_for_fault();
        report.stop(Signal::KILL);
    }
    drop(relay);
    env.kill_engine();

    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| env.list_run_ids());
        }
    });
    let reference_env = TestEnvironment::without_data_directory(&provider);
    assert_eq!(
        env.run_json_command(&["sql", SCHEMA_QUERY]),
        reference_env.run_json_command(&["sql", SCHEMA_QUERY])
    );
    let sidecar = env.start_sidecar();
    let exchanges = send_prompts(&sidecar, 2);
    sidecar.wait_until_stored(2);
    assert_stored_once(&env, &exchanges);
}

#[test]
fn newer_database_is_rejected_with_its_version_and_not_modified() {
    let provider = start_provider();
    let env = TestEnvironment::without_data_directory(&provider);
    let relay = FaultRelay::start(&env);
    let mut sidecar = env.start_sidecar();
    let exchanges = send_prompts(&sidecar, 2);
    sidecar.process.stop(Signal::TERM);
    let schema = env.run_json_command(&["sql", SCHEMA_QUERY]);
    relay.execute_sql("INSERT INTO migrations VALUES (99)");

    for command in ["serve", "runs", "costs", "reindex"] {
        let error = env.build_command(&[command]).expect_failure();
        assert!(error.contains("format 99, from a newer Blackreel"), "{command}: {error}");
    }
    relay.execute_sql(
        "ALTER TABLE migrations DELETE WHERE version = 99 SETTINGS mutations_sync = 1",
    );
    assert_eq!(env.run_json_command(&["sql", SCHEMA_QUERY]), schema);
    assert_stored_once(&env, &exchanges);
}

#[test]
fn a_sidecar_whose_binary_was_replaced_can_still_restart_its_engine() {
    let provider = start_provider();
    let env = TestEnvironment::without_data_directory(&provider);
    let install =
        || env.build_program_command("install").args([BLACKREEL, "blackreel"]).expect_success();
    install();
    let serve = env.build_command(&["serve"]);
    let sidecar = TestSidecar::start(
        env.build_program_command(env.resolve_path("blackreel")).args(serve.inner.get_args()),
    );
    install();
    env.kill_engine();
    send_prompt(&sidecar, "Hello");
    sidecar.wait_until_stored(1);
}
