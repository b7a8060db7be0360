//! Replay of runs that a server app recorded through `serve`.

use std::thread;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::replay_cassettes::serve_replay;
use crate::support::agent::generate_shop_reply;
use crate::support::http::TestRequest;
use crate::support::process::TestProcess;
use crate::support::provider::{MockConversation, MockEntry};
use crate::support::{
    ExpectJson, MockDialect, MockProvider, MockReply, RawResponse, TestAgent, TestEnvironment,
};

/// Calls `book` for each user message, and returns HTTP 400 in turn 7 of chat 23.
pub fn generate_ledger_reply(conversation: &MockConversation) -> MockReply {
    match conversation.entries.last().unwrap() {
        MockEntry::User(message) => {
            MockReply::default().with_call("book", json!({"entry": message}))
        }
        _ if conversation.entries.contains(&MockEntry::User("chat 23, turn 7".into())) => {
            MockReply::from_http_error(400, "the prompt is too long")
        }
        _ => MockReply::from_text("Booked."),
    }
}

pub fn send_message(server: &mut TestProcess, chat: usize, body: &Value) -> String {
    send_message_to_url(&server.wait_for_line("Listening on "), chat, body)
}

fn send_message_to_url(url: &str, chat: usize, body: &Value) -> String {
    String::from_utf8(
        TestRequest::post(&format!("{url}/{chat}")).json(body).send().expect_success().into(),
    )
    .unwrap()
}

#[test]
fn failure_in_one_of_fifty_chats_replays_in_empty_data_directory_without_side_effects() {
    let provider = MockProvider::start(generate_ledger_reply);
    let (production, replay_env) =
        (TestEnvironment::new(&provider), TestEnvironment::new(&provider));
    let (sidecar, app) = (production.start_sidecar(), TestAgent::from_script("ledger_server.py"));
    let base_url = format!("{}/openai/v1", sidecar.proxy);
    let mut server = production.build_direct_command(&app).env("OPENAI_BASE_URL", base_url).spawn();
    let url = server.wait_for_line("Listening on ");
    let chat = |chat: usize| {
        let message = |turn| json!({"message": format!("chat {chat}, turn {turn}")});
        (1..=7).map(|turn| send_message_to_url(&url, chat, &message(turn))).collect::<Vec<_>>()
    };
    let recorded = thread::scope(|scope| {
        let chats: Vec<_> = (0..50).map(|number| scope.spawn(move || chat(number))).collect();
        chats.into_iter().nth(23).unwrap().join().unwrap()
    });
    assert!(recorded[6].contains("the prompt is too long"));
    sidecar.wait_until_stored(50 * 7 * 2);

    let remote = ["--server", &sidecar.dashboard, "--token", &sidecar.token];
    replay_env
        .build_command(&["export", "last-failed", "-o", "chat"])
        .args(remote)
        .expect_success();
    let replay = |options: &[&str]| replay_env.build_command(&["replay", "chat"]).args(options);

    let turns = replay(&["--turns"]).expect_success().parse_json();
    let mut full_replay = replay(&["--"]).args(app.build_argv()).spawn();
    let responses: Vec<_> =
        turns.expect_array().iter().map(|turn| send_message(&mut full_replay, 0, turn)).collect();
    assert_eq!(responses, recorded);
    assert!(
        full_replay
            .interrupt_process_group()
            .stderr
            .contains("14 exact, 0 equivalent, 0 diverged, 0 unused")
    );

    let seventh_turn = replay(&["--turns", "--from-turn", "7"]).expect_success().parse_json();
    let mut partial_replay = replay(&["--from-turn", "7", "--"]).args(app.build_argv()).spawn();
    assert_eq!(send_message(&mut partial_replay, 0, &seventh_turn), recorded[6]);
    assert!(
        partial_replay
            .interrupt_process_group()
            .stderr
            .contains("2 exact, 0 equivalent, 0 diverged, 0 unused")
    );

    assert!(!replay_env.resolve_path("ledger.txt").exists());
    assert_eq!(provider.count_requests(), 50 * 7 * 2);
}

#[test]
fn background_agent_task_is_not_turn_and_token_count_does_not_shift_steps() {
    let provider = MockProvider::start(|_| MockReply::from_text("Hello."));
    let env = TestEnvironment::new(&provider);
    let sidecar = env.start_sidecar();
    provider.enqueue_response(RawResponse::from_json(200, &json!({"input_tokens": 1})));
    for (path, agent, message) in
        [("/count_tokens", "", "One"), ("", "", "One"), ("", "a1", "Task"), ("", "", "Two")]
    {
        let request = sidecar.post(&format!("/run/chat/anthropic/v1/messages{path}"));
        let request = request.header("x-claude-code-agent-id", agent);
        request
            .json(&MockDialect::Anthropic.build_request_body(message, false))
            .send()
            .expect_success();
    }
    sidecar.wait_until_stored(4);

    let run = env.run_json_command(&["show", "chat"]);
    let turns: Value =
        run["exchanges"].expect_array().iter().map(|each| each["turn"].clone()).collect();
    assert_eq!(turns, json!([1, 1, 2]));
    env.build_command(&["export", "chat", "-o", "chat.cassette"]).expect_success();
    let listed_turns =
        env.build_command(&["replay", "chat.cassette", "--turns"]).expect_success().parse_json();
    let expected =
        json!([{"turn": 1, "step": 1, "message": "One"}, {"turn": 2, "step": 3, "message": "Two"}]);
    assert_eq!(listed_turns, expected);
}

#[test]
fn a_run_is_fetched_from_a_server_by_its_name_or_a_request_id() {
    let provider = MockProvider::start(|_| MockReply::from_text("Hello."));
    let (production, replay_env) =
        (TestEnvironment::new(&provider), TestEnvironment::new(&provider));
    let (sidecar, body) =
        (production.start_sidecar(), MockDialect::Anthropic.build_request_body("Hi", false));
    let response = sidecar.post("/run/chat%2F7%20%3F/anthropic/v1/messages").json(&body).send();
    let request_id = response.headers["request-id"].to_str().unwrap().to_owned();
    let recorded = response.expect_success();
    sidecar.wait_until_stored(1);

    for run in ["chat/7 ?", &request_id] {
        let args = [run, "--server", &sidecar.dashboard, "--token", &sidecar.token];
        let (mut replay, origin) = serve_replay(&replay_env, &args);
        assert_eq!(
            TestRequest::post(&format!("{origin}/anthropic/v1/messages"))
                .json(&body)
                .send()
                .expect_success(),
            recorded
        );
        assert!(replay.stop(Signal::INT).status.success());
    }
    assert!(replay_env.find_engine().is_none());
}

#[test]
fn sidecar_serves_replay_at_url_issued_only_by_its_api() {
    let provider = MockProvider::start(generate_shop_reply);
    let (env, agent) =
        (TestEnvironment::new(&provider), TestAgent::from_dialect(MockDialect::Anthropic));
    let recorded = env.build_run_command(&agent).expect_success();
    let sidecar = env.start_sidecar();
    let start = |token: &str| {
        let request = TestRequest::post(&format!("{}/api/replays", sidecar.dashboard));
        let request = request.header("authorization", &format!("Bearer {token}"));
        request.json(&json!({"run": "last", "run_tools": ["all"]})).send()
    };
    assert_eq!(start("wrong").status, 401);
    let replay: Value = serde_json::from_slice(&start(&sidecar.token).expect_success()).unwrap();
    let base_url = replay["base_url"].expect_str();

    let replayed =
        env.build_direct_command(&agent).env("ANTHROPIC_BASE_URL", format!("{base_url}/anthropic"));
    assert_eq!(replayed.expect_success().stdout, recorded.stdout);
    let report = TestRequest::get(&format!("{base_url}/replay/report")).send().expect_success();
    assert_eq!(serde_json::from_slice::<Value>(&report).unwrap()["exact"], 3);
    assert_eq!(TestRequest::get(&format!("{base_url}0/replay/turns")).send().status, 404);
    assert_eq!(provider.count_requests(), 3);
}
