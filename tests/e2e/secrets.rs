//! An API key is sent to the provider and is never stored, logged or displayed.

use std::fs;

use rustix::process::Signal;
use serde_json::json;

use crate::support::agent::generate_shop_reply;
use crate::support::chat::{ChatRun, generate_echo_reply};
use crate::support::{
    ExpectJson, MockDialect, MockProvider, RawResponse, TestAgent, TestEnvironment, TestSidecar,
    wait_until,
};

/// An API key that matches no built-in secret pattern, so it is detected only by its location in a
/// request.
const KEY: &str = "planted7Qx4Zr9Lm2Vb8Kd5Wn3Hs6Tf1";
const VERCEL_PATH: &str = "/vercel/v4/ai/language-model";

#[track_caller]
fn assert_has_no_key(location: &str, content: impl AsRef<[u8]>) {
    assert!(
        !String::from_utf8_lossy(content.as_ref()).contains(KEY),
        "the API key leaked into {location}"
    );
}

fn assert_no_file_contains_key(env: &TestEnvironment) {
    assert_eq!(env.find_files_containing(KEY).pop(), None);
}

/// Sends the key in every location that clients use, with the provider echoing it in an error.
/// Returns the request count.
fn send_key_in_all_locations(sidecar: &TestSidecar, provider: &MockProvider) -> usize {
    let path = MockDialect::Chat.get_proxy_path();
    let bearer = format!("Bearer {KEY}");
    let headers = [
        ("authorization", &*bearer),
        ("x-api-key", KEY),
        ("api-key", KEY),
        ("x-goog-api-key", KEY),
        ("x-amz-security-token", KEY),
        ("x-vercel-oidc-token", KEY),
        ("sec-websocket-protocol", KEY),
    ];
    let mut requests = Vec::from(headers.map(|(name, key)| sidecar.post(&path).header(name, key)));
    requests.push(sidecar.post(&format!("{path}?key={KEY}")));
    requests.push(sidecar.post("/openai/v1/unknown").header("authorization", &bearer));
    let chat_request = MockDialect::Chat.build_request_body("Hello", false);
    let mut requests: Vec<_> = requests.into_iter().map(|each| each.json(&chat_request)).collect();
    let fields = [
        ("/anthropic/v1/messages", json!({"mcp_servers": [{"authorization_token": KEY}]})),
        ("/openai/v1/responses", json!({"tools": [{"type": "mcp", "authorization": KEY}]})),
        ("/openai/v1/responses", json!({"tools": [{"type": "mcp", "headers": {"x-a": KEY}}]})),
        (VERCEL_PATH, json!({"providerOptions": {"gateway": {"byok": {"a": [{"apiKey": KEY}]}}}})),
        (
            VERCEL_PATH,
            json!({"providerOptions": {"anthropic": {"mcpServers": [{"authorizationToken": KEY}]}}}),
        ),
        ("/anthropic/v1/oauth/token", json!({"assertion": KEY})),
    ];
    requests.extend(fields.map(|(path, body)| sidecar.post(path).json(&body)));
    let count = requests.len();
    for request in requests {
        let error = json!({"error": {"message": format!("Incorrect API key: {KEY}")}});
        provider.enqueue_response(RawResponse::from_json(401, &error));
        let body = request.send().read_body();
        assert_eq!(body, error.to_string(), "the response forwarded to the app must be unmodified");
        assert!(format!("{:?}", provider.get_last_request()).contains(KEY));
    }
    count
}

#[test]
fn api_key_is_absent_from_files_rows_logs_and_pages() {
    let provider = MockProvider::start(generate_shop_reply);
    let env = TestEnvironment::without_data_directory(&provider);
    for dialect in [MockDialect::Anthropic, MockDialect::Responses] {
        let run = env.build_run_command(&TestAgent::from_dialect(dialect).with_streaming());
        run.env("ANTHROPIC_API_KEY", KEY).env("OPENAI_API_KEY", KEY).expect_success();
        assert!(format!("{:?}", provider.get_last_request().headers()).contains(KEY));
    }
    let mut sidecar = env.start_sidecar();
    sidecar.wait_until_stored(send_key_in_all_locations(&sidecar, &provider));

    let mut paths = ["/", "/tools", "/runs", "/api/runs"].map(String::from).to_vec();
    for run in env.list_run_ids() {
        paths.extend(
            ["/runs/", "/api/runs/", "/api/cassette?run="].map(|prefix| prefix.to_owned() + &run),
        );
        for exchange in env.assert_bill_matches_cost(&run)["exchanges"].expect_array() {
            let path = format!("/api/exchanges/{}", exchange["id"].expect_str());
            paths.extend([format!("{path}/request"), format!("{path}/response"), path]);
        }
    }
    for path in paths {
        assert_has_no_key(&path, sidecar.get(&path).expect_success());
    }

    let rows = env.dump_rows();
    assert!(
        rows.contains("Incorrect API key") && rows.contains("Depot 30"),
        "the stored rows lack the expected body text: {rows}"
    );
    assert_has_no_key("a row", rows);

    sidecar.process.stop(Signal::TERM);
    assert_no_file_contains_key(&env);
}

#[test]
fn api_key_is_absent_from_spool_while_clickhouse_is_unavailable() {
    let provider = MockProvider::start_unscripted();
    let env = TestEnvironment::without_data_directory(&provider);
    let unavailable_clickhouse = MockProvider::start_unscripted();
    let mut sidecar = TestSidecar::start(env.build_command(&[
        "serve",
        "--clickhouse",
        unavailable_clickhouse.url(),
    ]));
    let sent_count = send_key_in_all_locations(&sidecar, &provider);

    wait_until("the recordings to reach the spool", || {
        let files = env.list_files().into_iter().filter_map(|file| fs::read(file).ok());
        let count_messages =
            |file: Vec<u8>| String::from_utf8_lossy(&file).matches("application/json").count();
        (files.map(count_messages).sum::<usize>() >= 2 * sent_count).then_some(())
    });
    sidecar.process.stop(Signal::KILL);
    assert_no_file_contains_key(&env);
}

#[test]
fn clickhouse_password_is_sent_to_server_and_never_displayed() {
    let (provider, clickhouse) =
        (MockProvider::start_unscripted(), MockProvider::start_unscripted());
    let env = TestEnvironment::without_data_directory(&provider);
    let host = clickhouse.url().strip_prefix("http://").unwrap();
    let build_command =
        |url: &str, args: &[&str]| env.build_command(args).env("BLACKREEL_CLICKHOUSE", url);
    for url in [format!("http://ann:{KEY}@{host}/db"), format!("http://{host}/?password={KEY}")] {
        let mut sidecar = TestSidecar::start(build_command(&url, &["serve"]));
        sidecar.post("/openai/v1/models").send().read_body();
        wait_until("`/api/status` to report a store error", || {
            sidecar.get_json("/api/status")["store_error"].as_str().map(drop)
        });
        for path in ["/", "/runs", "/api/runs", "/api/status", "/healthz", "/metrics"] {
            assert_has_no_key(path, sidecar.get(path).read_body());
        }
        sidecar.process.stop(Signal::KILL);
        build_command(&url, &["runs"]).expect_failure();
        build_command(&url, &["serve", "--help"]).expect_success();
        assert_eq!(clickhouse.get_last_request().headers()["x-clickhouse-key"], KEY);
    }

    let initial_request_count = clickhouse.count_requests();
    let port = host.rsplit(':').next().unwrap();
    for (url, cause) in [
        (format!("tcp://ann:{KEY}@{host}"), "only HTTP"),
        (format!("ann:{KEY}@{host}"), "only HTTP"),
        (format!("http://ann:{KEY}/x@{host}"), "expected a ClickHouse URL"),
        (format!("http://127.0.0.1:{port}/{KEY}@{host}"), "%2F"),
        (format!("http://127.0.0.1:{port}?{KEY}@{host}"), "%3F"),
        (format!("http://127.0.0.1:{port}#{KEY}@{host}"), "%23"),
    ] {
        assert!(
            env.build_command(&["runs", "--clickhouse", &url]).expect_failure().contains(cause),
            "{url}"
        );
        for entry in [format!("clickhouse = '{url}'"), format!("clickhouse = {url}")] {
            fs::write(env.resolve_path("blackreel.toml"), entry).unwrap();
            assert!(env.build_command(&["runs"]).expect_failure().contains("line 1"));
        }
        fs::remove_file(env.resolve_path("blackreel.toml")).unwrap();
    }
    assert_eq!(clickhouse.count_requests(), initial_request_count);
    assert_no_file_contains_key(&env);
}

#[test]
fn sql_is_read_only_and_not_exposed_over_http() {
    let provider = MockProvider::start(generate_echo_reply);
    let env = TestEnvironment::without_data_directory(&provider);
    let sidecar = env.start_sidecar();
    ChatRun { sidecar: &sidecar, name: "run" }.send_turn("Hello", "found");
    sidecar.wait_until_stored(2);
    let file = env.resolve_path("written").display().to_string();
    for statement in [
        "INSERT INTO losses VALUES (now(), 'x', 1)",
        "DROP TABLE pieces",
        "TRUNCATE TABLE recordings",
        "DELETE FROM pieces WHERE 1",
        "ALTER TABLE pieces DELETE WHERE 1 SETTINGS readonly = 0",
        "CREATE TABLE mine (n UInt8) ENGINE = Memory",
        "SET readonly = 0",
        "SYSTEM STOP MERGES",
        "/* SELECT */ system stop merges",
        "WITH 1 AS n INSERT INTO losses SELECT now(), 'x', n",
        "SELECT 1; DROP TABLE pieces",
        &format!("INSERT INTO FUNCTION file('{file}', CSV) SELECT 1"),
        &format!("SELECT 1 INTO OUTFILE '{file}'"),
    ] {
        let error = env.build_command(&["sql", statement]).expect_failure();
        assert!(
            ["read-only", "readonly", "Syntax error", "OUTFILE is not"]
                .iter()
                .any(|cause| error.contains(cause)),
            "{statement}: {error}"
        );
    }
    assert!(!env.resolve_path("written").exists());
    for query in [
        "-- Why?\nshow tables;",
        "desc pieces",
        "(SELECT '\\n?') UNION ALL SELECT ''",
        "FROM pieces SELECT 1",
    ] {
        assert!(!env.run_json_command(&["sql", query]).expect_array().is_empty(), "{query}");
    }
    assert!(env.build_command(&["verify"]).expect_success().stdout.contains("All 2 recordings"));

    assert_eq!(sidecar.get("/api/sql?query=SELECT+1").status, 404);
    let remote = env.build_command(&["sql", "SELECT 1", "--server", &sidecar.dashboard]);
    assert!(remote.expect_failure().contains("does not support --server"));
}
