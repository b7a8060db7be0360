//! Multiple sidecars that share a ClickHouse server or a sharded cluster.

use std::thread;

use serde_json::{Value, json};

use crate::support::agent::generate_shop_reply;
use crate::support::bill::to_nanodollars;
use crate::support::http::TestRequest;
use crate::support::multi_proxy_conversation::{STEP_COUNT, run_conversation};
use crate::support::process::TestCommand;
use crate::support::server::{ClickHouseServer, PASSWORD, URL_CREDENTIALS};
use crate::support::tcp_proxy::TcpProxy;
use crate::support::{
    ExpectJson, MockDialect, MockProvider, TestAgent, TestEnvironment, TestSidecar, wait_until,
};

/// Builds a `serve` command with a separate data directory, to simulate another machine.
fn build_serve_command(env: &TestEnvironment, name: &str, clickhouse: &str) -> TestCommand {
    let serve = env.build_command(&["serve", "--clickhouse", clickhouse]);
    serve.env("BLACKREEL_DATA_DIR", env.resolve_path(name))
}

fn select_fields(rows: &Value, fields: &[&str]) -> Value {
    let values = |row: &Value| fields.iter().map(|field| row[field].clone()).collect::<Value>();
    rows.expect_array().iter().map(values).collect()
}

/// Returns the report values for `app` that must not depend on which sidecars recorded its
/// exchanges.
fn summarize_app(sidecar: &TestSidecar, app: &str) -> Value {
    let runs = sidecar.get_json(&format!("/api/runs?app={app}"));
    let bill = sidecar.get_json(&format!("/api/costs?app={app}"));
    let by_tag = sidecar.get_json(&format!("/api/costs?app={app}&by=tag:team"));
    // Relinking may have merged `runs[0]` into another run since `/api/runs` listed it.
    let run = sidecar.get(&format!("/api/runs/{}", runs[0]["id"].expect_str()));
    if run.status == 404 {
        return Value::Null;
    }
    let steps = serde_json::from_slice::<Value>(&run.expect_success()).unwrap()["exchanges"].take();
    let totals = json!([sidecar.get_json(&format!("/api/totals?app={app}"))]);
    json!({
        "runs": select_fields(&runs, &["outcome", "exchange_count", "tool_call_count", "cost_usd", "title"]),
        "bill": select_fields(&bill, &["key", "calls", "outcomes", "tokens", "usd"]),
        "by_tag": select_fields(&by_tag, &["key", "cost_usd"]),
        "steps": select_fields(&steps, &["turn", "link", "usage", "cost_usd"]),
        "totals": select_fields(&totals, &["cost_usd", "input_tokens", "output_tokens"]),
    })
}

/// Waits until the sidecars have corrected their rows and the summary of `app` equals `expected`.
#[track_caller]
fn assert_converges_to(sidecar: &TestSidecar, app: &str, expected: &Value) {
    let mut last_summary = Value::Null;
    wait_until("the summary to match the expected value", || {
        thread::sleep(std::time::Duration::from_millis(200));
        let summary = summarize_app(sidecar, app);
        if summary != last_summary {
            eprintln!("{app}: actual {summary}\nexpected {expected}");
        }
        last_summary = summary;
        (last_summary == *expected).then_some(())
    });
}

#[test]
fn concurrently_started_sidecars_share_one_store_and_standalone_dashboard() {
    let provider = MockProvider::start(generate_shop_reply);
    let env = TestEnvironment::without_data_directory(&provider);
    let server = ClickHouseServer::start(&env);
    let start =
        |name, flag| build_serve_command(&env, name, &server.get_url()).args([flag]).spawn();
    let mut recorders = ["a", "b", "c"].map(|name| start(name, "--no-dashboard"));
    let mut dashboard = start("d", "--dashboard-only");
    for recorder in &mut recorders {
        let base_url = recorder.wait_for_line("export ANTHROPIC_BASE_URL=");
        run_conversation(&[base_url.trim_end_matches("/anthropic")], &[]);
    }

    let link = dashboard.wait_for_line("Dashboard: ");
    wait_until("three complete runs", || {
        let runs = env.run_json_command(&["runs", "--server", &link]);
        (select_fields(&runs, &["exchange_count"])
            == json!([[STEP_COUNT], [STEP_COUNT], [STEP_COUNT]]))
        .then_some(())
    });
    for recorder in &recorders {
        assert!(!recorder.read_stdout().contains("Dashboard"));
        // The migration progress line appears only if the first sidecar's migration is slow.
        let is_progress = |line: &str| line.contains("waiting for another process to migrate");
        assert!(recorder.read_stderr().lines().all(is_progress));
    }
    assert!(!env.resolve_path("a/token").exists());
    assert!(!dashboard.read_stdout().contains("BASE_URL") && !env.resolve_path("d/spool").exists());
}

#[test]
fn conversation_alternating_between_sidecars_is_one_run_with_correct_bill() {
    let provider = MockProvider::start(generate_shop_reply);
    let env = TestEnvironment::without_data_directory(&provider);
    let server = ClickHouseServer::start(&env);
    let first = TestSidecar::start(build_serve_command(&env, "a", &server.get_url()));
    let second = TestSidecar::start(build_serve_command(&env, "b", &server.get_url()));
    run_conversation(&[&first.proxy], &[("x-blackreel-app", "alone")]);
    first.wait_until_stored(STEP_COUNT);
    let expected = summarize_app(&first, "alone");
    assert_eq!(expected["runs"][0][1], STEP_COUNT);

    run_conversation(&[&first.proxy, &second.proxy], &[("x-blackreel-app", "quick")]);
    first.wait_until_stored(STEP_COUNT + STEP_COUNT / 2);
    assert_converges_to(&first, "quick", &expected);

    // Worst case: every second exchange is stored before any of its ancestors.
    let tcp_proxy = TcpProxy::start_closed(server.port);
    let delayed = format!("http://{URL_CREDENTIALS}@127.0.0.1:{}", tcp_proxy.port);
    let delayed = TestSidecar::start(build_serve_command(&env, "c", &delayed));
    run_conversation(&[&delayed.proxy, &second.proxy], &[("x-blackreel-app", "late")]);
    second.wait_until_stored(STEP_COUNT);
    tcp_proxy.open();
    assert_converges_to(&first, "late", &expected);
}

#[test]
fn two_shards_match_single_node_totals_runs_and_replays() {
    let provider = MockProvider::start(generate_shop_reply);
    let env = TestEnvironment::without_data_directory(&provider);
    let node = env.start_sidecar();
    let shards: [ClickHouseServer; 2] = ClickHouseServer::start_shards(&env);
    let urls = shards.each_ref().map(|shard| format!("{}?cluster=fleet", shard.get_url()));
    let [left, right] =
        [0, 1].map(|it| TestSidecar::start(build_serve_command(&env, &it.to_string(), &urls[it])));
    let run_app = |app, proxies: &[&str]| run_conversation(proxies, &[("x-blackreel-app", app)]);
    run_app("node", &[&node.proxy]);
    run_app("left", &[&left.proxy]);
    run_app("right", &[&right.proxy]);
    let replies = run_app("both", &[&left.proxy, &right.proxy]);
    node.wait_until_stored(STEP_COUNT);
    left.wait_until_stored(STEP_COUNT + STEP_COUNT / 2);
    right.wait_until_stored(STEP_COUNT + STEP_COUNT / 2);

    let expected = summarize_app(&node, "node");
    for (sidecar, app) in [(&left, "both"), (&right, "both"), (&left, "right"), (&right, "left")] {
        assert_converges_to(sidecar, app, &expected);
    }
    let get_total_cost =
        |sidecar: &TestSidecar| to_nanodollars(&sidecar.get_json("/api/totals")["cost_usd"]);
    assert_eq!(get_total_cost(&left), 3 * get_total_cost(&node));
    let counts = "SELECT (SELECT count() FROM exchanges) AS e, (SELECT count() FROM runs) AS r,
        (SELECT countIf(status != 'unanswered') FROM tool_calls) AS c";
    let query_counts =
        |url: &str| env.run_json_command(&["sql", counts, "--clickhouse", url])[0].take();
    assert_eq!(query_counts(&urls[1]), json!({"e": 3 * STEP_COUNT, "r": 3, "c": 18}));
    assert_eq!(
        query_counts(&shards[0].get_url())["e"],
        STEP_COUNT + STEP_COUNT / 2,
        "each sidecar must write to its local shard"
    );

    let run = right.get_json("/api/runs/last")["id"].expect_str().to_owned();
    for page in ["/", "/tools", "/tools/refund", "/findings", "/status", &format!("/runs/{run}")] {
        right.get_text(page);
    }
    assert!(right.get_text("/runs?q=orders").contains(&run));

    let initial_request_count = provider.count_requests();
    let start = TestRequest::post(&format!("{}/api/replays", right.dashboard));
    let start = start.header("authorization", &format!("Bearer {}", right.token));
    let replay = start.json(&json!({"run": "last", "run_tools": ["all"]})).send().expect_success();
    let replay: Value = serde_json::from_slice(&replay).unwrap();
    assert_eq!(run_conversation(&[replay["base_url"].expect_str()], &[]), replies);
    assert_eq!(provider.count_requests(), initial_request_count);

    // `reindex` writes the cancelling rows of half of the exchanges to a different shard from their
    // original rows.
    let prices = "[prices.models.claude-sonnet-5-5]\ninput = 1\noutput = 1\n";
    std::fs::write(env.resolve_path("blackreel.toml"), prices).unwrap();
    env.build_command(&["reindex"]).expect_success();
    env.build_command(&["reindex", "--clickhouse", &urls[0]]).expect_success();
    assert_ne!(summarize_app(&node, "node"), expected);
    assert_eq!(summarize_app(&right, "both"), summarize_app(&node, "node"));
    assert_eq!(query_counts(&urls[1])["r"], 3);

    let [_running_shard, stopped_shard] = shards;
    drop(stopped_shard);
    assert!(
        !left.get("/api/totals").status.is_success(),
        "totals must fail while a shard is unavailable"
    );
}

#[test]
fn server_connection_uses_tls_and_password_and_errors_report_cause() {
    let provider = MockProvider::start(generate_shop_reply);
    let env = TestEnvironment::without_data_directory(&provider);
    let server = ClickHouseServer::start(&env);
    let (roots, untrusted_roots) =
        (env.resolve_path("roots.pem"), env.resolve_path("strangers.pem"));
    let tls_proxy = TcpProxy::with_tls(server.port, &roots);
    drop(TcpProxy::with_tls(server.port, &untrusted_roots));
    let tls_url = format!("https://{URL_CREDENTIALS}@127.0.0.1:{}/blackreel_shop", tls_proxy.port);
    let runs = |url: &str| env.build_command(&["runs", "--json", "--clickhouse", url]);

    let run = env.build_run_command(&TestAgent::from_dialect(MockDialect::Chat));
    run.env("BLACKREEL_CLICKHOUSE", &tls_url).env("SSL_CERT_FILE", &roots).expect_success();
    assert_eq!(
        runs(&tls_url)
            .env("SSL_CERT_FILE", &roots)
            .expect_success()
            .parse_json()
            .expect_array()
            .len(),
        1
    );
    // Plain HTTP needs no root certificates.
    assert_eq!(
        runs(&server.get_url()).env("SSL_CERT_FILE", "/dev/null").expect_success().parse_json(),
        json!([])
    );

    for (command, cause) in [
        (runs(&tls_url).env("SSL_CERT_FILE", &untrusted_roots), "certificate"),
        (runs(&tls_url).env("SSL_CERT_FILE", "/dev/null"), "SSL_CERT_FILE"),
        (runs(&server.get_url().replace("%231", "")), "Authentication failed"),
        (runs(&format!("{}?clutser=fleet", server.get_url())), "database, cluster"),
        (runs(&format!("{}?cluster=flock", server.get_url())), "flock"),
    ] {
        let error = command.expect_failure();
        assert!(error.contains(cause), "{error}");
        assert!(!error.contains(&PASSWORD[..4]) && !error.contains("p%40"), "{error}");
    }
}

#[test]
fn unsupported_server_version_is_rejected_with_required_version() {
    let provider = MockProvider::start_unscripted();
    let env = TestEnvironment::without_data_directory(&provider);
    let server = ClickHouseServer::start(&env);
    let old_version_proxy = TcpProxy::with_rewrite(server.port, |request| {
        if let Some(offset) = request.windows(9).position(|text| text == b"version()") {
            request[offset..offset + 9].copy_from_slice(b"'24.12.1'");
        }
    });
    let url = format!("http://{URL_CREDENTIALS}@127.0.0.1:{}", old_version_proxy.port);
    let error = env.build_command(&["runs", "--clickhouse", &url]).expect_failure();
    let required_version =
        error.split_once("has version 24.12.1; upgrade the server to ").expect(&error).1.trim();
    assert!(include_str!("../../docs/clickhouse.md").contains(required_version), "{error}");
}
