use std::collections::HashSet;

use blackreel_schemas::rows::{ExchangeOutcome, LatencySource};

use super::*;

const GREETING: &str = "Hello! How can I help?";

fn with_launch(mut recording: Recording, launch: Id) -> Recording {
    recording.labels.launch = launch;
    recording
}

/// Builds an exchange whose reply calls a tool with `input`, and the follow-up exchange, which
/// sends the result.
fn build_tool_round_trip(input: Value) -> (Recording, Recording) {
    let (user_message, call) =
        (build_user_message(json!("Where is my order?")), build_call("look_up", input));
    let first = build_anthropic_exchange(
        json!({"messages": [user_message]}),
        json!([call]),
        build_usage(20, 10),
    );
    let history = json!([
        user_message,
        build_assistant_message(json!([call])),
        build_user_message(json!([build_result(&call, generate_text(5))]))
    ]);
    (
        first,
        build_anthropic_exchange(
            json!({"messages": history}),
            build_text_content("It has shipped."),
            build_usage(50, 5),
        ),
    )
}

#[test]
fn concurrent_identical_conversations_are_separate_runs_across_restarts() {
    let mut fixture = AnalyzerFixture::new();
    let lines = ["Hi", GREETING, "Tell me a joke", "No.", "Please", "Still no."];
    for length in [2, 4, 6] {
        let runs: HashSet<Id> =
            (0..200).map(|_| fixture.analyze(build_chat_exchange(&lines[..length])).run).collect();
        assert_eq!(runs.len(), 200);
        fixture.restart_analyzer();
    }
    assert_eq!(fixture.rows.iter().map(|row| row.run).collect::<HashSet<_>>().len(), 200);
    assert_eq!(fixture.rows.last().unwrap().turn, 3);
}

#[test]
fn sliding_window_links_by_overlapping_history() {
    let mut fixture = AnalyzerFixture::new();
    let chats =
        ["Ada", "Bo"].map(|name| ["Hi", GREETING, name, "Sure?", "Yes", "Done.", "Thanks", "Bye."]);
    let runs = chats.map(|lines| {
        [2, 4, 6].map(|length| fixture.analyze(build_chat_exchange(&lines[..length])).run)
    });
    // Both histories end in "Yes", "Done.", and `chats[1]` is the more recent.
    assert_eq!(fixture.analyze(build_chat_exchange(&chats[0][2..])).run, runs[0][0]);
    assert_eq!(fixture.analyze(build_chat_exchange(&chats[1][2..])).run, runs[1][0]);
    assert_ne!(runs[0][0], runs[1][0]);
}

#[test]
fn generic_reply_alone_does_not_link() {
    let mut fixture = AnalyzerFixture::new();
    fixture.analyze(build_chat_exchange(&["Hi", GREETING]));
    for lines in [&[GREETING, "My bill", "Here."][..], &["Hey there", GREETING, "My bill", "Here."]]
    {
        let row = fixture.analyze(build_chat_exchange(lines));
        assert_eq!((row.run, row.parent), (row.id, Id::NONE));
    }
}

#[test]
fn text_does_not_link_across_launches_apps_or_users() {
    let scope_changes: [fn(&mut Recording); 3] = [
        |recording| recording.labels.launch = Id::now(),
        |recording| recording.labels.app = "other".into(),
        |recording| recording.labels.tags = [("user".into(), "bo".into())].into(),
    ];
    for change_scope in scope_changes {
        let mut fixture = AnalyzerFixture::new();
        fixture.analyze(build_chat_exchange(&["Hi", GREETING]));
        let mut next = build_chat_exchange(&["Hi", GREETING, "My bill", "Here."]);
        change_scope(&mut next);
        assert_eq!(fixture.analyze(next).parent, Id::NONE);
    }
}

#[test]
fn conversation_with_tool_call_resumes_next_day_in_another_launch() {
    let mut fixture = AnalyzerFixture::new();
    let (first, second) = build_tool_round_trip(json!({}));
    let mut request: Value = serde_json::from_slice(&second.request.body).unwrap();
    let launch = Id::now();
    let [first, second] =
        [first, second].map(|recording| fixture.analyze(with_launch(recording, launch)));
    fixture.restart_analyzer();
    fixture.advance_clock(86_400);
    request["messages"].as_array_mut().unwrap().extend([
        build_assistant_message(json!("It has shipped.")),
        build_user_message(json!("When?")),
    ]);

    let third = fixture.analyze(with_launch(
        build_anthropic_exchange(request, build_text_content("Monday."), build_usage(60, 3)),
        Id::now(),
    ));

    assert_eq!((third.run, third.parent, third.turn), (first.id, second.id, 2));
}

#[test]
fn retry_recovers_failed_attempt_and_result_is_counted_once() {
    let mut fixture = AnalyzerFixture::new();
    let (first, second) = build_tool_round_trip(json!({}));
    let overloaded_row = fixture.analyze(with_error_status(first.clone(), 529));
    let first = fixture.analyze(first);
    let rate_limited_row = fixture.analyze(with_error_status(second.clone(), 429));
    fixture.restart_analyzer();
    let second = fixture.analyze(second);

    assert_eq!((overloaded_row.outcome, overloaded_row.cost), (ExchangeOutcome::Failed, Usd::ZERO));
    assert_eq!(
        (first.run, first.retry_of, first.recovers_failure),
        (overloaded_row.id, overloaded_row.id, true)
    );
    assert_eq!(
        (second.parent, second.retry_of, second.recovers_failure),
        (first.id, rate_limited_row.id, true)
    );
    assert_eq!((rate_limited_row.results.len(), second.results.len()), (1, 0));
    assert_eq!(
        (rate_limited_row.results[0].latency_micros, rate_limited_row.results[0].latency_source),
        (1_000_000, LatencySource::Gap)
    );
    assert_eq!(get_bill_line(&second, "look_up").tokens.result, 20);
}

#[test]
fn duplicate_of_rejected_or_expired_first_request_is_not_a_retry() {
    for (status, seconds) in [(400, 0), (500, 600)] {
        let mut fixture = AnalyzerFixture::new();
        fixture.analyze(with_error_status(build_chat_exchange(&["Hi", GREETING]), status));
        fixture.advance_clock(seconds);
        let duplicate = fixture.analyze(build_chat_exchange(&["Hi", GREETING]));
        assert_eq!((duplicate.run, duplicate.recovers_failure), (duplicate.id, false));
    }
}

#[test]
fn different_user_message_is_not_a_retry() {
    let mut fixture = AnalyzerFixture::new();
    let first = fixture.analyze(build_chat_exchange(&["Hi", GREETING]));
    fixture.analyze(with_error_status(build_chat_exchange(&["Hi", GREETING, "Do it", ""]), 500));
    let rephrased_row =
        fixture.analyze(build_chat_exchange(&["Hi", GREETING, "Please do it", "Done."]));
    assert_eq!((rephrased_row.run, rephrased_row.recovers_failure), (first.id, false));
}

#[test]
fn sub_agent_joins_run_only_while_its_call_is_outstanding() {
    let mut fixture = AnalyzerFixture::new();
    let task = "Find the carrier's phone number";
    let (first, second) = build_tool_round_trip(json!({"task": task}));
    let first = fixture.analyze(first);
    let sub_agent = fixture.analyze(build_chat_exchange(&[task, "Which carrier?"]));
    let sub_agent_follow_up =
        fixture.analyze(build_chat_exchange(&[task, "Which carrier?", "Any", "None has one."]));
    let second = fixture.analyze(second);
    let unrelated_row = fixture.analyze(build_chat_exchange(&[task, "Which carrier?"]));

    assert_eq!(
        (sub_agent.run, sub_agent.link, &*sub_agent.agent),
        (first.id, LinkMethod::Inferred, "look_up")
    );
    assert_eq!(
        (sub_agent_follow_up.parent, &*sub_agent_follow_up.agent, sub_agent_follow_up.turn),
        (sub_agent.id, "look_up", 1)
    );
    assert_eq!((second.parent, second.results.len(), &*second.agent), (first.id, 1, ""));
    assert_eq!(unrelated_row.run, unrelated_row.id);
}

fn with_session_headers(recording: Recording, agent: &str) -> Recording {
    with_header(with_header(recording, "session-id", "main"), "thread-id", agent)
}

#[test]
fn named_sub_agent_links_to_its_call_after_caller_has_continued() {
    let mut fixture = AnalyzerFixture::new();
    let task = "Find the carrier's phone number";
    let (first, second) = build_tool_round_trip(json!({"task": task}));
    let first = fixture.analyze(with_session_headers(first, "main"));
    fixture.analyze(with_session_headers(second, "main"));
    for agent_name in ["one", "two"] {
        let sub_agent = fixture.analyze(with_session_headers(
            build_chat_exchange(&[task, "Which carrier?"]),
            agent_name,
        ));
        assert_eq!(
            (sub_agent.parent, &*sub_agent.agent, sub_agent.turn),
            (first.id, agent_name, 1)
        );
    }
}

#[test]
fn results_in_inherited_history_are_attributed_to_caller_not_sub_agent() {
    let mut fixture = AnalyzerFixture::new();
    let (first, second) = build_tool_round_trip(json!({}));
    let first = fixture.analyze(with_session_headers(first, "main"));
    let fork = fixture.analyze(with_session_headers(second.clone(), "helper"));
    let second = fixture.analyze(with_session_headers(second, "main"));
    assert_eq!((fork.parent, fork.link, fork.results.len()), (first.id, LinkMethod::Inherited, 0));
    assert_eq!((second.parent, second.results.len()), (first.id, 1));
}

#[test]
fn link_precedence_is_run_name_then_session_then_content() {
    let mut fixture = AnalyzerFixture::new();
    let mut resolve_run = |lines: &[&str], session: &str, name: &str| {
        let mut recording =
            with_header(build_chat_exchange(lines), "x-claude-code-session-id", session);
        recording.labels.run_name = name.into();
        fixture.analyze(recording).run
    };
    let first = resolve_run(&["Hi", GREETING], "one", "");
    assert_eq!(resolve_run(&["Give this a title", "Greeting"], "one", ""), first);
    assert_ne!(resolve_run(&["Hi", GREETING, "More", "Yes."], "two", ""), first);
    let named_run = resolve_run(&["Hi", GREETING], "one", "nightly");
    assert_ne!(named_run, first);
    assert_eq!(resolve_run(&["Other", "Fine."], "three", "nightly"), named_run);
}

#[test]
fn reported_tool_latency_takes_precedence() {
    let mut fixture = AnalyzerFixture::new();
    let (first, second) = build_tool_round_trip(json!({}));
    fixture.analyze(first);
    let row = fixture.analyze(with_header(
        second,
        "x-claude-code-prev-tool-durations",
        "Read=9;look%5Fup=742",
    ));
    assert_eq!(
        (row.results[0].latency_micros, row.results[0].latency_source),
        (742_000, LatencySource::Reported)
    );
}

#[test]
fn same_text_with_different_image_or_system_prompt_is_not_a_retry() {
    let build_image_request = |data: &str| {
        let image = json!({"type": "image", "source": {"type": "base64", "data": data}});
        json!({"messages": [build_user_message(json!([image, build_text_content("Describe it.")[0]]))]})
    };
    let build_document_request =
        |text: &str| json!({"system": text, "messages": [build_user_message(json!("Sum it up."))]});
    for [first, other] in [
        ["QUJD", "REVG"].map(build_image_request),
        ["A lease.", "A will."].map(build_document_request),
    ] {
        let mut fixture = AnalyzerFixture::new();
        let to_recording = |request: &Value| {
            build_anthropic_exchange(
                request.clone(),
                build_text_content("Fine."),
                build_usage(900, 2),
            )
        };
        let failed_row = fixture.analyze(with_error_status(to_recording(&first), 429));
        let (other, retry) =
            (fixture.analyze(to_recording(&other)), fixture.analyze(to_recording(&first)));
        assert_eq!((other.run, other.recovers_failure), (other.id, false));
        assert_eq!((retry.run, retry.recovers_failure), (failed_row.id, true));
    }
}

#[test]
fn retry_stays_in_its_run_despite_identical_open_conversation() {
    let mut fixture = AnalyzerFixture::new();
    let [_, parent] = [(); 2].map(|()| fixture.analyze(build_chat_exchange(&["Hi", GREETING])));
    let next = build_chat_exchange(&["Hi", GREETING, "My bill", "Here."]);
    fixture.analyze(with_error_status(next.clone(), 429));
    let retry = fixture.analyze(next);
    assert_eq!((retry.run, retry.parent, retry.recovers_failure), (parent.id, parent.id, true));
}

#[test]
fn old_failure_is_recovered_only_within_its_run() {
    let next = build_chat_exchange(&["Hi", GREETING, "My bill", "Here."]);
    let create_old_failure = || {
        let mut fixture = AnalyzerFixture::new();
        fixture.analyze(build_chat_exchange(&["Hi", GREETING]));
        fixture.analyze(with_error_status(next.clone(), 500));
        fixture.advance_clock(3600);
        fixture
    };
    assert!(create_old_failure().analyze(next.clone()).recovers_failure);

    let mut fixture = create_old_failure();
    let duplicate = fixture.analyze(build_chat_exchange(&["Hi", GREETING]));
    let row = fixture.analyze(next.clone());
    assert_eq!((row.run, row.retry_of, row.recovers_failure), (duplicate.id, Id::NONE, false));
}

#[test]
fn duplicate_conversation_is_not_a_sub_agent_when_query_equals_user_message() {
    let (mut fixture, question) = (AnalyzerFixture::new(), "What is the refund policy?");
    let request =
        json!({"tools": [build_tool("search")], "messages": [build_user_message(question.into())]});
    for _ in 0..3 {
        let reply = json!([build_call("search", json!({"query": question}))]);
        let row =
            fixture.analyze(build_anthropic_exchange(request.clone(), reply, build_usage(500, 20)));
        assert_eq!(row.run, row.id);
    }
    // A request that does not declare the tool may be the tool's sub-agent.
    assert_eq!(
        fixture.analyze(build_chat_exchange(&[question, "30 days."])).link,
        LinkMethod::Inferred
    );
}

#[test]
fn concurrent_identical_conversations_each_get_one_sub_agent() {
    let (mut fixture, task) = (AnalyzerFixture::new(), "Find the carrier's phone number");
    let runs: HashSet<Id> = (0..20)
        .map(|_| fixture.analyze(build_tool_round_trip(json!({"task": task})).0).run)
        .collect();
    let sub_agent_runs =
        (0..20).map(|_| fixture.analyze(build_chat_exchange(&[task, "Which carrier?"])).run);
    assert_eq!(sub_agent_runs.collect::<HashSet<_>>(), runs);
}
