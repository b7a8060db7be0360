use blackreel_schemas::recording::Origin;
use blackreel_schemas::rows::Pricing;

use super::*;

fn build_model_exchange(model: &str, usage: Value) -> Recording {
    let request = json!({"model": model, "messages": [build_user_message(json!("Hi"))]});
    build_anthropic_exchange(request, json!([build_call("seo_rank", json!({}))]), usage)
}

fn compute_price(recording: Recording) -> (Pricing, f64) {
    let row = AnalyzerFixture::new().analyze(recording);
    (row.pricing, row.cost.to_dollars())
}

fn build_openai_exchange(input: u64, tier: &str) -> Recording {
    build_responses_exchange(
        json!({"input": "Hi"}),
        json!({"output": [], "service_tier": tier, "usage": build_usage(input, 1000)}),
    )
}

#[test]
fn long_context_rate_applies_to_entire_request() {
    assert_eq!(compute_price(build_openai_exchange(272_000, "default")), (Pricing::Table, 0.695));
    assert_eq!(compute_price(build_openai_exchange(300_000, "default")), (Pricing::Table, 1.5225));
    let cached_usage =
        json!({"input_tokens": 1000, "cache_read_input_tokens": 200_000, "output_tokens": 0});
    assert_eq!(
        compute_price(build_model_exchange("claude-sonnet-4-5", cached_usage)),
        (Pricing::Table, 0.126)
    );
    let counts = json!({"promptTokenCount": 300_000, "cachedContentTokenCount": 200_000});
    let reply = json!({"candidates": [{"finishReason": "STOP"}], "usageMetadata": counts});
    let target = "/v1/models/gemini-3.1-pro-preview:generateContent";
    let gemini = build_exchange("gemini", target, &json!({"contents": []}), &reply);
    assert_eq!(compute_price(gemini), (Pricing::Table, 0.48));
}

#[test]
fn price_change_applies_from_its_effective_date() {
    let counts = json!({"promptTokenCount": 100_000});
    let reply = json!({"candidates": [{"finishReason": "STOP"}], "usageMetadata": counts});
    let target = "/v1/models/gemini-2.5-pro:generateContent";
    let mut fixture = AnalyzerFixture::new();
    for (time, dollars) in
        [("2026-11-30T23:59Z", 0.125), ("2026-12-01T00:00Z", 0.075), ("2027-01-01T00:00Z", 0.15)]
    {
        fixture.now = time.parse().unwrap();
        let row =
            fixture.analyze(build_exchange("gemini", target, &json!({"contents": []}), &reply));
        assert_eq!(row.cost.to_dollars(), dollars, "{time}");
    }
}

#[test]
fn bedrock_is_priced_by_path_id_unless_it_is_opaque() {
    for (id, response_model, dollars) in [
        ("global.anthropic.claude-sonnet-4-6", "claude-sonnet-4-6", 0.3),
        ("us.anthropic.claude-sonnet-4-6", "claude-sonnet-4-6", 0.33),
        ("anthropic.claude-3-haiku-20240307-v1:0", "claude-3-haiku-48k-20240307", 0.025),
        ("arn%3Ainference-profile%2Fglobal.anthropic.claude-sonnet-5", "", 0.2),
        ("arn%3Ainference-profile%2Fus.anthropic.claude-sonnet-5", "", 0.22),
        ("arn%3Aapplication-inference-profile%2Fx", "claude-sonnet-4-6", 0.33),
    ] {
        let reply = json!({
            "type": "message", "model": response_model, "content": [], "usage": build_usage(100_000, 0),
        });
        let target = format!("/model/{id}/invoke");
        let invoke = build_exchange("bedrock", &target, &json!({"messages": []}), &reply);
        assert_eq!(compute_price(invoke), (Pricing::Table, dollars), "{id}");
    }
}

#[test]
fn response_tier_sets_price_and_unknown_tier_is_approximate() {
    assert_eq!(compute_price(build_openai_exchange(10_000, "flex")), (Pricing::Table, 0.02));
    assert_eq!(compute_price(build_openai_exchange(10_000, "priority")), (Pricing::Table, 0.08));
    assert_eq!(compute_price(build_openai_exchange(10_000, "warp")), (Pricing::Approximate, 0.04));
    let snapshot_response = json!({
        "model": "gpt-5.4-2026-03-05", "service_tier": "priority", "output": [],
        "usage": build_usage(10_000, 1000),
    });
    assert_eq!(
        compute_price(build_responses_exchange(json!({"input": "Hi"}), snapshot_response)),
        (Pricing::Table, 0.08)
    );
}

#[test]
fn us_inference_costs_ten_percent_more() {
    let counts = json!({"input_tokens": 1_000_000, "output_tokens": 0, "inference_geo": "us"});
    assert_eq!(compute_price(build_model_exchange(SONNET, counts)), (Pricing::Table, 2.2));
}

#[test]
fn each_model_in_a_response_is_priced_separately() {
    let iterations = json!([
        {"type": "compaction", "input_tokens": 50_000, "output_tokens": 1000},
        {"type": "advisor_message", "model": "claude-opus-4-8", "input_tokens": 2000, "output_tokens": 100},
        {"type": "message", "input_tokens": 1000, "output_tokens": 10},
    ]);
    let row = AnalyzerFixture::new().analyze(build_model_exchange(
        SONNET,
        json!({"input_tokens": 1000, "output_tokens": 10, "iterations": iterations}),
    ));
    assert_eq!(get_bill_line(&row, "compaction").sum_cost(), Usd(50_000 * 2000 + 1000 * 10_000));
    assert_eq!(get_bill_line(&row, "advisor").sum_cost(), Usd(2000 * 5000 + 100 * 25_000));
    assert_eq!(row.cost, Usd(110_000_000 + 12_500_000 + 2_100_000));
}

#[test]
fn reported_cost_takes_precedence_and_is_apportioned() {
    let row = AnalyzerFixture::new().analyze(build_model_exchange(
        "unheard-of",
        json!({"input_tokens": 100, "output_tokens": 25, "cost": 0.002}),
    ));
    assert_eq!((row.pricing, row.cost), (Pricing::Reported, Usd(2_000_000)));
    assert_eq!(get_bill_line(&row, "seo_rank").cost.arguments, Usd(1_000_000));
}

#[test]
fn unknown_model_and_tools_are_unpriced_until_prices_are_declared() {
    let recording = build_model_exchange("house-7b-2027", build_usage(1000, 100));
    assert_eq!(compute_price(recording.clone()), (Pricing::Unpriced, 0.0));

    let models =
        json!({"house-*": {"input": 9, "output": 9}, "house-7b*": {"input": 1, "output": 3}});
    let row = AnalyzerFixture::with_prices(json!({"models": models, "tools": {"seo_rank": 0.05}}))
        .analyze(recording);

    assert_eq!((row.pricing, row.cost), (Pricing::Declared, Usd::from_dollars(0.0513)));
    assert_eq!(get_bill_line(&row, "seo_rank").fees, Usd::from_dollars(0.05));
}

#[test]
fn provider_is_resolved_by_setting_then_host_then_name() {
    let provider = |name: &str, url: &str, provider: &str| {
        let upstream =
            RecordedUpstream { name: name.into(), url: url.into(), provider: provider.into() };
        AnalyzerFixture::new()
            .analyze(Recording { upstream, ..build_chat_exchange(&["Hi", "Hello"]) })
            .provider
    };
    assert_eq!(provider("openai", "https://api.groq.com/openai", "anthropic"), "anthropic");
    assert_eq!(provider("openai", "https://api.groq.com/openai", ""), "groq");
    assert_eq!(provider("openai", "https://ai-gateway.vercel.sh/v1", ""), "vercel");
    assert_eq!(provider("gemini", "http://127.0.0.1:1", ""), "google");
    assert_eq!(provider("local", "http://127.0.0.1:1", ""), "local");
}

#[test]
fn replayed_exchange_has_zero_cost() {
    let mut recording = build_model_exchange(SONNET, build_usage(1000, 100));
    recording.set_origin(Origin::Replayed);
    let row = AnalyzerFixture::with_prices(json!({"tools": {"seo_rank": 0.05}})).analyze(recording);
    assert_eq!((row.pricing, row.cost, row.input_tokens), (Pricing::Free, Usd::ZERO, 1000));
}

#[test]
fn declared_price_applies_to_snapshots_but_not_other_versions() {
    let price = json!({"input": 1, "output": 1});
    let mut fixture = AnalyzerFixture::with_prices(json!({"models": {"claude-sonnet-4": price}}));
    for (suffix, pricing) in [
        ("-20250514", Pricing::Declared),
        ("-2025-05-14", Pricing::Declared),
        ("@20250514", Pricing::Declared),
        ("-5-20250929", Pricing::Table),
    ] {
        let row = fixture
            .analyze(build_model_exchange(&format!("claude-sonnet-4{suffix}"), build_usage(10, 1)));
        assert_eq!(row.pricing, pricing, "{suffix}");
    }
}

#[test]
fn call_in_truncated_reply_has_no_fee() {
    let fragment = json!({"id": "call_1", "function": {"name": "seo_rank", "arguments": "{"}});
    let chunk = json!({"choices": [{"delta": {"tool_calls": [fragment]}}]});
    let request = json!({"model": "gpt-5.4", "messages": [build_user_message(json!("Hi"))]});
    let mut recording = build_exchange("openai", "/v1/chat/completions", &request, &Value::Null);
    recording.response.body = format!("data: {chunk}\n\n").into();
    let row = AnalyzerFixture::with_prices(json!({"tools": {"seo_rank": 0.05}})).analyze(recording);
    assert_eq!((row.calls.len(), get_bill_line(&row, "seo_rank").fees), (1, Usd::ZERO));
}
