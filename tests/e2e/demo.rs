//! Tests of the `blackreel demo` command.

use std::net::TcpListener;

use serde_json::Value;

use crate::support::bill::to_nanodollars;
use crate::support::process::TestProcess;
use crate::support::test_environment::BLACKREEL;
use crate::support::{ExpectJson, MockProvider, TestEnvironment};

/// Runs `command` in a shell with the flags that the demo prints.
fn run_suggested_command(env: &TestEnvironment, demo: &mut TestProcess, command: &str) -> Value {
    let flags = demo.wait_for_line("blackreel runs ");
    let line = format!("\"$0\" {command} {flags} --json");
    env.build_program_command("sh").args(["-c", &line, BLACKREEL]).expect_success().parse_json()
}

#[test]
fn demo_populates_separate_directory_once_and_serves_until_stopped() {
    let provider = MockProvider::start_unscripted();
    let env = TestEnvironment::without_data_directory(&provider);
    let occupied = TcpListener::bind("127.0.0.1:0").unwrap();
    let occupied = occupied.local_addr().unwrap().to_string();
    let start_demo = || {
        let command = env.build_command(&["demo", "--listen", &occupied, "--ui-listen", &occupied]);
        let command = command.args(["--clickhouse", &format!("http://{occupied}")]);
        let mut demo = command.without_env("ANTHROPIC_API_KEY").spawn();
        assert!(demo.wait_for_line("Dashboard: ").contains("/?token="));
        demo
    };

    let mut demo = start_demo();
    let runs = run_suggested_command(&env, &mut demo, "runs");
    assert_eq!(runs.expect_array().len(), 12);
    assert!(runs.expect_array().iter().all(|run| run["origin"] == "demo"), "{runs:#}");
    assert_eq!(runs.expect_array().iter().filter(|run| run["outcome"] == "failed").count(), 1);
    let bill = run_suggested_command(&env, &mut demo, "costs");
    assert_eq!(bill[0]["key"], "order_history", "{bill:#}");
    let search = bill.expect_array().iter().find(|row| row["key"] == "search_help").unwrap();
    assert_eq!(to_nanodollars(&search["usd"]["fees"]) % 4_000_000, 0);
    assert!(to_nanodollars(&search["usd"]["fees"]) > 0);
    assert_eq!(
        run_suggested_command(&env, &mut demo, "costs --by tag:customer").expect_array().len(),
        4
    );
    let findings = run_suggested_command(&env, &mut demo, "findings");
    for (kind, cause) in [
        ("missing_tool_result", "search_help"),
        ("invalid_arguments", "issue_refund"),
        ("tool_loop", "track_parcel"),
        ("stream_failed", "claude-sonnet-4-5"),
        ("cache_miss", "system prompt"),
        ("cache_unused", "whole prompt"),
        ("oversized_result", "order_history"),
        ("unused_tool", "build_sales_report"),
        ("weak_definition", "issue_refund"),
    ] {
        let is_match = |group: &Value| group["kind"] == kind && group["cause"] == cause;
        assert!(
            findings.expect_array().iter().any(is_match),
            "no finding of kind {kind} with cause {cause}: {findings:#}"
        );
    }
    assert!(demo.interrupt_process_group().status.success());

    assert_eq!(run_suggested_command(&env, &mut start_demo(), "runs"), runs);
    assert_eq!(env.list_run_ids(), [""; 0]);
}
