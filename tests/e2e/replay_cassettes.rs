//! Cassettes through `export`, `import` and `replay FILE`.

use std::fs;

use rustix::process::Signal;
use serde_json::json;

use crate::support::agent::generate_shop_reply;
use crate::support::http::TestRequest;
use crate::support::process::TestProcess;
use crate::support::{
    ExpectJson, MockDialect, MockProvider, MockReply, RawResponse, TestAgent, TestEnvironment,
    corpus, sample_corpus,
};

/// Starts `replay` with `args` and no child command, and returns the process and its origin URL.
pub fn serve_replay(env: &TestEnvironment, args: &[&str]) -> (TestProcess, String) {
    let mut replay = env.build_command(&["replay"]).args(args).spawn();
    let url = replay.wait_for_line("export BLACKREEL_REPLAY_URL=");
    (replay, url.strip_suffix("/replay").unwrap().to_owned())
}

#[test]
fn cassette_is_deterministic_has_no_key_and_replays_without_engine_after_bom_and_crlf_conversion() {
    let provider = MockProvider::start(generate_shop_reply);
    let (env, agent) = (
        TestEnvironment::new(&provider),
        TestAgent::from_dialect(MockDialect::Responses).with_streaming(),
    );
    let recorded = env.build_run_command(&agent).expect_success();
    let cassette = env.build_command(&["export", "last"]).expect_success().stdout;
    assert_eq!(env.build_command(&["export", "last"]).expect_success().stdout, cassette);
    assert!(!cassette.contains("key-for-the-mock-provider"));

    let replay_env = TestEnvironment::without_data_directory(&provider);
    let edited_cassette = format!("\u{feff}{}", cassette.trim_end().replace('\n', "\r\n"));
    fs::write(replay_env.resolve_path("saved"), edited_cassette).unwrap();
    let replayed = replay_env
        .build_replay_command("saved", &agent)
        .env("BLACKREEL_ENGINE", "missing")
        .expect_success();
    assert_eq!(replayed.stdout, recorded.stdout);
    assert!(!replay_env.get_data_directory().exists());

    for (text, cause) in [
        (cassette.replace("A-17", "A-18"), "corrupt or were edited"),
        (cassette.lines().take(9).collect::<Vec<_>>().join("\n"), "truncated"),
        (cassette.replacen("cassette 1", "cassette 9", 1), "version 9"),
    ] {
        fs::write(replay_env.resolve_path("bad"), text).unwrap();
        for command in [
            replay_env.build_replay_command("bad", &agent),
            replay_env.build_command(&["import", "bad"]),
        ] {
            let error = command.expect_failure();
            assert!(error.contains(cause), "{error}");
        }
    }
}

#[test]
fn import_is_idempotent_and_adds_no_cost() {
    let provider = MockProvider::start(generate_shop_reply);
    let (env, replay_env) = (TestEnvironment::new(&provider), TestEnvironment::new(&provider));
    env.build_run_command(&TestAgent::from_dialect(MockDialect::Anthropic)).expect_success();
    let file = env.resolve_path("run.cassette").display().to_string();
    env.build_command(&["export", "last", "-o", &file]).expect_success();

    for destination in [&replay_env, &replay_env, &env] {
        destination.build_command(&["import", &file]).expect_success();
        let runs = destination.run_json_command(&["runs"]);
        assert_eq!((runs.expect_array().len(), &runs[0]["exchange_count"]), (1, &json!(3)));
        assert_eq!(
            destination.build_command(&["export", "last"]).expect_success().stdout,
            fs::read_to_string(&file).unwrap()
        );
    }
    assert_eq!(replay_env.run_json_command(&["costs", "--by", "model"]), json!([]));
    assert_ne!(env.run_json_command(&["costs", "--by", "model"]), json!([]));
}

#[test]
fn a_redacted_cassette_still_replays() {
    let provider = MockProvider::start(|conversation| match conversation.count_turn_results() {
        0 => MockReply::from_text("I will write to ann.lee@example.org.")
            .with_call("look_up_order", json!({"order": "A-17"})),
        _ => MockReply::from_text("Parcel P-4711 is on its way; call +1 415 555 0132."),
    });
    let (env, agent) = (
        TestEnvironment::new(&provider),
        TestAgent::from_dialect(MockDialect::Chat).with_streaming(),
    );
    env.build_run_command(&agent).expect_success();
    let patterns = ["--redact-pattern", r"P-\d+", "--redact-pattern", "crème"];
    env.build_command(&["export", "last", "--redact", "-o", "safe"])
        .args(patterns)
        .expect_success();

    let cassette = fs::read_to_string(env.resolve_path("safe")).unwrap();
    for secret in ["ann.", "example.org", "P-47", "415 ", "crème", r"cr\\u00e8me"] {
        assert!(!cassette.contains(secret), "{secret}");
    }
    let replayed = env.build_replay_command("safe", &agent).expect_success();
    assert!(replayed.stdout.contains("Parcel x-9999 is on its way; call +9 999 999 9999."));
}

#[test]
fn http_tool_and_stream_replay_identical_chunks_without_injected_usage() {
    let provider = MockProvider::start_unscripted();
    let env = TestEnvironment::new(&provider);
    let settings =
        format!("[upstreams.asking]\nurl = \"{}\"\nask_for_usage = true\n", provider.url());
    fs::write(env.resolve_path("blackreel.toml"), settings).unwrap();
    let events = [
        r#"{"choices":[{"delta":{"content":"Hi"}}]}"#,
        r#"{"choices":[],"usage":{"prompt_tokens":1}}"#,
        "[DONE]",
    ];
    let events = events.map(|data| format!("data: {data}\n\n"));
    provider.enqueue_response(RawResponse::new(200).with_chunks(events.clone()));
    provider.enqueue_response(
        RawResponse::new(206).header("x-rank", "1").with_chunks([&b"\xff\x00"[..], b"\r\n "]),
    );
    let send_requests = |origin: &str| {
        let chat = json!({"model": "gpt-5.4", "stream": true, "messages": []});
        let chat =
            TestRequest::post(&format!("{origin}/run/r/asking/v1/chat/completions")).json(&chat);
        let search =
            TestRequest::get(&format!("{origin}/run/r/asking/search?q=mugs&api_key={origin}"));
        [chat, search].map(|request| {
            let mut response = request.send();
            let chunks: Vec<_> =
                std::iter::from_fn(|| response.read_chunk()).map(Result::unwrap).collect();
            (response.status, response.headers.remove("x-rank"), chunks)
        })
    };
    let sidecar = env.start_sidecar();
    let recorded = send_requests(&sidecar.proxy);
    sidecar.wait_until_stored(2);
    assert_eq!(recorded[0].2, [events[0].clone(), events[2].clone()]);

    let (mut replay, origin) = serve_replay(&env, &["r"]);
    assert_eq!(send_requests(&origin), recorded);
    assert!(replay.stop(Signal::TERM).status.success());
}

#[test]
fn token_count_request_preceding_run_is_replayed_with_it() {
    let provider = MockProvider::start(|_| MockReply::from_text("Hello."));
    let env = TestEnvironment::new(&provider);
    provider.enqueue_response(RawResponse::from_json(200, &json!({"input_tokens": 3})));
    let send_requests = |origin: &str| {
        ["/count_tokens", ""].map(|operation| {
            let url = format!("{origin}/run/r/anthropic/v1/messages{operation}");
            TestRequest::post(&url)
                .json(&MockDialect::Anthropic.build_request_body("Hi", false))
                .send()
                .expect_success()
        })
    };
    let sidecar = env.start_sidecar();
    let recorded = send_requests(&sidecar.proxy);
    sidecar.wait_until_stored(2);

    let (_replay, origin) = serve_replay(&env, &["r"]);
    assert_eq!(send_requests(&origin), recorded);
}

#[test]
#[ignore = "needs BLACKREEL_CORPUS"]
fn corpus_conversations_round_trip_through_record_export_import_and_replay() {
    let provider = MockProvider::start_unscripted();
    let (env, replay_env) = (TestEnvironment::new(&provider), TestEnvironment::new(&provider));
    let conversations = sample_corpus();
    let send_request = |origin: &str, exchange: &corpus::CorpusExchange| {
        let mut request =
            TestRequest::new(&exchange.method, &format!("{origin}/openai{}", exchange.path));
        for (name, value) in &exchange.request_headers {
            request = request.header(name, value);
        }
        let response = request.body(exchange.request_body.clone()).send();
        (response.status.as_u16(), response.read_body())
    };
    let sidecars = [env.start_sidecar(), replay_env.start_sidecar()];
    for (number, conversation) in conversations.iter().enumerate() {
        for exchange in &conversation.exchanges {
            let head = RawResponse::new(exchange.status);
            let content_type = exchange.response_headers.get("content-type");
            let head =
                content_type.iter().fold(head, |raw, value| raw.header("content-type", value));
            provider.enqueue_response(head.with_chunks([exchange.decode_response_body()]));
            send_request(&format!("{}/run/corpus-{number}", sidecars[0].proxy), exchange);
        }
    }
    sidecars[0].wait_until_stored(provider.count_requests());

    for (number, conversation) in conversations.iter().enumerate() {
        let (name, file) =
            (format!("corpus-{number}"), env.resolve_path("run").display().to_string());
        let export = env.build_command(&["export", &name, "-o", &file]).run_to_completion();
        // A conversation of only embeddings, token counts and model lists produces no run.
        let has_no_model_call = conversation.exchanges.iter().all(|each| each.dialect == "other");
        if has_no_model_call && export.stderr.contains("no run has the id or name") {
            continue;
        }
        assert!(export.status.success(), "{}: {}", conversation.id, export.stderr);
        replay_env.build_command(&["import", &file]).expect_success();
        let (mut replay, origin) = serve_replay(&replay_env, &[&name, "--run-tools", "all"]);
        for exchange in &conversation.exchanges {
            let recorded = (exchange.status, mask_authorization(exchange.decode_response_body()));
            assert_eq!(send_request(&origin, exchange), recorded, "{}", conversation.id);
        }
        assert!(replay.stop(Signal::TERM).status.success(), "{}", conversation.id);
    }
}

/// Masks the one credential that a corpus response echoes, for a hosted MCP tool.
fn mask_authorization(body: bytes::Bytes) -> bytes::Bytes {
    let text = str::from_utf8(&body).ok();
    let masked_text = text
        .map(|it| it.replace(r#""authorization":"<redacted>""#, r#""authorization":"**********""#));
    masked_text.map_or(body, Into::into)
}
