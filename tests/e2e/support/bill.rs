//! The invariant that every recording test checks: a run's bill sums to its cost, to the
//! nano-dollar.

use serde_json::Value;

use super::{ExpectJson, TestEnvironment, TestSidecar};

impl TestEnvironment {
    /// Compares `costs` with `show` for `run`, and returns the output of `show`.
    #[track_caller]
    pub fn assert_bill_matches_cost(&self, run: &str) -> Value {
        let bill = self.run_json_command(&["costs", "--by", "tool", "--run", run]);
        check_bill(self.run_json_command(&["show", run]), &bill)
    }
}

impl TestSidecar {
    /// The same as [`TestEnvironment::assert_bill_matches_cost`], through the API.
    #[track_caller]
    pub fn assert_bill_matches_cost(&self, run: &str) -> Value {
        let bill = self.get_json(&format!("/api/costs?by=tool&run={run}"));
        check_bill(self.get_json(&format!("/api/runs/{run}")), &bill)
    }
}

/// Converts `usd` to nano-dollars. An unknown cost (null) is 0.
#[track_caller]
pub fn to_nanodollars(usd: &Value) -> i64 {
    if usd.is_null() { 0 } else { (usd.as_f64().unwrap() * 1e9).round() as i64 }
}

#[track_caller]
fn check_bill(run: Value, bill: &Value) -> Value {
    let sum_costs = |rows: &Value| {
        rows.expect_array().iter().map(|row| to_nanodollars(&row["cost_usd"])).sum::<i64>()
    };
    let exchange_cost = sum_costs(&run["exchanges"]);
    assert_eq!(
        sum_costs(bill),
        exchange_cost,
        "the bill total differs from the sum of exchange costs: {bill:#} {run:#}"
    );
    assert_eq!(
        to_nanodollars(&run["cost_usd"]),
        exchange_cost,
        "the run cost differs from the sum of exchange costs: {run:#}"
    );
    for tool in bill.expect_array().iter().filter(|row| row["kind"] == "tool") {
        let components = ["definition", "arguments", "result", "carried", "fees"];
        let sum: i64 = components.iter().map(|part| to_nanodollars(&tool["usd"][part])).sum();
        assert_eq!(
            sum,
            to_nanodollars(&tool["cost_usd"]),
            "a tool's cost differs from the sum of its components: {tool:#}"
        );
    }
    run
}
