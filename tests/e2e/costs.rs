//! `costs` and `reindex`: grouping, filtering and repricing of stored exchanges.

use std::collections::BTreeMap;
use std::fs;

use blackreel_protocol::cassette::Cassette;
use blackreel_schemas::Id;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde_json::{Value, json};

use crate::retention::create_environment_with_runs;
use crate::support::bill::to_nanodollars;
use crate::support::{
    ExpectJson, MockDialect, MockProvider, MockReply, RawResponse, TestEnvironment, TestSidecar,
    wait_until,
};

fn start_ranking_provider() -> MockProvider {
    MockProvider::start(|conversation| match conversation.count_turn_results() {
        0 => MockReply::default().with_call("mcp__seo__rank", json!({"site": "a.example"})),
        _ => MockReply::from_text("Third."),
    })
}

/// Records a run of two exchanges with one tool call, and returns the last exchange's id.
fn record_ranking_run(sidecar: &TestSidecar, model: &str, app: &str, tags: &str) -> String {
    let mut request = MockDialect::Anthropic.build_request_body("How do we rank?", false);
    request["model"] = model.into();
    let send_request = |request: &Value| {
        let post = sidecar.post(&MockDialect::Anthropic.get_proxy_path());
        post.header("x-blackreel-app", app).header("x-blackreel-tags", tags).json(request).send()
    };
    let reply: Value = serde_json::from_slice(&send_request(&request).expect_success()).unwrap();
    let result = json!({"type": "tool_result", "tool_use_id": reply["content"][0]["id"], "content": "3", "is_error": app == "shop"});
    request["messages"].as_array_mut().unwrap().extend([
        json!({"role": "assistant", "content": reply["content"]}),
        json!({"role": "user", "content": [result]}),
    ]);
    let response = send_request(&request);
    let exchange = response.get_exchange_id();
    response.expect_success();
    exchange
}

fn query_costs(env: &TestEnvironment, args: &[&str]) -> BTreeMap<String, i64> {
    let rows = env.run_json_command(&[&["costs"], args].concat());
    rows.expect_array()
        .iter()
        .map(|row| (row["key"].expect_str().to_owned(), to_nanodollars(&row["cost_usd"])))
        .collect()
}

#[test]
fn all_groupings_have_same_total_and_filters_select_subsets() {
    let provider = start_ranking_provider();
    let env = TestEnvironment::new(&provider);
    let sidecar = env.start_sidecar();
    let acme = "customer=Acme' OR 1=1 -- {x:String}?";
    let exchange =
        record_ranking_run(&sidecar, "claude-sonnet-5", "shop", &format!("{acme},plan=pro"));
    record_ranking_run(&sidecar, "claude-sonnet-5", "blog", acme);
    record_ranking_run(&sidecar, "claude-sonnet-5", "blog", "customer=bolt,plan=pro");
    record_ranking_run(&sidecar, "claude-sonnet-5", "blog", "plan=free");
    sidecar.wait_until_stored(8);
    let run_cost = to_nanodollars(&sidecar.assert_bill_matches_cost(&exchange)["cost_usd"]);
    let query_total_cost = |args: &[&str]| query_costs(&env, args).values().sum::<i64>();

    for by in [
        "tool", "server", "model", "app", "run", "turn", "agent", "hour", "day", "month",
        "tag:plan",
    ] {
        assert_eq!(query_total_cost(&["--by", by]), 4 * run_cost, "{by}");
        // These queries read exchange rows, alone or combined with the rollups.
        assert_eq!(
            query_total_cost(&["--by", by, "--since", "90m", "--tz", "Asia/Kolkata"]),
            4 * run_cost,
            "{by}"
        );
        assert_eq!(
            query_total_cost(&["--by", by, "--since", "7d", "--until", "0s", "--limit", "1"]),
            4 * run_cost,
            "{by}"
        );
    }
    let customers =
        [(&acme["customer=".len()..], 2 * run_cost), ("bolt", run_cost), ("(untagged)", run_cost)];
    assert_eq!(
        query_costs(&env, &["--by", "tag:customer"]),
        customers.map(|(key, cost)| (key.to_owned(), cost)).into()
    );
    // With a tag filter added, each row is aggregated from exchange rows.
    let by_customer = env.run_json_command(&["costs", "--by", "tag:customer"]);
    for tag in [acme, "customer="] {
        let filtered_row =
            &env.run_json_command(&["costs", "--by", "tag:customer", "--tag", tag])[0];
        assert!(filtered_row["latency_ms"]["p50"].is_number(), "{filtered_row}");
        assert!(
            by_customer.expect_array().contains(filtered_row),
            "{filtered_row} is not in {by_customer}"
        );
    }
    for (filter, runs) in [
        (&["--tag", acme][..], 2),
        (&["--tag", acme, "--tag", "plan=pro"], 1),
        (&["--tag", "customer="], 1),
        (&["--app", "blog", "--model", "claude-sonnet-5"], 3),
        (&["--turn", "1"], 4),
        (&["--turn", "2"], 0),
        (&["--until", "2h"], 0),
    ] {
        assert_eq!(query_total_cost(filter), runs * run_cost, "{filter:?}");
    }

    let rows = env.run_json_command(&["costs", "--mcp-server", "seo"]);
    let [tool] = rows.expect_array() else { panic!("{rows}") };
    assert_eq!((&tool["key"], &tool["calls"]), (&json!("mcp__seo__rank"), &json!(4)));
    assert_eq!(tool["outcomes"], json!({"succeeded": 3, "failed": 1, "unknown": 0}));
    assert_eq!((&tool["latency_source"], &tool["mean_result_bytes"]), (&json!("gap"), &json!(1)));
    assert!(
        tool["latency_ms"]["p50"].as_f64().unwrap() <= tool["latency_ms"]["p99"].as_f64().unwrap()
    );
    assert_eq!(query_costs(&env, &["--by", "server"])["seo"], to_nanodollars(&tool["cost_usd"]));
    let link = format!("{}/?token={}", sidecar.dashboard, sidecar.token);
    assert_eq!(
        env.run_json_command(&["costs", "--server", &link]),
        env.run_json_command(&["costs"])
    );
}

#[test]
fn daily_hourly_and_exchange_rows_count_each_exchange_in_range_once() {
    let env = create_environment_with_runs(&[("a", 1), ("b", 2), ("c", 3), ("d", 5), ("e", 9)]);
    let runs = query_costs(&env, &["--by", "run"]);
    let run_cost = runs.values().sum::<i64>() / 5;
    assert!(run_cost > 0 && runs.values().all(|cost| *cost == run_cost), "{runs:?}");
    // Each range bound is minutes, hours or days from the nearest run.
    for (since, until, count) in [
        ("30d", "0s", 5),
        ("7230m", "1430m", 4),
        ("7200m", "1470m", 2),
        ("123h", "21h", 4),
        ("117h", "27h", 2),
    ] {
        for (by, zone) in
            [("day", "UTC"), ("day", "Asia/Tokyo"), ("hour", "UTC"), ("tag:customer", "UTC")]
        {
            let args = ["--by", by, "--tz", zone, "--since", since, "--until", until];
            let rows = query_costs(&env, &args);
            assert_eq!(rows.values().sum::<i64>(), count * run_cost, "{args:?}: {rows:?}");
        }
    }
}

#[test]
fn total_reports_unpriced_exchanges_until_reindex_prices_them_with_sidecar_running() {
    let provider = start_ranking_provider();
    let env = TestEnvironment::new(&provider);
    let sidecar = env.start_sidecar();
    let exchange = record_ranking_run(&sidecar, "house-7b", "shop", "customer=acme");
    provider.enqueue_response(RawResponse::from_json(200, &json!({"id": "msgbatch_1"})));
    sidecar
        .post("/anthropic/v1/messages/batches")
        .json(&json!({"requests": []}))
        .send()
        .expect_success();
    sidecar.wait_until_stored(3);

    let before = sidecar.assert_bill_matches_cost(&exchange);
    assert_eq!(
        (&before["cost_usd"], &before["exchanges"][0]["cost_usd"]),
        (&Value::Null, &Value::Null)
    );
    let stdout = env.build_command(&["costs"]).expect_success().stdout;
    for expected_text in
        ["unpriced: 2 exchanges", r#"[prices.models."house-7b"]"#, "undecoded: 1 exchange"]
    {
        assert!(stdout.contains(expected_text), "{stdout}");
    }

    let settings =
        "[prices.models.house-7b]\ninput = 1\noutput = 3\n[prices.tools]\n\"mcp__seo__*\" = 0.05\n";
    fs::write(env.resolve_path("blackreel.toml"), settings).unwrap();
    assert!(
        env.build_command(&["reindex"])
            .expect_success()
            .stdout
            .contains("3 exchanges again; 2 changed")
    );
    assert!(env.build_command(&["reindex"]).expect_success().stdout.contains("0 changed"));

    let after = sidecar.assert_bill_matches_cost(&exchange);
    let get_token_count = |side: &str| after[side].as_i64().unwrap();
    let expected_cost = get_token_count("input_tokens") * 1000
        + get_token_count("output_tokens") * 3000
        + 50_000_000;
    assert_eq!(
        (to_nanodollars(&after["cost_usd"]), &after["id"], &after["exchange_count"]),
        (expected_cost, &before["id"], &json!(2))
    );
    assert_eq!(
        query_costs(&env, &["--by", "tag:customer"]),
        [("acme".to_owned(), expected_cost)].into()
    );
    assert_eq!(env.run_json_command(&["costs"])[0]["calls"], 1);
    assert_eq!(sidecar.get_json("/api/totals")["unpriced_exchanges"], 0);
}

#[test]
fn time_buckets_use_requested_or_system_time_zone() {
    let provider = start_ranking_provider();
    let env = TestEnvironment::new(&provider);
    let sidecar = env.start_sidecar();
    let exchange = record_ranking_run(&sidecar, "claude-sonnet-5", "shop", "a=b");
    sidecar.wait_until_stored(2);
    let started_at: Timestamp =
        env.run_json_command(&["show", &exchange])["started_at"].expect_str().parse().unwrap();
    let format_in_zone = |zone: &str, format| {
        started_at.to_zoned_datetime(TimeZone::get(zone).unwrap()).strftime(format).to_string()
    };

    for zone in ["Pacific/Kiritimati", "Pacific/Pago_Pago", "Asia/Kathmandu"] {
        for (by, format) in [("hour", "%F %H:00"), ("day", "%F"), ("month", "%Y-%m")] {
            let rows = env.run_json_command(&["costs", "--by", by, "--tz", zone]);
            assert_eq!(rows[0]["key"], format_in_zone(zone, format), "{zone}");
        }
        let today = format_in_zone(zone, "%F");
        assert_eq!(query_costs(&env, &["--by", "app", "--tz", zone, "--since", &today]).len(), 1);
        assert_eq!(query_costs(&env, &["--by", "app", "--tz", zone, "--until", &today]).len(), 0);
    }
    for system_zone in ["Asia/Tokyo", "JST-9"] {
        let rows = env
            .build_command(&["costs", "--by", "hour", "--json"])
            .env("TZ", system_zone)
            .expect_success()
            .parse_json();
        assert_eq!(rows[0]["key"], format_in_zone("Asia/Tokyo", "%F %H:00"), "{system_zone}");
    }
}

#[test]
fn cost_row_reports_estimated_amount_in_every_format() {
    let provider = start_ranking_provider();
    let env = TestEnvironment::new(&provider);
    let sidecar = env.start_sidecar();
    record_ranking_run(&sidecar, "claude-sonnet-5", "shop", "a=b");
    provider.enqueue_response(RawResponse::from_json(
        200,
        &json!({"content": [{"type": "text", "text": "No usage."}]}),
    ));
    let post = sidecar
        .post(&MockDialect::Anthropic.get_proxy_path())
        .header("x-claude-code-agent-id", "scout");
    post.json(&MockDialect::Anthropic.build_request_body("Hello.", false)).send().expect_success();
    sidecar.wait_until_stored(3);

    let output = env.build_command(&["costs", "--by", "agent", "--json"]).expect_success();
    assert!(output.stderr.contains("Estimated: 1 exchange"), "{output:#?}");
    let rows = output.parse_json();
    let [main, scout] = rows.expect_array() else { panic!("{rows}") };
    assert_eq!((main["key"].expect_str(), to_nanodollars(&main["estimated_usd"])), ("(main)", 0));
    assert!(
        to_nanodollars(&scout["cost_usd"]) > 0 && scout["estimated_usd"] == scout["cost_usd"],
        "{scout}"
    );
    assert_eq!(sidecar.get_json("/api/totals")["estimated_usd"], scout["cost_usd"]);
    for row in [main, scout] {
        let agent_costs = query_costs(&env, &["--agent", row["key"].expect_str()]);
        assert_eq!(agent_costs.values().sum::<i64>(), to_nanodollars(&row["cost_usd"]));
    }
    let table = env.build_command(&["costs", "--by", "app"]).expect_success().stdout;
    assert_eq!(table.matches("~$").count(), 1, "{table}");
}

#[test]
fn custom_price_table_replaces_built_in_table() {
    let provider = start_ranking_provider();
    let env = TestEnvironment::new(&provider);
    let model = json!({"id": "next", "match": {"equals": "next"}, "prices": {"input_mtok": 7, "output_mtok": 7}});
    let table = json!([{"id": "anthropic", "name": "Anthropic", "api_pattern": "https://none", "models": [model]}]);
    fs::write(env.resolve_path("blackreel.toml"), "prices.table = 'prices.json'").unwrap();
    fs::write(env.resolve_path("prices.json"), "{").unwrap();
    let error = env.build_command(&["runs"]).expect_failure();
    assert!(error.contains("cannot load the price table prices.json"), "{error}");

    fs::write(env.resolve_path("prices.json"), format!("\u{feff}{table:#}").replace('\n', "\r\n"))
        .unwrap();
    let sidecar = env.start_sidecar();
    let exchange = record_ranking_run(&sidecar, "next", "shop", "a=b");
    sidecar.wait_until_stored(2);

    let run = sidecar.assert_bill_matches_cost(&exchange);
    let tokens = run["input_tokens"].as_i64().unwrap() + run["output_tokens"].as_i64().unwrap();
    assert_eq!(to_nanodollars(&run["cost_usd"]), tokens * 7000);
}

#[test]
fn child_stored_before_parent_is_relinked_and_its_id_still_resolves() {
    let provider = start_ranking_provider();
    let env = TestEnvironment::new(&provider);
    let (child_sidecar, parent_sidecar) = (env.start_sidecar(), env.start_sidecar());
    let call = json!({"type": "tool_use", "id": "toolu_01Late4Parent7Anchor9xQ", "name": "rank", "input": {}});
    let usage = json!({"input_tokens": 100, "output_tokens": 10});
    let reply = json!({"model": "claude-sonnet-5", "content": [call], "usage": usage}).to_string();
    let (response, body_sender) = RawResponse::new(200).with_chunks([reply]).keep_open();
    provider.enqueue_response(response);
    let mut request = MockDialect::Anthropic.build_request_body("How do we rank?", false);
    let parent =
        parent_sidecar.post(&MockDialect::Anthropic.get_proxy_path()).json(&request).send();

    request["messages"].as_array_mut().unwrap().extend([
        json!({"role": "assistant", "content": [call]}),
        json!({"role": "user", "content": [{"type": "tool_result", "tool_use_id": call["id"], "content": "3"}]}),
    ]);
    child_sidecar
        .post(&MockDialect::Anthropic.get_proxy_path())
        .json(&request)
        .send()
        .expect_success();
    child_sidecar.wait_until_stored(1);
    let orphan = env.list_run_ids().remove(0);
    drop(body_sender);
    let run = parent.get_exchange_id();
    parent.expect_success();

    wait_until("parent and child to merge into one run", || {
        (env.list_run_ids() == [run.clone()]).then_some(())
    });
    let merged_run = env.assert_bill_matches_cost(&orphan);
    assert_eq!(
        (merged_run["id"].expect_str(), merged_run["exchanges"][1]["parent"].expect_str()),
        (&*run, &*run)
    );
    assert_eq!(
        query_costs(&env, &[]).values().sum::<i64>(),
        to_nanodollars(&merged_run["cost_usd"])
    );
}

#[test]
fn posix_time_zone_applies_daylight_saving_time() {
    let provider = start_ranking_provider();
    let env = TestEnvironment::new(&provider);
    let sidecar = env.start_sidecar();
    let exchange = record_ranking_run(&sidecar, "claude-sonnet-5", "shop", "a=b");
    sidecar.wait_until_stored(2);
    env.build_command(&["export", &exchange, "-o", "run.cassette"]).expect_success();
    let cassette = Cassette::parse(&fs::read(env.resolve_path("run.cassette")).unwrap()).unwrap();

    for (time, hour) in
        [("2026-01-15T12:30Z", "2026-01-15 13:00"), ("2026-07-15T12:30Z", "2026-07-15 14:00")]
    {
        let mut recording = cassette.build_recording(0);
        recording.id = Id::from_timestamp(time.parse().unwrap());
        let backdated_cassette = Cassette::new([recording.into()]).to_string();
        fs::write(env.resolve_path("moved.cassette"), backdated_cassette).unwrap();
        let run = env.build_command(&["import", "moved.cassette"]).expect_success().stdout;
        let costs = env.build_command(&["costs", "--by", "hour", "--run", run.trim(), "--json"]);
        assert_eq!(
            costs.env("TZ", "CET-1CEST,M3.5.0,M10.5.0/3").expect_success().parse_json()[0]["key"],
            hour
        );
    }
}

#[test]
fn running_sidecar_reloads_prices_and_ignores_invalid_file() {
    let provider = start_ranking_provider();
    let env = TestEnvironment::new(&provider);
    let sidecar = env.start_sidecar();
    for (round, (price, dollars)) in [("2", 2), ("oops", 2), ("30", 30)].into_iter().enumerate() {
        let settings = format!("prices.tools.mcp__seo__rank = {price}");
        fs::write(env.resolve_path("blackreel.toml"), settings).unwrap();
        let exchange = record_ranking_run(&sidecar, "claude-sonnet-5", "shop", "a=b");
        sidecar.wait_until_stored(2 * (round + 1));
        let rows = sidecar.get_json(&format!("/api/costs?run={exchange}&tool=mcp__seo__rank"));
        assert_eq!(to_nanodollars(&rows[0]["usd"]["fees"]), dollars * 1_000_000_000, "{price}");
    }
}

#[test]
fn limit_finds_old_runs_beyond_first_scan_and_aggregates_remainder() {
    let provider = start_ranking_provider();
    let env = TestEnvironment::new(&provider);
    let sidecar = env.start_sidecar();
    record_ranking_run(&sidecar, "claude-opus-4-1", "shop", "");
    // More than the 200 runs that the query scans first.
    for _ in 0..208 {
        record_ranking_run(&sidecar, "claude-sonnet-5", "blog", "");
    }
    sidecar.wait_until_stored(418);

    let runs = env.run_json_command(&["runs", "--limit", "1000"]);
    let [newest, .., oldest] = runs.expect_array() else { panic!("{runs}") };
    assert_eq!(env.run_json_command(&["runs", "--limit", "1"]), json!([newest]));
    assert_eq!(env.run_json_command(&["runs", "--limit", "1", "--app", "shop"]), json!([oldest]));
    let expected = [
        (oldest["id"].expect_str().to_owned(), to_nanodollars(&oldest["cost_usd"])),
        ("(208 more)".to_owned(), 208 * to_nanodollars(&newest["cost_usd"])),
    ];
    assert_eq!(query_costs(&env, &["--by", "run", "--limit", "1"]), expected.into());
}
