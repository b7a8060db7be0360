//! Forks (replays that continue against the live provider), and the regression test tutorial.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use crate::replay_servers::{generate_ledger_reply, send_message};
use crate::support::agent::generate_shop_reply;
use crate::support::provider::MockConversation;
use crate::support::test_environment::BLACKREEL;
use crate::support::{
    ExpectJson, MockDialect, MockProvider, MockReply, TestAgent, TestEnvironment,
};

#[test]
fn fork_is_new_run_that_references_origin_and_bills_only_live_steps() {
    let provider = MockProvider::start(generate_shop_reply);
    let (env, agent) =
        (TestEnvironment::new(&provider), TestAgent::from_script("nondeterministic_agent.py"));
    env.build_run_command(&agent).expect_success();
    let origin = env.get_single_run();

    for (options, change, model) in [
        (&["--live-from", "3", "--model", "gpt-5.4-mini"][..], "", "gpt-5.4-mini"),
        (&["--live-on-divergence"], "later result", "gpt-5.4"),
    ] {
        let request_count = provider.count_requests();
        let replay =
            env.build_command(&["replay", origin["id"].expect_str(), "--run-tools", "all"]);
        replay
            .args(options)
            .args(["--"])
            .args(agent.build_argv())
            .env("CHANGE", change)
            .expect_success();

        assert_eq!(provider.count_requests(), request_count + 1);
        let upstream_request = provider.get_last_request();
        assert_eq!(upstream_request.headers()["authorization"], "Bearer key-for-the-mock-provider");
        assert_eq!(
            serde_json::from_slice::<Value>(upstream_request.body()).unwrap()["model"],
            model
        );

        let fork = env.run_json_command(&["show", "last"]);
        assert_eq!(
            (&fork["forked_from"], fork["exchanges"].expect_array().len()),
            (&origin["id"], 3)
        );
        assert_eq!(fork["cost_usd"], fork["exchanges"][2]["cost_usd"]);
        assert!(fork["cost_usd"].as_f64().unwrap() > 0.0);
    }
    assert_eq!(env.run_json_command(&["show", origin["id"].expect_str()]), origin);
}

#[test]
fn fork_from_later_turn_preserves_origin_and_uses_stored_turn_numbers() {
    let provider = MockProvider::start(generate_ledger_reply);
    let env = TestEnvironment::new(&provider);
    let app = TestAgent::from_script("ledger_server.py");
    let mut server = env.build_run_command(&app).spawn();
    for message in ["One", "Two"] {
        send_message(&mut server, 0, &json!({"message": message}));
    }
    server.interrupt_process_group();
    let origin = env.get_single_run();
    let replay =
        |options: &[&str]| env.build_command(&["replay", origin["id"].expect_str()]).args(options);
    let turn = replay(&["--turns", "--from-turn", "2"]).expect_success().parse_json();
    let turn_start_index =
        origin["exchanges"].expect_array().iter().position(|each| each["turn"] == 2).unwrap();
    assert_eq!(turn["step"], turn_start_index + 1);

    let live_step = (turn_start_index + 2).to_string();
    let mut fork = replay(&["--from-turn", "2", "--live-from", &live_step, "--"])
        .args(app.build_argv())
        .spawn();
    assert_eq!(send_message(&mut fork, 0, &turn), "Booked.");
    fork.interrupt_process_group();

    assert_eq!(env.run_json_command(&["show", origin["id"].expect_str()]), origin);
    let fork = env.run_json_command(&["show", "last"]);
    assert_eq!((&fork["forked_from"], fork["exchanges"].expect_array().len()), (&origin["id"], 2));
}

#[test]
fn update_preserves_cassette_if_nothing_differs_or_provider_is_unavailable() {
    let mut provider = MockProvider::start(generate_shop_reply);
    let (env, agent) =
        (TestEnvironment::new(&provider), TestAgent::from_script("nondeterministic_agent.py"));
    env.build_run_command(&agent).expect_success();
    env.build_command(&["export", "last", "-o", "run"]).expect_success();
    assert!(
        env.build_command(&["show", "run"]).expect_failure().contains("`blackreel import run`")
    );
    let before = fs::read(env.resolve_path("run")).unwrap();
    let update = || env.build_command(&["replay", "run", "--run-tools=all", "--update", "--"]);

    update().args(agent.build_argv()).expect_success();
    provider.stop();
    let error = update().args(agent.build_argv()).env("CHANGE", "result").expect_failure();

    assert!(error.contains("run is unchanged"), "{error}");
    assert_eq!(fs::read(env.resolve_path("run")).unwrap(), before);
}

/// Enforces Anthropic's rule that tool results precede all other content in a user message.
fn generate_strict_reply(conversation: &MockConversation) -> MockReply {
    match conversation.request["messages"][2]["content"][0]["type"].as_str() {
        None => {
            MockReply::default().with_call("look_up_order", serde_json::json!({"order": "A-17"}))
        }
        Some("tool_result") => MockReply::from_text("Order A-17 has shipped."),
        Some(_) => MockReply::from_http_error(
            400,
            "`tool_use` ids were found without `tool_result` blocks",
        ),
    }
}

#[test]
fn regression_test_tutorial_commands_exit_with_documented_status() {
    let provider = MockProvider::start(generate_strict_reply);
    let env = TestEnvironment::new(&provider);
    let python = TestAgent::from_dialect(MockDialect::Anthropic).build_argv().remove(0);
    let [venv, binary] =
        [&python, BLACKREEL].map(|file| Path::new(file).parent().unwrap().display());
    let path = format!("{venv}:{binary}:{}", std::env::var("PATH").unwrap());

    let blocks = include_str!("../../docs/regression-test.md").split("```").skip(1).step_by(2);
    let mut outputs = Vec::new();
    for (language, text) in blocks.map(|block| block.split_once('\n').unwrap()) {
        if language == "python" {
            fs::write(env.resolve_path(&text.lines().next().unwrap()[2..]), text).unwrap();
            continue;
        }
        for line in text.lines() {
            let shell = env.build_program_command("sh").args(["-c", line]).env("PATH", &path);
            let output = shell.env("ANTHROPIC_BASE_URL", provider.url()).run_to_completion();
            let expected = i32::from(line.ends_with("# fails"));
            assert_eq!(output.status.code(), Some(expected), "{line}: {output:?}");
            outputs.push(output.stdout + &output.stderr);
        }
    }
    assert!([0, 2, 3].iter().all(|&line| outputs[line].contains("without `tool_result` blocks")));
    assert!(outputs.last().unwrap().contains("step 2 diverged: the user message replaces"));
    assert_eq!(provider.count_requests(), 3);
}

#[test]
fn replay_without_consent_lists_every_tool_in_run() {
    let provider = MockProvider::start(generate_shop_reply);
    let (env, agent) = (TestEnvironment::new(&provider), TestAgent::from_script("chat_agent.py"));
    env.build_run_command(&agent).expect_success();
    let error =
        env.build_command(&["replay", "last", "--"]).args(agent.build_argv()).expect_failure();
    assert!(error.contains("--run-tools look_up_order,refund,track_parcel"), "{error}");
}
