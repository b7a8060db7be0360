//! In-process tools: wrapped tools, and a tool that calls a plain HTTP API.

use std::fs;

use serde_json::json;

use crate::support::agent::generate_shop_reply;
use crate::support::provider::MockConversation;
use crate::support::{
    ExpectJson, MockProvider, MockReply, RawResponse, TestAgent, TestEnvironment,
};

fn generate_ledger_reply(conversation: &MockConversation) -> MockReply {
    let book = |reply: MockReply| reply.with_call("book", json!({"entry": "café ☕"}));
    match conversation.count_turn_results() {
        0 => book(book(MockReply::default())).with_call("refund", json!({"order": "B-99"})),
        3 => book(MockReply::default()).with_call("count", json!({})),
        _ => MockReply::from_text("Done."),
    }
}

fn assert_wrapped_tools_run_once(app: &[String]) {
    let provider = MockProvider::start(generate_ledger_reply);
    let env = TestEnvironment::new(&provider);
    let build_command = |args: &[&str]| env.build_command(args).args(["--"]).args(app);
    let count_writes =
        || fs::read_to_string(env.resolve_path("ledger.txt")).unwrap().lines().count();
    let recorded = build_command(&["run"]).expect_success().stdout;
    assert!(recorded.contains("refund raised") && recorded.contains("count '5'"), "{recorded}");

    assert_eq!(build_command(&["replay", "last"]).expect_success().stdout, recorded);
    let extra = build_command(&["replay", "last"]).env("EXTRA", "café ☕").run_to_completion();
    assert_eq!((extra.status.code(), extra.stdout), (Some(3), recorded + "unrecorded: true\n"));
    assert_eq!((count_writes(), provider.count_requests()), (5, 3));

    build_command(&["replay", "last", "--live-from", "2"]).expect_success();
    assert_eq!((count_writes(), provider.count_requests()), (7, 5));
}

#[test]
fn wrapped_python_tools_return_recorded_results_and_errors_in_order() {
    assert_wrapped_tools_run_once(&TestAgent::from_script("wrapped_agent.py").build_argv());
}

#[test]
fn wrapped_typescript_tools_return_recorded_results_and_errors_in_order() {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/packages/node/test-agent.js");
    assert_wrapped_tools_run_once(&["node", script].map(String::from));
}

#[test]
fn plain_api_request_is_linked_to_its_tool_call_and_replayed_with_consent() {
    let (provider, api) =
        (MockProvider::start(generate_shop_reply), MockProvider::start_unscripted());
    api.enqueue_response(RawResponse::from_json(200, &json!({"scans": ["Depot 9"]})));
    let (env, agent) = (TestEnvironment::new(&provider), TestAgent::from_script("api_agent.py"));
    let upstream = format!("--upstream=parcels={}", api.url());
    let recorded = env
        .build_command(&["run", &upstream, "--"])
        .args(agent.build_argv())
        .expect_success()
        .stdout;
    assert!(recorded.contains("Depot 9"));

    let run = env.get_single_run();
    let [_, caller, traffic, _] = run["exchanges"].expect_array() else { panic!("{run:#}") };
    assert_eq!((&traffic["kind"], &traffic["parent"]), (&json!("tool"), &caller["id"]));
    let call = &caller["tool_calls"][0];
    assert_eq!(
        (call["latency_source"].expect_str(), &call["latency_ms"]),
        ("measured", &traffic["duration_ms"])
    );

    assert_eq!(env.build_replay_command("last", &agent).expect_success().stdout, recorded);
    let partial_consent =
        env.build_command(&["replay", "last", "--run-tools=look_up_order,refund", "--"]);
    assert!(
        partial_consent
            .args(agent.build_argv())
            .expect_failure()
            .contains("step 2 calls `track_parcel`")
    );
    assert_eq!(api.count_requests(), 1);
}
