//! Tests for provider-stored state and server-side tools.

use super::*;

fn build_exchange_with_output(request: Value, output: Value, usage: Value) -> Recording {
    build_responses_exchange(request, json!({"output": output, "usage": usage}))
}

#[test]
fn provider_stored_conversation_is_one_run_and_carries_its_history() {
    let mut fixture = AnalyzerFixture::new();
    let mut send_request = |conversation: Value, input: u64| {
        let request = json!({"conversation": conversation, "input": "Go on."});
        fixture.restart_analyzer();
        fixture.analyze(build_exchange_with_output(
            request,
            json!([build_assistant_message(generate_text(90))]),
            build_usage(input, 90),
        ))
    };
    let first = send_request(json!("conv_a"), 10);
    let other = send_request(json!("conv_b"), 10);
    let second = send_request(json!({"id": "conv_a"}), 110);
    let third = send_request(json!("conv_a"), 210);

    assert_eq!((second.parent, third.parent, third.run), (first.id, second.id, first.id));
    assert_eq!((other.run, third.turn), (other.id, 3));
    assert_eq!(get_bill_line(&third, "assistant").tokens.carried, 180);
}

#[test]
fn compaction_is_a_billed_step_of_the_continuing_run() {
    let mut fixture = AnalyzerFixture::new();
    let (user_message, assistant_message) = (
        build_user_message(json!("Sum up the year.")),
        build_assistant_message(generate_text(900)),
    );
    let first = fixture.analyze(build_exchange_with_output(
        json!({"input": [user_message]}),
        json!([assistant_message]),
        build_usage(10, 900),
    ));
    let compaction_item =
        json!({"type": "compaction", "encrypted_content": generate_id().repeat(5)});
    let compaction = build_exchange(
        "openai",
        "/v1/responses/compact",
        &json!({"model": "gpt-5.4", "input": [user_message, assistant_message]}),
        &json!({"id": "resp_c", "output": [user_message, compaction_item], "usage": build_usage(920, 80)}),
    );
    let compaction = fixture.analyze(compaction);
    let input = json!({"input": [user_message, compaction_item, build_user_message(json!("And the next?"))]});
    let next = fixture.analyze(build_exchange_with_output(
        input,
        json!([build_assistant_message(json!("Good."))]),
        build_usage(100, 2),
    ));

    assert_eq!((compaction.parent, next.parent, next.run), (first.id, compaction.id, first.id));
    assert_eq!(compaction.cost, Usd(920 * 2500 + 80 * 15_000));
}

#[test]
fn screenshot_is_billed_as_result_of_openai_computer_tool() {
    let mut fixture = AnalyzerFixture::new();
    let (tools, user_message) =
        (json!([{"type": "computer"}]), build_user_message(json!("Open the shop.")));
    let call_id = generate_id();
    let call =
        json!({"type": "computer_call", "call_id": call_id, "actions": [{"type": "screenshot"}]});
    let screenshot =
        json!({"type": "computer_screenshot", "image_url": "data:image/png;base64,AAAA"});
    let output = json!({"type": "computer_call_output", "call_id": call_id, "output": screenshot});

    let request = json!({"tools": tools, "input": [user_message]});
    let first =
        fixture.analyze(build_exchange_with_output(request, json!([call]), build_usage(500, 20)));
    let request = json!({"tools": tools, "input": [user_message, call, output]});
    let second = fixture.analyze(build_exchange_with_output(
        request,
        json!([build_assistant_message(json!("Open."))]),
        build_usage(2020, 2),
    ));

    assert_eq!((&*first.calls[0].tool, first.calls[0].server), ("computer", false));
    assert_eq!((second.parent, get_bill_line(&second, "computer").tokens.result), (first.id, 1500));
}

#[test]
fn screenshot_is_billed_as_result_of_anthropic_browser_tool() {
    let mut fixture = AnalyzerFixture::new();
    let (tools, user_message) =
        (json!([{"type": "browser_toolset_20260801"}]), build_user_message(json!("Open it.")));
    let mut call = build_call("screenshot", json!({}));
    call["toolset_name"] = "browser".into();
    let screenshot = json!([{"type": "image", "source": {"type": "base64", "data": "AAAA"}}]);

    let request = json!({"tools": tools, "messages": [user_message]});
    let first =
        fixture.analyze(build_anthropic_exchange(request, json!([call]), build_usage(500, 20)));
    let history = json!([
        user_message,
        build_assistant_message(json!([call])),
        build_user_message(json!([build_result(&call, screenshot)]))
    ]);
    let request = json!({"tools": tools, "messages": history});
    let second = fixture.analyze(build_anthropic_exchange(
        request,
        build_text_content("Open."),
        build_usage(2020, 2),
    ));

    let browser = get_bill_line(&second, "browser").tokens;
    assert_eq!((second.parent, browser.result), (first.id, 1500));
    assert!(browser.definition > 0 && first.findings.is_empty(), "{first:#?}");
}

#[test]
fn code_execution_and_tool_search_are_tools_with_results() {
    for (kind, name, result) in [
        ("code_execution_20250522", "code_execution", "code_execution_tool_result"),
        ("tool_search_tool_regex_20251119", "tool_search_tool_regex", "tool_search_tool_result"),
    ] {
        let request = json!({"tools": [{"type": kind, "name": name}], "messages": [build_user_message(generate_text(5))]});
        let reply = json!([
            {"type": "server_tool_use", "id": "srvtoolu_1", "name": name, "input": {}},
            {"type": result, "tool_use_id": "srvtoolu_1", "content": {"stdout": generate_text(400)}},
            build_text_content("Done.")[0],
        ]);
        let row = AnalyzerFixture::new().analyze(build_anthropic_exchange(
            request,
            reply,
            build_usage(3000, 40),
        ));

        assert_eq!((&*row.calls[0].tool, row.calls[0].server), (name, true));
        assert_eq!((&*row.results[0].tool, row.findings.len()), (name, 0));
        assert!(get_bill_line(&row, name).tokens.result > 0, "{:#?}", row.bill);
    }
}
