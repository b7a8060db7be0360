//! Tests of Claude Code and Codex, each with a sub-agent. The agents' prompts are stored only while
//! a test runs.

use std::fs;

use serde_json::{Value, json};

use crate::clients::{ClientFixture, format_tree};
use crate::support::agent::{FINAL_REPLY, find_installed_program};
use crate::support::provider::{MockConversation, MockEntry};
use crate::support::{ExpectJson, MockProvider, MockReply};

const TASK: &str = "Find order A-17 in the ledger.";
const SUB_AGENT_TASK: &str = "Count the parcels in the depot.";

fn create_agent_fixture(
    model: fn(&MockConversation) -> MockReply,
    program: &str,
    arguments: &[&str],
) -> ClientFixture {
    let program = find_installed_program(&format!("clients/node_modules/.bin/{program}"));
    let arguments = arguments.iter().map(|argument| (*argument).to_owned());
    ClientFixture::new(MockProvider::start(model), [program].into_iter().chain(arguments).collect())
}

/// Counts tool results over the entire history, because the agents insert reminders between
/// results.
fn count_results(conversation: &MockConversation) -> usize {
    conversation.entries.iter().filter(|entry| matches!(entry, MockEntry::Result(_))).count()
}

fn is_sub_agent(conversation: &MockConversation) -> bool {
    let is_sub_agent_task =
        |entry: &MockEntry| matches!(entry, MockEntry::User(text) if text.contains(SUB_AGENT_TASK));
    conversation.entries.iter().any(is_sub_agent_task)
}

/// Asserts that the first call succeeded and the second failed, and that `sub_agent_exchange_count`
/// exchanges have the same sub-agent name.
#[track_caller]
fn assert_outcomes_and_agents(exchanges: &[Value], sub_agent_exchange_count: usize) {
    let calls = exchanges[0]["tool_calls"].expect_array().iter();
    assert_eq!(
        calls.map(|call| call["outcome"].expect_str()).collect::<Vec<_>>(),
        ["succeeded", "failed"]
    );
    let agents: Vec<_> = exchanges.iter().filter_map(|it| it["agent"].as_str()).collect();
    assert!(
        agents.len() == sub_agent_exchange_count && agents.is_sorted_by(|a, b| a == b),
        "{agents:?}"
    );
    assert!(exchanges.iter().all(|exchange| exchange["turn"] == 1), "{exchanges:#?}");
    assert_eq!(exchanges[0]["title"], TASK);
}

fn generate_claude_reply(conversation: &MockConversation, in_background: bool) -> MockReply {
    let add_bash_call =
        |reply: MockReply, command| reply.with_call("Bash", json!({"command": command}));
    match (is_sub_agent(conversation), count_results(conversation)) {
        (false, 0) => add_bash_call(add_bash_call(MockReply::from_text("Looking.").with_thinking("Both."), "pwd"), "cat ledger"),
        (false, 2) => MockReply::default().with_call(
            "Agent",
            json!({"description": "Count", "prompt": SUB_AGENT_TASK, "run_in_background": in_background}),
        ),
        (true, 0) => add_bash_call(MockReply::default(), "echo 30"),
        (true, _) => MockReply::from_text("Thirty."),
        (false, _) => MockReply::from_text(FINAL_REPLY),
    }
}

fn create_claude_fixture(model: fn(&MockConversation) -> MockReply) -> ClientFixture {
    let arguments = ["-p", TASK, "--model", "claude-sonnet-5-5", "--allowedTools", "Bash"];
    let fixture = create_agent_fixture(model, "claude", &arguments);
    let temp_directory = fixture.env.resolve_path("../home").canonicalize().unwrap();
    fixture
        .with_env("CLAUDE_CODE_TMPDIR", temp_directory.to_str().unwrap())
        .with_env("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1")
}

#[test]
#[ignore = "needs tests/install-clients"]
fn claude_code_records_and_replays() {
    let mut fixture =
        create_claude_fixture(|conversation| generate_claude_reply(conversation, false));
    let exchanges = fixture.record_run();
    assert_eq!(format_tree(&exchanges), "Bash+Bash(Agent(Bash(answer), answer))");
    assert_outcomes_and_agents(&exchanges, 2);
    assert_eq!(exchanges[0]["tool_calls"][0]["latency_source"], "reported");
    fixture.replay_run();
}

#[test]
#[ignore = "needs tests/install-clients"]
fn claude_code_records_and_replays_background_sub_agent() {
    let mut fixture =
        create_claude_fixture(|conversation| generate_claude_reply(conversation, true));
    let exchanges = fixture.record_run();
    // The main agent replies again when the sub-agent's result arrives, unless it arrived before
    // the first reply.
    let trees =
        ["answer(answer)", "answer"].map(|it| format!("Bash+Bash(Agent(Bash(answer), {it}))"));
    assert!(trees.contains(&format_tree(&exchanges)), "{}", format_tree(&exchanges));
    assert_outcomes_and_agents(&exchanges, 2);
    fixture.replay_run();
}

fn generate_codex_reply(conversation: &MockConversation) -> MockReply {
    let add_shell_call = |reply: MockReply, command: &str| {
        let script = format!("text(await tools.exec_command({}))", json!({"cmd": command}));
        reply.with_call("exec", script.into())
    };
    match (is_sub_agent(conversation), count_results(conversation)) {
        (false, 0) => {
            add_shell_call(add_shell_call(MockReply::from_text("Looking."), "pwd"), "cat ledger")
        }
        (false, 2) => MockReply::default().with_call(
            "collaboration.spawn_agent",
            json!({"task_name": "count", "message": SUB_AGENT_TASK}),
        ),
        (false, 3) => MockReply::default().with_call("collaboration.wait_agent", json!({})),
        (true, ..=3) => add_shell_call(MockReply::default(), "echo 30"),
        (true, _) => MockReply::from_text("Thirty."),
        (false, _) => MockReply::from_text(FINAL_REPLY),
    }
}

/// Creates a Codex fixture with `settings`, and disables the features that contact other hosts.
fn create_codex_fixture(
    model: fn(&MockConversation) -> MockReply,
    settings: &str,
) -> ClientFixture {
    // `arguments` includes a user-supplied `-c` flag after the subcommand.
    let arguments = ["exec", "--skip-git-repo-check", "-c", "analytics.enabled=false", TASK];
    let fixture =
        create_agent_fixture(model, "codex", &arguments).with_env("CODEX_API_KEY", "mock");
    let settings = settings.replace("MOCK", fixture.provider.url());
    let home = fixture.env.resolve_path("../home/.codex");
    fs::create_dir(&home).unwrap();
    let disabled_features = "features = { apps = false, plugins = false, statsig_gates = false }";
    fs::write(home.join("config.toml"), format!("{disabled_features}\n{settings}")).unwrap();
    fixture
}

#[test]
#[ignore = "needs tests/install-clients"]
fn codex_records_and_replays_with_openai() {
    let mut fixture = create_codex_fixture(generate_codex_reply, "");
    let exchanges = fixture.record_run();
    assert_eq!(format_tree(&exchanges), "exec+exec(spawn_agent(exec(answer), wait_agent(answer)))");
    assert_outcomes_and_agents(&exchanges, 2);
    fixture.replay_run();
}

#[test]
#[ignore = "needs tests/install-clients"]
fn codex_records_and_replays_with_custom_provider() {
    let model = |conversation: &MockConversation| match count_results(conversation) {
        0 => MockReply::default()
            .with_call("exec_command", json!({"cmd": "pwd"}))
            .with_call("exec_command", json!({"cmd": "cat ledger"})),
        _ => MockReply::from_text(FINAL_REPLY),
    };
    let provider = "[model_providers.own]\nname = 'Own'\nbase_url = 'MOCK/team/v1'";
    let mut fixture = create_codex_fixture(
        model,
        &format!("model = 'gpt-5.4'\nmodel_provider = 'own'\n{provider}"),
    );
    let exchanges = fixture.record_run();
    assert_eq!(fixture.provider.get_last_request().uri(), "/team/v1/responses");
    assert_eq!(format_tree(&exchanges), "exec_command+exec_command(answer)");
    assert_outcomes_and_agents(&exchanges, 0);
    fixture.replay_run();
}
