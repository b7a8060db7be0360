//! Dashboard pages, tested in Chromium through `tests/browser` and over plain HTTP.

use serde_json::{Value, json};

use crate::support::agent::generate_shop_reply;
use crate::support::http::TestRequest;
use crate::support::provider::{MockConversation, MockEntry};
use crate::support::{
    ExpectJson, MockDialect, MockProvider, MockReply, RawResponse, TestAgent, TestEnvironment,
    TestSidecar, wait_until,
};
use crate::tools_mcp::build_agent_with_shim;

const MARKUP: &str = r#"'"></title></pre><img class=planted src=x onerror=alert(1)>"#;

/// Runs pytest on the file `tests` in `tests/browser`. `WAIT_TIMEOUT` restarts whenever pytest
/// prints output.
fn run_browser_tests(env: &TestEnvironment, link: &str, tests: &str) {
    let argv = TestAgent::from_script(&format!("../browser/{tests}")).build_argv();
    let pytest =
        env.build_program_command(&argv[0]).args(["-um", "pytest", "-vsp", "no:cacheprovider"]);
    let mut pytest =
        pytest.args([&argv[1]]).env("DASHBOARD_LINK", link).env("MARKUP", MARKUP).spawn();
    while pytest.child.try_wait().unwrap().is_none() {
        let previous_stdout = pytest.read_stdout();
        wait_until("browser test output", || {
            (pytest.child.try_wait().unwrap().is_some() || pytest.read_stdout() != previous_stdout)
                .then_some(())
        });
    }
    let output = pytest.wait();
    assert!(output.status.success(), "{}{}", output.stdout, output.stderr);
}

fn format_dashboard_link(sidecar: &TestSidecar) -> String {
    format!("{}/?token={}", sidecar.dashboard, sidecar.token)
}

/// Responds to each tool call with the next element of `results`, and returns the exchange ids.
fn run_conversation(
    sidecar: &TestSidecar,
    mut body: Value,
    label: &str,
    results: &[String],
) -> Vec<String> {
    let send_request = |result: Option<&String>| {
        let request = sidecar.post(&MockDialect::Anthropic.get_proxy_path()).json(&body);
        let request = request.header("x-blackreel-app", label).header("x-note", label);
        let response = request.header("x-blackreel-tags", &format!("{label}={label}")).send();
        let exchange = response.get_exchange_id();
        let reply: Value = serde_json::from_slice(&response.read_body()).unwrap();
        if let Some(result) = result {
            let id = &reply["content"].expect_array().last().unwrap()["id"];
            let result = json!({"type": "tool_result", "tool_use_id": id, "content": result});
            body["messages"].as_array_mut().unwrap().extend([
                json!({"role": "assistant", "content": reply["content"]}),
                json!({"role": "user", "content": [result]}),
            ]);
        }
        exchange
    };
    results.iter().map(Some).chain([None]).map(send_request).collect()
}

fn generate_read_call(conversation: &MockConversation) -> MockReply {
    MockReply::from_text("Reading on.")
        .with_call("read", json!({"page": conversation.count_turn_results()}))
}

#[test]
fn demo_dashboard_is_navigable_in_browser() {
    let provider = MockProvider::start_unscripted();
    let env = TestEnvironment::new(&provider);
    let mut demo = env.build_command(&["demo"]).spawn();
    run_browser_tests(&env, &demo.wait_for_line("Dashboard: "), "test_demo.py");
    demo.interrupt_process_group();
}

#[test]
fn empty_dashboard_shows_setup_instructions_and_updates_live() {
    let provider = MockProvider::start(|_| MockReply::from_text("Yes."));
    let env = TestEnvironment::new(&provider);
    let sidecar = env.start_sidecar();
    for path in ["/runs", "/tools", "/tools/read", "/findings", "/compare", "/status"] {
        sidecar.get_text(path);
    }
    run_browser_tests(&env, &format_dashboard_link(&sidecar), "test_live.py");
}

#[test]
fn markup_in_traffic_is_escaped() {
    let tool = format!("={MARKUP}");
    let tool_name = tool.clone();
    let provider = MockProvider::start(move |conversation| match conversation.entries.last() {
        Some(MockEntry::Result(_)) => MockReply::from_http_error(400, MARKUP),
        _ => MockReply::from_text(&format!(
            "{MARKUP} ![a](http://127.0.0.1:1/a) [b](javascript:alert(1))"
        ))
        .with_thinking(MARKUP)
        .with_call(&tool_name, json!({MARKUP: MARKUP})),
    });
    let env = TestEnvironment::new(&provider);
    let sidecar = env.start_sidecar();
    for version in [1, 2] {
        let mut body =
            MockDialect::Anthropic.build_request_body(&format!("{MARKUP} {version}"), false);
        (body["model"], body["system"]) = (MARKUP.into(), MARKUP.into());
        let schema = json!({"type": "object", "required": [format!("{MARKUP} {version}")]});
        body["tools"] = json!([{"name": tool, "description": MARKUP, "input_schema": schema}]);
        run_conversation(&sidecar, body, MARKUP, &[MARKUP.repeat(300)]);
    }
    provider.enqueue_response(
        RawResponse::new(200).header("content-type", "text/html").with_chunks([MARKUP]),
    );
    sidecar
        .post("/openai/'onerror='alert(1)")
        .header("x-blackreel-run", MARKUP)
        .body(MARKUP)
        .send()
        .expect_success();
    sidecar.wait_until_stored(5);
    run_browser_tests(&env, &format_dashboard_link(&sidecar), "test_markup.py");
}

#[test]
fn long_run_and_large_result_are_paginated_and_fully_accessible() {
    let provider = MockProvider::start(generate_read_call);
    let env = TestEnvironment::new(&provider);
    let sidecar = env.start_sidecar();
    let large_result = "lorem ipsum ".repeat(850_000) + "finis 退款已完成";
    let mut results: Vec<String> = (1..90).map(|page| format!("leaf{page}.")).collect();
    results.push(large_result.clone());
    let steps = run_conversation(
        &sidecar,
        MockDialect::Anthropic.build_request_body("Read it all", false),
        "a",
        &results,
    );
    sidecar.wait_until_stored(steps.len());

    let pages =
        [1, 41, 81].map(|step| sidecar.get_text(&format!("/runs/{}?step={step}", steps[0])));
    assert!(pages.iter().all(|page| page.len() < 300_000));
    let all_pages = pages.concat();
    for result in &results[..89] {
        assert_eq!(all_pages.matches(&format!("plain\">{result}<")).count(), 1, "{result}");
    }
    let (_, rest) = pages[2].split_once("class=\"full-text-link\" href=\"").unwrap();
    let full_result = sidecar.get(rest.split('"').next().unwrap());
    assert_eq!(full_result.headers["content-type"], "text/plain; charset=utf-8");
    assert!(full_result.expect_success() == large_result);

    for (query, step) in [("LEAF57", 57), ("finis+ipsum", 90), ("%E5%B7%B2%E5%AE%8C%E6%88%90", 90)]
    {
        let search_page = sidecar.get_text(&format!("/runs?q={query}"));
        assert!(
            search_page.contains(&format!("/runs/{}", steps[step]))
                && search_page.contains("<mark>"),
            "{query}"
        );
    }
    assert!(sidecar.get_text("/runs?q=leaf57+leaf58").contains("No runs match"));
    let location = sidecar.get(&format!("/runs/{}", steps[57])).headers["location"].clone();
    assert_eq!(location, format!("/runs/{}?step=58#step-58", steps[0]));
}

#[test]
fn the_curl_command_sends_the_same_request_with_the_key_from_the_environment() {
    let provider = MockProvider::start(|_| MockReply::from_text("Yes."));
    let env = TestEnvironment::new(&provider);
    let sidecar = env.start_sidecar();
    let body = MockDialect::Chat.build_request_body("it's $(not) `run`", false);
    let request = sidecar.post("/openai/v1/chat/completions?key=recorded-secret").json(&body);
    let response = request.header("authorization", "Bearer recorded-secret").send();
    let path = format!("/exchanges/{}?view=request", response.get_exchange_id());
    response.expect_success();
    sidecar.wait_until_stored(1);

    let page = sidecar.get_text(&path);
    let command = page.split_once("command\"><pre>").unwrap().1.split_once("</pre>").unwrap().0;
    let command = command.replace("&#39;", "'").replace("&#34;", "\"");
    env.build_program_command("sh").args(["-c", &command]).env("API_KEY", "mine").expect_success();
    let upstream_request = provider.get_last_request();
    assert_eq!(upstream_request.uri(), "/v1/chat/completions?key=mine");
    assert_eq!(upstream_request.headers()["authorization"], "Bearer mine");
    assert_eq!(upstream_request.body(), &body.to_string());
}

#[test]
fn pages_require_token_and_mutations_require_same_origin() {
    let provider = MockProvider::start(generate_read_call);
    let env = TestEnvironment::new(&provider);
    let sidecar = env.start_sidecar();
    run_conversation(&sidecar, MockDialect::Anthropic.build_request_body("Read", false), "a", &[]);
    sidecar.wait_until_stored(1);
    let build_url = |path: &str| format!("{}{path}", sidecar.dashboard);

    for path in ["/", "/runs/last", "/runs/last/saved", "/tools.csv", "/nowhere"] {
        let response = TestRequest::get(&build_url(path)).send();
        assert_eq!(response.status, 401, "{path}");
        let policy = response.headers["content-security-policy"].to_str().unwrap();
        assert!(policy.starts_with("default-src 'none'") && !policy.contains("unsafe"));
    }
    let cookie =
        TestRequest::get(&format_dashboard_link(&sidecar)).send().headers["set-cookie"].clone();
    let cookie = cookie.to_str().unwrap().split(';').next().unwrap();
    for (header, value, status) in [
        ("sec-fetch-site", "cross-site", 403),
        ("sec-fetch-site", "same-site", 403),
        ("origin", &sidecar.proxy, 403),
        ("accept", "*/*", 403),
        ("sec-fetch-site", "same-origin", 200),
        ("origin", &sidecar.dashboard, 200),
    ] {
        let request = TestRequest::post(&build_url("/runs/last/replay")).header("cookie", cookie);
        assert_eq!(request.header(header, value).send().status, status, "{header}: {value}");
    }
    for (path, status, cause) in [
        ("/runs/nobody", 404, "no run has the id or name"),
        ("/nowhere", 404, "no route matches this path"),
        ("/tools?since=whenever", 400, "invalid since"),
    ] {
        let response = sidecar.get(path);
        assert_eq!(response.status, status);
        assert!(String::from_utf8_lossy(&response.read_body()).contains(cause), "{path}");
    }
}

#[test]
fn pages_report_recording_continues_when_clickhouse_is_unavailable() {
    let (provider, mut unavailable_clickhouse) =
        (MockProvider::start_unscripted(), MockProvider::start_unscripted());
    unavailable_clickhouse.stop();
    let env = TestEnvironment::new(&provider);
    let sidecar = TestSidecar::start(env.build_command(&[
        "serve",
        "--clickhouse",
        unavailable_clickhouse.url(),
    ]));
    for path in
        ["/", "/runs", "/runs/last", "/tools", "/tools/a", "/findings", "/compare", "/status"]
    {
        let response = sidecar.get(path);
        assert_eq!(response.status, if path == "/status" { 200 } else { 503 }, "{path}");
        let page = String::from_utf8(response.read_body().into()).unwrap();
        assert!(page.contains("ClickHouse is unavailable") && page.contains("Recording continues"));
    }
}

#[test]
fn every_api_response_matches_its_openapi_schema() {
    let provider = MockProvider::start(generate_read_call);
    let env = TestEnvironment::new(&provider);
    let sidecar = env.start_sidecar();
    let results = ["one".to_owned()];
    let steps = run_conversation(
        &sidecar,
        MockDialect::Anthropic.build_request_body("Read", false),
        "a",
        &results,
    );
    sidecar.wait_until_stored(2);

    let specification = sidecar.get_json("/api/openapi.json");
    let (mut compiler, mut schemas) = (boon::Compiler::new(), boon::Schemas::new());
    compiler.add_resource("urn:api", specification.clone()).unwrap();
    let mut checked_count = 0;
    for (path, methods) in specification["paths"].as_object().unwrap() {
        if methods["get"]["responses"]["200"]["content"]["application/json"].is_null() {
            continue;
        }
        let name = path.replace('/', "~1").replace('{', "%7B").replace('}', "%7D");
        let schema =
            format!("urn:api#/paths/{name}/get/responses/200/content/application~1json/schema");
        let schema = compiler.compile(&schema, &mut schemas).unwrap();
        let path = path.replace("{run}", "last").replace("{id}", &steps[0]);
        let response = sidecar.get_json(&format!("{path}?a=last&b=last&q=one"));
        schemas.validate(&response, schema).unwrap_or_else(|error| panic!("{path}: {error:#}"));
        assert!(
            schemas.validate(&json!([{}]), schema).is_err(),
            "the schema of {path} accepts an invalid response"
        );
        checked_count += 1;
    }
    assert!(checked_count >= 9);
}

#[test]
fn pages_render_for_run_without_bodies() {
    let provider = MockProvider::start(generate_read_call);
    let env = TestEnvironment::new(&provider);
    std::fs::write(env.resolve_path("blackreel.toml"), "numbers_only = true").unwrap();
    let sidecar = env.start_sidecar();
    run_conversation(
        &sidecar,
        MockDialect::Anthropic.build_request_body("Read", false),
        "a",
        &["one".to_owned()],
    );
    sidecar.wait_until_stored(2);
    for path in ["/runs/last", "/runs/last/play", "/runs/last/saved"] {
        assert!(
            sidecar.get_text(path).contains("Only the metadata of this step is stored"),
            "{path}"
        );
    }
    assert!(sidecar.get_text("/tools/read").contains("Most expensive calls"));
    assert!(sidecar.get_text("/runs?q=one").contains("No runs match"));
}

#[test]
fn mcp_call_is_rendered_as_tool_traffic_without_gap_in_context_chart() {
    let provider = MockProvider::start(generate_shop_reply);
    let env = TestEnvironment::new(&provider);
    env.build_run_command(&build_agent_with_shim("chat", "legacy")).expect_success();
    let (run, page) = (env.get_single_run(), env.start_sidecar().get_text("/runs/last"));
    let count_exchanges =
        |kind: &str| run["exchanges"].expect_array().iter().filter(|it| it["kind"] == kind).count();
    assert!(count_exchanges("tool") >= 3 && page.contains("tool traffic"));
    assert_eq!(page.matches(r#"<rect class="hover-target""#).count(), count_exchanges("model"));
}

#[test]
fn timeline_labels_sub_agent_with_id_suffix() {
    let provider = MockProvider::start(generate_read_call);
    let env = TestEnvironment::new(&provider);
    let (sidecar, agent) = (env.start_sidecar(), "019a7c1e-52f0-7b31-8d44-6f0e2b9ac3d7");
    let request =
        sidecar.post(&MockDialect::Anthropic.get_proxy_path()).header("session-id", "lead");
    request
        .header("thread-id", agent)
        .json(&MockDialect::Anthropic.build_request_body("Read", false))
        .send()
        .expect_success();
    sidecar.wait_until_stored(1);
    let page = sidecar.get_text("/runs/last");
    assert!(page.contains("<em>…c3d7</em>") && page.contains(&format!("agent {agent}")));
}
