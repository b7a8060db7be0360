//! Tests of the `blackreel diff` command.

use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::{Value, json};

use crate::support::agent::generate_shop_reply;
use crate::support::{
    ExpectJson, MockDialect, MockProvider, MockReply, TestAgent, TestEnvironment,
};

/// Returns the step numbers and change summaries of each step pair.
fn summarize_diff(diff: &Value) -> Value {
    let summarize_pair = |pair: &Value| {
        let changes: Value =
            pair["changes"].expect_array().iter().map(|it| it["summary"].clone()).collect();
        json!([pair["a"]["step"], pair["b"]["step"], changes])
    };
    diff["steps"].expect_array().iter().map(summarize_pair).collect()
}

#[test]
fn diff_lists_change_once_at_first_affected_step() {
    let provider = MockProvider::start(generate_shop_reply);
    let (env, agent) =
        (TestEnvironment::new(&provider), TestAgent::from_script("nondeterministic_agent.py"));
    env.build_run_command(&agent).expect_success();
    env.build_command(&["export", "last", "-o", "base.cassette"]).expect_success();
    let base = env.list_run_ids().remove(0);

    for (change, index, subject, summary) in [
        ("prompt", 0, "prompt", "the system prompt changed"),
        ("tools", 0, "tools", "the definition of `track_parcel` is gone"),
        ("model", 0, "settings", "the model changed"),
        ("result", 1, "results", "the result of `look_up_order` changed"),
    ] {
        env.build_run_command(&agent).env("CHANGE", change).expect_success();
        let diff = env.run_json_command(&["diff", &base, "last"]);
        let mut expected = json!([[1, 1, []], [2, 2, []], [3, 3, []]]);
        expected[index][2] = json!([summary]);
        assert_eq!((summarize_diff(&diff), &diff["parts_at"]), (expected, &json!(index)));
        assert_eq!(diff["steps"][index]["changes"][0]["subject"], subject);
        let [a, b] = ["a", "b"].map(|side| diff[side]["cost_usd"].as_f64().unwrap());
        assert!((diff["cost_change_usd"].as_f64().unwrap() - (b - a)).abs() < 1e-12 && a > 0.0);
        assert_eq!(env.run_json_command(&["diff", "base.cassette", "last"]), diff);
    }

    let (sidecar, diff) = (env.start_sidecar(), env.run_json_command(&["diff", &base, "last"]));
    assert_eq!(sidecar.get_json(&format!("/api/diff?a={base}&b=last")), diff);
    assert_eq!(sidecar.get("/api/diff?a=last").status, 400);
    let remote = ["diff", &base, "last", "--server", &sidecar.dashboard, "--token", &sidecar.token];
    assert_eq!(TestEnvironment::new(&provider).run_json_command(&remote), diff);
    let text = env.build_command(&["diff", &base, "last"]).expect_success().stdout;
    assert!(text.contains("The runs diverge at step 2.") && text.contains("\n  + {"), "{text}");
    let csv = env.build_command(&["diff", &base, "last", "--csv"]).expect_success().stdout;
    assert_eq!((csv.lines().count(), csv.starts_with("step_a,step_b,")), (4, true));
}

#[test]
fn diff_aligns_steps_after_inserted_step_and_ignores_ids() {
    let request_count = AtomicUsize::new(0);
    let provider =
        MockProvider::start(move |_| match request_count.fetch_add(1, Ordering::Relaxed) {
            0 | 2 | 5 => MockReply::default()
                .with_thinking("Hm.")
                .with_call("track_parcel", json!({"parcel": "P"})),
            4 => MockReply::default().with_call("look_up_order", json!({"order": "A-17"})),
            _ => MockReply::from_text("Done."),
        });
    let env = TestEnvironment::new(&provider);
    for _ in 0..3 {
        env.build_run_command(&TestAgent::from_dialect(MockDialect::Anthropic)).expect_success();
    }
    let runs = env.list_run_ids();
    assert_eq!(env.run_json_command(&["diff", &runs[2], &runs[1]])["parts_at"], Value::Null);
    let expected = json!([
        [null, 1, ["the call to `look_up_order` is new"]],
        [1, 2, ["the result of `look_up_order` is new"]],
        [2, 3, []],
    ]);
    assert_eq!(summarize_diff(&env.run_json_command(&["diff", &runs[2], &runs[0]])), expected);
}
