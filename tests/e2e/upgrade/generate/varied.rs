//! The fixture `varied`: a store after ordinary use, retention, a deletion and a price change.

use std::fs;

use rustix::process::Signal;
use serde_json::{Value, json};

use super::PRICES;
use super::archive::write_archive;
use super::conversation::{ShopConversation, build_request_with_tools};
use crate::retention::create_environment_with_runs;
use crate::support::agent::generate_shop_reply;
use crate::support::chat::ChatRun;
use crate::support::process::TestCommand;
use crate::support::{MockDialect, MockProvider, RawResponse, TestEnvironment, TestSidecar};
use crate::upgrade::continuation::Continuation;
use crate::upgrade::fixture::{CASSETTE_FILE, SETTINGS_FILE, UpgradeFixture};

/// Run names, and the customer name in each run's cached system prompt.
const CACHED_PROMPT_RUNS: [(&str, &str); 2] =
    [("quoted", "Quillfeather"), ("quoting", "Marrowgate")];

pub fn generate_fixture(fixture: &UpgradeFixture) -> Vec<Continuation> {
    let provider = MockProvider::start(generate_shop_reply);
    let env = create_environment_with_old_runs();

    // The settings declare no prices yet, so these rows are priced from the bundled price table.
    let serve = build_serve_command(&env, &provider).env("BLACKREEL_NUMBERS_ONLY", "1");
    let mut sidecar = TestSidecar::start(serve);
    let mut conversations = Vec::from(send_conversations(&sidecar, "numbers-only"));
    sidecar.wait_until_stored(provider.count_requests());
    sidecar.process.stop(Signal::TERM);

    fs::write(env.resolve_path(SETTINGS_FILE), PRICES).unwrap();
    let mut sidecar = TestSidecar::start(build_serve_command(&env, &provider));
    let earlier_count = provider.count_requests();
    conversations.extend(send_conversations(&sidecar, "acme"));
    send_single_exchanges(&sidecar);
    send_failures(&sidecar, &provider);
    send_cached_prompts(&sidecar, &provider);
    for name in ["deleted", "imported"] {
        ChatRun { sidecar: &sidecar, name }.send_turn(&format!("Is the café {name}?"), "yes");
    }
    sidecar.wait_until_stored(provider.count_requests() - earlier_count);
    sidecar.process.stop(Signal::TERM);

    env.build_command(&["export", "imported", "-o"])
        .args([fixture.get_path(CASSETTE_FILE)])
        .expect_success();
    for name in ["deleted", "imported"] {
        env.build_command(&["delete", name]).expect_success();
    }
    // Reindex last, so that no mutation merges and removes the cancelling rows.
    let prices = format!("{PRICES}\n[prices.tools]\nlook_up_order = 0.001\n");
    fs::write(env.resolve_path(SETTINGS_FILE), prices).unwrap();
    assert!(!env.build_command(&["reindex"]).expect_success().stdout.contains(" 0 changed"));

    write_archive(&env, fixture);
    conversations.into_iter().map(|it| it.into_continuation(&provider)).collect()
}

/// Retention removes the bodies of `expired` and all data of `removed`. `failed` is retained, but
/// its day is removed from the totals.
fn create_environment_with_old_runs() -> TestEnvironment {
    let env = create_environment_with_runs(&[
        ("recent", 1),
        ("expired", 10),
        ("failed", 40),
        ("removed", 50),
    ]);
    fs::write(env.resolve_path(SETTINGS_FILE), PRICES).unwrap();
    env.build_command(&["reindex"]).expect_success();
    fs::remove_file(env.resolve_path(SETTINGS_FILE)).unwrap();
    let retention = ["--keep-bodies-days=7", "--keep-numbers-days=30", "--keep-failed-days=60"];
    env.build_command(&["run"]).args(retention).args(["--", "true"]).expect_success();
    assert_eq!(env.list_run_ids().len(), 3);
    env
}

fn build_serve_command(env: &TestEnvironment, provider: &MockProvider) -> TestCommand {
    let [anthropic, openai, gemini] =
        ["anthropic", "openai", "gemini"].map(|name| format!("{name}={}", provider.url()));
    env.build_command(&[
        "serve",
        "--upstream",
        &anthropic,
        "--upstream",
        &openai,
        "--upstream",
        &gemini,
    ])
}

/// Sends one conversation per dialect. They have no run name, so that only anchors link their next
/// steps, and each stops in its second turn with two calls pending.
fn send_conversations(sidecar: &TestSidecar, customer: &str) -> [ShopConversation; 3] {
    MockDialect::ALL.map(|dialect| {
        let mut conversation = ShopConversation::new(dialect, customer);
        conversation.send_steps(sidecar, 4);
        conversation
    })
}

fn send_single_exchanges(sidecar: &TestSidecar) {
    let send_request = |name: &str, path: &str, body: &Value| {
        ChatRun { sidecar, name }.build_post_request(path).json(body).send().expect_success();
    };
    for dialect in MockDialect::ALL {
        let name = format!("streamed-{dialect:?}").to_lowercase();
        send_request(
            &name,
            &dialect.get_proxy_path(),
            &dialect.build_request_body("Where is A-17?", true),
        );
    }
    let request = json!({"contents": [{"role": "user", "parts": [{"text": "Where is B-99?"}]}]});
    send_request("gemini", "/gemini/v1beta/models/gemini-3-flash:generateContent", &request);

    let mut request = MockDialect::Chat.build_request_body("What does this cost?", false);
    request["model"] = "house-7b".into();
    send_request("unpriced", &MockDialect::Chat.get_proxy_path(), &request);

    let tags: String = (1..20).map(|index| format!(",key_{index}=value_{index}")).collect();
    let request =
        sidecar.post(&format!("/run/many-tags{}", MockDialect::Anthropic.get_proxy_path()));
    let request = request.header("x-blackreel-tags", &format!("customer=acme{tags}"));
    request.json(&build_request_with_tools("Which tool fits?", 30)).send().expect_success();
}

/// Sends an error that a retry recovers from, an error that ends its run, and a run that the app
/// marks as failed.
fn send_failures(sidecar: &TestSidecar, provider: &MockProvider) {
    for (customer, status, retry_count) in [("retried", 529, 1), ("rejected", 400, 0)] {
        let mut conversation = ShopConversation::new(MockDialect::Anthropic, customer);
        conversation.send_steps(sidecar, 2);
        provider.enqueue_response(RawResponse::from_json(
            status,
            &json!({"error": {"message": "Not now."}}),
        ));
        conversation.build_request(sidecar).send().read_body();
        conversation.send_steps(sidecar, retry_count);
    }
    let chat = ChatRun { sidecar, name: "marked" };
    chat.send_turn("Is the café open?", "yes");
    chat.mark_failed("it was closed");
}

/// The second run gets a `cache_miss` finding, which in format 1 quotes the first run's prompt.
fn send_cached_prompts(sidecar: &TestSidecar, provider: &MockProvider) {
    for (name, customer) in CACHED_PROMPT_RUNS {
        let prompt = format!("The customer is {customer}. {}", "word ".repeat(3000));
        let mut request =
            MockDialect::Anthropic.build_request_body(&format!("Is this {name}?"), false);
        request["system"] =
            json!([{"type": "text", "text": prompt, "cache_control": {"type": "ephemeral"}}]);
        let response = json!({
            "id": format!("msg_{name}"), "type": "message", "role": "assistant",
            "model": request["model"], "stop_reason": "end_turn",
            "content": [{"type": "text", "text": "Yes."}],
            "usage": {"input_tokens": 10, "cache_creation_input_tokens": 3340, "output_tokens": 2},
        });
        provider.enqueue_response(RawResponse::from_json(200, &response));
        let post =
            ChatRun { sidecar, name }.build_post_request(&MockDialect::Anthropic.get_proxy_path());
        post.header("x-blackreel-app", "support").json(&request).send().expect_success();
    }
}
