//! Masking of secrets in content: built-in and user-defined patterns.

use std::fs;

use serde_json::json;

use crate::support::{ExpectJson, MockProvider, MockReply, TestAgent, TestEnvironment};

/// A substring of every secret, longer than two of the mock provider's deltas.
const SECRET_MARKER: &str = "Zq8Lm2XvKd5Wn3Hs";

/// Records an agent that has `secrets` in a prompt, a reply, tool arguments and a result. Asserts
/// that no string in `forbidden` is stored, and that the run replays without `settings`.
fn record_and_replay(dialect: &str, settings: &str, secrets: &str, forbidden: &[&str]) {
    let content = secrets.to_owned();
    let provider =
        MockProvider::start(move |conversation| match conversation.count_turn_results() {
            0 => MockReply::from_text(&format!("I see {content} there."))
                .with_thinking(&format!("They gave me {content} again."))
                .with_call("look_up_order", json!({"order": "A-17"}))
                .with_call("refund", json!({"order": content})),
            _ => MockReply::from_text("Done."),
        });
    let (env, replay_env) = (TestEnvironment::new(&provider), TestEnvironment::new(&provider));
    fs::write(env.resolve_path("blackreel.toml"), settings).unwrap();
    let agent = TestAgent::from_script("secrets_agent.py").arg(dialect).with_streaming();

    let recorded = env.build_run_command(&agent).env("SECRETS", secrets).expect_success().stdout;
    let request_body = String::from_utf8_lossy(provider.get_last_request().body()).into_owned();
    assert!(
        recorded.contains(SECRET_MARKER) && request_body.matches(SECRET_MARKER).count() >= 4,
        "{request_body}"
    );

    env.assert_not_stored(forbidden);
    let run = env.get_single_run();
    let exchanges = run["exchanges"].expect_array();
    assert!(exchanges.iter().all(|exchange| exchange["masked"] == true));
    assert_eq!(exchanges[1]["parent"], exchanges[0]["id"]);
    assert_eq!(exchanges[0]["usage"]["estimated"], false);
    env.build_command(&["verify"]).expect_success();

    let cassette = env.build_command(&["export", "last"]).expect_success().stdout;
    assert!(forbidden.iter().all(|text| !cassette.contains(text)), "{cassette}");
    fs::write(replay_env.resolve_path("run.cassette"), cassette).unwrap();
    replay_env.build_command(&["import", "run.cassette"]).expect_success();
    for run in ["run.cassette", "last"] {
        // The app's reassembled output reveals a secret that was split across deltas.
        let replayed = replay_env
            .build_replay_command(run, &agent)
            .env("SECRETS", secrets)
            .expect_success()
            .stdout;
        let mut replies = replayed.lines().filter(|line| !line.contains("look_up_order"));
        assert!(
            replayed.contains("Done.") && replies.all(|line| !line.contains(&SECRET_MARKER[..4]))
        );
    }
}

#[test]
fn built_in_patterns_are_masked_and_run_replays() {
    let key = format!(
        "-----BEGIN PRIVATE KEY-----\n{SECRET_MARKER}{SECRET_MARKER}\n{SECRET_MARKER}\n-----END"
    );
    let secrets = format!(
        "sk-ant-api03-{SECRET_MARKER}{SECRET_MARKER}, ghp_{} and {key}",
        SECRET_MARKER.repeat(3)
    );
    for dialect in ["anthropic", "chat", "responses"] {
        record_and_replay(dialect, "", &secrets, &[SECRET_MARKER]);
    }
}

#[test]
fn user_patterns_are_redacted_and_run_replays_without_settings() {
    let settings = r"secret_pattern = ['acme_\w+', 'Zoë Quokka', 'sk-[\w*-]+']";
    let secrets = format!(
        "acme_{SECRET_MARKER} of Zoë Quokka, and sk-proj-{SECRET_MARKER}{SECRET_MARKER} too"
    );
    for dialect in ["anthropic", "responses"] {
        record_and_replay(dialect, settings, &secrets, &[SECRET_MARKER, "Quokka"]);
    }
}
