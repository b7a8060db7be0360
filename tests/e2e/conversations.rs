//! Conversations without a run header are separated and linked by the response content that their
//! requests echo.

use std::collections::{BTreeMap, BTreeSet};
use std::{fs, thread};

use blackreel_protocol::cassette::Cassette;
use blackreel_schemas::Id;
use jiff::SignedDuration;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::agent::generate_shop_reply;
use crate::support::provider::{MockConversation, MockEntry};
use crate::support::{ExpectJson, MockProvider, MockReply, TestEnvironment, TestSidecar};

const GREETING: &str = "Hello! How can I help you today?";

/// The client side of one Chat Completions conversation.
#[derive(Default)]
struct ChatClient {
    messages: Vec<Value>,
    /// The number of most recent messages to send, or `None` to send all.
    window: Option<usize>,
    exchanges: Vec<String>,
}

impl ChatClient {
    fn send_message(&mut self, sidecar: &TestSidecar, text: &str) {
        self.messages.push(json!({"role": "user", "content": text}));
        self.send_history(sidecar);
    }

    /// Sends the history, and appends a result for each tool call in the reply.
    fn send_history(&mut self, sidecar: &TestSidecar) {
        let window_start =
            self.window.map_or(0, |window| self.messages.len().saturating_sub(window));
        let request = json!({"model": "gpt-5.4", "messages": self.messages[window_start..]});
        let response = sidecar.post("/openai/v1/chat/completions").json(&request).send();
        self.exchanges.push(response.get_exchange_id());
        let reply: Value = serde_json::from_slice(&response.expect_success()).unwrap();
        let message = &reply["choices"][0]["message"];
        self.messages.push(message.clone());
        let build_result =
            |call: &Value| json!({"role": "tool", "tool_call_id": call["id"], "content": "Done."});
        self.messages
            .extend(message["tool_calls"].as_array().into_iter().flatten().map(build_result));
    }
}

/// Asserts that each chat is a separate run in which each exchange's parent is the previous one.
#[track_caller]
fn assert_each_is_one_run(env: &TestEnvironment, chats: &[ChatClient]) {
    let runs = env.run_json_command(&["runs", "--limit", "1000"]);
    assert_eq!(runs.expect_array().len(), chats.len());
    let sidecar = env.start_sidecar();
    let mut run_ids = BTreeSet::new();
    for chat in chats {
        let run = sidecar.get_json(&format!("/api/runs/{}", chat.exchanges[0]));
        let exchanges = run["exchanges"].expect_array().iter();
        let parents: BTreeMap<_, _> =
            exchanges.map(|it| (it["id"].expect_str(), it["parent"].as_str())).collect();
        let ids = || chat.exchanges.iter().map(String::as_str);
        assert_eq!(parents, ids().zip([None].into_iter().chain(ids().map(Some))).collect());
        assert!(run_ids.insert(run["id"].expect_str().to_owned()));
    }
}

#[test]
fn two_hundred_concurrent_identical_conversations_produce_separate_runs() {
    let provider = MockProvider::start(generate_shop_reply);
    let env = TestEnvironment::new(&provider);
    let sidecar = env.start_sidecar();
    let mut chats: Vec<ChatClient> = (0..200).map(|_| ChatClient::default()).collect();
    let barrier = std::sync::Barrier::new(chats.len());
    thread::scope(|scope| {
        for chat in &mut chats {
            scope.spawn(|| {
                barrier.wait();
                chat.send_message(&sidecar, "Where is my order?");
                chat.send_history(&sidecar);
                chat.send_history(&sidecar);
                // This request follows a text-only reply that is identical in all conversations.
                chat.send_message(&sidecar, "And the other?");
            });
        }
    });
    sidecar.wait_until_stored(800);
    assert_each_is_one_run(&env, &chats);
}

/// Returns fixed replies to `Hi` and `Thanks`, and echoes other user messages that do not contain
/// `order`.
fn generate_greeting_reply(conversation: &MockConversation) -> MockReply {
    match conversation.entries.last() {
        Some(MockEntry::User(text)) if text == "Hi" => MockReply::from_text(GREETING),
        Some(MockEntry::User(text)) if text == "Thanks" => MockReply::from_text("You are welcome!"),
        Some(MockEntry::User(text)) if !text.contains("order") => {
            MockReply::from_text(&format!("Noted: {text}"))
        }
        _ => generate_shop_reply(conversation),
    }
}

#[test]
fn conversation_remains_one_run_across_sidecar_and_engine_restart() {
    let provider = MockProvider::start(generate_greeting_reply);
    let env = TestEnvironment::new(&provider);
    let [mut with_tools, mut text_only] = [ChatClient::default(), ChatClient::default()];
    let mut sidecar = env.start_sidecar();
    with_tools.send_message(&sidecar, "Where is my order?");
    text_only.send_message(&sidecar, "I am Ada.");
    sidecar.process.stop(Signal::TERM);
    env.kill_engine();

    let sidecar = env.start_sidecar();
    with_tools.send_history(&sidecar);
    text_only.send_message(&sidecar, "I live in Leeds.");
    sidecar.wait_until_stored(2);
    assert_each_is_one_run(&env, &[with_tools, text_only]);
}

#[test]
fn conversation_resumed_next_day_remains_one_run() {
    let provider = MockProvider::start(generate_greeting_reply);
    let (yesterday, today) = (TestEnvironment::new(&provider), TestEnvironment::new(&provider));
    let mut chats = [ChatClient::default(), ChatClient::default()];
    let sidecar = yesterday.start_sidecar();
    chats[0].send_message(&sidecar, "Where is my order?");
    chats[1].send_message(&sidecar, "I am Ada.");
    sidecar.wait_until_stored(2);
    for chat in &mut chats {
        chat.exchanges[0] = copy_backdated_exchange(&chat.exchanges[0], &yesterday, &today);
    }

    let sidecar = today.start_sidecar();
    chats[0].send_history(&sidecar);
    chats[1].send_message(&sidecar, "I live in Leeds.");
    sidecar.wait_until_stored(2);
    assert_each_is_one_run(&today, &chats);
}

/// Copies `exchange` into the store of `destination`, backdated by 30 hours, and returns its new
/// id.
fn copy_backdated_exchange(
    exchange: &str,
    source: &TestEnvironment,
    destination: &TestEnvironment,
) -> String {
    source.build_command(&["export", exchange, "-o", "run.cassette"]).expect_success();
    let cassette =
        Cassette::parse(&fs::read(source.resolve_path("run.cassette")).unwrap()).unwrap();
    let mut recording = cassette.build_recording(0);
    recording.id = Id::from_timestamp(recording.id.to_timestamp() - SignedDuration::from_hours(30));
    fs::write(
        destination.resolve_path("run.cassette"),
        Cassette::new([recording.into()]).to_string(),
    )
    .unwrap();
    destination.build_command(&["import", "run.cassette"]).expect_success().stdout.trim().to_owned()
}

#[test]
fn chats_with_identical_messages_and_sliding_windows_are_not_merged() {
    let provider = MockProvider::start(generate_greeting_reply);
    let env = TestEnvironment::new(&provider);
    let sidecar = env.start_sidecar();
    let windows = [None, Some(5), Some(6), Some(7)].into_iter().cycle().take(24);
    let mut chats: Vec<_> =
        windows.map(|window| ChatClient { window, ..ChatClient::default() }).collect();
    // Two chats are indistinguishable until each has a unique user message.
    for (user, chat) in chats.iter_mut().enumerate() {
        chat.send_message(&sidecar, "Hi");
        chat.send_message(&sidecar, &format!("I am customer {user}."));
    }
    for line in ["Thanks", "My parcel is number #.", "Hi", "I live at house #.", "Thanks", "Bye"] {
        chats.reverse();
        for chat in &mut chats {
            let unique_id = chat.exchanges[0].clone();
            chat.send_message(&sidecar, &line.replace('#', &unique_id));
        }
    }
    sidecar.wait_until_stored(24 * 8);
    assert_each_is_one_run(&env, &chats);
}
