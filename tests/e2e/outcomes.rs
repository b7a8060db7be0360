//! The conditions that mark a run as failed.

use std::fs;

use serde_json::{Value, json};

use crate::support::http::TestRequest;
use crate::support::process::TestProcess;
use crate::support::provider::MockTermination;
use crate::support::{
    AnthropicConversation, ExpectJson, MockProvider, MockReply, RawResponse, TestEnvironment,
    TestSidecar, wait_until,
};

fn build_overloaded_response() -> RawResponse {
    RawResponse::from_json(
        529,
        &json!({"type": "error", "error": {"type": "overloaded_error", "message": "Busy"}}),
    )
}

/// Starts a provider that calls a tool for `Act.` and aborts the response for `Ramble.`.
fn start_provider() -> MockProvider {
    MockProvider::start(|conversation| {
        let last = conversation.request["messages"].expect_array().last().unwrap();
        match last["content"].as_str() {
            Some("Act.") => MockReply::default().with_call("act", json!({})),
            Some("Ramble.") => {
                MockReply::from_text("Once upon a time").with_termination(MockTermination::Aborted)
            }
            _ => MockReply::from_text("Done."),
        }
    })
}

/// Starts a conversation with a successful first turn. `first_message` must be unique.
fn start_conversation(sidecar: &TestSidecar, first_message: &str) -> AnthropicConversation {
    let mut conversation =
        AnthropicConversation::new(&format!("{}/anthropic", sidecar.proxy), first_message);
    conversation.run_tool_loop("");
    conversation
}

/// Waits until all exchanges are stored, asserts that each conversation is one run, and returns the
/// outcomes.
#[track_caller]
fn get_outcomes(sidecar: &TestSidecar, conversations: &[AnthropicConversation]) -> Vec<Value> {
    sidecar.wait_until_stored(
        conversations.iter().map(|conversation| conversation.exchange_ids.len()).sum(),
    );
    let outcome = |conversation: &AnthropicConversation| {
        let run = sidecar.get_json(&format!("/api/runs/{}", conversation.exchange_ids[0]));
        assert_eq!(run["exchange_count"], conversation.exchange_ids.len(), "{run:#}");
        run["outcome"].clone()
    };
    conversations.iter().map(outcome).collect()
}

#[test]
fn failed_turn_fails_run_even_after_user_rephrases() {
    let provider = start_provider();
    let env = TestEnvironment::new(&provider);
    let sidecar = env.start_sidecar();
    let send_failing_request = |conversation: &mut AnthropicConversation| {
        provider.enqueue_response(build_overloaded_response());
        assert_eq!(conversation.send_request(), None);
    };

    let [mut replaced, mut retained, mut in_tool_loop, mut aborted] =
        ["One.", "Two.", "Three.", "Four."]
            .map(|first_message| start_conversation(&sidecar, first_message));
    for conversation in [&mut replaced, &mut retained] {
        conversation.add_user_message(json!("Tell me more."));
        send_failing_request(conversation);
    }
    replaced.messages_mut().pop();

    in_tool_loop.add_user_message(json!("Act."));
    let call = in_tool_loop.send_request().unwrap();
    in_tool_loop.add_user_message(
        json!([{"type": "tool_result", "tool_use_id": call[0]["id"], "content": "1"}]),
    );
    send_failing_request(&mut in_tool_loop);

    aborted.add_user_message(json!("Ramble."));
    aborted.request["stream"] = true.into();
    assert_eq!(aborted.send_request(), None);
    aborted.request["stream"] = false.into();
    aborted.messages_mut().push(json!({"role": "assistant", "content": "Once upon a time"}));

    let mut conversations = [replaced, retained, in_tool_loop, aborted];
    for conversation in &mut conversations {
        conversation.add_user_message(json!("Let me put it another way."));
        conversation.run_tool_loop("");
    }
    assert_eq!(get_outcomes(&sidecar, &conversations), ["failed"; 4]);

    // The rephrased request has no reply to echo, so it starts a new run.
    let mut first_turn =
        AnthropicConversation::new(&format!("{}/anthropic", sidecar.proxy), "Five.");
    send_failing_request(&mut first_turn);
    first_turn.add_user_message(json!("Let me put it another way."));
    first_turn.run_tool_loop("");
    let outcome = |exchange: &String| {
        let path = format!("/api/runs/{exchange}");
        wait_until("the run to be stored", || sidecar.get(&path).status.is_success().then_some(()));
        sidecar.get_json(&path)["outcome"].clone()
    };
    assert_eq!(first_turn.exchange_ids.iter().map(outcome).collect::<Vec<_>>(), ["failed", "ok"]);
}

#[test]
fn successful_retry_recovers_failure_at_any_step() {
    let provider = start_provider();
    let env = TestEnvironment::new(&provider);
    let sidecar = env.start_sidecar();
    let first_turn = AnthropicConversation::new(&format!("{}/anthropic", sidecar.proxy), "One.");
    let [mut later, mut trimmed] =
        ["Two.", "Three."].map(|first_message| start_conversation(&sidecar, first_message));
    later.add_user_message(json!("Tell me more."));
    trimmed.add_user_message(json!("Act."));
    let call = trimmed.send_request().unwrap();
    trimmed.add_user_message(
        json!([{"type": "tool_result", "tool_use_id": call[0]["id"], "content": "Long."}]),
    );

    let mut conversations = [first_turn, later, trimmed];
    for conversation in &mut conversations {
        provider.enqueue_response(build_overloaded_response());
        provider.enqueue_response(
            RawResponse::new(200).with_chunks([r#"{"content": ["#]).abort_connection(),
        );
        assert_eq!([conversation.send_request(), conversation.send_request()], [None, None]);
        if let Some(result) = conversation.request.pointer_mut("/messages/4/content/0/content") {
            *result = "Short.".into();
        }
        conversation.run_tool_loop("");
    }
    assert_eq!(get_outcomes(&sidecar, &conversations), ["ok"; 3]);
}

/// Launches a command under `run` that blocks until the file `code` contains its exit code. Returns
/// the process and its base URL.
fn launch_blocking_command(env: &TestEnvironment) -> (TestProcess, String) {
    let script = "echo \"URL $ANTHROPIC_BASE_URL\"; until [ -s code ]; do sleep 0.05; done; exit $(cat code)";
    let mut process = env.build_command(&["run", "--", "sh", "-c", script]).spawn();
    let url = process.wait_for_line("URL ");
    (process, url)
}

#[test]
fn call_without_result_is_not_failure_but_nonzero_exit_fails_last_run() {
    let provider = start_provider();
    let env = TestEnvironment::new(&provider);
    let (mut process, url) = launch_blocking_command(&env);
    let [mut extraction, mut approval, mut last] =
        ["Act."; 3].map(|it| AnthropicConversation::new(&url, it));
    extraction.request["tool_choice"] = json!({"type": "tool", "name": "act"});
    for conversation in [&mut extraction, &mut approval, &mut last] {
        conversation.send_request().unwrap();
    }
    let outcomes = || {
        env.run_json_command(&["runs"])
            .expect_array()
            .iter()
            .map(|run| run["outcome"].clone())
            .collect::<Vec<_>>()
    };
    wait_until("the runs to be open", || (outcomes() == ["open"; 3]).then_some(()));

    fs::write(env.resolve_path("code"), "7").unwrap();
    assert_eq!(process.wait().status.code(), Some(7));
    assert_eq!(outcomes(), ["failed", "ok", "ok"]);
    assert_eq!(env.run_json_command(&["findings"]), json!([]));
}

#[test]
fn ctrl_c_during_stream_is_not_failure() {
    let provider = start_provider();
    let env = TestEnvironment::new(&provider);
    let (mut process, url) = launch_blocking_command(&env);
    let start = "event: message_start\ndata: {\"type\":\"message_start\",\"message\":{}}\n\n";
    let (stream, _body_sender) = RawResponse::new(200).with_chunks([start]).keep_open();
    provider.enqueue_response(stream);
    let request = TestRequest::post(&format!("{url}/v1/messages"));
    let mut response = request.json(&AnthropicConversation::new(&url, "Hello.").request).send();
    response.read_chunk();

    assert!(!process.interrupt_process_group().status.success());
    let run = env.get_single_run();
    assert_eq!((run["outcome"].expect_str(), &run["findings"]), ("ok", &json!([])), "{run:#}");
    assert_eq!(run["exchanges"][0]["outcome"], "cancelled");
}

#[test]
fn app_overrides_outcome_and_latest_override_takes_precedence() {
    let provider = start_provider();
    let env = TestEnvironment::new(&provider);
    let sidecar = env.start_sidecar();
    let send_outcome_override =
        |body: Value| sidecar.post("/outcome").json(&body).send().status.as_u16();
    let wait_for_outcome = |run: &str, outcome: &str| {
        let run = || sidecar.get_json(&format!("/api/runs/{run}"));
        wait_until("the run to have the expected outcome", || {
            Some(run()).filter(|run| run["outcome"] == outcome)
        })
    };

    // The outcome override is sent immediately after the exchange, before the exchange is stored.
    let successful_run = start_conversation(&sidecar, "One.").exchange_ids.remove(0);
    assert_eq!(
        send_outcome_override(
            json!({"exchange": successful_run, "outcome": "failed", "reason": "Wrong answer"})
        ),
        202
    );
    let mut failing_conversation =
        AnthropicConversation::new(&format!("{}/run/nightly/anthropic", sidecar.proxy), "Two.");
    provider.enqueue_response(build_overloaded_response());
    failing_conversation.send_request();
    sidecar.wait_until_stored(2);
    assert_eq!(wait_for_outcome(&successful_run, "failed")["reason"], "Wrong answer");

    wait_for_outcome("nightly", "failed");
    assert_eq!(send_outcome_override(json!({"run": "nightly", "outcome": "ok"})), 202);
    assert_eq!(send_outcome_override(json!({"run": successful_run, "outcome": "ok"})), 202);
    assert_eq!(wait_for_outcome("nightly", "ok")["reason"], Value::Null);
    wait_for_outcome(&successful_run, "ok");
    assert_eq!(send_outcome_override(json!({"run": "nightly", "outcome": "great"})), 400);
    assert_eq!(send_outcome_override(json!({"outcome": "ok"})), 400);
}
