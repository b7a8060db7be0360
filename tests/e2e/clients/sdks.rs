//! The official Anthropic and OpenAI SDKs. `record` and `replay` test their basic tool loops.

use serde_json::{Value, json};

use super::{ClientFixture, SHOP_TREE, build_streaming_variants, format_tree};
use crate::support::http::TestRequest;
use crate::support::{MockProvider, RawResponse, TestAgent, TestEnvironment, TestSidecar};

#[test]
fn anthropic_tool_runner_records_and_replays() {
    for agent in build_streaming_variants(TestAgent::from_script("tool_runner_agent.py")) {
        let exchanges = ClientFixture::from_agent(&agent).verify_shop_loop("failed");
        assert_eq!(
            exchanges[2]["link"], "named",
            "expected a `named` link: the SDK's tool runner should use a provider-side thread"
        );
    }
}

#[test]
fn azure_openai_records_and_replays() {
    let fixture =
        ClientFixture::from_agent(&TestAgent::from_script("azure_agent.py").with_streaming());
    let endpoint = fixture.provider.url().to_owned();
    let fixture = fixture
        .with_env("AZURE_OPENAI_ENDPOINT", &endpoint)
        .with_env("AZURE_OPENAI_API_KEY", "mock");
    let exchanges = fixture.verify_shop_loop("unknown");
    assert_eq!(exchanges[0]["path"], "/openai/deployments/gpt-5.4/chat/completions");
}

#[test]
fn each_websocket_response_is_billed_and_replay_is_rejected_with_reason() {
    let fixture = ClientFixture::from_agent(&TestAgent::from_script("socket_agent.py"));
    let exchanges = fixture.record_run();
    assert_eq!(format_tree(&exchanges), SHOP_TREE);
    assert!(exchanges.iter().all(|it| it["turn"] == 1 && it["streamed"] == true));
    fixture.verify_shop_bill();

    let output =
        fixture.build_command(&["replay", "last", "--run-tools", "all"]).run_to_completion();
    assert_eq!(output.status.code(), Some(3));
    assert!(output.stderr.contains("a WebSocket cannot be replayed"), "{output:#?}");
}

#[test]
fn sigv4_request_is_rejected_and_bearer_token_request_is_forwarded() {
    let provider = MockProvider::start_unscripted();
    let env = TestEnvironment::new(&provider);
    let upstream = format!("--upstream=bedrock={}", provider.url());
    let sidecar = TestSidecar::start(env.build_command(&["serve", &upstream]));
    let path = "/model/arn%3Aaws%3Abedrock%3A%3A%3Aprofile%2Fclaude/converse";
    let send_request = |authorization| {
        let request = sidecar.post(&format!("/bedrock{path}"));
        request.header("authorization", authorization).body("{}").send()
    };

    let sigv4_response =
        send_request("AWS4-HMAC-SHA256 Credential=mock/bedrock, SignedHeaders=host, Signature=0");
    assert_eq!(sigv4_response.status, 400);
    // The AWS SDKs display the `message` member.
    let error: Value = serde_json::from_slice(&sigv4_response.read_body()).unwrap();
    let message = error["message"].as_str().unwrap();
    assert!(message.contains("SigV4") && message.contains("AWS_BEARER_TOKEN_BEDROCK"), "{error}");
    assert_eq!(provider.count_requests(), 0);

    provider.enqueue_response(RawResponse::new(200));
    send_request("Bearer mock").expect_success();
    assert_eq!(provider.get_last_request().uri(), path);
}

#[test]
fn ai_sdk_lookups_at_origin_are_forwarded_to_gateway_and_create_no_run() {
    let provider = MockProvider::start_unscripted();
    let env = TestEnvironment::new(&provider);
    let sidecar = env.start_sidecar();
    let paths = ["/v1/credits", "/v1/generation?id=gen_1", "/v1/report"];
    for path in paths {
        provider.enqueue_response(RawResponse::from_json(200, &json!({})));
        let request = TestRequest::get(&format!("{}{path}", sidecar.proxy));
        request.header("ai-gateway-protocol-version", "0.0.1").send().expect_success();
        assert_eq!(provider.get_last_request().uri(), path);
    }
    sidecar.wait_until_stored(paths.len());
    assert_eq!(sidecar.get_json("/api/runs"), json!([]));
}
