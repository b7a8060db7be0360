//! Metrics, probes and logs.

use std::collections::BTreeMap;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::support::agent::generate_shop_reply;
use crate::support::http::TestRequest;
use crate::support::multi_proxy_conversation::{PROMPT, STEP_COUNT, run_conversation};
use crate::support::tcp_proxy::TcpProxy;
use crate::support::{
    ExpectJson, MockDialect, MockProvider, MockReply, RawResponse, TestEnvironment, TestSidecar,
    wait_until,
};

const HEALTH_FLAGS: [&str; 2] = ["--health-listen", "127.0.0.1:0"];

/// Maps each series, in exposition format, to its value.
struct MetricsSnapshot(BTreeMap<String, f64>);

impl MetricsSnapshot {
    fn fetch(origin: &str) -> Self {
        let text = TestRequest::get(&format!("{origin}/metrics")).send().expect_success();
        let lines = str::from_utf8(&text).unwrap().lines().filter(|line| !line.starts_with('#'));
        let pairs = lines.map(|line| line.rsplit_once(' ').unwrap());
        Self(pairs.map(|(series, value)| (series.to_owned(), value.parse().unwrap())).collect())
    }

    /// Sums the series of `metric` that contain `label`.
    #[track_caller]
    fn sum_series(&self, metric: &str, label: &str) -> f64 {
        let is_match = |series: &str| {
            series.split('{').next() == Some(&format!("blackreel_{metric}"))
                && series.contains(label)
        };
        let values = self.0.iter().filter(|(series, _)| is_match(series)).map(|(_, value)| *value);
        values.reduce(|sum, value| sum + value).unwrap_or_else(|| {
            panic!("no series of metric {metric} matches label `{label}`: {:#?}", self.0)
        })
    }
}

fn get_status(url: String) -> u16 {
    TestRequest::get(&url).send().status.as_u16()
}

#[test]
fn metrics_match_bill_and_are_all_documented() {
    let provider = MockProvider::start(generate_shop_reply);
    let env = TestEnvironment::new(&provider);
    let mut sidecar = TestSidecar::start(env.build_command(&["serve"]).args(HEALTH_FLAGS));
    let health = sidecar.process.wait_for_line("Probes and metrics: ");
    run_conversation(&[&sidecar.proxy], &[]);
    let post = || sidecar.post(&MockDialect::Anthropic.get_proxy_path());
    post().json(&MockDialect::Anthropic.build_request_body(PROMPT, true)).send().expect_success();
    provider.enqueue_response(RawResponse::from_json(500, &json!({})));
    post().json(&json!({"model": "a \"b\"\n\\", "messages": []})).send().read_body();
    sidecar.wait_until_stored(STEP_COUNT + 2);

    let (metrics, totals) = (MetricsSnapshot::fetch(&health), sidecar.get_json("/api/totals"));
    let is_near =
        |metric: f64, reported: &Value| (metric - reported.as_f64().unwrap()).abs() < 1e-9;
    assert_eq!(
        metrics.sum_series("requests_total", r#"model="claude-sonnet-5-5",outcome="ok""#),
        7.0
    );
    assert_eq!(
        metrics.sum_series("requests_total", r#"model="a \"b\"\n\\",outcome="failed""#),
        1.0
    );
    assert!(is_near(metrics.sum_series("cost_usd_total", ""), &totals["cost_usd"]));
    assert!(is_near(metrics.sum_series("tokens_total", r#""input""#), &totals["input_tokens"]));
    assert!(is_near(metrics.sum_series("tokens_total", r#""output""#), &totals["output_tokens"]));
    for tool in
        sidecar.get_json("/api/costs").expect_array().iter().filter(|line| line["kind"] == "tool")
    {
        let label = format!("tool={}", tool["key"]);
        assert!(is_near(metrics.sum_series("tool_cost_usd_total", &label), &tool["cost_usd"]));
        assert!(is_near(metrics.sum_series("tool_calls_total", &label), &tool["calls"]));
        assert!(is_near(
            metrics.sum_series("tool_errors_total", &label),
            &tool["outcomes"]["failed"]
        ));
    }
    assert_eq!(metrics.sum_series("tool_errors_total", "refund"), 2.0);
    assert_eq!(metrics.sum_series("first_token_seconds_count", ""), 1.0);
    for timing in ["proxy_overhead", "first_byte", "exchange_duration"] {
        assert_eq!(metrics.sum_series(&format!("{timing}_seconds_bucket"), "+Inf"), 8.0);
        assert!(metrics.sum_series(&format!("{timing}_seconds_sum"), "") > 0.0);
    }
    assert_eq!(metrics.sum_series("recordings_lost_total", ""), 0.0);

    let manual = include_str!("../../docs/monitoring.md");
    for series in metrics.0.keys() {
        let name = series.split('{').next().unwrap().trim_start_matches("blackreel_");
        let name =
            ["_sum", "_count", "_bucket"].iter().fold(name, |it, end| it.trim_end_matches(end));
        assert!(
            manual.contains(&format!("`{name}`")),
            "metric {name} is not documented in docs/monitoring.md"
        );
    }

    assert_eq!(get_status(format!("{}/metrics", sidecar.dashboard)), 401);
    assert!(sidecar.get_text("/metrics").ends_with("# EOF\n"));
    assert_eq!(get_status(format!("{}/readyz", sidecar.dashboard)), 200);
    assert_eq!(get_status(format!("{health}/api/runs")), 404);
}

#[test]
fn store_outage_fails_no_probe_and_shutdown_fails_only_readiness() {
    let provider = MockProvider::start(|_| MockReply::from_text("Shipped."));
    let env = TestEnvironment::new(&provider);
    let unavailable_store = TcpProxy::start_closed(0);
    let url = format!("http://127.0.0.1:{}", unavailable_store.port);
    let mut sidecar =
        TestSidecar::start(env.build_command(&["serve", "--clickhouse", &url]).args(HEALTH_FLAGS));
    let health = sidecar.process.wait_for_line("Probes and metrics: ");
    let get_probe_statuses =
        || ["healthz", "readyz"].map(|probe| get_status(format!("{health}/{probe}")));
    let request = MockDialect::Anthropic.build_request_body(PROMPT, true);
    let send_request =
        || sidecar.post(&MockDialect::Anthropic.get_proxy_path()).json(&request).send();
    send_request().expect_success();
    wait_until("store_up to be 0", || {
        (MetricsSnapshot::fetch(&health).sum_series("store_up", "") == 0.0).then_some(())
    });
    assert!(MetricsSnapshot::fetch(&health).sum_series("spool_bytes", "") > 0.0);
    assert_eq!(get_probe_statuses(), [200, 200]);

    let (response, _body_sender) = RawResponse::new(200).with_chunks(["data: {}\n\n"]).keep_open();
    provider.enqueue_response(response);
    let _open_response = send_request();
    kill_process(Pid::from_child(&sidecar.process.child), Signal::TERM).unwrap();
    wait_until("the readiness probe to fail", || {
        (get_probe_statuses() == [200, 503]).then_some(())
    });
}

#[test]
fn json_log_has_one_object_per_line_without_token_or_content() {
    let provider = MockProvider::start(generate_shop_reply);
    let env = TestEnvironment::new(&provider);
    let serve = env.build_command(&["serve", "--log-format", "json", "--log-level", "debug"]);
    let mut serve = serve.env("BLACKREEL_TOKEN", "token-of-the-team").spawn();
    let first_log_line = wait_until("the first log line", || {
        Some(serve.read_stderr().split_once('\n')?.0.to_owned())
    });
    let first_log_line: Value = serde_json::from_str(&first_log_line).unwrap();
    assert_eq!(
        (first_log_line["level"].expect_str(), first_log_line["message"].expect_str()),
        ("INFO", "serving")
    );
    run_conversation(&[first_log_line["proxy"].expect_str()], &[]);
    let output = serve.stop(Signal::TERM);

    let lines = output.stderr.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let exchange_lines: Vec<_> = lines.filter(|line| line["exchange"].is_string()).collect();
    let run = env.get_single_run();
    assert_eq!(exchange_lines.len(), STEP_COUNT);
    for (line, exchange) in exchange_lines.iter().zip(run["exchanges"].expect_array()) {
        assert_eq!((&line["exchange"], &line["run"]), (&exchange["id"], &run["id"]));
        assert_eq!(line["cost_usd"], exchange["cost_usd"]);
        line["timestamp"].expect_str().parse::<jiff::Timestamp>().unwrap();
    }
    assert_eq!(output.stdout, "");
    assert!(!output.stderr.contains("token-of") && !output.stderr.contains("A-17"));
}
