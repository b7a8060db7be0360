//! Tests each failure finding kind with a positive case and a similar negative case.

use blackreel_schemas::FindingKind::*;
use blackreel_schemas::recording::Termination;

use super::conversation::*;
use super::*;

fn create_refund_conversation() -> ConversationFixture {
    ConversationFixture::new(json!([build_tool("look_up"), build_refund_tool(FULL_DESCRIPTION)]))
}

fn build_chat_call_exchange(name: &str, arguments: &str, finish_reason: &str) -> Recording {
    let function = json!({"name": "refund", "description": FULL_DESCRIPTION, "parameters": build_refund_tool("")["input_schema"]});
    let request = json!({"model": "gpt-5.4", "tools": [{"type": "function", "function": function}], "messages": [build_user_message(json!("Go."))]});
    let call = json!({"id": generate_id(), "function": {"name": name, "arguments": arguments}});
    let choice = json!({"message": {"tool_calls": [call]}, "finish_reason": finish_reason});
    build_exchange("openai", "/v1/chat/completions", &request, &json!({"choices": [choice]}))
}

#[test]
fn missing_result_is_reported_but_reordered_results_are_not() {
    let calls = [build_call("look_up", json!({})), build_call("refund", json!({"cents": 1}))];
    let mut conversation = create_refund_conversation();
    conversation.receive_reply(json!(calls));
    conversation.push_message(build_user_message(json!([build_result(&calls[1], "Done.".into())])));
    let row = conversation.receive_rejection("No result.");
    let finding = get_single_finding(&row, MissingToolResult);
    assert_eq!((&*finding.cause, finding.lost_micros), ("look_up", 1_000_000));
    assert!(finding.evidence.contains(calls[0]["id"].as_str().unwrap()), "{finding:?}");
    assert!(finding.evidence.contains("No result."), "{finding:?}");

    conversation.push_message(build_user_message(json!([build_result(&calls[0], "Sent.".into())])));
    assert_no_findings(&conversation.receive_reply(build_text_content("Both done.")));
}

#[test]
fn violation_accepted_by_provider_is_reported_once() {
    let mut conversation = create_refund_conversation();
    conversation.receive_reply(json!([build_call("look_up", json!({}))]));
    conversation.push_message(build_user_message(json!("Never mind.")));
    assert_eq!(
        get_single_finding(
            &conversation.receive_reply(build_text_content("Fine.")),
            MissingToolResult
        )
        .lost,
        Usd::ZERO
    );
    conversation.push_message(build_user_message(json!("Thanks.")));
    assert_no_findings(&conversation.receive_reply(build_text_content("Bye.")));
}

#[test]
fn provider_stored_calls_require_results() {
    let mut fixture = AnalyzerFixture::new();
    let calls = ["call_a", "call_b"]
        .map(|id| json!({"type": "function_call", "call_id": id, "name": id, "arguments": "{}"}));
    fixture.analyze(build_responses_exchange(
        json!({"input": "Go."}),
        json!({"id": "resp_1", "output": calls}),
    ));
    let mut send_results = |previous_id: &str, ids: &[&str]| {
        let results = ids
            .iter()
            .map(|id| json!({"type": "function_call_output", "call_id": id, "output": "1"}));
        let request =
            json!({"previous_response_id": previous_id, "input": Value::from_iter(results)});
        let reply = json!({"role": "assistant", "content": "Done."});
        fixture.analyze(build_responses_exchange(request, json!({"output": [reply]})))
    };
    assert_eq!(
        get_single_finding(&send_results("resp_1", &["call_a"]), MissingToolResult).cause,
        "call_b"
    );
    get_single_finding(&send_results("resp_1", &["call_a", "call_b", "call_c"]), OrphanToolResult);
    assert_no_findings(&send_results("resp_1", &["call_a", "call_b"]));
    assert_no_findings(&send_results("resp_unseen", &["call_z"]));
}

#[test]
fn missing_result_in_stored_conversation_is_reported_only_on_rejection() {
    let diagnose_status = |status| {
        let mut fixture = AnalyzerFixture::new();
        let call = json!({"type": "function_call", "call_id": "a", "name": "f", "arguments": "{}"});
        let build_request = |input| json!({"conversation": "conv_1", "input": input});
        fixture.analyze(build_responses_exchange(build_request("Go."), json!({"output": [call]})));
        let reply = json!({"output": [{"role": "assistant", "content": "Done."}]});
        let next = build_responses_exchange(build_request("And now?"), reply);
        list_finding_kinds(&fixture.analyze(if status == 200 {
            next
        } else {
            with_error_status(next, status)
        }))
    };
    assert_eq!([200, 400].map(diagnose_status), [vec![], vec![MissingToolResult]]);
}

#[test]
fn truncating_only_the_call_is_reported_but_truncating_the_pair_is_not() {
    let mut conversation = create_refund_conversation();
    conversation.call_tool("look_up", json!({"order": 1}), "Sent.");
    conversation.call_tool("look_up", json!({"order": 2}), "Lost.");
    conversation.request["messages"].as_array_mut().unwrap().remove(1);
    get_single_finding(&conversation.receive_rejection("Unexpected id."), OrphanToolResult);

    conversation.request["messages"].as_array_mut().unwrap().remove(1);
    assert_no_findings(&conversation.receive_rejection("Too long."));
}

#[test]
fn text_before_results_is_reported_but_text_after_is_not() {
    let (mut conversation, call) = (create_refund_conversation(), build_call("look_up", json!({})));
    conversation.receive_reply(json!([call]));
    let (text_block, result) =
        (&build_text_content("Here you are.")[0], build_result(&call, "Sent.".into()));
    conversation.push_message(build_user_message(json!([text_block, result])));
    let row = conversation.receive_rejection("No.");
    assert!(get_single_finding(&row, ToolResultNotFirst).evidence.starts_with("Here you are."));

    conversation.request["messages"][2] = build_user_message(json!([result, text_block]));
    assert_no_findings(&conversation.receive_reply(build_text_content("It is sent.")));
}

#[test]
fn truncated_arguments_are_reported_but_complete_arguments_at_token_limit_are_not() {
    let mut fixture = AnalyzerFixture::new();
    let row = fixture.analyze(build_chat_call_exchange("refund", r#"{"cents": 12"#, "length"));
    let finding = get_single_finding(&row, TruncatedArguments);
    assert_eq!((&*finding.evidence, finding.lost), (r#"{"cents": 12"#, row.cost));
    assert_no_findings(&fixture.analyze(build_chat_call_exchange(
        "refund",
        r#"{"cents": 12}"#,
        "length",
    )));

    let mut gateway_exchange = build_chat_call_exchange("refund", r#"{"cents": 12"#, "tool_calls");
    let mut body: Value = serde_json::from_slice(&gateway_exchange.response.body).unwrap();
    body["choices"][0]["native_finish_reason"] = "MAX_TOKENS".into();
    gateway_exchange.response.body = body.to_string().into();
    get_single_finding(&fixture.analyze(gateway_exchange), TruncatedArguments);

    let mut analyze_truncated_reply = |content: Value| {
        let reply = json!({"model": SONNET, "content": content, "stop_reason": "max_tokens"});
        fixture.analyze(build_exchange(
            "anthropic",
            "/v1/messages",
            &create_refund_conversation().request,
            &reply,
        ))
    };
    get_single_finding(
        &analyze_truncated_reply(json!([build_call("look_up", json!({}))])),
        TruncatedArguments,
    );
    assert_no_findings(&analyze_truncated_reply(build_text_content("It is a long")));
}

#[test]
fn invalid_arguments_are_reported_but_valid_arguments_are_not() {
    let mut conversation = create_refund_conversation();
    let row = conversation.call_tool("refund", json!({"cents": "$49"}), "No.");
    let finding = get_single_finding(&row, InvalidArguments);
    assert_eq!(finding.evidence, "{\"cents\":\"$49\"}\nat '/cents': want integer, but got string");
    assert_eq!((&*finding.cause, finding.lost), ("refund", row.cost));
    assert_no_findings(&conversation.call_tool(
        "refund",
        json!({"cents": 49.0, "note": "x"}),
        "Done.",
    ));

    let row = conversation.fixture.analyze(build_chat_call_exchange(
        "refund",
        "{cents: 1}",
        "tool_calls",
    ));
    assert!(get_single_finding(&row, InvalidArguments).evidence.ends_with("not JSON"));
}

#[test]
fn open_api_style_schema_is_supported() {
    let schema =
        json!({"type": "OBJECT", "properties": {"type": {"type": "STRING", "nullable": true}}});
    let tools = json!([{"name": "sort", "description": FULL_DESCRIPTION, "input_schema": schema}]);
    let mut conversation = ConversationFixture::new(tools);
    assert_no_findings(&conversation.call_tool("sort", json!({"type": null}), "1"));
    get_single_finding(&conversation.call_tool("sort", json!({"type": 3}), "2"), InvalidArguments);
}

#[test]
fn invalid_schema_or_file_reference_skips_validation() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "false").unwrap();
    let file_reference = json!({"$ref": format!("file://{}", file.path().display())});
    for schema in [file_reference, json!({"type": "dict"})] {
        let mut conversation =
            ConversationFixture::new(json!([{"name": "sort", "input_schema": schema}]));
        assert_no_findings(&conversation.call_tool("sort", json!({}), "1"));
    }
}

#[test]
fn undeclared_tool_call_is_reported_but_deferred_tool_call_is_not() {
    let mut deferred_tool = build_tool("cancel");
    deferred_tool["defer_loading"] = true.into();
    let mut conversation = ConversationFixture::new(json!([build_tool("look_up"), deferred_tool]));
    let row = conversation.call_tool("lookup", json!({}), "No such tool.");
    let finding = get_single_finding(&row, UnknownTool);
    assert_eq!((&*finding.cause, &*finding.evidence), ("lookup", "Declared: look_up"));
    assert_no_findings(&conversation.call_tool("cancel", json!({}), "Done."));
}

#[test]
fn altered_thinking_is_reported_but_omitted_old_thinking_is_not() {
    let signature = "EqQBCgIYAhIM1gbcDa9GJwZA2b3hGgxBdjrkzLoky3dl1pk";
    let build_block = |text: &str, signature: &str| json!({"type": "thinking", "thinking": text, "signature": signature});
    let (mut conversation, call) = (create_refund_conversation(), build_call("look_up", json!({})));
    let original_block = build_block("I should look.", signature);
    conversation.receive_reply(json!([original_block, call]));
    conversation.push_message(build_user_message(json!([build_result(&call, "Sent.".into())])));
    conversation.fixture.restart_analyzer();
    for (resent_content, expected_message) in [
        (json!([call]), "omitted"),
        (json!([build_block("I should", signature), call]), "different text"),
        (json!([build_block("I should look.", ""), call]), "different or missing signature"),
    ] {
        conversation.request["messages"][1] = build_assistant_message(resent_content);
        let row = conversation.receive_rejection("No.");
        assert!(
            get_single_finding(&row, ThinkingAltered).message.contains(expected_message),
            "{expected_message}: {row:#?}"
        );
    }

    conversation.request["messages"][1] = build_assistant_message(json!([original_block, call]));
    assert_no_findings(&conversation.receive_reply(build_text_content("It is sent.")));
    conversation.request["messages"][1] = build_assistant_message(json!([call]));
    conversation.push_message(build_user_message(json!("Thanks.")));
    assert_no_findings(&conversation.receive_reply(build_text_content("Bye.")));
}

#[test]
fn dropped_tools_are_reported_except_for_final_reply() {
    let mut conversation = create_refund_conversation();
    conversation.call_tool("look_up", json!({}), "Sent.");
    conversation.request["tools"] = json!([]);
    assert_eq!(
        get_single_finding(&conversation.receive_rejection("Define `tools`."), ToolsDropped).cause,
        "look_up"
    );
    let repeated_call = build_anthropic_exchange(
        conversation.request.clone(),
        json!([build_call("look_up", json!({}))]),
        build_usage(100, 2),
    );
    get_single_finding(&conversation.fixture.analyze(repeated_call), ToolsDropped);
    assert_no_findings(&conversation.receive_reply(build_text_content("It is sent.")));
}

/// Calls `look_up` with each order number and result in `steps`, and returns the 1-based numbers of
/// the steps that have a loop finding.
fn find_loop_steps(steps: &[(u32, &str)]) -> Vec<usize> {
    let mut conversation = create_refund_conversation();
    for (order, output) in steps {
        conversation.call_tool("look_up", json!({"order": order}), output);
        conversation.fixture.restart_analyzer();
    }
    conversation.receive_reply(build_text_content("I give up."));
    let rows = conversation.fixture.rows.iter().zip(1..);
    rows.filter(|(row, _)| list_finding_kinds(row) == [ToolLoop]).map(|(_, step)| step).collect()
}

#[test]
fn repeated_call_and_result_is_a_loop_but_polling_and_progress_are_not() {
    let (a, b) = ((1, "Busy."), (2, "Busy."));
    assert_eq!(find_loop_steps(&[a, a, a, a]), [4, 5]);
    assert_eq!(find_loop_steps(&[a, b, a, b, a]), [6]);
    assert!(find_loop_steps(&[a, a]).is_empty());
    assert!(find_loop_steps(&[(1, "10%"), (1, "50%"), (1, "90%"), (1, "Done.")]).is_empty());
    assert!(
        find_loop_steps(&[a, (3, "Edited."), a, (4, "Edited."), a, (5, "Edited."), a]).is_empty()
    );

    let mut conversation = create_refund_conversation();
    (0..3).for_each(|_| drop(conversation.call_tool("look_up", json!({"order": 1}), "Busy.")));
    let row = conversation.receive_reply(build_text_content("I give up."));
    assert_eq!(get_single_finding(&row, ToolLoop).evidence, "look_up({\"order\":1})\n→ Busy.");
}

#[test]
fn stream_failure_is_reported_but_error_status_and_client_disconnect_are_not() {
    let start =
        json!({"type": "message_start", "message": {"model": SONNET, "usage": build_usage(90, 1)}});
    let build_stream = |last_event: Value| {
        let mut recording = build_chat_exchange(&["Hello.", ""]);
        recording.response.body = format!("data: {start}\n\ndata: {last_event}\n\n").into();
        recording
    };
    let mut fixture = AnalyzerFixture::new();
    let row =
        fixture.analyze(build_stream(json!({"type": "error", "error": {"message": "Overloaded"}})));
    let finding = get_single_finding(&row, StreamFailed);
    assert_eq!((&*finding.evidence, finding.lost), ("Overloaded", row.cost));
    get_single_finding(&fixture.analyze(build_stream(json!({"type": "ping"}))), StreamFailed);

    assert_no_findings(&fixture.analyze(build_stream(json!({"type": "message_stop"}))));
    assert_no_findings(
        &fixture.analyze(with_error_status(build_chat_exchange(&["Hello.", ""]), 529)),
    );
    let disconnected_exchange = Recording {
        ending: Termination::ClientDisconnected.into(),
        ..build_stream(json!({"type": "ping"}))
    };
    assert_no_findings(&fixture.analyze(disconnected_exchange));
}

#[test]
fn claude_via_gateway_requires_reasoning_details_but_not_reasoning_text() {
    let details = json!([{"type": "reasoning.text", "text": "Look.", "signature": generate_id()}]);
    let calls = json!([{"id": generate_id(), "function": {"name": "look_up", "arguments": "{}"}}]);
    let to_recording = |messages: Value, message: Value| {
        let tools = json!([{"type": "function", "function": {"name": "look_up"}}]);
        let request = json!({"model": SONNET, "tools": tools, "messages": messages});
        let response = json!({"choices": [{"message": message}], "usage": build_usage(100, 9)});
        build_exchange("openrouter", "/v1/chat/completions", &request, &response)
    };
    let (mut fixture, user_message) =
        (AnalyzerFixture::new(), build_user_message(json!("Where is it?")));
    let original_reply =
        json!({"reasoning": "Look.", "reasoning_details": details, "tool_calls": calls});
    fixture.analyze(to_recording(json!([user_message]), original_reply));
    for (resent_details, expected_kinds) in
        [(details, vec![]), (Value::Null, vec![ThinkingAltered])]
    {
        let resent_reply =
            json!({"role": "assistant", "reasoning_details": resent_details, "tool_calls": calls});
        let tool_result =
            json!({"role": "tool", "tool_call_id": calls[0]["id"], "content": "Sent."});
        let row = fixture.analyze(to_recording(
            json!([user_message, resent_reply, tool_result]),
            json!({"content": "Sent."}),
        ));
        assert_eq!(list_finding_kinds(&row), expected_kinds);
    }
}

#[test]
fn call_is_valid_if_it_matches_any_tool_with_its_name() {
    let build_namespace = |name: &str, member: &str| {
        let search =
            json!({"type": "function", "name": "search", "parameters": {"required": [member]}});
        json!({"type": "namespace", "name": name, "tools": [search]})
    };
    let request = json!({"tools": [build_namespace("mail", "from"), build_namespace("web", "query")], "input": "Go."});
    let is_invalid = |arguments: &str| {
        let call = json!({"type": "function_call", "call_id": "c", "namespace": "web", "name": "search", "arguments": arguments});
        let response = json!({"output": [call], "usage": build_usage(100, 9)});
        list_finding_kinds(
            &AnalyzerFixture::new().analyze(build_responses_exchange(request.clone(), response)),
        )
        .contains(&InvalidArguments)
    };
    assert_eq!([r#"{"query": "rain"}"#, "{}"].map(is_invalid), [false, true]);
}

#[test]
fn gemini_computer_action_is_not_an_unknown_tool() {
    let diagnose_tool = |tool: Value| {
        let request = json!({"tools": [tool], "contents": [{"parts": [{"text": "Book it."}]}]});
        let parts = json!([{"functionCall": {"name": "click_at", "args": {"x": 1, "y": 2}}}]);
        let reply = json!({"candidates": [{"content": {"parts": parts}, "finishReason": "STOP"}]});
        let target = "/v1/models/gemini-2.5-pro:generateContent";
        list_finding_kinds(
            &AnalyzerFixture::new().analyze(build_exchange("gemini", target, &request, &reply)),
        )
    };
    assert_eq!(diagnose_tool(json!({"computerUse": {"environment": "ENVIRONMENT_BROWSER"}})), []);
    assert_eq!(diagnose_tool(json!({"functionDeclarations": [{"name": "book"}]})), [UnknownTool]);
}
