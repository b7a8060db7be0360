//! Unmodified apps under `blackreel run`.

use std::fs;

use serde_json::{Value, json};

use crate::support::agent::{FINAL_REPLY, generate_shop_reply};
use crate::support::bill::to_nanodollars;
use crate::support::http::TestRequest;
use crate::support::{ExpectJson, MockDialect, MockProvider, TestAgent, TestEnvironment};

/// Records the shop's tool loop, and compares the run with the values that the SDK reported.
fn assert_is_recorded_as_one_run(agent: &TestAgent) {
    let provider = MockProvider::start(generate_shop_reply);
    let env = TestEnvironment::without_data_directory(&provider);
    let output = env.build_run_command(agent).expect_success();
    assert!(output.stdout.contains(FINAL_REPLY), "{output:#?}");
    assert!(
        output.stderr.contains("track_parcel"),
        "the run summary has no per-tool cost for `track_parcel`: {output:#?}"
    );
    assert!(!output.stderr.contains("made no model call"), "{output:#?}");
    assert_eq!(provider.count_requests(), 3);

    let run = env.get_single_run();
    assert_eq!(run["outcome"], "ok");
    let exchanges = run["exchanges"].expect_array();
    let replies: Vec<_> = output.stdout.lines().filter(|line| line.starts_with("reply:")).collect();
    assert_eq!(exchanges.len(), replies.len());
    let mut parent = &Value::Null;
    for (exchange, reply) in exchanges.iter().zip(replies) {
        let usage = &exchange["usage"];
        let tokens = format!("({} in, {} out,", usage["input_tokens"], usage["output_tokens"]);
        assert!(reply.contains(&tokens), "usage in {reply} does not match {exchange:#}");
        assert_eq!(usage["estimated"], false);
        assert!(to_nanodollars(&exchange["cost_usd"]) > 0, "{exchange:#}");
        assert_eq!(&exchange["parent"], parent);
        parent = &exchange["id"];
    }
    assert_eq!(
        json!(exchanges.iter().map(list_calls).collect::<Vec<_>>()),
        json!([
            [["look_up_order", {"order": "A-17"}], ["refund", {"order": "B-99"}]],
            [["track_parcel", {"parcel": "P-4711"}]],
            [],
        ])
    );

    let bill = env.run_json_command(&["costs", "--by", "tool"]);
    let tools: Vec<_> = bill.expect_array().iter().filter(|row| row["kind"] == "tool").collect();
    assert!(tools.len() == 3 && tools.iter().all(|tool| tool["calls"] == 1), "{bill:#}");
    let largest_result = tools.iter().max_by_key(|tool| tool["tokens"]["result"].as_u64()).unwrap();
    assert_eq!(largest_result["key"], "track_parcel");
}

fn list_calls(exchange: &Value) -> Vec<Value> {
    let calls = exchange["tool_calls"].expect_array().iter();
    calls.map(|call| json!([call["name"], call["arguments"]])).collect()
}

#[test]
fn an_anthropic_tool_loop_is_one_run() {
    assert_is_recorded_as_one_run(&TestAgent::from_dialect(MockDialect::Anthropic));
    assert_is_recorded_as_one_run(
        &TestAgent::from_dialect(MockDialect::Anthropic).with_streaming(),
    );
}

#[test]
fn a_chat_tool_loop_is_one_run() {
    assert_is_recorded_as_one_run(&TestAgent::from_dialect(MockDialect::Chat));
    assert_is_recorded_as_one_run(&TestAgent::from_dialect(MockDialect::Chat).with_streaming());
}

#[test]
fn a_responses_tool_loop_is_one_run() {
    assert_is_recorded_as_one_run(&TestAgent::from_dialect(MockDialect::Responses));
    assert_is_recorded_as_one_run(
        &TestAgent::from_dialect(MockDialect::Responses).with_streaming(),
    );
}

#[test]
fn loop_with_provider_side_history_is_one_run() {
    assert_is_recorded_as_one_run(&TestAgent::from_dialect(MockDialect::Responses).arg("--chain"));
}

#[test]
fn dev_server_produces_one_run_per_conversation() {
    let provider = MockProvider::start(generate_shop_reply);
    let env = TestEnvironment::without_data_directory(&provider);
    let mut server = env.build_run_command(&TestAgent::from_script("dev_server.py")).spawn();
    let url = server.wait_for_line("Listening on ");
    // The conversations interleave, and only the provider's ids distinguish them.
    for conversation in ["a", "b", "a", "c", "b", "a"] {
        let request = TestRequest::post(&format!("{url}/{conversation}"));
        assert_eq!(request.body("Where is my order?").send().expect_success(), FINAL_REPLY);
    }
    server.interrupt_process_group();

    let runs: Vec<_> =
        env.list_run_ids().iter().map(|run| env.assert_bill_matches_cost(run)).collect();
    let mut lengths: Vec<_> =
        runs.iter().map(|run| run["exchanges"].expect_array().len()).collect();
    lengths.sort_unstable();
    assert_eq!(lengths, [3, 6, 9]);
    assert!(runs.iter().all(|run| run["outcome"] == "ok"), "{runs:#?}");
}

#[test]
fn base_url_in_dotenv_file_is_used_as_upstream() {
    let (default, gateway) =
        (MockProvider::start_unscripted(), MockProvider::start(generate_shop_reply));
    let env = TestEnvironment::without_data_directory(&default);
    let dotenv = format!("# Our gateway\r\nOPENAI_BASE_URL=\"{}/team/v1\"\r\n", gateway.url());
    fs::write(env.resolve_path(".env"), dotenv).unwrap();

    let output = env.build_run_command(&TestAgent::from_script("dotenv_agent.py")).expect_success();
    assert!(
        output.stderr.contains(gateway.url()),
        "stderr does not contain the upstream URL: {output:#?}"
    );
    assert_eq!((gateway.count_requests(), default.count_requests()), (3, 0));
    assert_eq!(gateway.get_last_request().uri(), "/team/v1/chat/completions");
    assert_eq!(env.get_single_run()["exchanges"].expect_array().len(), 3);
}

#[test]
fn command_without_model_calls_prints_possible_causes() {
    let provider = MockProvider::start(generate_shop_reply);
    let env = TestEnvironment::without_data_directory(&provider);
    let list_models_script = r#"curl -s "$OPENAI_BASE_URL/models""#;
    for script in ["true", list_models_script] {
        let run = env.build_command(&["run", "--", "sh", "-c", script]);
        let stderr = run.env("GOOGLE_GENAI_USE_VERTEXAI", "true").expect_success().stderr;
        assert!(stderr.contains("made no model call"), "{stderr}");
        assert!(stderr.contains("GOOGLE_VERTEX_BASE_URL"), "{stderr}");
    }
}
