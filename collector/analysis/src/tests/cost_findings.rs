//! Tests each cost-related finding kind with a positive case and a similar negative case.

use blackreel_schemas::FindingKind::*;

use super::conversation::*;
use super::*;

fn build_cache_usage(read_tokens: u64, written_tokens: u64) -> Value {
    json!({"input_tokens": 0, "cache_read_input_tokens": read_tokens, "cache_creation_input_tokens": written_tokens, "output_tokens": 5})
}

fn build_system_prompt(time: &str) -> Value {
    format!("It is {time} in Zürich. {}", generate_text(3000).as_str().unwrap()).into()
}

/// Starts a conversation whose first prompt has 3,200 tokens and the reported `usage`.
fn start_conversation(usage: Value) -> ConversationFixture {
    let mut conversation =
        ConversationFixture::new(json!([build_tool("look_up"), build_tool("cancel")]));
    conversation.request["system"] = build_system_prompt("10:15:07");
    assert_no_findings(
        &conversation.receive_reply_with_usage(build_text_content("It is sent."), usage),
    );
    conversation.push_message(build_user_message(json!("And order 8?")));
    conversation
}

#[test]
fn cache_miss_shows_changed_bytes_and_costs_write_minus_read_price() {
    let mut conversation = start_conversation(build_cache_usage(0, 3200));
    conversation.request["system"] = build_system_prompt("10:15:59");
    let row = conversation
        .receive_reply_with_usage(build_text_content("Lost."), build_cache_usage(0, 3220));
    let finding = get_single_finding(&row, CacheMiss);
    assert_eq!(
        finding.message,
        "The prompt cache missed 3200 tokens: the system prompt changed at byte 12."
    );
    let lines = ["- It is 10:15:07", "+ It is 10:15:59"]
        .map(|line| format!("{line} in Zürich. word word word word…"));
    assert_eq!(finding.evidence, lines.join("\n"));
    assert_eq!((&*finding.cause, finding.lost), ("system prompt", Usd(3200 * (2500 - 200))));
}

#[test]
fn cache_hit_with_large_appended_input_is_not_a_miss() {
    let mut conversation = start_conversation(build_cache_usage(0, 3200));
    conversation.push_message(build_user_message(generate_text(4000)));
    assert_no_findings(
        &conversation
            .receive_reply_with_usage(build_text_content("Lost."), build_cache_usage(3200, 4020)),
    );
}

#[test]
fn small_cache_miss_is_reported_only_with_known_cause() {
    let mut conversation = start_conversation(build_cache_usage(0, 3200));
    assert_no_findings(
        &conversation
            .receive_reply_with_usage(build_text_content("Lost."), build_cache_usage(2700, 520)),
    );
    conversation.push_message(build_user_message(json!("Why?")));
    conversation.request["system"] = build_system_prompt("noon");
    get_single_finding(
        &conversation
            .receive_reply_with_usage(build_text_content("Rain."), build_cache_usage(2700, 540)),
        CacheMiss,
    );
}

#[test]
fn cache_miss_reports_its_cause_after_restart() {
    let find_cause = |edit: fn(&mut ConversationFixture)| {
        let mut conversation = start_conversation(build_cache_usage(0, 3200));
        conversation.fixture.restart_analyzer();
        edit(&mut conversation);
        get_single_finding(
            &conversation
                .receive_reply_with_usage(build_text_content("Lost."), build_cache_usage(0, 3220)),
            CacheMiss,
        )
        .cause
        .clone()
    };
    assert_eq!(
        find_cause(|conversation| conversation.request["system"] = build_system_prompt("noon")),
        "system prompt"
    );
    assert_eq!(
        find_cause(|conversation| conversation.request["tools"].as_array_mut().unwrap().reverse()),
        "tool list"
    );
    assert_eq!(
        find_cause(|conversation| conversation.request["tools"][1]["description"] = "Stops.".into()),
        "cancel"
    );
    assert_eq!(
        find_cause(|conversation| conversation.request["model"] = "claude-sonnet-4-5".into()),
        "model"
    );
    assert_eq!(find_cause(|conversation| conversation.fixture.advance_clock(301)), "expired");
    assert_eq!(
        find_cause(|conversation| conversation.fixture.advance_clock(280)),
        "settings or provider"
    );
}

#[test]
fn one_hour_cache_entry_is_not_expired_after_ten_minutes() {
    let mut one_hour_usage = build_cache_usage(0, 3200);
    one_hour_usage["cache_creation"] = json!({"ephemeral_1h_input_tokens": 3200});
    let mut conversation = start_conversation(one_hour_usage);
    conversation.fixture.advance_clock(600);
    conversation.request["system"] = build_system_prompt("noon");
    let row = conversation
        .receive_reply_with_usage(build_text_content("Lost."), build_cache_usage(0, 3220));
    assert_eq!(get_single_finding(&row, CacheMiss).cause, "system prompt");
}

#[test]
fn automatic_cache_miss_is_reported_when_prompt_changes() {
    let diagnose_second_step = |time: &str, read_tokens: u64| {
        let mut fixture = AnalyzerFixture::new();
        let mut send_request = |request: Value, id: &str, read_tokens: u64| {
            let usage = json!({"input_tokens": 3100, "input_tokens_details": {"cached_tokens": read_tokens}, "output_tokens": 2});
            fixture.analyze(build_responses_exchange(
                request,
                json!({"id": id, "output": [], "usage": usage}),
            ))
        };
        send_request(
            json!({"instructions": build_system_prompt("noon"), "input": "Hi."}),
            "resp_1",
            0,
        );
        let next = json!({"instructions": build_system_prompt(time), "input": "So?", "previous_response_id": "resp_1"});
        list_finding_kinds(&send_request(next, "resp_2", read_tokens))
    };
    assert_eq!(diagnose_second_step("one", 0), [CacheMiss]);
    assert_eq!(diagnose_second_step("noon", 0), [CacheUnused]);
    assert_eq!(diagnose_second_step("noon", 3072), []);
}

#[test]
fn uncached_stable_prefix_is_reported_unless_short_or_expired() {
    let mut conversation = start_conversation(build_usage(3200, 5));
    let row =
        conversation.receive_reply_with_usage(build_text_content("Lost."), build_usage(3220, 5));
    // A cache read saves 1,800 nanodollars per token, and the preceding cache write costs 500 more
    // per token than uncached input.
    assert_eq!(get_single_finding(&row, CacheUnused).lost, Usd(3200 * (1800 - 500)));

    conversation.push_message(build_user_message(json!("Why?")));
    conversation.fixture.advance_clock(600);
    assert_no_findings(
        &conversation.receive_reply_with_usage(build_text_content("Rain."), build_usage(3240, 5)),
    );
    assert_no_findings(
        &start_conversation(build_usage(900, 5))
            .receive_reply_with_usage(build_text_content("Lost."), build_usage(920, 5)),
    );
}

#[test]
fn uncached_prefix_shared_between_runs_is_reported_if_caching_is_cheaper() {
    let diagnose_second_run = |model: &str| {
        let mut fixture = AnalyzerFixture::new();
        let mut send_request = |question: &str| {
            let request = json!({"model": model, "system": build_system_prompt("noon"), "messages": [build_user_message(question.into())]});
            list_finding_kinds(&fixture.analyze(build_anthropic_exchange(
                request,
                build_text_content("Spam."),
                build_usage(3100, 2),
            )))
        };
        assert_eq!(send_request("Win a prize."), []);
        send_request("Cheap pills.")
    };
    assert_eq!(diagnose_second_run(SONNET), [CacheUnused]);
    assert_eq!(diagnose_second_run("house-7b"), []);
}

/// Returns the rows that first read, and then carry, an 8,000-token result after a prompt of
/// `prompt_tokens` tokens.
fn analyze_large_result(prompt_tokens: u64) -> [ExchangeRow; 2] {
    let (mut conversation, call) =
        (ConversationFixture::new(json!([build_tool("dump")])), build_call("dump", json!({})));
    conversation.receive_reply_with_usage(json!([call]), build_cache_usage(0, prompt_tokens));
    conversation
        .push_message(build_user_message(json!([build_result(&call, generate_text(8000))])));
    let first_read_row = conversation.receive_reply_with_usage(
        build_text_content("A lot."),
        build_cache_usage(prompt_tokens, 8005),
    );
    conversation.push_message(build_user_message(json!("Thanks.")));
    [
        first_read_row,
        conversation.receive_reply_with_usage(
            build_text_content("Bye."),
            build_cache_usage(prompt_tokens + 8005, 20),
        ),
    ]
}

#[test]
fn oversized_result_is_reported_at_each_step_unless_prompt_is_much_larger() {
    let [first_read_row, carried_row] = analyze_large_result(600);
    let losses =
        [&first_read_row, &carried_row].map(|row| get_single_finding(row, OversizedResult).lost);
    assert_eq!(losses, [Usd(6000 * 2500), Usd(6000 * 200)]);
    assert!(
        first_read_row.findings[0].message.contains("8000 tokens, 92%"),
        "{:?}",
        first_read_row.findings
    );
    analyze_large_result(30_000).iter().for_each(assert_no_findings);
}

#[test]
fn invalid_call_reports_weak_definition_only_for_short_description() {
    let diagnose_call = |description: &str, cents: Value| {
        let mut conversation = ConversationFixture::new(json!([build_refund_tool(description)]));
        list_finding_kinds(&conversation.call_tool("refund", json!({"cents": cents}), "?"))
    };
    for short_description in ["", "Refunds, e.g. of $3.50. Be careful!", "返金します。一度だけ。"]
    {
        assert_eq!(
            diagnose_call(short_description, json!("x")),
            [InvalidArguments, WeakDefinition],
            "{short_description}"
        );
        assert_eq!(diagnose_call(short_description, json!(1)), []);
    }
    for full_description in [FULL_DESCRIPTION, "Refunds\n- once\n- in cents"] {
        assert_eq!(
            diagnose_call(full_description, json!("x")),
            [InvalidArguments],
            "{full_description}"
        );
    }
}

#[test]
fn forced_tool_choice_is_reported_only_with_multiple_tools() {
    let diagnose_forced_call = |tools: Value| {
        let mut conversation = ConversationFixture::new(tools);
        conversation.request["tool_choice"] = json!({"type": "tool", "name": "refund"});
        list_finding_kinds(&conversation.call_tool("refund", json!({"cents": 1}), "Done."))
    };
    assert_eq!(
        diagnose_forced_call(json!([build_refund_tool(FULL_DESCRIPTION), build_tool("look_up")])),
        [WeakDefinition]
    );
    assert_eq!(diagnose_forced_call(json!([build_refund_tool(FULL_DESCRIPTION)])), []);
}

/// Analyzes two single-request runs, `pause_seconds` apart, and returns the second row. Both runs
/// write their entire prompt to the cache, except for the `read_tokens` that the second run reads.
fn analyze_two_runs(
    system_prompts: [Value; 2],
    read_tokens: u64,
    pause_seconds: i64,
) -> ExchangeRow {
    let mut fixture = AnalyzerFixture::new();
    let mut send_request = |system: &Value, question: &str, read_tokens: u64| {
        let request = json!({"system": system, "messages": [build_user_message(question.into())]});
        let row = fixture.analyze(build_anthropic_exchange(
            request,
            build_text_content("Spam."),
            build_cache_usage(read_tokens, 3350 - read_tokens),
        ));
        fixture.advance_clock(pause_seconds);
        row
    };
    assert_no_findings(&send_request(&system_prompts[0], "Win a prize.", 0));
    send_request(&system_prompts[1], "Cheap pills.", read_tokens)
}

#[test]
fn timestamp_in_system_prompt_is_a_cross_run_miss_but_unrelated_prompt_is_not() {
    let build_timestamped_prompts = || ["10:15:07", "10:15:59"].map(build_system_prompt);
    let row = analyze_two_runs(build_timestamped_prompts(), 0, 0);
    let finding = get_single_finding(&row, CacheMiss);
    assert!(finding.message.ends_with("run before, the system prompt changed at byte 12."));
    assert!((3200 * 2300..3350 * 2300).contains(&finding.lost.0), "{finding:?}");

    assert_no_findings(&analyze_two_runs(build_timestamped_prompts(), 0, 600));
    assert_no_findings(&analyze_two_runs(build_timestamped_prompts(), 3000, 0));
    assert_no_findings(&analyze_two_runs(
        [build_system_prompt("noon"), "other. ".repeat(1700).into()],
        0,
        0,
    ));
}

#[test]
fn prefix_rewritten_by_each_run_reports_missing_cache_marker() {
    let build_identical_prompts = || [build_system_prompt("noon"), build_system_prompt("noon")];
    assert_eq!(
        get_single_finding(&analyze_two_runs(build_identical_prompts(), 0, 0), CacheMiss).cause,
        "cache marker"
    );
    assert_no_findings(&analyze_two_runs(build_identical_prompts(), 2000, 0));
    // The first request is still in progress when the second starts.
    assert_no_findings(&{
        let mut fixture = AnalyzerFixture::new();
        let request = json!({"system": build_system_prompt("noon"), "messages": [build_user_message(json!("Hi"))]});
        let recording = build_anthropic_exchange(
            request,
            build_text_content("Spam."),
            build_cache_usage(0, 3350),
        );
        fixture.analyze(recording.clone());
        fixture.now -= SignedDuration::from_millis(1500);
        fixture.analyze(recording)
    });
}

#[test]
fn automatic_cache_misses_between_runs_unless_variable_content_is_last() {
    let diagnose_second_run = |template: String| {
        let mut fixture = AnalyzerFixture::new();
        let rows = ["Ada", "Bo"].map(|name| {
            let request = json!({"instructions": template.replace('#', name), "input": "Hi."});
            fixture.analyze(build_responses_exchange(
                request,
                json!({"output": [], "usage": build_usage(3350, 2)}),
            ))
        });
        list_finding_kinds(&rows[1])
    };
    let rules = "word ".repeat(3000);
    assert_eq!(diagnose_second_run(format!("The user is #. {rules}")), [CacheMiss]);
    assert_eq!(diagnose_second_run(format!("{rules} The user is #.")), []);
}

#[test]
fn cross_run_cache_miss_quotes_only_current_prompt() {
    let row = analyze_two_runs(["10:15:07", "10:15:59"].map(build_system_prompt), 0, 0);
    let (citation, quote) = get_single_finding(&row, CacheMiss).evidence.split_once('\n').unwrap();
    assert!(citation.starts_with("Compared with exchange "), "{citation}");
    assert_eq!(quote, "+ It is 10:15:59 in Zürich. word word word word…");
}

/// Analyzes a conversation's two exchanges, each after `edit_recording`. The second exchange has no
/// `cancel` tool if `removes_tool`, and otherwise a different system prompt.
fn analyze_changed_prompt(
    start_time: &str,
    removes_tool: bool,
    edit_recording: impl Fn(&mut Recording, usize),
) -> [ExchangeRow; 2] {
    let mut fixture =
        AnalyzerFixture { now: start_time.parse().unwrap(), ..AnalyzerFixture::new() };
    let call = build_call("look_up", json!({}));
    let mut request = json!({
        "tools": [build_tool("look_up"), build_tool("cancel")],
        "system": build_system_prompt("10:15:07"),
        "messages": [build_user_message(json!("Where is order 7?"))],
    });
    let mut first =
        build_anthropic_exchange(request.clone(), json!([call]), build_cache_usage(0, 3200));
    let messages = [
        build_assistant_message(json!([call])),
        build_user_message(json!([build_result(&call, "Lost.".into())])),
    ];
    request["messages"].as_array_mut().unwrap().extend(messages);
    match removes_tool {
        true => request["tools"] = json!([build_tool("look_up")]),
        false => request["system"] = build_system_prompt("10:15:59"),
    }
    let mut second =
        build_anthropic_exchange(request, build_text_content("Lost."), build_cache_usage(0, 3220));
    edit_recording(&mut first, 0);
    edit_recording(&mut second, 1);
    let rows = [first, second].map(|recording| fixture.analyze(recording));
    assert_eq!(rows[1].parent, rows[0].id);
    rows
}

fn name_run_by_index(recording: &mut Recording, index: usize) {
    recording.labels.run_name = index.to_string();
}

#[test]
fn cache_miss_does_not_quote_parent_in_another_run_or_day_or_without_bodies() {
    for [parent, child] in [
        analyze_changed_prompt("2027-01-01T12:00Z", false, name_run_by_index),
        analyze_changed_prompt("2027-01-01T23:59:59Z", false, |_, _| {}),
        analyze_changed_prompt("2027-01-01T12:00Z", false, |recording, index| {
            recording.numbers_only = index == 0
        }),
    ] {
        let finding = get_single_finding(&child, CacheMiss);
        assert!(finding.message.ends_with("changed at byte 12."), "{finding:?}");
        let quote = "+ It is 10:15:59 in Zürich. word word word word…";
        assert_eq!(finding.evidence, format!("Compared with exchange {}\n{quote}", parent.id));
    }
}

#[test]
fn cache_miss_names_removed_tool_only_if_declared_in_same_run() {
    let [_, same_run] = analyze_changed_prompt("2027-01-01T12:00Z", true, |_, _| {});
    let finding = get_single_finding(&same_run, CacheMiss);
    assert!(finding.message.contains("`cancel`") && finding.evidence.starts_with("- Looks"));

    let [parent, other_run] = analyze_changed_prompt("2027-01-01T12:00Z", true, name_run_by_index);
    let finding = get_single_finding(&other_run, CacheMiss);
    assert!(!format!("{finding:?}").contains("cancel"), "{finding:?}");
    assert_eq!(finding.evidence, format!("Compared with exchange {}", parent.id));
}

#[test]
fn provider_stored_result_is_quoted_only_in_run_that_sent_it() {
    let mut fixture = AnalyzerFixture::new();
    let mut analyze_step = |run_name: &str, request: Value, id: &str, output: Value, input| {
        let response = json!({"id": id, "output": output, "usage": build_usage(input, 5)});
        let mut recording = build_responses_exchange(request, response);
        recording.labels.run_name = run_name.into();
        let findings = fixture.analyze(recording).findings.into_iter();
        findings
            .filter(|finding| finding.kind == OversizedResult)
            .map(|finding| finding.evidence)
            .collect::<String>()
    };
    let call = json!({"type": "function_call", "call_id": "c1", "name": "dump", "arguments": "{}"});
    analyze_step("a", json!({"input": "Hi."}), "resp_1", json!([call]), 100);
    let result =
        json!({"type": "function_call_output", "call_id": "c1", "output": generate_text(8000)});
    let request = json!({"input": [result], "previous_response_id": "resp_1"});
    assert!(analyze_step("a", request, "resp_2", json!([]), 8110).starts_with("word word"));

    let request = json!({"input": "So?", "previous_response_id": "resp_2"});
    assert!(analyze_step("a", request.clone(), "resp_3", json!([]), 8120).starts_with("word word"));
    assert_eq!(analyze_step("b", request, "resp_4", json!([]), 8120), "");
    assert!(list_finding_kinds(&fixture.rows[3]).contains(&OversizedResult));
}
