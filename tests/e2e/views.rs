//! The SQL views, and the queries in the manual.

use std::fs;

use serde_json::{Value, json};

use crate::support::agent::generate_shop_reply;
use crate::support::bill::to_nanodollars;
use crate::support::multi_proxy_conversation::{PROMPT, STEP_COUNT, run_conversation};
use crate::support::{ExpectJson, MockDialect, MockProvider, RawResponse, TestEnvironment};

const MANUAL: &str = include_str!("../../docs/sql.md");

/// Records three runs: a complete one, one with calls without results and an unpriced model, and a
/// failed one.
fn record_sample_runs(provider: &MockProvider) -> TestEnvironment {
    let env = TestEnvironment::new(provider);
    let sidecar = env.start_sidecar();
    let labels = [("x-blackreel-app", "shop"), ("x-blackreel-tags", "customer=a=b")];
    run_conversation(&[&sidecar.proxy], &labels);
    let post = || sidecar.post(&MockDialect::Anthropic.get_proxy_path());
    let mut request = MockDialect::Anthropic.build_request_body(PROMPT, true);
    request["model"] = "house-7b".into();
    post().json(&request).send().expect_success();
    provider.enqueue_response(RawResponse::from_json(
        529,
        &json!({"error": {"message": "Overloaded"}}),
    ));
    post().json(&MockDialect::Anthropic.build_request_body("Hello?", false)).send().read_body();
    sidecar.wait_until_stored(STEP_COUNT + 2);
    env
}

/// Compares `fields` (column, JSON pointer) of each row. Numbers are compared by value, because
/// ClickHouse writes 2.0 as 2.
#[track_caller]
fn assert_rows_match(rows: &Value, reported: &[Value], fields: &[(&str, &str)]) {
    assert_eq!(rows.expect_array().len(), reported.len(), "{rows:#}");
    for (row, reported) in rows.expect_array().iter().zip(reported) {
        for (column, pointer) in fields {
            let (left, right) = (&row[column], reported.pointer(pointer).unwrap_or(&Value::Null));
            let is_same = left == right || (left.is_number() && left.as_f64() == right.as_f64());
            assert!(is_same, "{column} of {row:#} differs from {pointer} of {reported:#}");
        }
    }
}

fn assert_views_match_reports(env: &TestEnvironment) {
    let sql = |query| env.run_json_command(&["sql", query]);
    let runs = env.run_json_command(&["runs"]);
    let fields = [
        ("id", "/id"),
        ("outcome", "/outcome"),
        ("cost_usd", "/cost_usd"),
        ("tags", "/tags"),
        ("exchange_count", "/exchange_count"),
        ("duration_ms", "/duration_ms"),
    ];
    assert_rows_match(&sql("SELECT * FROM runs ORDER BY id DESC"), runs.expect_array(), &fields);

    let run_details = runs
        .expect_array()
        .iter()
        .rev()
        .map(|run| env.run_json_command(&["show", run["id"].expect_str()]));
    let exchanges: Vec<Value> =
        run_details.flat_map(|run| run["exchanges"].expect_array().to_vec()).collect();
    let fields = [("id", "/id"), ("run", "/run"), ("cost_usd", "/cost_usd"), ("status", "/status")];
    assert_rows_match(&sql("SELECT * FROM exchanges ORDER BY id"), &exchanges, &fields);

    let calls: Vec<Value> =
        exchanges.iter().flat_map(|it| it["tool_calls"].expect_array().to_vec()).collect();
    let rows = sql("SELECT * FROM tool_calls ORDER BY exchange, tool");
    let fields = [
        ("id", "/id"),
        ("tool", "/name"),
        ("latency_ms", "/latency_ms"),
        ("result_tokens", "/result_tokens"),
    ];
    assert_rows_match(&rows, &calls, &fields);
    let statuses = [0, 1, 7].map(|number| rows[number]["status"].expect_str());
    assert_eq!(statuses, ["succeeded", "failed", "unanswered"]);
    assert_eq!(rows[0]["arguments"], r#"{"order":"A-17"}"#);

    let bill =
        sql("SELECT key, sum(cost_usd) AS usd, sum(calls) AS n FROM tool_costs GROUP BY key");
    for line in env.run_json_command(&["costs"]).expect_array() {
        let row = bill.expect_array().iter().find(|row| row["key"] == line["key"]).unwrap();
        assert_eq!(to_nanodollars(&row["usd"]), to_nanodollars(&line["cost_usd"]), "{row} {line}");
        assert_eq!(row["n"].as_i64(), line["calls"].as_i64().or(Some(0)));
    }
}

#[test]
fn views_match_reports_before_and_after_correction() {
    let provider = MockProvider::start(generate_shop_reply);
    let env = record_sample_runs(&provider);
    assert_views_match_reports(&env);

    let prices = "[prices.models.\"*\"]\ninput = 1\noutput = 3\n";
    fs::write(env.resolve_path("blackreel.toml"), prices).unwrap();
    assert!(!env.build_command(&["reindex"]).expect_success().stdout.contains(" 0 changed"));
    assert_views_match_reports(&env);
}

#[test]
fn every_documented_query_returns_rows_and_every_column_is_documented() {
    let provider = MockProvider::start(generate_shop_reply);
    let env = record_sample_runs(&provider);
    let queries = MANUAL.split("```sql\n").skip(1).map(|rest| rest.split_once("```").unwrap().0);
    let queries: Vec<&str> = queries.collect();
    assert_eq!(queries.len(), 10);
    for query in queries {
        assert_ne!(env.run_json_command(&["sql", query]), json!([]), "{query}");
    }
    for view in ["exchanges", "runs", "tool_calls", "tool_costs"] {
        let section =
            MANUAL.split("\n## ").find(|it| it.starts_with(&format!("`{view}`"))).unwrap();
        let cells = section.lines().filter_map(|line| line.split('|').nth(1));
        let documented_columns: Vec<&str> =
            cells.flat_map(|cell| cell.split('`').skip(1).step_by(2)).collect();
        let columns = env.run_json_command(&["sql", &format!("DESCRIBE {view}")]);
        let columns: Vec<&str> =
            columns.expect_array().iter().map(|column| column["name"].expect_str()).collect();
        assert_eq!(columns, documented_columns);
    }
}
