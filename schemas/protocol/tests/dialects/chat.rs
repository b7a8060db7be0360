use blackreel_schemas::item::{Content, Role};
use serde_json::{Value, json};

use crate::{
    DialectSample, build_text_item, collect_results, decode_prompt, decode_reply, encode_sse,
    format_calls, hash_content,
};

const PATH: &str = "/v1/chat/completions";

fn build_delta(delta: Value) -> Value {
    json!({"choices": [{"index": 0, "delta": delta}]})
}

fn build_call_fragment(index: Value, id: &str, name: &str, arguments: &str) -> Value {
    let function = json!({"name": name, "arguments": arguments});
    build_delta(json!({"tool_calls": [{"index": index, "id": id, "function": function}]}))
}

pub fn build_sample() -> DialectSample {
    let call = json!({"id": "c1", "function": {"name": "stock", "arguments": "{\"sku\": 7}"}});
    DialectSample {
        target: PATH,
        events: vec![
            build_delta(json!({"content": "調べます"})),
            build_call_fragment(json!(0), "c1", "stock", "{\"sku\""),
            build_call_fragment(json!(0), "", "", ":7}"),
            json!({"choices": [{"finish_reason": "tool_calls"}]}),
            json!({"choices": [], "usage": {"prompt_tokens": 100, "completion_tokens": 15}}),
            json!("[DONE]"),
        ],
        frame: encode_sse,
        next_request: json!({
            "tools": [{"type": "function", "function": {"name": "stock"}}],
            "messages": [
                {"role": "user", "content": "Any left?"},
                {"role": "assistant", "tool_calls": [call]},
                {"role": "tool", "tool_call_id": "c1", "content": "none left"},
            ],
        }),
    }
}

#[test]
fn parallel_calls_remain_separate_with_missing_repeated_or_offset_index() {
    for [first, second] in [[json!(null), json!(null)], [json!(0), json!(0)], [json!(1), json!(9)]]
    {
        for [a, b] in [["a", "b"], ["", ""]] {
            let events = [
                build_call_fragment(first.clone(), a, "f", "{\"n\":"),
                build_call_fragment(first.clone(), "", "", "1}"),
                build_call_fragment(second.clone(), b, "f", "{\"n\":"),
                build_call_fragment(second.clone(), "", "", "2}"),
            ];
            assert_eq!(
                format_calls(&decode_reply(PATH, encode_sse(&events))),
                [r#"f {"n":1}"#, r#"f {"n":2}"#]
            );
        }
    }
}

#[test]
fn interleaved_fragments_are_grouped_by_index_then_id() {
    for ([first, second], [a, b]) in [
        ([json!(0), json!(1)], ["", ""]),
        ([json!(null), json!(null)], ["a", "b"]),
        ([json!(0), json!(0)], ["a", "b"]),
    ] {
        let events = [
            build_call_fragment(first.clone(), "a", "f", "["),
            build_call_fragment(second.clone(), "b", "g", "["),
            build_call_fragment(first, a, "", "1]"),
            build_call_fragment(second, b, "", "2]"),
        ];
        assert_eq!(format_calls(&decode_reply(PATH, encode_sse(&events))), ["f [1]", "g [2]"]);
    }
}

#[test]
fn cumulative_usage_is_not_summed_and_stop_finishes_stream_without_done() {
    let build_usage_chunk = |output, stop: Value| {
        json!({"choices": [{"finish_reason": stop}],
               "usage": {"prompt_tokens": 9, "completion_tokens": output}})
    };
    let reply = decode_reply(
        PATH,
        encode_sse(&[build_usage_chunk(1, json!(null)), build_usage_chunk(5, json!("stop"))]),
    );
    assert_eq!(reply.usage.map(|usage| (usage.input, usage.output)), Some((9, 5)));
    assert!(reply.finished);
}

#[test]
fn cached_input_counts_once_whether_or_not_the_prompt_count_includes_it() {
    for prompt_tokens in [100, 20] {
        let usage = json!({
            "prompt_tokens": prompt_tokens, "completion_tokens": 5, "total_tokens": 105,
            "prompt_tokens_details": {"cached_tokens": 50, "cache_write_tokens": 30},
        });
        let usage = decode_reply(PATH, json!({"usage": usage}).to_string()).usage.unwrap();
        assert_eq!(
            [usage.input, usage.cache_read, usage.cache_write, usage.output],
            [100, 50, 30, 5]
        );
    }
}

#[test]
fn gateway_provider_and_cost_are_decoded() {
    let usage = json!({
        "cost": 0.25, "is_byok": true, "cost_details": {"upstream_inference_cost": 5.0},
    });
    let openrouter = decode_reply(PATH, json!({"provider": "Groq", "usage": usage}).to_string());
    assert_eq!((&*openrouter.provider, openrouter.reported_cost), ("Groq", Some(5.25)));

    let report = json!({"gateway": {"cost": "0.5", "routing": {"finalProvider": "bedrock"}}});
    let vercel =
        decode_reply(PATH, encode_sse(&[build_delta(json!({"provider_metadata": report}))]));
    assert_eq!((&*vercel.provider, vercel.reported_cost), ("bedrock", Some(0.5)));
}

#[test]
fn groq_tool_start_and_completion_decode_as_one_server_call() {
    let tool = |output: Value| {
        let tool = json!({"index": 0, "type": "search", "arguments": "{}", "output": output});
        build_delta(json!({"executed_tools": [tool]}))
    };
    let reply = decode_reply(PATH, encode_sse(&[tool(json!(null)), tool(json!("Sunny"))]));
    assert_eq!(format_calls(&reply), ["web_search {}"]);
    assert!(reply.iter_calls().all(|call| call.server));
    assert_eq!(collect_results(&reply.items)[0].join_text(), "Sunny");
}

#[test]
fn reasoning_in_think_tags_is_excluded_from_echo() {
    let reply = decode_reply(
        PATH,
        encode_sse(&[build_delta(json!({"reasoning": "Hm.", "content": "Four."}))]),
    );
    let echo = json!({"role": "assistant", "content": "<think>\nHm.\n</think>\n\nFour."});
    assert_eq!(
        hash_content(&decode_prompt(PATH, json!({"messages": [echo]})).items),
        hash_content(&reply.items)
    );
}

#[test]
fn legacy_functions_and_completions_are_decoded() {
    let result = json!({"role": "function", "name": "stock", "content": "3"});
    assert_eq!(
        collect_results(&decode_prompt(PATH, json!({"messages": [result]})).items)[0].name,
        "stock"
    );

    let prompt_items = decode_prompt("/v1/completions", json!({"prompt": "One,"})).items;
    assert_eq!(prompt_items, [Content::Text("One,".into()).into_item(Role::User)]);
    let chunk = |text| json!({"choices": [{"text": text}]});
    let reply =
        decode_reply("/v1/completions", encode_sse(&[chunk(" tw"), chunk("o"), json!("[DONE]")]));
    assert_eq!((reply.items, reply.finished), (vec![build_text_item(" two")], true));
}

#[test]
fn llama_cpp_timings_provide_exact_usage() {
    let timings = json!({"cache_n": 48, "prompt_n": 14, "predicted_n": 10});
    let usage = decode_reply(PATH, encode_sse(&[json!({"timings": timings})])).usage.unwrap();
    assert_eq!((usage.input, usage.cache_read, usage.output), (62, 48, 10));
}
