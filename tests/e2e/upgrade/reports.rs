//! The reports that a fixture records, and their comparison with a later version's.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::support::{ExpectJson, TestEnvironment, TestSidecar};

/// Results by query: a route of the API, or a statement for `blackreel sql`.
pub type FixtureReports = BTreeMap<String, Value>;

/// Together these queries read the exchange rows and each rollup, with and without a tag.
const QUERIES: &[&str] = &[
    "/api/runs",
    "/api/runs?outcome=failed",
    "/api/runs?tag=customer=acme",
    "/api/runs?tool=refund",
    "/api/totals",
    "/api/totals?tag=customer=acme",
    "/api/costs?by=tool",
    "/api/costs?by=model",
    "/api/costs?by=app",
    "/api/costs?by=run",
    "/api/costs?by=day&tz=UTC",
    "/api/costs?by=hour&tz=UTC",
    "/api/costs?by=tag:customer",
    "/api/costs?by=tag:key_19",
    "/api/costs?by=tag:customer&tool=refund",
    "/api/costs?by=tool&tag=customer=acme",
    "/api/costs?by=tool&tag=customer=failed",
    "/api/costs?by=tool&tag=key_19=value_19",
    "/api/costs?by=tool&tag=customer=acme&tag=key_19=value_19",
    "/api/findings",
    "/api/findings?tag=customer=acme",
    "/api/search?q=caf%C3%A9",
    "/api/search?q=depot",
    "/api/search?q=saidfailed",
    "/api/search?q=saidexpired",
    "/api/search?q=deleted",
    "SELECT * FROM runs ORDER BY id",
    "SELECT * FROM exchanges ORDER BY id",
    "SELECT * FROM tool_calls ORDER BY exchange, tool, id",
    "SELECT * FROM tool_costs ORDER BY exchange, kind, key",
];

/// Records the results of [`QUERIES`], and for each run its steps and the bodies of its last
/// exchange.
pub fn record_reports(env: &TestEnvironment, sidecar: &TestSidecar) -> FixtureReports {
    let mut queries: Vec<String> = QUERIES.iter().map(|&query| query.to_owned()).collect();
    for run in sidecar.get_json("/api/runs").expect_array() {
        let route = format!("/api/runs/{}", run["id"].expect_str());
        let last_id =
            sidecar.get_json(&route)["exchanges"].expect_array().last().unwrap()["id"].clone();
        let bodies = ["request", "response"];
        queries
            .extend(bodies.map(|body| format!("/api/exchanges/{}/{body}", last_id.expect_str())));
        queries.push(route);
    }
    let record_report = |query: String| {
        let mut report = fetch_report(env, sidecar, &query);
        remove_members(&mut report, &is_cross_run_evidence);
        (query, report)
    };
    queries.into_iter().map(record_report).collect()
}

fn fetch_report(env: &TestEnvironment, sidecar: &TestSidecar, query: &str) -> Value {
    if query.starts_with("SELECT") {
        return env.run_json_command(&["sql", query]);
    }
    if !query.ends_with("/request") && !query.ends_with("/response") {
        return sidecar.get_json(query);
    }
    let response = sidecar.get(query);
    if response.status == 404 {
        return Value::Null;
    }
    let body = response.expect_success();
    json!({"length": body.len(), "crc32": crc32fast::hash(&body)})
}

/// Whether the member `name` of `object` quotes another run's prompt, which only format 1 does.
fn is_cross_run_evidence(object: &Value, name: &str) -> bool {
    name == "evidence" && object["message"].expect_str().contains("since the run before")
}

/// Removes, at any depth of `value`, the members for which `is_removed(object, name)` holds.
pub fn remove_members(value: &mut Value, is_removed: &dyn Fn(&Value, &str) -> bool) {
    let names = value.as_object().into_iter().flat_map(|members| members.keys());
    let removed_names: Vec<String> =
        names.filter(|name| is_removed(value, name)).cloned().collect();
    match value {
        Value::Object(members) => {
            members.retain(|name, _| !removed_names.contains(name));
            members.values_mut().for_each(|member| remove_members(member, is_removed));
        }
        Value::Array(elements) => elements.iter_mut().for_each(|it| remove_members(it, is_removed)),
        _ => {}
    }
}

#[track_caller]
pub fn assert_reports_match(
    env: &TestEnvironment,
    sidecar: &TestSidecar,
    expected: &FixtureReports,
    stage: &str,
) {
    let differences = expected.iter().flat_map(|(query, expected)| {
        list_differences(&format!("{query} "), expected, &fetch_report(env, sidecar, query))
    });
    assert_no_differences(&differences.collect::<Vec<_>>(), stage);
}

#[track_caller]
pub fn assert_no_differences(differences: &[String], stage: &str) {
    let first_differences = differences[..differences.len().min(40)].join("\n");
    assert!(
        differences.is_empty(),
        "{} values differ {stage}:\n{first_differences}",
        differences.len()
    );
}

/// Lists the differences between `expected` and `actual`, both at `path`. Objects in `actual` may
/// have additional members.
pub fn list_differences(path: &str, expected: &Value, actual: &Value) -> Vec<String> {
    match (expected, actual) {
        (Value::Object(expected), Value::Object(actual)) => {
            let compare_member = |(name, expected): (&String, _)| match actual.get(name) {
                Some(actual) => list_differences(&format!("{path}.{name}"), expected, actual),
                None => {
                    vec![format!("{path}.{name}: expected {expected}, but the member is missing")]
                }
            };
            expected.iter().flat_map(compare_member).collect()
        }
        (Value::Array(expected), Value::Array(actual)) if expected.len() == actual.len() => {
            let pairs = expected.iter().zip(actual).enumerate();
            pairs
                .flat_map(|(index, (expected, actual))| {
                    list_differences(&format!("{path}[{index}]"), expected, actual)
                })
                .collect()
        }
        // A run stops being open five minutes after its last exchange.
        _ if path.ends_with(".outcome") && expected == "open" && actual == "ok" => Vec::new(),
        _ if expected == actual || is_same_number(expected, actual) => Vec::new(),
        _ => {
            let [expected, actual] = [expected, actual].map(Value::to_string);
            vec![format!("{path}: expected {expected:.1000}, got {actual:.1000}")]
        }
    }
}

/// Compares with a tolerance, since `serde_json` may parse a float with an error in its last bit.
fn is_same_number(expected: &Value, actual: &Value) -> bool {
    let numbers = expected.as_f64().zip(actual.as_f64());
    numbers.is_some_and(|(a, b)| (a - b).abs() <= 4.0 * f64::EPSILON * a.abs())
}

#[test]
fn list_differences_ignores_only_added_members() {
    let expected = json!([{"cost_usd": 12.000000001, "reason": null}]);
    for (actual, difference_count) in [
        (json!([{"cost_usd": 12.000000001, "reason": null, "added": 1}]), 0),
        (json!([{"cost_usd": 12.000000002, "reason": null}]), 1),
        (json!([{"cost_usd": 12.000000001}]), 1),
        (json!([expected[0], expected[0]]), 1),
    ] {
        assert_eq!(list_differences("", &expected, &actual).len(), difference_count, "{actual}");
    }
}
