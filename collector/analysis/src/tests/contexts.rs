//! The `context` column: its size, its formats, and its independence of the cache.

use blackreel_protocol::context_column::{VERSION_MARKER, find_base_id};

use super::*;
use crate::rows::context_column::{InheritableState, decode_rows};
use crate::tokens::context::TokenContext;
use crate::tokens::snapshot::encode_postcard;
use crate::{ContextError, compute_item_costs, strip_decoded_fields};

/// Creates step `index` of a `previous_response_id` chain, whose tool results take 30 tokens each.
fn create_chain_step(index: u64) -> Recording {
    create_chain_step_with_response(index, json!({"usage": build_usage(100 + 50 * index, 20)}))
}

fn create_chain_step_with_response(index: u64, mut response: Value) -> Recording {
    let mut request = json!({"tools": [{"type": "function", "name": "search"}], "input": "Go."});
    if let Some(previous) = index.checked_sub(1) {
        let (call_id, output) = (format!("call_{previous}"), format!("page    {index}"));
        request["previous_response_id"] = format!("resp_{previous}").into();
        request["input"] =
            json!([{"type": "function_call_output", "call_id": call_id, "output": output}]);
    }
    response["id"] = format!("resp_{index}").into();
    response["output"] = json!([{
        "type": "function_call", "call_id": format!("call_{index}"), "name": "search",
        "arguments": json!({"page": index}).to_string(),
    }]);
    build_responses_exchange(request, response)
}

/// Creates step `index` of a conversation that resends all turns starting at `first_turn`.
fn create_resent_step(index: u64, first_turn: u64, system: &str) -> Recording {
    let create_reply = |turn| build_text_content(&format!("Reply number {turn}."));
    let turns = (first_turn..index).map(|turn| {
        [build_user_message(json!("Go on.")), build_assistant_message(create_reply(turn))]
    });
    let messages = Vec::from_iter(turns.flatten().chain([build_user_message(json!("Go on."))]));
    let usage = build_usage(100 + 30 * (index - first_turn), 20);
    build_anthropic_exchange(
        json!({"system": system, "messages": messages}),
        create_reply(index),
        usage,
    )
}

fn analyze_steps(count: u64, create_step: impl Fn(u64) -> Recording) -> AnalyzerFixture {
    let mut fixture = AnalyzerFixture::new();
    (0..count).for_each(|index| drop(fixture.analyze(create_step(index))));
    fixture
}

fn sum_item_tokens(fixture: &AnalyzerFixture, index: usize) -> Result<u64, ContextError> {
    let row = &fixture.rows[index];
    let item_costs = compute_item_costs(row, &fixture.read_bases(std::slice::from_ref(row)))?;
    Ok(item_costs.values().flatten().map(|&(tokens, _)| u64::from(tokens)).sum())
}

#[test]
fn context_size_is_independent_of_run_length() {
    let create_failing_step = |index: u64| match index % 2 {
        0 => with_error_status(create_chain_step(index / 2), 500),
        _ => create_chain_step(index / 2),
    };
    let cases: [(&str, &dyn Fn(u64) -> Recording); 6] = [
        ("chain", &create_chain_step),
        ("estimated usage", &|index| create_chain_step_with_response(index, json!({}))),
        ("retries", &create_failing_step),
        ("resent history", &|index| create_resent_step(index, 0, "Be brief.")),
        ("timestamp", &|index| create_resent_step(index, 0, &format!("It is {index} o'clock."))),
        ("window", &|index| create_resent_step(index, index.saturating_sub(150), "Be brief.")),
    ];
    for (name, create_step) in cases {
        let rows = analyze_steps(200, create_step).rows;
        assert!(
            rows[1..].iter().all(|row| row.run == rows[0].run),
            "{name}: expected all rows in one run"
        );
        let [early_bytes, late_bytes] = [&rows[30..50], &rows[180..]]
            .map(|rows| rows.iter().map(|row| row.context.len()).sum::<usize>());
        assert!(
            4 * late_bytes <= 5 * early_bytes,
            "{name}: `context` columns grew by more than 25%, from {early_bytes} to {late_bytes} bytes"
        );
    }
}

#[test]
fn rows_are_the_same_in_one_batch_and_with_a_restart_before_each_step() {
    // A model change and missing usage each cause the inherited slots to be recounted.
    let create_step = |index| {
        let model = if index % 7 == 6 { "gpt-5.4-mini" } else { "gpt-5.4" };
        let usage = (index % 5 != 4).then(|| build_usage(100 + 50 * index, 20));
        create_chain_step_with_response(index, json!({"model": model, "usage": usage}))
    };
    let mut fixture = AnalyzerFixture::new();
    let mut recordings = Vec::new();
    for index in 0..40 {
        fixture.restart_analyzer();
        let row = fixture.analyze(create_step(index));
        recordings.push(Recording { id: row.id, duration_micros: 1_000_000, ..create_step(index) });
    }
    fixture.restart_analyzer();
    let batch = fixture.analyzer.decode_batch(recordings);
    let exchanges = fixture.analyzer.analyze_batch(batch, StoredAncestors::default());
    assert_eq!(Vec::from_iter(exchanges.into_iter().map(|exchange| exchange.row)), fixture.rows);
}

/// Rewrites the `context` column of each of `rows` in format 1.
fn convert_to_format_1(rows: &mut [ExchangeRow]) {
    let convert = |(_, decode_result): (_, Result<_, _>)| {
        let (snapshot, state): (std::sync::Arc<_>, InheritableState) = decode_result.unwrap();
        let slots = TokenContext::rebuild(&snapshot, &state.metadata).unwrap().slots;
        let link_state = state.link_state;
        let keys =
            (link_state.scope, link_state.group, link_state.request_hash, link_state.outline);
        encode_postcard(&(
            keys,
            link_state.is_queued,
            link_state.unresolved_keys,
            slots,
            state.metadata,
            state.check_state,
        ))
    };
    let columns = Vec::from_iter(decode_rows(rows, &BaseContexts::new()).map(convert));
    rows.iter_mut().zip(columns).for_each(|(row, column)| row.context = column.into());
}

#[test]
fn format_1_row_is_valid_delta_base_before_and_after_rewrite() {
    let mut fixture = analyze_steps(5, create_chain_step);
    let rewritten_rows = fixture.rows.clone();
    convert_to_format_1(&mut fixture.rows);
    fixture.restart_analyzer();

    let row = fixture.analyze(create_chain_step(5));
    assert_eq!(row.bill, analyze_steps(6, create_chain_step).rows[5].bill);
    assert_eq!(find_base_id(&row.context), Some(rewritten_rows[4].id));
    assert_eq!(sum_item_tokens(&fixture, 5), Ok(370));
    fixture.rows[..5].clone_from_slice(&rewritten_rows);
    assert_eq!(sum_item_tokens(&fixture, 5), Ok(370));
}

#[test]
fn an_undecodable_context_is_an_error_and_its_child_gets_a_full_copy() {
    let mut fixture = analyze_steps(3, create_chain_step);
    let valid_column = fixture.rows[2].context.to_vec();
    let future_version_column = [&VERSION_MARKER[..], &[3], &valid_column[3..]].concat();
    for column in [&valid_column[..valid_column.len() - 1], &future_version_column, b"text"] {
        fixture.rows[2].context = column.to_vec().into();
        assert_eq!(sum_item_tokens(&fixture, 2), Err(ContextError::Undecodable));
    }
    fixture.restart_analyzer();

    let row = fixture.analyze(create_chain_step(3));
    assert_eq!((row.parent, find_base_id(&row.context)), (fixture.rows[2].id, None));
    assert_eq!(sum_item_tokens(&fixture, 3), Ok(270));
    fixture.rows[2].context.clear();
    assert_eq!(sum_item_tokens(&fixture, 2), Ok(0));
}

#[test]
fn rejected_row_remains_valid_delta_base() {
    let mut fixture = analyze_steps(4, create_chain_step);
    fixture.rows[1] = strip_decoded_fields(fixture.rows[1].clone());
    assert_eq!(sum_item_tokens(&fixture, 3), Ok(270));
}

#[test]
fn parent_that_may_change_or_be_deleted_independently_is_not_a_delta_base() {
    let find_base_of_last =
        |fixture: &AnalyzerFixture| find_base_id(&fixture.rows.last().unwrap().context);
    let in_session = |index, name| with_header(create_chain_step(index), "x-session-id", name);
    let mut fixture = analyze_steps(3, |index| in_session(index, "one"));
    assert_eq!(find_base_of_last(&fixture), Some(fixture.rows[1].id));

    fixture.analyze(in_session(3, "two"));
    assert_eq!(
        find_base_of_last(&fixture),
        None,
        "expected no delta base, because the parent is in another run"
    );
    fixture.analyze(Recording { numbers_only: true, ..in_session(4, "two") });
    assert_eq!(
        find_base_of_last(&fixture),
        None,
        "expected no delta base, because the parent can be reanalyzed and the child cannot"
    );
    fixture.analyze(Recording { numbers_only: true, ..in_session(5, "two") });
    assert_eq!(find_base_of_last(&fixture), Some(fixture.rows[4].id));

    let parent = Recording { id: Id::from_timestamp(fixture.now), ..in_session(6, "two") };
    let mut batch = fixture.analyzer.decode_batch([parent]);
    batch[0].is_dry_run = true;
    let parent = fixture.analyzer.analyze_batch(batch, StoredAncestors::default()).remove(0).row;
    fixture.advance_clock(2);
    assert_eq!(fixture.analyze(in_session(7, "two")).parent, parent.id);
    assert_eq!(
        find_base_of_last(&fixture),
        None,
        "expected no delta base, because the parent's row was not stored"
    );
}
