use blackreel_schemas::recording::Termination;
use blackreel_schemas::rows::{BillComponents, ExchangeOutcome, Metering};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

/// An Anthropic conversation that appends each reply to its history, like an agent loop.
struct AgentFixture {
    fixture: AnalyzerFixture,
    request: Value,
}

impl AgentFixture {
    fn new(tools: Value) -> Self {
        let request = json!({"tools": tools, "system": generate_text(300), "messages": [build_user_message(json!("Go on."))]});
        Self { fixture: AnalyzerFixture::new(), request }
    }

    fn run_step(&mut self, reply: Value, usage: Value) -> ExchangeRow {
        let row = self.fixture.analyze(build_anthropic_exchange(
            self.request.clone(),
            reply.clone(),
            usage,
        ));
        self.push_message(build_assistant_message(reply));
        row
    }

    fn push_message(&mut self, message: Value) {
        self.request["messages"].as_array_mut().unwrap().push(message);
    }

    /// Runs two steps: a 40-token call after a 1,000-token prompt, then a request with `content` as
    /// the result.
    fn run_tool_round_trip(&mut self, content: Value, second_usage: Value) -> ExchangeRow {
        let call = build_call("search", json!({"for": "it"}));
        self.run_step(json!([call]), build_usage(1000, 40));
        self.push_message(build_user_message(json!([build_result(&call, content)])));
        self.run_step(build_text_content("Found."), second_usage)
    }
}

fn create_search_agent() -> AgentFixture {
    AgentFixture::new(json!([build_tool("search")]))
}

#[test]
fn result_tokens_equal_input_growth_and_are_carried_afterwards() {
    let mut agent = create_search_agent();
    let second = agent.run_tool_round_trip(generate_text(400), build_usage(1540, 10));
    agent.fixture.restart_analyzer();
    agent.push_message(build_user_message(json!("Thanks.")));
    let third = agent.run_step(build_text_content("Welcome."), build_usage(1556, 4));

    let first = get_bill_line(&agent.fixture.rows[0], "search").tokens;
    let definition = first.definition;
    // This is the worked example of docs/bill.md.
    assert_eq!(definition, 24);
    assert_eq!(agent.fixture.rows.iter().map(|row| row.cost).sum::<Usd>(), Usd(8_732_000));
    assert_eq!(first, BillComponents { definition, arguments: 40, result: 0, carried: 0 });
    assert_eq!(
        get_bill_line(&second, "search").tokens,
        BillComponents { definition, arguments: 0, result: 500, carried: 40 }
    );
    assert_eq!(
        get_bill_line(&third, "search").tokens,
        BillComponents { definition, arguments: 0, result: 0, carried: 540 }
    );
    assert_eq!(get_bill_line(&third, "search").cost.carried, Usd(540 * 2000));
    assert_eq!((get_bill_line(&third, "user").tokens.result, second.results[0].tokens), (6, 500));
}

#[test]
fn prompt_is_billed_as_cache_reads_then_long_writes_then_short_writes() {
    let usage = json!({
        "cache_read_input_tokens": 1000, "cache_creation_input_tokens": 440, "input_tokens": 100,
        "cache_creation": {"ephemeral_1h_input_tokens": 140}, "output_tokens": 10,
    });
    let row = create_search_agent().run_tool_round_trip(generate_text(400), usage);

    let search = get_bill_line(&row, "search");
    assert_eq!(search.cost.definition, Usd(search.tokens.definition * 200));
    assert_eq!(search.cost.carried, Usd(40 * 4000));
    assert_eq!(search.cost.result, Usd(100 * 4000 + 300 * 2500 + 100 * 2000));
    assert_eq!(row.cost, Usd(1000 * 200 + 140 * 4000 + 300 * 2500 + 100 * 2000 + 10 * 10_000));
}

#[test]
fn reasoning_is_not_charged_to_result_whether_or_not_it_is_resent() {
    let thinking_block =
        json!({"type": "thinking", "thinking": "Brief.", "signature": generate_id()});
    for (is_resent, input) in [(true, 2440), (false, 1540)] {
        let mut agent = create_search_agent();
        let call = build_call("search", json!({}));
        let counts = json!({"input_tokens": 1000, "output_tokens": 940, "output_tokens_details": {"thinking_tokens": 900}});
        let first = agent.run_step(json!([thinking_block, call]), counts);
        if !is_resent {
            agent.request["messages"][1] = build_assistant_message(json!([call]));
        }
        agent.push_message(build_user_message(json!([build_result(&call, generate_text(400))])));
        let second = agent.run_step(build_text_content("Found."), build_usage(input, 10));

        assert_eq!(
            (
                get_bill_line(&first, "thinking").tokens.arguments,
                get_bill_line(&first, "search").tokens.arguments
            ),
            (900, 40)
        );
        assert_eq!(get_bill_line(&second, "search").tokens.result, 500);
    }
}

#[test]
fn thinking_that_the_provider_drops_at_a_new_turn_is_no_longer_charged() {
    let mut agent = create_search_agent();
    let reply = json!([{"type": "thinking", "thinking": generate_text(800), "signature": generate_id()}, build_text_content("Yes.")[0]]);
    agent.run_step(reply, json!({"input_tokens": 1000, "output_tokens": 905, "output_tokens_details": {"thinking_tokens": 900}}));
    agent.push_message(build_user_message(generate_text(45)));
    let row = agent.run_step(build_text_content("Fine."), build_usage(1055, 3));
    assert_eq!(get_bill_line(&row, "user").tokens.result, 50);
    assert!(row.bill.iter().all(|line| line.key != "thinking"));
}

#[test]
fn image_gets_tokens_remaining_after_text_results() {
    let mut agent = AgentFixture::new(json!([build_tool("search"), build_tool("screenshot")]));
    let calls = [build_call("search", json!({})), build_call("screenshot", json!({}))];
    agent.run_step(json!(calls), build_usage(1000, 60));
    let image =
        json!([{"type": "image", "source": {"type": "base64", "data": "QUJD".repeat(50_000)}}]);
    agent.push_message(build_user_message(json!([
        build_result(&calls[1], image),
        build_result(&calls[0], generate_text(200))
    ])));
    let row = agent.run_step(build_text_content("Seen."), build_usage(1060 + 220 + 1600, 3));
    assert!(
        (1560..1640).contains(&get_bill_line(&row, "screenshot").tokens.result),
        "{:#?}",
        row.bill
    );
}

#[test]
fn deferred_tool_is_not_billed_until_loaded() {
    let deferred_tool = json!({"name": "rare", "description": generate_text(700), "input_schema": {}, "defer_loading": true});
    let mut agent = AgentFixture::new(json!([build_tool("search"), deferred_tool]));
    let row = agent.run_tool_round_trip(
        json!([{"type": "tool_reference", "tool_name": "rare"}]),
        build_usage(1840, 3),
    );
    assert!(agent.fixture.rows[0].bill.iter().all(|line| line.key != "rare"));
    assert!((770..800).contains(&get_bill_line(&row, "rare").tokens.definition), "{:#?}", row.bill);
}

#[test]
fn server_tool_is_billed_for_its_results_and_fees() {
    let mut agent =
        AgentFixture::new(json!([{"type": "web_search_20250305", "name": "web_search"}]));
    agent.run_step(build_text_content("Ask away."), build_usage(2300, 5));
    agent.push_message(build_user_message(json!("What is new?")));
    let reply = json!([
        {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "news"}},
        {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": [{"encrypted_content": "x".repeat(9000)}]},
        build_text_content("Not much.")[0],
    ]);
    let counts = json!({"input_tokens": 14_312, "output_tokens": 60, "server_tool_use": {"web_search_requests": 2}});
    let row = agent.run_step(reply, counts);

    let search = get_bill_line(&row, "web_search");
    assert_eq!(search.fees, Usd::from_dollars(0.02));
    assert!((11_990..12_010).contains(&search.tokens.result), "{search:?}");
    assert_eq!(row.cost, Usd(14_312 * 2000 + 60 * 10_000 + 20_000_000));
    assert_eq!((row.calls[0].server, row.results.len()), (true, 1));
}

#[test]
fn compacted_history_is_recounted() {
    let mut agent = create_search_agent();
    let before = agent.run_tool_round_trip(generate_text(40_000), build_usage(45_040, 10));
    agent.push_message(build_user_message(json!("More.")));
    // The provider has cleared the old result, although the request still contains it.
    let after = agent.run_step(build_text_content("Yes."), build_usage(1100, 3));
    assert_eq!(after.parent, before.id);
    assert!(get_bill_line(&after, "search").tokens.carried < 1100);
    assert!(get_bill_line(&after, "system").tokens.definition > 200, "{:#?}", after.bill);
}

#[test]
fn request_without_history_is_billed_for_provider_stored_items() {
    let mut fixture = AnalyzerFixture::new();
    let tools = json!([{"type": "function", "name": "search", "parameters": {}}]);
    let call =
        json!({"type": "function_call", "call_id": "call_1", "name": "search", "arguments": "{}"});
    let first = json!({"id": "resp_1", "output": [call], "usage": build_usage(100, 20)});
    fixture.analyze(build_responses_exchange(json!({"tools": tools, "input": "Find it."}), first));
    fixture.restart_analyzer();
    let input = json!([{"type": "function_call_output", "call_id": "call_1", "output": generate_text(280)}]);
    let request = json!({"tools": tools, "previous_response_id": "resp_1", "input": input});

    let row = fixture.analyze(build_responses_exchange(
        request,
        json!({"output": [build_assistant_message(json!("Here."))], "usage": build_usage(420, 3)}),
    ));

    let search = get_bill_line(&row, "search").tokens;
    assert_eq!((search.result, search.carried, row.link), (300, 20, LinkMethod::Named));
    assert!(get_bill_line(&row, "user").tokens.carried > 0);
}

#[test]
fn item_references_link_one_run_and_are_billed_as_referenced_items() {
    let mut fixture = AnalyzerFixture::new();
    let mut send_request = |input: &[Value], output: Value, usage: Value| {
        let request = json!({"tools": [{"type": "function", "name": "search"}], "input": input});
        fixture.restart_analyzer();
        fixture
            .analyze(build_responses_exchange(request, json!({"output": [output], "usage": usage})))
    };
    let build_reference = |id: &str| json!({"type": "item_reference", "id": id});
    let call_id = generate_id();
    let history = [
        build_user_message(json!("Find it.")),
        build_reference("fc_1"),
        json!({"type": "function_call_output", "call_id": call_id, "output": generate_text(280)}),
        build_reference("msg_1"),
        build_user_message(json!("Thanks.")),
    ];
    let call = json!({"type": "function_call", "id": "fc_1", "call_id": call_id, "name": "search", "arguments": "{}"});
    let build_reply =
        |id: &str| json!({"type": "message", "id": id, "role": "assistant", "content": "Yes."});

    let first = send_request(&history[..1], call, build_usage(100, 200));
    let second = send_request(&history[..3], build_reply("msg_1"), build_usage(600, 3));
    let third = send_request(&history, build_reply("msg_2"), build_usage(610, 3));

    assert_eq!((second.parent, third.parent, third.turn), (first.id, second.id, 2));
    assert_eq!(get_bill_line(&second, "search").tokens.result, 300);
    assert_eq!(get_bill_line(&third, "search").tokens.carried, 500);
    assert_eq!((second.findings, third.findings), (vec![], vec![]));
}

#[test]
fn polled_response_is_charged_once_across_restarts() {
    let mut fixture = AnalyzerFixture::new();
    let queued_response = json!({"id": "resp_1", "status": "queued", "output": []});
    let completed_response = json!({"id": "resp_1", "output": [build_assistant_message(json!("Here."))], "usage": build_usage(1000, 100)});
    let build_poll = |response: &Value| Recording {
        method: "GET".into(),
        target: "/v1/responses/resp_1".into(),
        request: Default::default(),
        ..build_responses_exchange(Value::Null, response.clone())
    };
    let first = fixture.analyze(build_responses_exchange(
        json!({"input": generate_text(900), "background": true}),
        queued_response.clone(),
    ));
    for response in
        [&queued_response, &completed_response, &completed_response, &completed_response]
    {
        fixture.analyze(build_poll(response));
        fixture.restart_analyzer();
    }

    let costs: Vec<i64> = fixture.rows.iter().map(|row| row.cost.0).collect();
    assert_eq!(costs, [0, 0, 1000 * 2500 + 100 * 15_000, 0, 0]);
    assert!(
        fixture.rows.iter().all(|row| row.run == first.id && row.outcome == ExchangeOutcome::Ok)
    );
    assert!(get_bill_line(&fixture.rows[2], "user").tokens.result > 950);
}

#[test]
fn resumed_background_stream_is_charged_once_in_full() {
    let with_stream_event = |mut recording: Recording, kind: &str, response: Value| {
        let event = json!({"type": kind, "response": response});
        recording.response.body = format!("data: {event}\n\n").into();
        recording
    };
    let initial_exchange = build_responses_exchange(
        json!({"input": generate_text(900), "background": true, "stream": true}),
        json!({}),
    );
    let queued_response =
        json!({"id": "resp_1", "model": "gpt-5.4", "status": "queued", "background": true});
    let mut disconnected_exchange =
        with_stream_event(initial_exchange.clone(), "response.created", queued_response);
    disconnected_exchange.set_ending(Termination::ClientDisconnected);
    let target = "/v1/responses/resp_1?stream=true&starting_after=0".into();
    let resume_request =
        Recording { method: "GET".into(), target, request: Default::default(), ..initial_exchange };
    let completed_response = json!({"id": "resp_1", "model": "gpt-5.4", "background": true, "output": [], "usage": build_usage(1000, 9000)});
    let resumed_exchange =
        with_stream_event(resume_request, "response.completed", completed_response);

    let mut fixture = AnalyzerFixture::new();
    let costs = [disconnected_exchange, resumed_exchange.clone(), resumed_exchange]
        .map(|recording| fixture.analyze(recording).cost.0);
    assert_eq!(costs, [0, 1000 * 2500 + 9000 * 15_000, 0]);
}

#[test]
fn token_count_request_is_free_and_creates_no_run() {
    let request = json!({"model": SONNET, "messages": [build_user_message(generate_text(50))]});
    let row = AnalyzerFixture::new().analyze(build_exchange(
        "anthropic",
        "/v1/messages/count_tokens",
        &request,
        &json!({"input_tokens": 55}),
    ));
    assert_eq!(
        (row.kind, row.run, row.cost, row.input_tokens),
        (ExchangeKind::Side, Id::NONE, Usd::ZERO, 0)
    );
}

#[test]
fn cancelled_request_has_nonzero_estimated_usage() {
    let mut recording = build_anthropic_exchange(
        json!({"messages": [build_user_message(generate_text(1000))]}),
        Value::Null,
        Value::Null,
    );
    recording.response = Default::default();
    recording.status = 0;
    recording.set_ending(Termination::ClientDisconnected);
    let row = AnalyzerFixture::new().analyze(recording);
    assert_eq!((row.outcome, row.metering), (ExchangeOutcome::Cancelled, Metering::Estimated));
    assert!((900..1200).contains(&row.input_tokens) && row.cost > Usd::ZERO, "{row:#?}");
}

#[test]
fn stream_truncated_before_usage_is_estimated_and_unsuccessful() {
    let request = json!({"model": "gpt-5.4", "stream": true, "messages": [build_user_message(generate_text(1000))]});
    let chunk = json!({"choices": [{"delta": {"content": generate_text(200)}}]});
    for (ending, outcome) in [
        (Termination::ClientDisconnected, ExchangeOutcome::Cancelled),
        (Termination::UpstreamAborted, ExchangeOutcome::Failed),
        (Termination::Complete, ExchangeOutcome::Failed),
    ] {
        let mut recording =
            build_exchange("openai", "/v1/chat/completions", &request, &Value::Null);
        recording.response.body = format!("data: {chunk}\n\n").into();
        recording.set_ending(ending);
        let row = AnalyzerFixture::new().analyze(recording);
        assert_eq!((row.outcome, row.metering), (outcome, Metering::Estimated));
        assert!((900..1200).contains(&row.input_tokens) && (180..260).contains(&row.output_tokens));
    }
}

/// Generates a reply's block kinds, arbitrary usage counts (providers' counts may be inconsistent),
/// and whether to truncate the history.
fn generate_step() -> impl Strategy<Value = (Vec<u8>, [u64; 6], bool)> {
    let count = || prop_oneof![Just(0), 0..50u64, 0..300_000u64];
    (prop::collection::vec(0..5u8, 0..4), std::array::from_fn(|_| count()), any::<bool>())
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 100, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    /// `AnalyzerFixture::analyze` asserts that each bill is consistent.
    #[test]
    fn bill_sums_exactly_and_has_no_negative_component(steps in prop::collection::vec(generate_step(), 1..6)) {
        let mut agent = AgentFixture::new(json!([build_tool("a"), build_tool("b")]));
        for (kinds, [input, read, write, long, output, thinking], drops_history) in steps {
            let block = |kind: &u8| match kind {
                0 => build_text_content("Well.")[0].clone(),
                1 => json!({"type": "thinking", "thinking": "", "signature": generate_id()}),
                2 => json!({"type": "web_search_tool_result", "tool_use_id": "s", "content": []}),
                _ => build_call(["a", "b"][usize::from(kind - 3)], json!({})),
            };
            let blocks: Vec<Value> = kinds.iter().map(block).collect();
            let row = agent.run_step(json!(blocks), json!({
                "input_tokens": input, "cache_read_input_tokens": read, "cache_creation_input_tokens": write,
                "cache_creation": {"ephemeral_1h_input_tokens": long},
                "output_tokens": output, "output_tokens_details": {"thinking_tokens": thinking},
            }));
            let long = long.min(write);
            let expected_cost = input * 2000 + read * 200 + (write - long) * 2500 + long * 4000 + output * 10_000;
            prop_assert_eq!(row.cost, Usd(expected_cost as i64));

            let calls = blocks.iter().filter(|block| block["type"] == "tool_use");
            let results: Vec<Value> = calls.map(|call| build_result(call, generate_text(input as usize % 90))).collect();
            agent.push_message(build_user_message(if results.is_empty() { json!("And?") } else { json!(results) }));
            if drops_history {
                agent.request["messages"].as_array_mut().unwrap().remove(0);
            }
        }
    }
}
