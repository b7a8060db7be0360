//! Replay of real SDK agents against their recordings.

use std::fs;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use serde_json::json;

use crate::support::agent::generate_shop_reply;
use crate::support::provider::MockTermination;
use crate::support::test_environment::BLACKREEL;
use crate::support::{
    MockDialect, MockProvider, MockReply, RawResponse, TestAgent, TestEnvironment,
    select_test_size, wait_until,
};
use crate::tools_mcp::build_agent_with_shim;

/// Records `agent`, replays its cassette 5 times (100 at full size), and returns the error message
/// common to all replays (empty on success).
fn replay_repeatedly(provider: &MockProvider, agent: &TestAgent) -> String {
    replay_repeatedly_with_tools("all", provider, agent)
}

fn replay_repeatedly_with_tools(tools: &str, provider: &MockProvider, agent: &TestAgent) -> String {
    let env = TestEnvironment::new(provider);
    let recorded = env.build_run_command(agent).run_to_completion();
    env.build_command(&["export", "last", "-o", "run.cassette"]).expect_success();
    let request_count = provider.count_requests();
    let server_log = || fs::read(env.resolve_path("server.log")).ok();
    let initial_log = server_log();

    let replay_count = select_test_size(5, 100);
    let driver = TestAgent::from_script("repeat.py").arg(BLACKREEL).arg("run.cassette");
    let driver = driver.arg(&replay_count.to_string());
    let driver = env.build_direct_command(&driver.arg(tools)).env("PASS", "BLACKREEL_REPLAY_URL");
    let mut driver = driver.args(&agent.build_argv()[1..]).spawn();
    // Wait for each replay separately, because the total duration may exceed `WAIT_TIMEOUT` on a
    // busy machine.
    for count in 1..=replay_count {
        wait_until("the next replay to complete", || {
            let has_exited = driver.child.try_wait().unwrap().is_some();
            (has_exited || driver.read_stderr().matches("Replay: ").count() >= count).then_some(())
        });
    }
    let outcomes = driver.wait().parse_json();

    let error_message = outcomes[0][1].as_str().unwrap();
    assert_eq!(outcomes, json!([[recorded.stdout, error_message, 0]]));
    assert!(recorded.stderr.contains(error_message));
    assert_eq!((provider.count_requests(), server_log()), (request_count, initial_log));
    error_message.to_owned()
}

#[test]
fn every_sdk_replays_with_the_same_output_and_no_key() {
    let provider = MockProvider::start(generate_shop_reply);
    let env = TestEnvironment::new(&provider);
    for agent in MockDialect::ALL.map(|dialect| TestAgent::from_dialect(dialect).with_streaming()) {
        let recorded = env.build_run_command(&agent).expect_success();
        let request_count = provider.count_requests();
        let keyless = env.build_replay_command("last", &agent).without_env("ANTHROPIC_API_KEY");
        let replayed = keyless.without_env("OPENAI_API_KEY").expect_success();
        assert_eq!(replayed.stdout, recorded.stdout);
        assert!(replayed.stderr.contains("3 exact, 0 equivalent, 0 diverged, 0 unused"));
        assert_eq!(provider.count_requests(), request_count);
    }
    assert_eq!(env.list_run_ids().len(), 3);
}

#[test]
fn a_run_with_a_rate_limit_replays_identically_every_time() {
    let provider = MockProvider::start(generate_shop_reply);
    provider.enqueue_response(RawResponse::from_json(429, &json!({})).header("retry-after", "1"));
    let agent = TestAgent::from_dialect(MockDialect::Anthropic).with_streaming();
    assert_eq!(replay_repeatedly(&provider, &agent), "");
}

#[test]
fn an_anthropic_agent_with_an_mcp_server_replays_identically_every_time() {
    let (provider, agent) =
        (MockProvider::start(generate_shop_reply), build_agent_with_shim("anthropic", "legacy"));
    assert_eq!(replay_repeatedly_with_tools("none", &provider, &agent), "");
}

#[test]
fn an_openai_agent_with_an_mcp_server_replays_identically_every_time() {
    let (provider, agent) =
        (MockProvider::start(generate_shop_reply), build_agent_with_shim("chat", "auto"));
    assert_eq!(replay_repeatedly_with_tools("none", &provider, &agent), "");
}

#[test]
fn a_crash_on_truncated_arguments_replays_identically_every_time() {
    let provider = MockProvider::start_unscripted();
    let function = json!({"name": "refund", "arguments": r#"{"order": "B-"#});
    let call = json!({"id": "call_1", "type": "function", "function": function});
    let message = json!({"role": "assistant", "tool_calls": [call]});
    provider.enqueue_response(RawResponse::from_json(
        200,
        &json!({
            "choices": [{"message": message, "finish_reason": "tool_calls"}],
            "usage": {"prompt_tokens": 9, "completion_tokens": 5},
        }),
    ));
    let crash = replay_repeatedly(&provider, &TestAgent::from_dialect(MockDialect::Chat));
    assert!(crash.starts_with("Unterminated string"), "{crash}");
}

#[test]
fn concurrent_sub_agents_with_identical_prompts_replay_identically_every_time() {
    let replies = AtomicUsize::new(0);
    let provider = MockProvider::start(move |conversation| {
        // Simultaneous replies have no defined order, so each reply is delayed.
        std::thread::sleep(Duration::from_millis(40));
        let number = replies.fetch_add(1, Ordering::Relaxed);
        match conversation.count_turn_results() {
            0 | 1 => MockReply::default().with_call("count", json!({})),
            _ => MockReply::from_text(&format!("Report {number}")),
        }
    });
    assert_eq!(
        replay_repeatedly(&provider, &TestAgent::from_script("concurrent_subagents.py")),
        ""
    );
}

#[test]
fn truncated_stream_fails_app_identically_on_replay() {
    let provider = MockProvider::start(|_| {
        MockReply::from_text("Let me see").with_termination(MockTermination::Aborted)
    });
    let (env, agent) = (
        TestEnvironment::new(&provider),
        TestAgent::from_dialect(MockDialect::Chat).with_streaming(),
    );
    let recorded = env.build_run_command(&agent).run_to_completion();
    let replayed = env.build_replay_command("last-failed", &agent).run_to_completion();
    for output in [recorded, replayed] {
        assert_eq!(output.status.code(), Some(1));
        assert!(output.stderr.contains("incomplete chunked read"), "{}", output.stderr);
    }
}

#[test]
fn replay_tolerates_date_and_directory_and_detects_each_change_at_its_step() {
    let provider = MockProvider::start(generate_shop_reply);
    let (env, agent) =
        (TestEnvironment::new(&provider), TestAgent::from_script("nondeterministic_agent.py"));
    // These zones are 26 hours apart, so they never share a date.
    let recorded = env.build_run_command(&agent).env("TZ", "<+14>-14").expect_success();
    let other_directory = env.resolve_path("else where");
    fs::create_dir(&other_directory).unwrap();
    let replay = || {
        env.build_replay_command("last", &agent).env("TZ", "<-12>12").current_dir(&other_directory)
    };

    let replayed = replay().expect_success();
    assert_eq!(replayed.stdout, recorded.stdout);
    assert!(replayed.stderr.contains("steps 1-3: current time, working directory"));

    for (change, expected_summary, expected_diff) in [
        ("prompt", "step 1 diverged: the system prompt changed", "Be kind."),
        ("date", "step 1 diverged: the system prompt changed", "2031-05-07"),
        ("model", "step 1 diverged: the model changed", "+ gpt-5.4-mini"),
        ("parameter", "step 1 diverged: the parameters changed", r#""temperature": 0.5"#),
        ("tools", "step 1 diverged: the definition of `track_parcel` is missing", "- List a"),
        ("result", "step 2 diverged: the result of `look_up_order` changed", r#""lost""#),
        ("later result", "step 3 diverged: the result of `track_parcel` changed", "+ {"),
    ] {
        let output = replay().env("CHANGE", change).run_to_completion();
        assert_eq!(output.status.code(), Some(3), "{change}");
        for text in ["openai.BadRequestError", expected_summary, expected_diff, "1 diverged"] {
            assert!(output.stderr.contains(text), "{change}: {text}: {}", output.stderr);
        }
    }

    let replay_with_option =
        |option| env.build_command(&["replay", "last", "--run-tools=all", option, "--"]);
    let lenient = replay_with_option("--lenient")
        .args(agent.build_argv())
        .env("CHANGE", "result")
        .expect_success();
    assert!(lenient.stderr.contains("2 diverged, 0 unused"), "{}", lenient.stderr);
    replay_with_option("--mask=shipped|lost")
        .args(agent.build_argv())
        .env("CHANGE", "result")
        .expect_success();
    assert_eq!(provider.count_requests(), 3);
}

#[test]
fn tool_runs_only_with_consent_and_unused_steps_fail_replay() {
    let provider = MockProvider::start(generate_shop_reply);
    let (env, agent) =
        (TestEnvironment::new(&provider), TestAgent::from_dialect(MockDialect::Anthropic));
    env.build_run_command(&agent).expect_success();

    let partial_consent_args =
        ["replay", "last", "--run-tools", "look_up_order,track_parcel", "--"];
    let rejected =
        env.build_command(&partial_consent_args).args(agent.build_argv()).run_to_completion();
    assert_eq!((rejected.status.code(), &*rejected.stdout), (Some(3), ""));
    assert!(rejected.stderr.contains("step 1 calls `refund`"), "{}", rejected.stderr);

    let idle = env.build_command(&["replay", "last", "--", "sh", "-c", "echo $OPENAI_API_KEY"]);
    let idle = idle.run_to_completion();
    assert_eq!(idle.status.code(), Some(3));
    assert!(idle.stderr.contains("3 unused"), "{}", idle.stderr);
    assert!(!idle.stdout.contains("key-for-the-mock-provider"));
}
