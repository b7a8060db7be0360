//! Decoding of malformed and truncated exchanges, in every dialect.

use blackreel_protocol::redaction::masking;
use blackreel_schemas::recording::Termination;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use crate::{
    build_recording, build_samples, build_text_item, collect_results, decode_exchange,
    decode_prompt, decode_reply, encode_sse, format_calls,
};

#[test]
fn stream_truncated_at_any_byte_is_unfinished_and_has_no_replacement_character() {
    for sample in build_samples() {
        let body = sample.encode_body();
        // The last event is complete without its trailing delimiter.
        let complete_length =
            if body.ends_with(b"}]") { body.len() - 1 } else { body.trim_ascii_end().len() };
        for length in 0..complete_length {
            let mut recording = build_recording(sample.target, "", &body[..length]);
            recording.set_ending(Termination::UpstreamAborted);
            let (_, reply) = decode_exchange(&recording);
            assert!(!reply.finished, "{} truncated at {length}", sample.target);
            assert!(!format!("{:?}", reply.items).contains('\u{fffd}'));
            assert_eq!(masking::mask_secrets(&body[..length]), &body[..length]);
        }
    }
}

#[test]
fn error_is_decoded_despite_mistyped_sibling_fields() {
    let event = json!({
        "error": {"type": "overloaded", "message": "Try later."},
        "choices": "none", "delta": 3, "message": [], "item": null, "candidates": {}, "usage": "",
    });
    for sample in build_samples().into_iter().filter(|sample| !sample.target.starts_with("/model/"))
    {
        let reply =
            decode_reply(sample.target, (sample.frame)(&[sample.events[0].clone(), event.clone()]));
        assert_eq!(reply.error.unwrap().message, "Try later.", "{}", sample.target);
        assert!(!reply.finished);
    }
}

#[test]
fn lone_surrogate_is_replaced_without_affecting_other_text() {
    let request = r#"{"messages":[{"role":"tool","content":"\ud83d\ude00 \\ud83d cut \ud83d"}]}"#;
    let items = decode_prompt("/chat/completions", request).items;
    assert_eq!(collect_results(&items)[0].join_text(), "😀 \\ud83d cut \u{fffd}");

    let body = r#"{"choices":[{"message":{"content":"\uDE00a"}}],"usage":{"prompt_tokens":4}}"#;
    for body in [body.to_owned(), format!("data: {body}\n\n")] {
        let reply = decode_reply("/chat/completions", body);
        assert_eq!(reply.items, [build_text_item("\u{fffd}a")]);
        assert_eq!(reply.usage.unwrap().input, 4);
    }

    let response = r#"{"output":[{"role":"assistant","content":"a\ud83d"}]}"#;
    let body = format!(r#"data: {{"type":"response.completed","response":{response}}}"#);
    assert_eq!(decode_reply("/responses", body).items, [build_text_item("a\u{fffd}")]);
}

#[test]
fn mistyped_call_does_not_affect_other_calls() {
    let valid_call =
        json!({"id": "b", "function": {"name": "f", "arguments": "{}"}, "custom": null});
    let delta = json!({"content": "Hi", "function_call": "", "tool_calls": [null, 4, valid_call]});
    let reply =
        decode_reply("/chat/completions", encode_sse(&[json!({"choices": [{"delta": delta}]})]));
    assert_eq!(reply.items[0], build_text_item("Hi"));
    assert_eq!(format_calls(&reply), ["f {}"]);
}

#[test]
fn error_status_yields_cause_for_every_body_format() {
    for (body, kind) in [
        (r#"{"type":"error","error":{"type":"rate_limit","message":"No."}}"#, "rate_limit"),
        (r#"[{"error":{"code":429,"message":"No.","status":"EXHAUSTED"}}]"#, "EXHAUSTED"),
        ("data: {\"error\":{\"code\":429,\"message\":\"No.\"}}\n\n", "429"),
        (r#"{"detail":"No."}"#, ""),
        ("No.\n", ""),
    ] {
        let mut recording = build_recording("/chat/completions", "", body);
        recording.status = 429;
        let error = decode_exchange(&recording).1.error.unwrap();
        assert_eq!((&*error.kind, &*error.message), (kind, "No."), "{body}");
    }
}

/// Returns the JSON pointer of every value within `value`.
fn list_pointers(value: &Value) -> Vec<String> {
    let children: Vec<(String, &Value)> = match value {
        Value::Object(members) => members.iter().map(|(name, it)| (name.clone(), it)).collect(),
        Value::Array(list) => list.iter().enumerate().map(|(n, it)| (n.to_string(), it)).collect(),
        _ => Vec::new(),
    };
    let descendants = children.into_iter().flat_map(|(name, child)| {
        list_pointers(child).into_iter().map(move |pointer| format!("/{name}{pointer}"))
    });
    descendants.chain([String::new()]).collect()
}

/// Replaces values with edge-case values, or with other values from the same document.
fn apply_mutations(value: &mut Value, mutations: &[(Index, Index, bool)]) {
    let edge_cases =
        json!([null, true, -1, u64::MAX, 1e300, "", "é", "$.é[", [], [[]], [null], {}]);
    for (target, choice, copy_from_document) in mutations {
        let source = if *copy_from_document { &*value } else { &edge_cases };
        let replacement =
            source.pointer(choice.get::<String>(&list_pointers(source))).unwrap().clone();
        *value.pointer_mut(target.get::<String>(&list_pointers(value))).unwrap() = replacement;
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn mutated_json_never_panics_and_usage_stays_consistent(
        mutations in prop::collection::vec(any::<(Index, Index, bool)>(), 1..6),
        event: Index,
        (index, byte) in any::<(Index, u8)>(),
    ) {
        for mut sample in build_samples() {
            apply_mutations(&mut sample.next_request, &mutations);
            apply_mutations(event.get_mut(&mut sample.events), &mutations);
            let mut corrupted = sample.encode_body();
            *index.get_mut(&mut corrupted) = byte;
            let unstreamed = event.get(&sample.events).to_string().into_bytes();
            for body in [sample.encode_body(), corrupted, unstreamed] {
                prop_assert_eq!(masking::mask_secrets(&body).len(), body.len());
                let (_, reply) = decode_exchange(&build_recording(sample.target, &sample.next_request, body));
                let usage = reply.usage.unwrap_or_default();
                prop_assert!(usage.cache_read + usage.cache_write <= usage.input);
                prop_assert!(usage.cache_write_long <= usage.cache_write);
                prop_assert!(usage.reasoning <= Some(usage.output));
            }
        }
    }
}
