//! Deletion and retention leave no copy of the content.

#[cfg(target_os = "linux")]
mod disk_space;

use rustix::process::{Pid, Signal, kill_process};

use super::*;
use crate::replay_cassettes::serve_replay;
use crate::retention::create_environment_with_runs;
use crate::support::RawResponse;
use crate::support::chat::{ChatRun, generate_echo_reply};
use crate::support::process::TestProcess;

const SECRET: &str = "Quokka7Zx";

/// Sends `messages` in the run `run_name`, with a system prompt that contains `customer` and is
/// written to the provider's cache in full. Returns the exchange's id.
fn send_cached_prompt(
    provider: &MockProvider,
    sidecar: &TestSidecar,
    run_name: &str,
    customer: &str,
    messages: &[&str],
) -> String {
    let usage = json!({"input_tokens": 0, "cache_creation_input_tokens": 3350, "output_tokens": 5});
    let content = json!([{"type": "text", "text": "It is sent."}]);
    let model = "claude-sonnet-5";
    let reply = json!({"id": Id::now(), "model": model, "content": content, "usage": usage});
    provider.enqueue_response(RawResponse::from_json(200, &reply));
    let roles = ["user", "assistant"].into_iter().cycle();
    let messages: Value =
        roles.zip(messages).map(|(role, text)| json!({"role": role, "content": text})).collect();
    let system = format!("You serve {customer}. {}", "word ".repeat(3000));
    let request = sidecar.post(&format!("/run/{run_name}/anthropic/v1/messages"));
    let response =
        request.json(&json!({"model": model, "system": system, "messages": messages})).send();
    let exchange_id = response.get_exchange_id();
    response.expect_success();
    exchange_id
}

fn send_signal(process: &TestProcess, signal: Signal) {
    kill_process(Pid::from_child(&process.child), signal).unwrap();
}

fn get_evidence(env: &TestEnvironment, run_name: &str) -> String {
    env.run_json_command(&["show", run_name])["findings"][0]["evidence"].expect_str().to_owned()
}

#[test]
fn another_runs_cache_miss_does_not_quote_a_deleted_prompt() {
    let provider = MockProvider::start_unscripted();
    let env = TestEnvironment::new(&provider);
    let sidecar = env.start_sidecar();
    let first_id = send_cached_prompt(&provider, &sidecar, "first", SECRET, &["Hi"]);
    send_cached_prompt(&provider, &sidecar, "second", "Bolt", &["Hello"]);
    sidecar.wait_until_stored(2);

    env.build_command(&["delete", "first"]).expect_success();

    env.assert_not_stored(&[SECRET]);
    let evidence = get_evidence(&env, "second");
    let expected = format!("Compared with exchange {first_id}\n+ You serve Bolt.");
    assert!(evidence.starts_with(&expected), "{evidence}");
    env.build_command(&["reindex"]).expect_success();
    env.assert_not_stored(&[SECRET]);
}

#[test]
fn a_running_sidecar_does_not_quote_a_deleted_prompt_and_still_quotes_later_ones() {
    let provider = MockProvider::start_unscripted();
    let env = TestEnvironment::new(&provider);
    let sidecar = env.start_sidecar();
    send_cached_prompt(&provider, &sidecar, "first", SECRET, &["Hi"]);
    sidecar.wait_until_stored(1);
    env.build_command(&["delete", "first"]).expect_success();

    send_cached_prompt(&provider, &sidecar, "second", "Bolt", &["Hello"]);
    sidecar.wait_until_stored(2);
    send_cached_prompt(&provider, &sidecar, "second", "Core", &["Hello", "It is sent.", "When?"]);
    sidecar.wait_until_stored(3);

    env.assert_not_stored(&[SECRET]);
    let evidence = get_evidence(&env, "second");
    assert!(evidence.starts_with("- You serve Bolt."), "{evidence}");
    assert!(evidence.contains("\n+ You serve Core."), "{evidence}");
}

#[test]
fn pending_outcome_override_is_deleted_and_not_stored_again() {
    let provider = MockProvider::start(generate_echo_reply);
    let env = TestEnvironment::new(&provider);
    let sidecar = env.start_sidecar();
    let [deleted_run, retained_run] =
        ["deleted", "kept"].map(|name| ChatRun { sidecar: &sidecar, name });
    deleted_run.mark_failed(SECRET);
    retained_run.mark_failed("Too slow");
    wait_until("the outcome overrides to be stored", || {
        env.dump_rows().contains("Too slow").then_some(())
    });
    // While stopped, `sidecar` cannot attach the outcome overrides to runs stored by another
    // sidecar.
    send_signal(&sidecar.process, Signal::STOP);
    let other_sidecar = env.start_sidecar();
    ChatRun { sidecar: &other_sidecar, name: "deleted" }.send_turn("Hello", "found");
    other_sidecar.wait_until_stored(2);

    env.build_command(&["delete", "deleted"]).expect_success();

    assert!(!env.dump_rows().contains(SECRET));
    for name in ["deleted", "kept"] {
        ChatRun { sidecar: &other_sidecar, name }.send_turn("Hello again", "found");
    }
    other_sidecar.wait_until_stored(6);
    send_signal(&sidecar.process, Signal::CONT);
    wait_until("the retained run's outcome override to be attached", || {
        (env.run_json_command(&["show", "kept"])["reason"] == "Too slow").then_some(())
    });
    assert!(!env.dump_rows().contains(SECRET));
}

fn start_replay(sidecar: &TestSidecar, run_name: &str) -> String {
    let request = TestRequest::post(&format!("{}/api/replays", sidecar.dashboard));
    let request = request.header("authorization", &format!("Bearer {}", sidecar.token));
    let body =
        request.json(&json!({"run": run_name, "run_tools": ["all"]})).send().expect_success();
    serde_json::from_slice::<Value>(&body).unwrap()["base_url"].expect_str().to_owned()
}

#[track_caller]
fn assert_replay_serves(base_url: &str, text: &str) {
    let turns = TestRequest::get(&format!("{base_url}/replay/turns")).send().expect_success();
    assert!(String::from_utf8_lossy(&turns).contains(text), "{turns:?}");
}

/// Asserts that the replay at `base_url` returns status 410 and does not reveal `text`, the first
/// message of its run.
#[track_caller]
fn assert_replay_ended(base_url: &str, text: &str) {
    let step = TestRequest::post(&format!("{base_url}{}", MockDialect::Chat.get_proxy_path()));
    let step = step.json(&MockDialect::Chat.build_request_body(text, false));
    let paths = ["turns", "turns/1", "report"];
    let requests = paths.map(|path| TestRequest::get(&format!("{base_url}/replay/{path}")));
    for request in requests.into_iter().chain([step]) {
        let response = request.send();
        let (status, body) = (response.status, response.read_body());
        let body = String::from_utf8_lossy(&body);
        assert!(status == 410 && body.contains("deleted or have expired"), "{status}: {body}");
        assert!(!body.contains(text), "{body}");
    }
}

#[test]
fn replays_from_the_store_end_when_their_run_is_deleted() {
    let provider = MockProvider::start(generate_echo_reply);
    let env = TestEnvironment::new(&provider);
    let sidecar = env.start_sidecar();
    ChatRun { sidecar: &sidecar, name: "deleted" }.send_turn(SECRET, "found");
    ChatRun { sidecar: &sidecar, name: "kept" }.send_turn("Hello", "found");
    sidecar.wait_until_stored(4);
    env.build_command(&["export", "deleted", "-o", "copy.cassette"]).expect_success();
    let [api_url, unused_url, retained_url] =
        ["deleted", "deleted", "kept"].map(|name| start_replay(&sidecar, name));
    let (_command_process, command_url) = serve_replay(&env, &["deleted"]);
    let (_file_process, file_url) = serve_replay(&env, &["copy.cassette"]);
    assert_replay_serves(&api_url, SECRET);
    assert_replay_serves(&command_url, SECRET);
    assert_replay_serves(&retained_url, "Hello");

    env.build_command(&["delete", "deleted"]).expect_success();

    for url in [&api_url, &unused_url, &command_url] {
        assert_replay_ended(url, SECRET);
    }
    assert_replay_serves(&retained_url, "Hello");
    assert_replay_serves(&file_url, SECRET);
}

#[test]
fn a_replay_ends_when_its_bodies_expire() {
    let env = create_environment_with_runs(&[("new", 1), ("old", 10)]);
    let sidecar = env.start_sidecar();
    let [new_url, old_url] = ["new", "old"].map(|name| start_replay(&sidecar, name));
    assert_replay_serves(&old_url, "saidold");
    let apply_retention = || {
        env.build_command(&["run", "--keep-bodies-days=7", "--", "true"]).expect_success();
        env.run_json_command(&[
            "sql",
            "SELECT value FROM store_state FINAL WHERE key = 'last_expiry'",
        ])
    };

    env.build_command(&["run", "--keep-bodies-days=7", "--", "true"]).expect_success();

    assert_replay_ended(&old_url, "saidold");
    assert_replay_serves(&new_url, "saidnew");
    // An expiry that removes nothing does not update `last_expiry`.
    assert_eq!(apply_retention(), apply_retention());
}
