//! No batch blocks the spool, and each batch is counted exactly once.

use super::relay::{FaultRelay, InjectedFault, QueryMemoryLimit};
use super::*;
use crate::support::bill::to_nanodollars;

const SUMMED_TABLES: [&str; 4] =
    ["exchange_summaries", "spend_rollup", "bill_rollup", "run_totals"];

/// Starts a provider whose replies call `tool_0` with `argument_bytes` of incompressible text.
fn start_large_argument_provider(argument_bytes: usize) -> MockProvider {
    MockProvider::start(move |_| {
        let text: String = (0..argument_bytes / 26).map(|_| Id::now().to_string()).collect();
        MockReply::default().with_call("tool_0", json!({"text": text}))
    })
}

/// Sends a request that defines `tool_count` tools and has `tags`, and returns the exchange id.
fn send_request_with_tools(sidecar: &TestSidecar, tool_count: usize, tags: &str) -> String {
    let mut request =
        MockDialect::Anthropic.build_request_body(&format!("What is {}?", Id::now()), false);
    let define_tool = |index| json!({"name": format!("tool_{index}"), "input_schema": {}});
    request["tools"] = (0..tool_count).map(define_tool).collect();
    let post =
        sidecar.post(&MockDialect::Anthropic.get_proxy_path()).header("x-blackreel-tags", tags);
    let response = post.json(&request).send();
    let exchange = response.get_exchange_id();
    response.expect_success();
    exchange
}

/// Calls `send` `count` times while `relay` delays all store requests, so that the exchanges form
/// large batches.
fn send_while_store_is_delayed(
    relay: &FaultRelay,
    count: usize,
    send: impl Fn() -> String,
) -> Vec<String> {
    relay.set_fault_rule(|_| InjectedFault::RequestDelayed);
    let exchanges = (0..count).map(|_| send()).collect();
    relay.clear_faults();
    exchanges
}

fn sum_costs(rows: &Value) -> i64 {
    rows.expect_array().iter().map(|row| to_nanodollars(&row["cost_usd"])).sum()
}

/// Limits the memory of each query to 200 MiB, or at full test size to the engine's limit of 4 GiB.
fn limit_query_memory(relay: &FaultRelay) {
    let max_memory_bytes = select_test_size(200 << 20, 4 << 30);
    relay.limit_memory(QueryMemoryLimit { min_body_bytes: 0, max_memory_bytes });
}

#[test]
fn many_tools_and_large_arguments_are_stored_and_queried_in_bounded_memory() {
    let provider = start_large_argument_provider(100_000);
    let env = TestEnvironment::new(&provider);
    let relay = FaultRelay::start(&env);
    let sidecar = relay.start_sidecar(&env);
    limit_query_memory(&relay);
    let count = select_test_size(20, 200);
    let exchanges = send_while_store_is_delayed(&relay, count, || {
        send_request_with_tools(&sidecar, 200, "team=a")
    });
    sidecar.wait_until_stored(count);
    assert_stored_once(&env, &exchanges);

    let total = to_nanodollars(&sidecar.get_json("/api/totals")["cost_usd"]);
    assert_eq!(sum_costs(&sidecar.get_json("/api/costs?by=agent")), total);
    let query = "SELECT toInt32(sum(calls)) AS calls, sum(cost_usd) AS cost FROM tool_costs";
    let sums = relay
        .configure_command(env.build_command(&["sql", query, "--json"]))
        .expect_success()
        .parse_json();
    assert_eq!((&sums[0]["calls"], to_nanodollars(&sums[0]["cost"])), (&json!(count), total));
}

#[test]
fn exchanges_with_many_tools_and_large_arguments_can_be_reindexed_and_deleted() {
    let provider = start_large_argument_provider(40_000);
    let env = TestEnvironment::new(&provider);
    let relay = FaultRelay::start(&env);
    let sidecar = env.start_sidecar();
    let retained_id = send_request_with_tools(&sidecar, 100, "customer=other");
    let count = select_test_size(60, 660);
    for number in 1..=count {
        send_request_with_tools(&sidecar, 100, "customer=leaving");
        if number % 60 == 0 {
            sidecar.wait_until_stored(1 + number);
        }
    }
    limit_query_memory(&relay);

    std::fs::write(env.resolve_path("blackreel.toml"), "prices.tools.tool_0 = 1").unwrap();
    let reindex = relay.configure_command(env.build_command(&["reindex"])).expect_success().stdout;
    assert!(reindex.contains(&format!("; {} changed", count + 1)), "{reindex}");
    relay
        .configure_command(env.build_command(&["delete", "--tag", "customer=leaving"]))
        .expect_success();
    assert_stored_once(&env, &[retained_id]);
    assert!(!env.dump_rows().contains("leaving"));
}

#[test]
fn an_insert_that_exceeds_the_servers_memory_is_split() {
    let provider = start_large_argument_provider(5000);
    let env = TestEnvironment::new(&provider);
    let relay = FaultRelay::start(&env);
    let sidecar = relay.start_sidecar(&env);
    wait_until("the database migration to complete", || {
        sidecar.get("/api/totals").status.is_success().then_some(())
    });
    relay.limit_memory(QueryMemoryLimit { min_body_bytes: 30_000, max_memory_bytes: 1 });
    // The unique tag makes the rollups' inserts too large as well.
    let send = || send_request_with_tools(&sidecar, 100, &format!("request={}", Id::now()));
    let exchanges = send_while_store_is_delayed(&relay, 12, send);
    sidecar.wait_until_stored(12);

    assert_stored_once(&env, &exchanges);
    assert!(exchanges.iter().all(|id| fetch_exchange(&sidecar, id)["kind"] == "model"));
    env.build_command(&["verify"]).expect_success();
}

#[test]
fn oversized_exchange_is_counted_as_dropped_and_others_are_stored() {
    let provider = start_provider();
    let env = TestEnvironment::new(&provider);
    let relay = FaultRelay::start(&env);
    let sidecar = relay.start_sidecar(&env);
    relay.limit_memory(QueryMemoryLimit { min_body_bytes: 200_000, max_memory_bytes: 1 });
    let mut expected_ids = send_prompts(&sidecar, 2);
    send_prompt(&sidecar, &(0..20_000).map(|_| Id::now().to_string()).collect::<String>());
    expected_ids.extend(send_prompts(&sidecar, 2));

    wait_until("4 exchanges to be stored and 1 to be dropped", || {
        let status = sidecar.get_json("/api/status");
        (status["stored"] == 4 && status["dropped"] == 1).then_some(())
    });
    assert_stored_once(&env, &expected_ids);
}

#[test]
fn batch_resent_after_token_expiry_is_counted_once() {
    let provider = start_provider();
    let env = TestEnvironment::new(&provider);
    let relay = FaultRelay::start(&env);
    env.list_run_ids();
    for table in SUMMED_TABLES {
        relay.execute_sql(&format!(
            "ALTER TABLE {table} MODIFY SETTING non_replicated_deduplication_window = 0"
        ));
    }
    let mut exchanges = Vec::new();
    for table in SUMMED_TABLES {
        // The first batch is resent by the same process, and the second by the next process.
        let mut sidecar = relay.start_sidecar(&env);
        for fault in [InjectedFault::ResponseLost, InjectedFault::ResponseWithheld] {
            wait_until_drained(&env);
            assert_stored_once(&env, &exchanges);
            relay.inject_insert_fault(table, fault);
            exchanges.push(send_prompt(&sidecar, &format!("What is {}?", Id::now())));
            relay.wait_for_fault();
        }
        sidecar.process.stop(rustix::process::Signal::KILL);
    }
    let _sidecar = relay.start_sidecar(&env);
    wait_until_drained(&env);
    assert_stored_once(&env, &exchanges);
}

#[test]
fn rollup_row_count_is_below_tools_times_tags_and_tag_totals_are_exact() {
    let provider = start_large_argument_provider(100);
    let env = TestEnvironment::new(&provider);
    let sidecar = env.start_sidecar();
    let shared_tags: String = (0..18).map(|index| format!(",key{index}=value")).collect();
    // The per-tag rollup includes the bill lines of an exchange with 3 tools, but not of an
    // exchange with 500 tools.
    for (index, tool_count) in [3, 500, 3, 500, 500].into_iter().enumerate() {
        let tags = format!("request={index},customer={}{shared_tags}", index / 3);
        send_request_with_tools(&sidecar, tool_count, &tags);
    }
    send_request_with_tools(&sidecar, 500, "");
    sidecar.wait_until_stored(6);

    let query = |sql: &str| env.run_json_command(&["sql", sql])[0]["value"].take();
    let row_count = query("SELECT toInt32(count()) AS value FROM bill_rollup");
    assert!(row_count.as_u64().unwrap() < 6 * 2 * (505 + 20 * 8), "{row_count}");
    let sum_where = |condition: &str| {
        to_nanodollars(&query(&format!(
            "SELECT sum(cost_usd) AS value FROM tool_costs WHERE {condition}"
        )))
    };
    let get_cost = |parameters: &str, key: &str| {
        let rows = sidecar.get_json(&format!("/api/costs?{parameters}"));
        to_nanodollars(
            &rows.expect_array().iter().find(|row| row["key"] == key).expect(key)["cost_usd"],
        )
    };
    for (key, value) in [("customer", "0"), ("request", "1"), ("key7", "value")] {
        let has_tag = format!("tags['{key}'] = '{value}'");
        let tag_cost = sum_where(&has_tag);
        let tool_cost = sum_where(&format!("{has_tag} AND key = 'tool_0'"));
        let filter = format!("tag={key}%3D{value}");
        assert_eq!(
            to_nanodollars(&sidecar.get_json(&format!("/api/totals?{filter}"))["cost_usd"]),
            tag_cost
        );
        for group in ["tool", "server", "model", "day"] {
            assert_eq!(
                sum_costs(&sidecar.get_json(&format!("/api/costs?by={group}&{filter}"))),
                tag_cost
            );
        }
        assert_eq!(get_cost(&format!("by=tool&{filter}"), "tool_0"), tool_cost);
        assert_eq!(get_cost(&format!("by=tag:{key}"), value), tag_cost);
        assert_eq!(get_cost(&format!("by=tag:{key}&tool=tool_0"), value), tool_cost);
    }
    let untagged_cost = sum_where("empty(tags) AND key = 'tool_0'");
    assert_eq!(get_cost("by=tag:customer&tool=tool_0", "(untagged)"), untagged_cost);
}
