//! OTLP export, verified by the spans that a mock endpoint receives.

use std::net::TcpListener;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::agent::{FINAL_REPLY, generate_shop_reply};
use crate::support::chat::{ChatRun, generate_echo_reply};
use crate::support::multi_proxy_conversation::{PROMPT, STEP_COUNT, run_conversation};
use crate::support::otlp::{OtlpEndpoint, ReceivedSpan};
use crate::support::tcp_proxy::TcpProxy;
use crate::support::{
    ExpectJson, MockDialect, MockProvider, MockReply, RawResponse, TestAgent, TestEnvironment,
    TestSidecar, wait_until,
};

const HTTP_PROTOCOL: &str = "http/protobuf";
/// The number of model calls and tool calls that [`run_conversation`] makes.
const SPAN_COUNT: usize = STEP_COUNT + 6;

fn filter_by_operation<'a>(spans: &'a [ReceivedSpan], operation: &str) -> Vec<&'a ReceivedSpan> {
    spans.iter().filter(|span| span.get_attribute("gen_ai.operation.name") == operation).collect()
}

fn start_sidecar(env: &TestEnvironment, endpoint: &OtlpEndpoint, flags: &[&str]) -> TestSidecar {
    TestSidecar::start(
        env.build_command(&["serve", "--otlp-endpoint", &endpoint.get_url()]).args(flags),
    )
}

fn send_request(sidecar: &TestSidecar, prompt: &str, traceparent: &str) {
    let request =
        sidecar.post(&MockDialect::Anthropic.get_proxy_path()).header("traceparent", traceparent);
    request.json(&MockDialect::Anthropic.build_request_body(prompt, false)).send().read_body();
}

#[test]
fn run_exports_one_trace_with_timing_usage_and_cost_but_no_content() {
    let provider = MockProvider::start(generate_shop_reply);
    for (protocol, path) in [
        (HTTP_PROTOCOL, "/v1/traces"),
        ("grpc", "/opentelemetry.proto.collector.trace.v1.TraceService/Export"),
    ] {
        let (env, endpoint) = (TestEnvironment::new(&provider), OtlpEndpoint::start(protocol));
        let run = env
            .build_run_command(&TestAgent::from_dialect(MockDialect::Anthropic).with_streaming());
        run.env("OTEL_EXPORTER_OTLP_ENDPOINT", endpoint.get_url())
            .env("OTEL_EXPORTER_OTLP_PROTOCOL", protocol)
            .env("OTEL_EXPORTER_OTLP_HEADERS", "x-team=agents")
            .env("OTEL_SERVICE_NAME", "shop")
            .env("OTEL_RESOURCE_ATTRIBUTES", "deployment.environment.name=test")
            .expect_success();

        let (run, spans) = (env.get_single_run(), endpoint.list_spans());
        let [root] = filter_by_operation(&spans, "invoke_agent")[..] else { panic!("{spans:#?}") };
        assert!(root.is_root());
        assert_eq!((&*root.path, root.headers["x-team"].to_str().unwrap()), (path, "agents"));
        assert_eq!(root.get_attribute("service.name"), "shop");
        assert_eq!(root.get_attribute("deployment.environment.name"), "test");
        for span in spans.iter().filter(|span| span.proto != root.proto) {
            assert_eq!(span.proto.trace_id, root.proto.trace_id);
            assert_eq!(span.proto.parent_span_id, root.proto.span_id);
            assert_eq!(span.get_attribute("gen_ai.conversation.id"), &run["id"]);
        }

        let (chats, exchanges) =
            (filter_by_operation(&spans, "chat"), run["exchanges"].expect_array());
        assert_eq!(chats.len(), exchanges.len());
        for (span, exchange) in chats.iter().zip(exchanges) {
            let started_at: jiff::Timestamp = exchange["started_at"].expect_str().parse().unwrap();
            let (start, end) = (span.proto.start_time_unix_nano, span.proto.end_time_unix_nano);
            assert_eq!(i128::from(start), started_at.as_nanosecond());
            assert_eq!((end - start) as f64 / 1e6, exchange["duration_ms"]);
            assert_eq!(span.proto.name, format!("chat {}", exchange["model"].expect_str()));
            assert_eq!(span.get_attribute("gen_ai.provider.name"), "anthropic");
            assert_eq!(
                span.get_attribute("gen_ai.usage.input_tokens"),
                &exchange["usage"]["input_tokens"]
            );
            assert_eq!(
                span.get_attribute("gen_ai.usage.output_tokens"),
                &exchange["usage"]["output_tokens"]
            );
            assert_eq!(span.get_attribute("blackreel.cost_usd"), &exchange["cost_usd"]);
            assert!(span.get_attribute("gen_ai.response.time_to_first_chunk").is_f64());
        }
        assert_eq!(root.proto.start_time_unix_nano, chats[0].proto.start_time_unix_nano);
        assert_eq!(root.proto.end_time_unix_nano, chats[2].proto.end_time_unix_nano);

        let tools = filter_by_operation(&spans, "execute_tool");
        let calls: Vec<&Value> =
            exchanges.iter().flat_map(|it| it["tool_calls"].expect_array()).collect();
        assert_eq!(tools.len(), calls.len());
        for (span, call) in tools.iter().zip(calls) {
            assert_eq!(span.proto.name, format!("execute_tool {}", call["name"].expect_str()));
            assert_eq!(span.get_attribute("gen_ai.tool.call.id"), &call["id"]);
            assert_eq!(span.get_attribute("error.type") == "tool_error", call["name"] == "refund");
        }
        assert_eq!(tools[0].proto.start_time_unix_nano, chats[0].proto.end_time_unix_nano);
        assert_eq!(tools[0].proto.end_time_unix_nano, chats[1].proto.start_time_unix_nano);
        let spans_text = format!("{spans:?}");
        assert!(!spans_text.contains("A-17") && !spans_text.contains("depot"), "{spans_text}");
    }
}

#[test]
fn app_span_becomes_parent_and_its_sampling_flag_is_respected() {
    const TRACE_ID: u128 = 0x0af7_6519_16cd_43dd_8448_eb21_1c80_319c;
    const SPAN_ID: u64 = 0xb7ad_6b71_6920_3331;
    let provider = MockProvider::start(generate_shop_reply);
    let (env, endpoint) = (TestEnvironment::new(&provider), OtlpEndpoint::start(HTTP_PROTOCOL));
    let mut sidecar = start_sidecar(&env, &endpoint, &[]);
    send_request(&sidecar, "Unsampled?", &format!("00-{:032x}-{SPAN_ID:016x}-00", TRACE_ID + 1));
    run_conversation(
        &[&sidecar.proxy],
        &[("traceparent", &format!("00-{TRACE_ID:032x}-{SPAN_ID:016x}-01"))],
    );
    sidecar.process.stop(Signal::TERM);

    let spans = endpoint.list_spans();
    assert_eq!(spans.len(), SPAN_COUNT);
    for ReceivedSpan { proto, .. } in spans {
        assert_eq!(proto.trace_id, TRACE_ID.to_be_bytes());
        assert_eq!(proto.parent_span_id, SPAN_ID.to_be_bytes());
    }
}

#[test]
fn failed_run_exports_root_span_at_shutdown_despite_invalid_traceparent() {
    let provider = MockProvider::start(|_| MockReply::from_http_error(529, "Overloaded"));
    let (env, endpoint) = (TestEnvironment::new(&provider), OtlpEndpoint::start(HTTP_PROTOCOL));
    let mut sidecar = start_sidecar(&env, &endpoint, &[]);
    send_request(&sidecar, PROMPT, "00-not-a-trace");
    sidecar.process.stop(Signal::TERM);

    let [root, chat] = &endpoint.list_spans()[..] else { panic!("{:#?}", endpoint.list_spans()) };
    assert_eq!(chat.proto.parent_span_id, root.proto.span_id);
    assert!(
        chat.get_attribute("error.type").is_string()
            && chat.get_attribute("blackreel.cost_usd").is_null()
    );
    for span in [root, chat] {
        assert!(span.proto.status.as_ref().unwrap().message.contains("Overloaded"), "{span:#?}");
    }
}

#[test]
fn opt_in_content_is_masked_and_truncated() {
    let provider = MockProvider::start(generate_shop_reply);
    let (env, endpoint) = (TestEnvironment::new(&provider), OtlpEndpoint::start(HTTP_PROTOCOL));
    let sidecar = start_sidecar(&env, &endpoint, &["--otlp-content"]);
    let replies = run_conversation(&[&sidecar.proxy], &[]);
    let spans = endpoint.wait_for_spans(SPAN_COUNT + 1);

    let parse_attribute = |span: &ReceivedSpan, key| {
        serde_json::from_str::<Value>(span.get_attribute(key).expect_str()).unwrap()
    };
    let chats = filter_by_operation(&spans, "chat");
    let (input, id) =
        (parse_attribute(chats[1], "gen_ai.input.messages"), &replies[0]["content"][2]["id"]);
    assert_eq!(input[0], json!({"role": "user", "parts": [{"type": "text", "content": PROMPT}]}));
    assert_eq!(
        input[1]["parts"][2],
        json!({"type": "tool_call", "id": id, "name": "look_up_order", "arguments": {"order": "A-17"}})
    );
    assert_eq!((&input[2]["role"], &input[2]["parts"][0]["id"]), (&json!("tool"), id));
    assert_eq!(
        parse_attribute(chats[2], "gen_ai.output.messages")[0]["parts"][0]["content"],
        FINAL_REPLY
    );
    let tool = filter_by_operation(&spans, "execute_tool")[0];
    assert_eq!(parse_attribute(tool, "gen_ai.tool.call.arguments"), json!({"order": "A-17"}));
    assert_eq!(tool.get_attribute("gen_ai.tool.call.result"), "Shipped as P-4711.");

    let secret = format!("ghp_{}", "a1B2c3".repeat(6));
    send_request(&sidecar, &format!("Use {secret} for {}", "é".repeat(1 << 20)), "");
    let truncated_span = endpoint.wait_for_spans(SPAN_COUNT + 2).pop().unwrap();
    let input = truncated_span.get_attribute("gen_ai.input.messages").expect_str();
    assert!(input.contains("éé…") && input.len() < 1 << 16 && !input.contains(&secret));
}

#[test]
fn both_protocols_support_tls() {
    let provider = MockProvider::start(generate_shop_reply);
    let env = TestEnvironment::new(&provider);
    for protocol in [HTTP_PROTOCOL, "grpc"] {
        let endpoint = OtlpEndpoint::start(protocol);
        let tcp_proxy = TcpProxy::with_tls(endpoint.port, &env.resolve_path("roots.pem"));
        let url = format!("https://127.0.0.1:{}", tcp_proxy.port);
        let serve = env.build_command(&["serve", "--otlp-endpoint", &url]);
        let serve = serve.env("OTEL_EXPORTER_OTLP_PROTOCOL", protocol);
        let sidecar = TestSidecar::start(serve.env("SSL_CERT_FILE", env.resolve_path("roots.pem")));
        send_request(&sidecar, PROMPT, "");
        assert_eq!(filter_by_operation(&endpoint.wait_for_spans(1), "chat").len(), 1);
    }
}

#[test]
fn unresponsive_endpoint_blocks_neither_storage_nor_shutdown() {
    let provider = MockProvider::start(generate_shop_reply);
    let env = TestEnvironment::new(&provider);
    let unresponsive_listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", unresponsive_listener.local_addr().unwrap());
    let serve = env.build_command(&["serve", "--otlp-endpoint", &url]);
    // The export timeout of one hour exceeds `WAIT_TIMEOUT`, so an export that blocks the sidecar
    // fails the test.
    let mut sidecar = TestSidecar::start(serve.env("OTEL_EXPORTER_OTLP_TIMEOUT", "3600000"));
    for round in 1..=2 {
        run_conversation(&[&sidecar.proxy], &[]);
        sidecar.wait_until_stored(round * STEP_COUNT);
    }
    assert!(sidecar.process.stop(Signal::TERM).status.success());
}

#[test]
fn rejected_spans_are_counted_and_logged_once() {
    let provider = MockProvider::start(generate_shop_reply);
    let (env, endpoint) = (TestEnvironment::new(&provider), OtlpEndpoint::start(HTTP_PROTOCOL));
    let tcp_proxy = TcpProxy::start_closed(endpoint.port);
    let url = format!("http://127.0.0.1:{}/v1/traces?key=hidden", tcp_proxy.port);
    let sidecar = TestSidecar::start(env.build_command(&["serve", "--otlp-endpoint", &url]));
    run_conversation(&[&sidecar.proxy], &[]);
    let dropped = format!("blackreel_spans_dropped_total {}\n", SPAN_COUNT + 1);
    wait_until("`/metrics` to report the dropped spans", || {
        sidecar.get_text("/metrics").contains(&dropped).then_some(())
    });
    let log = sidecar.process.read_stderr();
    assert!(log.matches("dropping spans").count() == 1 && !log.contains("hidden"), "{log}");

    tcp_proxy.open();
    send_request(&sidecar, PROMPT, "");
    assert_eq!(endpoint.wait_for_spans(1)[0].path, "/v1/traces");
}

#[test]
fn environment_variables_disable_export_and_invalid_endpoint_is_rejected() {
    let provider = MockProvider::start(generate_shop_reply);
    let (env, endpoint) = (TestEnvironment::new(&provider), OtlpEndpoint::start(HTTP_PROTOCOL));
    for (name, value) in [("OTEL_SDK_DISABLED", "true"), ("OTEL_TRACES_EXPORTER", "none")] {
        let serve =
            env.build_command(&["serve"]).env("OTEL_EXPORTER_OTLP_ENDPOINT", endpoint.get_url());
        let mut sidecar = TestSidecar::start(serve.env(name, value));
        send_request(&sidecar, PROMPT, "");
        sidecar.process.stop(Signal::TERM);
    }
    assert!(endpoint.list_spans().is_empty());

    let get_startup_error =
        |url| env.build_command(&["serve", "--otlp-endpoint", url]).expect_failure();
    assert!(get_startup_error("127.0.0.1:4318").contains("URL such as http://"));
    let credentials_error = get_startup_error("http://me:hidden@127.0.0.1:4318");
    assert!(
        credentials_error.contains("OTEL_EXPORTER_OTLP_HEADERS")
            && !credentials_error.contains("hidden")
    );
}

#[test]
fn span_input_tokens_include_cached_tokens_once() {
    let provider = MockProvider::start_unscripted();
    let (env, endpoint) = (TestEnvironment::new(&provider), OtlpEndpoint::start(HTTP_PROTOCOL));
    let usage = json!({
        "input_tokens": 3, "cache_read_input_tokens": 40, "cache_creation_input_tokens": 500,
    });
    provider.enqueue_response(RawResponse::from_json(200, &json!({"content": [], "usage": usage})));
    let mut sidecar = start_sidecar(&env, &endpoint, &[]);
    send_request(&sidecar, "Hello", "");
    sidecar.process.stop(Signal::TERM);

    let spans = endpoint.list_spans();
    let tokens = |part| {
        filter_by_operation(&spans, "chat")[0]
            .get_attribute(&format!("gen_ai.usage.{part}input_tokens"))
    };
    assert_eq!(json!(["", "cache_read.", "cache_write."].map(tokens)), json!([543, 40, 500]));
}

#[test]
fn spans_exclude_keys_and_secrets_and_metadata_only_mode_excludes_content() {
    const KEY: &str = "planted7Qx4Zr9Lm2Vb8Kd5Wn3Hs6Tf1";
    let secret = format!("ghp_{}", "a1B2c3".repeat(6));
    let provider = MockProvider::start(generate_echo_reply);
    for numbers_only in [false, true] {
        let (env, endpoint) = (TestEnvironment::new(&provider), OtlpEndpoint::start(HTTP_PROTOCOL));
        let flags = ["--otlp-content"].into_iter().chain(numbers_only.then_some("--numbers-only"));
        let sidecar = start_sidecar(&env, &endpoint, &flags.collect::<Vec<_>>());
        let (chat, content) =
            (ChatRun { sidecar: &sidecar, name: "run" }, format!("Quokka {secret}"));
        chat.send_turn(&content, &format!("fail {content}"));
        let post =
            || chat.build_post_request(&MockDialect::Chat.get_proxy_path()).header("api-key", KEY);
        post().json(&MockDialect::Chat.build_request_body(&content, true)).send().expect_success();
        let error_body = json!({"error": {"message": format!("Quokka has no key {KEY}")}});
        provider.enqueue_response(RawResponse::from_json(401, &error_body));
        post().json(&MockDialect::Chat.build_request_body("Hello", false)).send().read_body();

        let get_all_spans = || {
            Some(endpoint.list_spans())
                .filter(|spans| filter_by_operation(spans, "chat").len() == 4)
        };
        let spans = format!("{:?}", wait_until("4 chat spans", get_all_spans));
        assert!(!spans.contains(KEY) && !spans.contains("a1B2c3"), "{spans}");
        assert_eq!(spans.contains("Quokka"), !numbers_only, "{spans}");
    }
}
