//! Findings in reports: per run, and ranked across runs.

use std::fs;

use serde_json::{Value, json};

use crate::support::bill::to_nanodollars;
use crate::support::provider::MockEntry;
use crate::support::{
    AnthropicConversation, ExpectJson, MockDialect, MockProvider, MockReply, TestAgent,
    TestEnvironment, TestSidecar,
};

/// Starts a provider whose behavior is selected by the first user message.
fn start_faulty_provider() -> MockProvider {
    MockProvider::start(|conversation| {
        let MockEntry::User(task) = &conversation.entries[0] else {
            panic!("expected the first conversation entry to be a user message")
        };
        let call = |tool, arguments| MockReply::default().with_call(tool, arguments);
        match (task.as_str(), conversation.count_turn_results()) {
            ("Loop.", 0..5) | ("Look.", 0) => call("look_up", json!({})),
            ("Fumble.", 0) => call("refund", json!({"cents": "=1+1\u{1b}[2J"})),
            _ => MockReply::from_text("Done."),
        }
    })
}

/// Runs a conversation, and returns its exchange ids.
fn run_conversation(sidecar: &TestSidecar, task: &str, customer: &str) -> Vec<String> {
    let mut conversation =
        AnthropicConversation::new(&format!("{}/anthropic", sidecar.proxy), task);
    let schema = json!({"type": "object", "properties": {"cents": {"type": "integer"}}});
    let tool = |name| json!({"name": name, "description": "Does it.", "input_schema": schema});
    conversation.request["tools"] = json!(["look_up", "refund", "report"].map(tool));
    conversation.tags = format!("customer={customer}");
    conversation.run_tool_loop("Busy.");
    conversation.exchange_ids
}

fn list_causes(env: &TestEnvironment, filter: &[&str]) -> Vec<String> {
    let groups = env.run_json_command(&[&["findings"], filter].concat());
    groups
        .expect_array()
        .iter()
        .map(|it| format!("{} {}", it["kind"].expect_str(), it["cause"].expect_str()))
        .collect()
}

#[test]
fn causes_are_ranked_across_runs_and_cross_run_findings_require_multiple_runs() {
    let provider = start_faulty_provider();
    let env = TestEnvironment::new(&provider);
    let sidecar = env.start_sidecar();
    let loop_exchanges = run_conversation(&sidecar, "Loop.", "acme");
    let invalid_exchanges = run_conversation(&sidecar, "Fumble.", "bolt");
    sidecar.wait_until_stored(8);
    let failures = ["tool_loop look_up", "invalid_arguments refund"];
    assert_eq!(list_causes(&env, &[]), failures);
    let run = env.run_json_command(&["show", &invalid_exchanges[0]]);
    assert_eq!(
        (run["findings"].expect_array().len(), &run["finding_kinds"]),
        (1, &json!(["invalid_arguments"]))
    );

    let run = env.run_json_command(&["show", &loop_exchanges[0]]);
    let [finding] = run["findings"].expect_array() else { panic!("{run:#}") };
    assert_eq!(
        (finding["exchange"].expect_str(), &finding["step"], &finding["count"]),
        (&*loop_exchanges[3], &json!(4), &json!(3))
    );
    let wasted_cost: i64 =
        run["exchanges"].expect_array()[3..].iter().map(|it| to_nanodollars(&it["cost_usd"])).sum();
    assert_eq!(to_nanodollars(&finding["lost_usd"]), wasted_cost);
    assert_eq!(to_nanodollars(&env.run_json_command(&["findings"])[0]["lost_usd"]), wasted_cost);
    let show_output = env.build_command(&["show", &loop_exchanges[0]]).expect_success().stdout;
    assert!(
        show_output.contains("tool_loop at step 4") && show_output.contains("Fix: "),
        "{show_output}"
    );

    let repeated_exchanges = run_conversation(&sidecar, "Fumble.", "bolt");
    sidecar.wait_until_stored(10);
    let all_causes = [&failures[..], &["weak_definition refund", "unused_tool report"]].concat();
    assert_eq!(list_causes(&env, &[]), all_causes);
    // These queries read exchange rows, alone or combined with the rollups.
    assert_eq!(list_causes(&env, &["--since", "20m"]), all_causes);
    assert_eq!(list_causes(&env, &["--since", "7d", "--until", "0s"]), all_causes);
    for (filter, expected) in [
        (&["--limit", "1"][..], &all_causes[..1]),
        (&["--tag", "customer=acme"], &all_causes[..1]),
        (&["--run", &loop_exchanges[0]], &all_causes[..1]),
        (&["--tool", "refund"], &all_causes[1..3]),
        (&["--kind", "unused_tool"], &all_causes[3..]),
        (&["--app", "other"], &[]),
        (&["--until", "2h"], &[]),
    ] {
        assert_eq!(list_causes(&env, filter), expected, "{filter:?}");
    }
    assert!(
        env.build_command(&["findings", "--kind", "loop"]).expect_failure().contains("tool_loop")
    );
    assert_eq!(
        env.run_json_command(&["runs", "--finding", "invalid_arguments"]).expect_array().len(),
        2
    );

    let groups = env.run_json_command(&["findings"]);
    let example = &groups[1]["example"];
    assert_eq!(
        (&groups[1]["count"], example["run"].expect_str(), &example["step"]),
        (&json!(2), &*repeated_exchanges[0], &json!(1))
    );
    let report = &env.run_json_command(&["costs", "--tool", "report"])[0];
    assert_eq!((&groups[3]["lost_usd"], &groups[3]["count"]), (&report["cost_usd"], &json!(10)));
    assert_eq!(sidecar.get_json("/api/findings"), groups);
    let link = format!("{}/?token={}", sidecar.dashboard, sidecar.token);
    assert_eq!(env.run_json_command(&["findings", "--server", &link]), groups);
    let csv = env.build_command(&["findings", "--csv"]).expect_success().stdout;
    let rows: Vec<_> =
        csv::Reader::from_reader(csv.as_bytes()).records().map(Result::unwrap).collect();
    assert_eq!(
        (rows.len(), &rows[1][0], &rows[1][5]),
        (4, "invalid_arguments", &*repeated_exchanges[0])
    );
}

#[test]
fn reindex_reprices_findings_without_double_counting() {
    let provider = start_faulty_provider();
    let env = TestEnvironment::new(&provider);
    let sidecar = env.start_sidecar();
    let loop_exchanges = run_conversation(&sidecar, "Loop.", "acme");
    sidecar.wait_until_stored(6);
    assert!(env.build_command(&["reindex"]).expect_success().stdout.contains("0 changed"));

    fs::write(
        env.resolve_path("blackreel.toml"),
        "prices.models.'claude*' = { input = 100, output = 100 }",
    )
    .unwrap();
    env.build_command(&["reindex"]).expect_success();
    let (groups, run) =
        (env.run_json_command(&["findings"]), env.run_json_command(&["show", &loop_exchanges[0]]));
    let [group] = groups.expect_array() else { panic!("{groups:#}") };
    let tokens = |step: &Value| {
        ["input_tokens", "output_tokens"].map(|side| step["usage"][side].as_i64().unwrap())
    };
    let tokens: i64 = run["exchanges"].expect_array()[3..].iter().flat_map(tokens).sum();
    assert_eq!(
        (&group["count"], to_nanodollars(&group["lost_usd"])),
        (&json!(3), tokens * 100_000)
    );
    assert_eq!(group["example"]["step"], 6);
}

#[test]
fn run_summary_lists_findings() {
    let provider = MockProvider::start(|conversation| match conversation.count_turn_results() {
        0..3 => MockReply::default().with_call("track_parcel", json!({"parcel": "P-4711"})),
        _ => MockReply::from_text("No news."),
    });
    let env = TestEnvironment::new(&provider);
    let summary = env
        .build_run_command(&TestAgent::from_dialect(MockDialect::Chat).with_streaming())
        .expect_success()
        .stderr;
    for expected_text in
        ["tool_loop, as in step 4", r#"track_parcel({"parcel":"P-4711"})"#, "Fix: "]
    {
        assert!(summary.contains(expected_text), "{summary}");
    }
}
