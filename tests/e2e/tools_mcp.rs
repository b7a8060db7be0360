//! A real MCP server, behind the shim and as an upstream, in both protocol generations.

use std::fs;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::agent::{FINAL_REPLY, generate_shop_reply};
use crate::support::process::TestProcess;
use crate::support::provider::MockConversation;
use crate::support::test_environment::BLACKREEL;
use crate::support::{
    ExpectJson, MockProvider, MockReply, TestAgent, TestEnvironment, TestSidecar,
};

/// Each client mode and the protocol revision that it negotiates.
const PROTOCOL_REVISIONS: [(&str, &str); 2] = [("legacy", "2025-11-25"), ("auto", "2026-07-28")];

fn build_agent(dialect: &str, mode: &str) -> TestAgent {
    TestAgent::from_script("mcp_agent.py").arg(dialect).arg(mode)
}

pub fn build_agent_with_shim(dialect: &str, mode: &str) -> TestAgent {
    let shim = build_agent(dialect, mode).arg(BLACKREEL).arg("mcp").arg("--");
    TestAgent::from_script("shop_mcp.py")
        .build_argv()
        .iter()
        .fold(shim, |agent, argument| agent.arg(argument))
}

/// Starts the MCP server over HTTP. Returns it with the flag that registers it as upstream `shop`.
fn start_http_server(env: &TestEnvironment) -> (TestProcess, String) {
    let mut server =
        env.build_direct_command(&TestAgent::from_script("shop_mcp.py").arg("--http")).spawn();
    let flag = format!("--upstream=shop={}", server.wait_for_line("Listening on "));
    (server, flag)
}

/// Returns the sorted events that the server has logged since the previous call, and clears the
/// log.
fn drain_server_log(env: &TestEnvironment) -> Vec<String> {
    let log = fs::read_to_string(env.resolve_path("server.log")).unwrap_or_default();
    fs::write(env.resolve_path("server.log"), "").unwrap();
    let mut events: Vec<_> = log.lines().map(String::from).collect();
    events.sort();
    events
}

fn assert_calls_are_linked_to_traffic(env: &TestEnvironment, run: &Value) {
    let calls =
        run["exchanges"].expect_array().iter().flat_map(|each| each["tool_calls"].expect_array());
    let actual: Value =
        calls.map(|call| json!([call["name"], call["outcome"], call["latency_source"]])).collect();
    let expected = json!([
        ["look_up_order", "succeeded", "measured"],
        ["refund", "failed", "measured"],
        ["track_parcel", "succeeded", "measured"],
    ]);
    assert_eq!(actual, expected);

    let find_traffic =
        |path: &str| run["exchanges"].expect_array().iter().rfind(|it| it["path"] == path).unwrap();
    let (first_exchange, lookup_exchange) =
        (&run["exchanges"][0], find_traffic("shop: look_up_order"));
    assert_eq!(
        (&lookup_exchange["kind"], &lookup_exchange["parent"]),
        (&json!("tool"), &first_exchange["id"])
    );
    assert_eq!(first_exchange["tool_calls"][0]["latency_ms"], lookup_exchange["duration_ms"]);
    assert!(lookup_exchange["duration_ms"].as_f64().unwrap() >= 300.0);
    assert!(find_traffic("shop: refund")["error"].expect_str().contains("there is no order B-99"));

    let id = run["id"].expect_str();
    let by_tool = env.run_json_command(&["costs", "--run", id]);
    let tools: Value =
        by_tool.expect_array().iter().filter(|row| row["kind"] == "tool").cloned().collect();
    assert_eq!(env.run_json_command(&["costs", "--run", id, "--mcp-server", "shop"]), tools);
    let by_server = env.run_json_command(&["costs", "--run", id, "--by", "server"]);
    assert_eq!(
        by_server.expect_array().iter().find(|row| row["key"] == "shop").unwrap()["calls"],
        3
    );
}

#[test]
fn a_stdio_server_is_recorded_and_then_replayed_without_starting_it_or_consent() {
    for (mode, revision) in PROTOCOL_REVISIONS {
        let provider = MockProvider::start(generate_shop_reply);
        let (env, agent) = (TestEnvironment::new(&provider), build_agent_with_shim("chat", mode));
        let recorded = env.build_run_command(&agent).expect_success().stdout;
        assert!(
            [revision, "searching", FINAL_REPLY].iter().all(|it| recorded.contains(it)),
            "{recorded}"
        );
        assert_eq!(drain_server_log(&env), ["look_up_order", "refund", "start", "track_parcel"]);
        let run = env.get_single_run();
        assert_eq!(run["outcome"], "ok");
        assert_calls_are_linked_to_traffic(&env, &run);
        env.build_command(&["reindex"]).expect_success();
        assert_eq!(env.get_single_run(), run);

        let replay = || {
            env.build_command(&["replay", run["id"].expect_str(), "--"]).args(agent.build_argv())
        };
        assert_eq!(replay().expect_success().stdout, recorded);
        // Additional list requests shift the ids of all later requests.
        assert_eq!(replay().env("LISTS", "9").expect_success().stdout, recorded);
        let changed = replay().env("ORDER", "C-3").run_to_completion();
        let step = run["exchanges"]
            .expect_array()
            .iter()
            .position(|it| it["path"] == "shop: look_up_order");
        let expected_message =
            format!("step {} diverged: the MCP call to `look_up_order` changed", step.unwrap() + 1);
        assert!(
            changed.status.code() == Some(3) && changed.stderr.contains(&expected_message),
            "{changed:?}"
        );
        let changed = replay().env("APPROVER", "Bob").run_to_completion();
        assert!(changed.status.code() == Some(3) && changed.stderr.contains("Bob"), "{changed:?}");
        assert_eq!((drain_server_log(&env).len(), provider.count_requests()), (0, 3));
    }
}

#[test]
fn an_http_server_is_recorded_behind_a_sidecar_and_replayed_without_it() {
    for (mode, revision) in PROTOCOL_REVISIONS {
        let provider = MockProvider::start(generate_shop_reply);
        let (env, agent) =
            (TestEnvironment::new(&provider), build_agent("anthropic", mode).arg("shop"));
        let (server, upstream) = start_http_server(&env);
        let mut sidecar = TestSidecar::start(env.build_command(&["serve", &upstream]));
        let app = env.build_direct_command(&agent).env("BLACKREEL_PROXY", &sidecar.proxy);
        let recorded =
            app.env("ANTHROPIC_BASE_URL", format!("{}/anthropic", sidecar.proxy)).expect_success();
        assert!(recorded.stdout.contains(revision));
        sidecar.process.stop(Signal::TERM);
        drop(server);
        assert_calls_are_linked_to_traffic(&env, &env.get_single_run());

        let replayed =
            env.build_command(&["replay", "last", "--"]).args(agent.build_argv()).expect_success();
        assert_eq!(replayed.stdout, recorded.stdout);
    }
}

#[test]
fn tool_requires_consent_if_its_server_does_not_connect_to_replay() {
    let provider = MockProvider::start(generate_shop_reply);
    let env = TestEnvironment::new(&provider);
    env.build_run_command(&build_agent_with_shim("chat", "auto")).expect_success();
    drain_server_log(&env);

    let replay =
        env.build_command(&["replay", "last", "--"]).args(build_agent("chat", "auto").build_argv());
    let error = replay.args(TestAgent::from_script("shop_mcp.py").build_argv()).expect_failure();
    assert!(error.contains("step 1 calls `look_up_order` and `refund`"), "{error}");
    assert!(error.contains("set its BLACKREEL_REPLAY_URL"), "{error}");
    assert_eq!(drain_server_log(&env), ["start"]);
}

#[test]
fn a_fork_runs_only_its_live_calls_on_the_real_server() {
    for is_http in [false, true] {
        let provider = MockProvider::start(generate_shop_reply);
        let env = TestEnvironment::new(&provider);
        let server = is_http.then(|| start_http_server(&env));
        let flags = || server.iter().map(|(_, flag)| flag);
        let agent = if is_http {
            build_agent("chat", "legacy").arg("shop")
        } else {
            build_agent_with_shim("chat", "legacy")
        };
        let build_command = |args: &[&str]| {
            env.build_command(args).args(flags()).args(["--"]).args(agent.build_argv())
        };
        let recorded = build_command(&["run"]).expect_success().stdout;
        let origin = env.get_single_run();
        drain_server_log(&env);

        let call_index = origin["exchanges"]
            .expect_array()
            .iter()
            .position(|it| it["tool_calls"][0]["name"] == "track_parcel");
        let step = (call_index.unwrap() + 1).to_string();
        assert_eq!(
            build_command(&["replay", origin["id"].expect_str(), "--live-from", &step])
                .expect_success()
                .stdout,
            recorded
        );
        let drain_tool_calls = || {
            drain_server_log(&env).into_iter().filter(|event| event != "start").collect::<Vec<_>>()
        };
        assert_eq!(
            (drain_tool_calls(), provider.count_requests()),
            (vec!["track_parcel".to_owned()], 5)
        );
        let fork = env.run_json_command(&["show", "last"]);
        assert_eq!(fork["forked_from"], origin["id"]);

        // The model's tool call was replayed, so changed arguments must not reach the server.
        let fork_command =
            build_command(&["replay", origin["id"].expect_str(), "--live-on-divergence"]);
        assert!(
            fork_command.env("ORDER", "C-3").expect_failure().contains("would be executed again")
        );
        assert_eq!(drain_tool_calls(), [""; 0]);
    }
}

fn generate_parallel_calls(conversation: &MockConversation) -> MockReply {
    let parcel = |name| json!({"parcel": name});
    match conversation.request["messages"].expect_array().len() {
        1 => MockReply::default()
            .with_call("track_parcel", parcel("P-1"))
            .with_call("track_parcel", parcel("P-2")),
        _ => MockReply::from_http_error(400, "a call has no result"),
    }
}

#[test]
fn run_with_dropped_call_replays_without_consent_and_remains_last_failed() {
    let provider = MockProvider::start(generate_parallel_calls);
    let (env, agent) = (TestEnvironment::new(&provider), build_agent_with_shim("chat", "auto"));
    env.build_run_command(&agent).env("DROP_CALLS", "1").expect_failure();
    let origin = env.get_single_run();
    drain_server_log(&env);
    let replay = |options: &[&str]| {
        let replay = env.build_command(&["replay", "last-failed"]).args(options);
        replay.args(["--"]).args(agent.build_argv())
    };

    let repeated_error = replay(&[]).env("DROP_CALLS", "1").expect_failure();
    assert!(repeated_error.contains("0 diverged, 0 unused"), "{repeated_error}");
    let fixed_agent_error = replay(&[]).expect_failure();
    assert!(fixed_agent_error.contains("MCP call to `track_parcel`"), "{fixed_agent_error}");
    assert_eq!(drain_server_log(&env), [""; 0]);

    replay(&["--live-on-divergence"]).expect_failure();
    assert_eq!(env.run_json_command(&["show", "last"])["outcome"], "failed");
    assert_eq!(env.run_json_command(&["show", "last-failed"])["id"], origin["id"]);
}
