use blackreel_schemas::Recording;
use blackreel_schemas::recording::HttpMessage;
use jiff::tz::Offset;
use serde_json::{Value, json};

use super::*;
use crate::RecordingExt;

const RECORDED_TIME: &str = "2027-01-02T18:30:10Z";
const LIVE_TIME: &str = "2027-03-15T09:05:40Z";

fn build_context(time: &str, directory: &str) -> RequestContext {
    let time = time.parse().unwrap();
    RequestContext {
        started_at: time,
        sent_at: time,
        offset: Offset::UTC,
        directory: directory.into(),
    }
}

fn build_post_recording(target: &str, body: &Value) -> Recording {
    let request = HttpMessage { body: body.to_string().into(), ..HttpMessage::default() };
    Recording { method: "POST".into(), target: target.into(), request, ..Recording::default() }
}

/// Returns `exact`, the names of the tolerated differences, or the summary of the divergence.
fn compare_at_time(now: &str, recorded: &Recording, live: &Recording) -> String {
    let mut normalizer = RequestNormalizer::default();
    let mut comparator = RequestComparator::default();
    comparator.add_mask(r"trace-\w*").unwrap();
    let (recorded_context, now) =
        (build_context(RECORDED_TIME, "/srv/my app"), build_context(now, "/home/ann/app"));
    match comparator.compare(
        (&normalizer.normalize(recorded), &recorded_context),
        (&normalizer.normalize(live), &now),
    ) {
        ComparisonResult::Exact => "exact".to_owned(),
        ComparisonResult::Equivalent(tolerated) => tolerated
            .iter()
            .map(|tolerated_difference| tolerated_difference.name())
            .collect::<Vec<_>>()
            .join(", "),
        ComparisonResult::Diverged(difference) => difference.summary,
    }
}

fn compare_bodies(recorded: &Value, live: &Value) -> String {
    compare_at_time(
        LIVE_TIME,
        &build_post_recording("/v1/messages", recorded),
        &build_post_recording("/v1/messages", live),
    )
}

fn build_tool_round(ids: [&str; 2], results: &[(&str, &str)]) -> Value {
    let calls = [(ids[0], "search"), (ids[1], "fetch")]
        .map(|(id, name)| json!({"type": "tool_use", "id": id, "name": name, "input": {"n": 1}}));
    let result = |(id, text): &(&str, &str)| json!({"type": "tool_result", "tool_use_id": id, "content": text});
    json!({"model": "m", "max_tokens": 9, "system": "Be brief.", "messages": [
        {"role": "user", "content": "Go"},
        {"role": "assistant", "content": calls},
        {"role": "user", "content": results.iter().map(result).collect::<Vec<_>>()},
    ]})
}

fn build_baseline() -> Value {
    build_tool_round(["a", "b"], &[("a", "one"), ("b", "two")])
}

fn build_baseline_with(pointer: &str, value: Value) -> Value {
    let mut request = build_baseline();
    *request.pointer_mut(pointer).unwrap() = value;
    request
}

fn compare_prompts(recorded: &str, live: &str) -> String {
    compare_bodies(
        &build_baseline_with("/system", recorded.into()),
        &build_baseline_with("/system", live.into()),
    )
}

fn compare_results(recorded: &str, live: &str) -> String {
    let pointer = "/messages/2/content/0/content";
    compare_bodies(
        &build_baseline_with(pointer, recorded.into()),
        &build_baseline_with(pointer, live.into()),
    )
}

#[test]
fn formatting_and_consistently_renamed_client_ids_are_tolerated() {
    let block = json!([{"type": "text", "text": "Go", "cache_control": {"type": "ephemeral"}}]);
    for (live, expected) in [
        (build_baseline(), "exact"),
        (build_baseline_with("/messages/0/content", block), "form"),
        (build_baseline_with("/max_tokens", json!(9.0)), "form"),
        (build_tool_round(["a", "b"], &[("b", "two"), ("a", "one")]), "form"),
        (build_tool_round(["x", "y"], &[("y", "two"), ("x", "one")]), "client ids"),
    ] {
        assert_eq!(compare_bodies(&build_baseline(), &live), expected, "{live}");
    }
}

#[test]
fn every_semantic_change_is_divergence_that_identifies_its_item() {
    let note = json!({"type": "text", "text": "note"});
    for (live, expected) in [
        (build_baseline_with("/model", "other".into()), "the model changed"),
        (build_baseline_with("/max_tokens", 10.into()), "the parameters changed"),
        (build_baseline_with("/system", "Be kind.".into()), "the system prompt changed"),
        (build_baseline_with("/system", "".into()), "the system prompt is missing"),
        (build_baseline_with("/messages/0/content", "Stop".into()), "the user message changed"),
        (
            build_baseline_with("/messages/1/content/1/input/n", 2.into()),
            "the call to `fetch` changed",
        ),
        (
            build_tool_round(["a", "b"], &[("a", "two"), ("b", "one")]),
            "the result of `search` changed",
        ),
        (build_tool_round(["a", "b"], &[("a", "one")]), "the result of `fetch` is missing"),
        (build_baseline_with("/messages/2/content/0", note), "the user message is new"),
        (
            build_baseline_with("/messages/2/content/1", json!({"type": "text", "text": "note"})),
            "the user message replaces the result of `fetch`",
        ),
    ] {
        assert_eq!(compare_bodies(&build_baseline(), &live), expected, "{live}");
    }
}

#[test]
fn change_in_undecoded_field_is_divergence_in_every_dialect() {
    let user = |content: Value| json!([{"role": "user", "content": [content]}]);
    let function = json!({"name": "f", "parameters": {"type": "object"}, "strict": "?"});
    let image =
        json!({"type": "image_url", "image_url": {"url": "https://a.example", "detail": "?"}});
    let input_image = json!({"type": "input_image", "file_id": "file-1", "detail": "?"});
    let document =
        json!({"type": "document", "source": {"data": "x"}, "citations": {"enabled": "?"}});
    let video = json!({"fileData": {"fileUri": "gs://a"}, "videoMetadata": {"fps": "?"}});
    let (chat, responses, gemini) =
        ("/chat/completions", "/responses", "/models/m:generateContent");
    let (tool, message) = ("setup of `f`", "setup of message 1");
    for (target, body, subject) in [
        (chat, json!({"tools": [{"type": "function", "function": function}]}), tool),
        (chat, json!({"messages": [{"role": "user", "content": "Hi", "name": "?"}]}), message),
        (chat, json!({"messages": user(image)}), message),
        (
            responses,
            json!({"tools": [{"type": "custom", "name": "f", "format": {"type": "?"}}]}),
            tool,
        ),
        (
            responses,
            json!({"input": [{"type": "function_call_output", "output": [input_image]}]}),
            message,
        ),
        (
            "/v1/messages",
            json!({"tools": [{"name": "f", "input_schema": {}, "input_examples": [{"a": "?"}]}]}),
            tool,
        ),
        ("/v1/messages", json!({"messages": user(document)}), message),
        (
            gemini,
            json!({"tools": [{"functionDeclarations": [{"name": "f", "behavior": "?"}]}]}),
            tool,
        ),
        (gemini, json!({"contents": [{"parts": [video]}]}), message),
        (
            "/language-model",
            json!({"tools": [{"name": "f", "providerOptions": {"a": {"b": "?"}}}]}),
            tool,
        ),
        (
            "/model/m/converse",
            json!({"toolConfig": {"tools": [{"toolSpec": {"name": "f", "strict": "?"}}]}}),
            tool,
        ),
    ] {
        let build_with_value = |value| {
            build_post_recording(
                target,
                &body.to_string().replace(r#""?""#, value).parse().unwrap(),
            )
        };
        for (old, new) in [("true", "false"), (r#""low""#, r#""high""#)] {
            let expected = format!("the {subject} changed");
            assert_eq!(
                compare_at_time(LIVE_TIME, &build_with_value(old), &build_with_value(new)),
                expected,
                "{body}"
            );
        }
        assert_eq!(
            compare_at_time(LIVE_TIME, &build_with_value("null"), &build_with_value("true")),
            format!("the {subject} is new")
        );
    }
}

#[test]
fn fields_added_by_stream_helper_are_tolerated() {
    let build_resent_call = |extra: Value| {
        let mut call =
            json!({"id": "a", "type": "function", "function": {"name": "f", "arguments": "{}"}});
        call["index"] = extra.clone();
        call["function"]["parsed_arguments"] = extra;
        let message =
            json!({"role": "assistant", "content": "", "tool_calls": [call], "annotations": []});
        build_post_recording("/chat/completions", &json!({"messages": [message]}))
    };
    assert_eq!(
        compare_at_time(LIVE_TIME, &build_resent_call(Value::Null), &build_resent_call(0.into())),
        "form"
    );
}

#[test]
fn date_or_time_is_tolerated_only_if_current_on_both_sides() {
    for (recorded, live) in [
        ("2027-01-02", "2027-03-15"),
        ("Saturday, January 2, 2027 at 6:30 PM", "Monday, March 15, 2027 at 9:05 AM"),
        ("Sat Jan  2 18:30:09 UTC 2027", "Mon Mar 15 09:05:39 UTC 2027"),
        ("2nd of January 2027", "15th of March 2027"),
        ("1/2/2027", "3/15/2027"),
        ("02.01.2027", "15.03.2027"),
        ("2027-01-02T10:30:09.123-08:00", "2027-03-15T09:05:39.5Z"),
        ("2027-01-02 18:30:09.123456", "2027-03-15 09:05:39.000001"),
        ("1798914609.25", "1805101539.5"),
        ("Today is 2027-01-03", "Today is 2027-03-14"),
        ("2027-01-02, due 2027-01-02", "2027-03-15, due 2027-01-02"),
    ] {
        assert_eq!(compare_prompts(recorded, live), "current time", "{recorded}");
    }
    for (recorded, live) in [
        ("2027-01-02", "2027-03-16"),
        ("2026-12-24", "2027-03-15"),
        ("2027-01-02, due 2027-01-09", "2027-03-15, due 2027-03-22"),
        ("2027-01-02T08:00:00Z", "2027-03-15T08:00:00Z"),
        ("at 14:00", "at 15:00"),
        ("Saturday", "Tuesday"),
    ] {
        assert_eq!(compare_prompts(recorded, live), "the system prompt changed", "{recorded}");
    }
    let [today, tomorrow] = ["Deliver on 2027-01-02", "Deliver on 2027-01-03"].map(|text| {
        build_post_recording("/v1/messages", &build_baseline_with("/system", text.into()))
    });
    assert_eq!(compare_at_time(RECORDED_TIME, &today, &tomorrow), "the system prompt changed");
}

#[test]
fn working_directory_is_tolerated_and_other_paths_are_not() {
    let (tolerated, changed) = ("working directory", "the system prompt changed");
    for (recorded, live, expected) in [
        ("/srv/my app/a.py in -srv-my-app", "/home/ann/app/a.py in -home-ann-app", tolerated),
        ("<cwd>/a/b</cwd> /a/b/c", "<cwd>/a</cwd> /a/c", tolerated),
        ("/srv/my app/a.py", "/home/ann/app/b.py", changed),
        ("/etc/a.py", "/home/ann/app/a.py", changed),
    ] {
        assert_eq!(compare_prompts(recorded, live), expected, "{recorded}");
    }
}

#[test]
fn tool_duration_is_tolerated_and_tool_data_is_not() {
    let changed = "the result of `search` changed";
    for (recorded, live, expected) in [
        ("3 passed in 0.52s", "3 passed in 11.3s", "durations"),
        (r#"{"elapsed_ms": 12}"#, r#"{"elapsed_ms": 120}"#, "durations"),
        (
            "Chunk ID: 0a1b2c\nWall time: 0.1 seconds",
            "Chunk ID: ffe012\nWall time: 0 seconds",
            "client ids, durations",
        ),
        (
            r#"{"wall_time_seconds":7e-7,"original_token_count":8}"#,
            r#"{"wall_time_seconds":0.01,"original_token_count":10}"#,
            "form, durations",
        ),
        ("see trace-1 and trace-", "see trace-12 and trace-b", "masks"),
        ("3 passed in 0.52s", "2 passed in 0.52s", changed),
        ("the flight took 90 minutes", "the flight took 95 minutes", changed),
        ("timeout: 5s", "timeout: 9s", changed),
        ("order 3f2b8c1e-77aa-4c0d", "order 9a1d0e2f-11bb-4c0d", changed),
    ] {
        assert_eq!(compare_results(recorded, live), expected, "{recorded}");
    }
}

#[test]
fn secret_in_live_request_matches_masked_recording_exactly() {
    let [masked, live] = ["*", "Q"].map(|filler| format!("ghp_{}", filler.repeat(36)));
    assert_eq!(compare_results(&masked, &live), "exact");
}

#[test]
fn an_undecoded_request_is_compared_by_its_query_and_body() {
    let recorded = build_post_recording("/search?q=a&n=1", &json!({"a": 1, "b": 2}));
    for (target, body, expected) in [
        ("/search?n=1&q=a", json!({"b": 2, "a": 1}), "form"),
        ("/search?q=b&n=1", json!({"a": 1, "b": 2}), "the query changed"),
        ("/search?q=a&n=1", json!({"a": 1, "b": 3}), "the body changed"),
    ] {
        assert_eq!(
            compare_at_time(LIVE_TIME, &recorded, &build_post_recording(target, &body)),
            expected
        );
    }
}

#[test]
fn diff_shows_change_at_end_of_long_line() {
    let [recorded, live] = ["old", "new"].map(|word| format!("top\n{}{word}", "é".repeat(5000)));
    let lines = RequestDifference { summary: String::new(), recorded, live }.diff_lines();
    let lines: Vec<String> = lines.iter().map(|line| line.to_string().replace('é', "")).collect();
    assert_eq!(lines, ["  top", "- …old", "+ …new"]);
}

#[test]
fn credential_with_any_characters_matches_placeholder_key() {
    let with_key = |key: &str| {
        let mut recording =
            build_post_recording("/search", &json!({"api_key": key, "query": "tea"}));
        recording.sanitize();
        recording
    };
    for key in ["tvly-dev-Zq8Lm2Xv", "Zq8Lm/2Xv+Kd5Wn3Hs==", "Zq8Lm--2Xv:fx", "!p@ss;wörd\"1"] {
        for dummy in ["dummy", "x"] {
            assert_eq!(
                compare_at_time(LIVE_TIME, &with_key(key), &with_key(dummy)),
                "masks",
                "{key}"
            );
        }
    }
}
