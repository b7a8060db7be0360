use blackreel_protocol::anchor::compute_anchor;
use blackreel_schemas::item::ToolOutcome;
use serde_json::{Value, json};

use crate::{
    DialectSample, build_text_item, collect_results, decode_prompt, decode_reply, encode_sse,
    format_calls, list_defined_tools,
};

const PATH: &str = "/v1/models/gemini-3-pro:streamGenerateContent";

fn build_chunk(part: Value) -> Value {
    json!({"candidates": [{"content": {"role": "model", "parts": [part]}}]})
}

/// Encodes `events` as a JSON array, the stream format without `alt=sse`.
pub fn encode_json_array(events: &[Value]) -> Vec<u8> {
    let chunks: Vec<String> = events.iter().map(|event| format!("{event:#}")).collect();
    format!("[{}]", chunks.join(",\r\n")).into()
}

pub fn build_sample(frame: fn(&[Value]) -> Vec<u8>) -> DialectSample {
    let usage = json!({
        "promptTokenCount": 90, "toolUsePromptTokenCount": 10, "cachedContentTokenCount": 60,
        "candidatesTokenCount": 5, "thoughtsTokenCount": 10, "trafficType": "ON_DEMAND_FLEX",
    });
    DialectSample {
        target: PATH,
        events: vec![
            build_chunk(json!({"text": "調べ"})),
            build_chunk(json!({"text": "ます"})),
            build_chunk(json!({"functionCall": {"name": "stock", "willContinue": true},
                         "thoughtSignature": "Cq4CAY89a1xyYdX8Kpj1+j03/pBYW=="})),
            build_chunk(
                json!({"functionCall": {"partialArgs": [{"jsonPath": "$.sku", "numberValue": 7}]}}),
            ),
            build_chunk(json!({"functionCall": {}})),
            json!({"candidates": [{"finishReason": "STOP"}], "usageMetadata": usage}),
        ],
        frame,
        next_request: json!({
            "tools": [{"function_declarations": [{"name": "stock"}]}],
            "tool_config": {"function_calling_config": {"mode": "ANY"}},
            "contents": [
                {"role": "user", "parts": [{"text": "Any left?"}]},
                {"role": "model", "parts": [{
                    "function_call": {"name": "stock", "args": {"sku": 7}},
                    "thought_signature": "Cq4CAY89a1xyYdX8Kpj1-j03_pBYW",
                }]},
                {"role": "user", "parts": [
                    {"function_response": {"name": "stock", "response": {"error": "none left"}}},
                ]},
            ],
        }),
    }
}

#[test]
fn call_without_id_is_matched_by_signature_and_result_by_name() {
    let (reply, next) =
        (build_sample(encode_sse).decode_reply(), build_sample(encode_sse).decode_next_prompt());
    let anchors = [&reply.items, &next.items]
        .map(|all| all.iter().find_map(|it| compute_anchor(&it.content)));
    assert_eq!(anchors[0].unwrap(), anchors[1].unwrap());
    let result = collect_results(&next.items)[0];
    assert_eq!((&*result.name, result.outcome), ("stock", ToolOutcome::Failed));
    assert_eq!((&*next.options.model, &*reply.tier), ("gemini-3-pro", "flex"));
    assert_eq!(next.options.forced_tool, Some(String::new()));
}

#[test]
fn placeholder_signature_is_not_anchor() {
    let part =
        json!({"text": "Hi", "thoughtSignature": "c2tpcF90aG91Z2h0X3NpZ25hdHVyZV92YWxpZGF0b3I="});
    let next = decode_prompt(PATH, json!({"contents": [{"role": "model", "parts": [part]}]}));
    assert_eq!(next.items, [build_text_item("Hi")]);
}

#[test]
fn partial_arguments_build_nested_values_call_by_call() {
    let build_fragment = |path, text| {
        let fragment = json!({"jsonPath": path, "stringValue": text});
        build_chunk(json!({"functionCall": {"partialArgs": [fragment], "willContinue": true}}))
    };
    let build_call_start =
        |name| build_chunk(json!({"functionCall": {"name": name, "willContinue": true}}));
    let events = [
        build_call_start("route"),
        build_fragment("$.stops[0].city", "Os"),
        build_fragment("$.stops[0].city", "lo"),
        build_fragment("$.stops[1]['post.code']", "5003"),
        build_fragment("$.stops[4000000000]", "far"),
        build_call_start("clock"),
    ];
    let route = r#"route {"stops":[{"city":"Oslo"},{"post.code":"5003"}]}"#;
    assert_eq!(format_calls(&decode_reply(PATH, encode_sse(&events))), [route, "clock {}"]);
}

#[test]
fn bare_json_after_events_is_decoded_as_stream_error() {
    let error = json!({"error": {"code": 503, "message": "Overloaded.", "status": "UNAVAILABLE"}});
    let body =
        [encode_sse(&[build_chunk(json!({"text": "So"}))]), format!("{error:#}\n").into()].concat();
    let reply = decode_reply(PATH, body);
    assert_eq!((reply.items, reply.finished), (vec![build_text_item("So")], false));
    assert_eq!(reply.error.unwrap().kind, "UNAVAILABLE");
}

#[test]
fn a_blocked_prompt_and_a_malformed_call_are_errors() {
    for (body, kind) in [
        (json!({"promptFeedback": {"blockReason": "SAFETY"}}), "SAFETY"),
        (json!({"candidates": [{"finishReason": 9}]}), "MALFORMED_FUNCTION_CALL"),
    ] {
        let reply = decode_reply(PATH, body.to_string());
        assert_eq!((&*reply.error.unwrap().kind, reply.finished), (kind, true));
    }
}

#[test]
fn grounding_is_one_search_call_billed_per_query_or_prompt() {
    let request = json!({"tools": [{"googleSearch": {}}]});
    assert_eq!(list_defined_tools(&decode_prompt(PATH, request).items), ["web_search"]);
    for (model, searches) in [("gemini-3-pro", 2), ("gemini-2.5-pro", 1)] {
        let grounding = json!({"webSearchQueries": ["a", "", "b"]});
        let event =
            json!({"modelVersion": model, "candidates": [{"groundingMetadata": grounding}]});
        let reply = decode_reply(PATH, encode_sse(&[event.clone(), event]));
        assert_eq!(format_calls(&reply), [r#"web_search {"queries":["a","b"]}"#]);
        assert_eq!(reply.web_searches, searches);
    }
}

#[test]
fn gemini_cli_wraps_the_same_request_and_reply() {
    let (target, sample) = ("/v1internal:streamGenerateContent?alt=sse", build_sample(encode_sse));
    let request = json!({"request": sample.next_request, "model": "gemini-3-pro"});
    assert_eq!(decode_prompt(target, request), sample.decode_next_prompt());
    let events: Vec<Value> = sample.events.iter().map(|event| json!({"response": event})).collect();
    assert_eq!(decode_reply(target, encode_sse(&events)).items, sample.decode_reply().items);
}

#[test]
fn separately_priced_modalities_are_counted_separately() {
    let build_details = |modality, count| json!([{"modality": modality, "tokenCount": count}]);
    let usage = json!({
        "promptTokenCount": 100, "promptTokensDetails": build_details("AUDIO", 80),
        "cachedContentTokenCount": 30, "cacheTokensDetails": build_details("AUDIO", 30),
        "candidatesTokenCount": 1300, "candidatesTokensDetails": build_details("IMAGE", 1290),
    });
    let usage = decode_reply(PATH, json!({"usageMetadata": usage}).to_string()).usage.unwrap();
    assert_eq!([usage.cache_read, usage.input_audio, usage.output_image], [30, 50, 1290]);
}
