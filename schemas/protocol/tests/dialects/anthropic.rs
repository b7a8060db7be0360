use blackreel_protocol::anchor::compute_anchor;
use blackreel_protocol::dialect::TokenUsage;
use blackreel_schemas::item::Role;
use serde_json::{Value, json};

use crate::{
    DialectSample, build_text_item, decode_prompt, decode_reply, encode_sse, format_calls,
    list_defined_tools,
};

const PATH: &str = "/v1/messages";

fn build_block_start(index: u8, block: Value) -> Value {
    json!({"type": "content_block_start", "index": index, "content_block": block})
}

fn build_block_delta(index: u8, delta: Value) -> Value {
    json!({"type": "content_block_delta", "index": index, "delta": delta})
}

pub fn build_sample() -> DialectSample {
    let usage = json!({
        "input_tokens": 3, "cache_read_input_tokens": 60, "cache_creation_input_tokens": 37,
        "cache_creation": {"ephemeral_1h_input_tokens": 30}, "output_tokens": 1,
        "inference_geo": "us", "speed": "fast",
    });
    let call = |input| json!({"type": "tool_use", "id": "t1", "name": "stock", "input": input});
    DialectSample {
        target: PATH,
        events: vec![
            json!({"type": "message_start", "message": {"model": "first", "usage": usage}}),
            build_block_start(0, json!({"type": "text", "text": ""})),
            build_block_delta(0, json!({"text": "調べます"})),
            build_block_start(1, call(json!({}))),
            build_block_delta(1, json!({"partial_json": "{\"sku\""})),
            build_block_delta(1, json!({"partial_json": ":7}"})),
            json!({"type": "message_delta", "delta": {"stop_reason": "tool_use"},
                   "usage": {"output_tokens": 15, "input_tokens": null}}),
            json!({"type": "message_stop"}),
        ],
        frame: encode_sse,
        next_request: json!({
            "tools": [{"name": "stock", "input_schema": {}}],
            "messages": [
                {"role": "user", "content": "Any left?"},
                {"role": "assistant", "content": [call(json!({"sku": 7}))]},
                {"role": "user", "content": [
                    {"type": "tool_result", "tool_use_id": "t1", "content": "none left"},
                ]},
            ],
        }),
    }
}

#[test]
fn cached_tokens_count_once_and_later_counts_replace_earlier_ones() {
    let reply = build_sample().decode_reply();
    let parts = TokenUsage {
        cache_read: 60,
        cache_write: 37,
        cache_write_long: 30,
        ..TokenUsage::default()
    };
    assert_eq!(reply.usage, Some(TokenUsage { input: 100, output: 15, ..parts }));
    assert_eq!((&*reply.tier, &*reply.region), ("fast", "us"));
}

#[test]
fn fallback_discards_incomplete_block_and_bills_each_chargeable_model() {
    fn build_fallback(to: &str, category: &str) -> Value {
        json!({"type": "fallback", "to": {"model": to}, "trigger": {"category": category}})
    }
    fn build_iteration(kind: &str, model: &str, output: u8) -> Value {
        json!({"type": kind, "model": model, "input_tokens": 50, "output_tokens": output})
    }
    let iterations = [
        build_iteration("message", "first", 4),
        build_iteration("message", "second", 0),
        build_iteration("message", "third", 0),
        build_iteration("message", "last", 2),
        build_iteration("fallback_message", "last", 7),
    ];
    let reply = decode_reply(
        PATH,
        encode_sse(&[
            json!({"type": "message_start", "message": {"model": "first"}}),
            build_block_start(0, json!({"type": "tool_use", "id": "t", "name": "withdrawn"})),
            json!({"type": "content_block_stop", "index": 0, "incomplete": true}),
            build_block_start(0, build_fallback("second", "cyber")),
            build_block_start(1, build_fallback("third", "cyber")),
            build_block_start(2, build_fallback("last", "bio")),
            json!({"type": "message_delta",
               "usage": {"input_tokens": 100, "output_tokens": 9, "iterations": iterations}}),
        ]),
    );
    assert_eq!((&*reply.model, reply.usage.unwrap().output), ("last", 9));
    assert_eq!(reply.iter_calls().count(), 0);
    let extra: Vec<_> = reply.extra_usage.iter().map(|it| (&*it.model, it.usage.output)).collect();
    assert_eq!(extra, [("first", 4), ("third", 0)]);
}

#[test]
fn a_refusal_before_any_output_is_free_in_most_categories() {
    for (category, output, cost) in [("cyber", 0, Some(0.0)), ("cyber", 3, None), ("bio", 0, None)]
    {
        let message = json!({
            "content": [], "stop_details": {"type": "refusal", "category": category},
            "usage": {"input_tokens": 900, "output_tokens": output},
        });
        assert_eq!(decode_reply(PATH, message.to_string()).reported_cost, cost);
    }
}

#[test]
fn compaction_is_billed_and_anchors_resuming_request() {
    let compaction = json!({"content": "So far…", "encrypted_content": "Ek9aB3xQ7LmN2pR8sT4v"});
    let iterations = json!([{"type": "compaction", "input_tokens": 800, "output_tokens": 40}]);
    let reply = decode_reply(
        PATH,
        encode_sse(&[
            build_block_start(0, json!({"type": "compaction", "content": null})),
            build_block_delta(0, compaction.clone()),
            json!({"type": "message_delta", "usage": {"iterations": iterations}}),
        ]),
    );
    assert_eq!(reply.extra_usage[0].usage.input, 800);

    let mut echo = compaction;
    echo["type"] = "compaction".into();
    let next = decode_prompt(PATH, json!({"messages": [{"role": "assistant", "content": [echo]}]}));
    assert_eq!(
        compute_anchor(&next.items[0].content).unwrap(),
        compute_anchor(&reply.items[0].content).unwrap()
    );
}

#[test]
fn call_names_match_tool_definition_names() {
    let inline = json!({"type": "tool_addition", "tool": {"definition": {"name": "late"}}});
    let request = json!({
        "tools": [{"type": "computer_toolset_20260801"}],
        "messages": [{"role": "system", "content": [inline]}],
    });
    assert_eq!(list_defined_tools(&decode_prompt(PATH, request).items), ["computer", "late"]);

    let message = json!({"content": [
        {"type": "tool_use", "toolset_name": "computer", "name": "key", "input": {"text": "a"}},
        {"type": "mcp_tool_listing", "mcp_server_name": "wiki", "tools": [{"name": "find"}]},
        {"type": "mcp_tool_use", "server_name": "wiki", "name": "find", "input": {}},
    ]});
    let reply = decode_reply(PATH, message.to_string());
    assert_eq!(list_defined_tools(&reply.items), ["mcp__wiki__find"]);
    assert_eq!(format_calls(&reply), [r#"computer {"key":{"text":"a"}}"#, "mcp__wiki__find {}"]);
}

#[test]
fn parent_is_read_from_thread_and_model_from_vertex_path() {
    let target = "/v1/projects/p/locations/l/publishers/anthropic/models/claude-x%401:rawPredict";
    let request = json!({"thread": {"type": "continue", "previous_message_id": "msg_1"}});
    let options = decode_prompt(target, request).options;
    assert_eq!((&*options.model, &*options.previous_response), ("claude-x@1", "msg_1"));
    assert_eq!(
        decode_reply(target, r#"{"content":[{"type":"text","text":"Hi"}]}"#).items,
        [build_text_item("Hi")]
    );
}

#[test]
fn reminder_only_block_has_system_role() {
    let reminder = "<system-reminder>It is late.</system-reminder>\n";
    let texts = [reminder.to_owned(), format!("{reminder}Go on.")];
    let content = texts.map(|text| json!({"type": "text", "text": text}));
    let items =
        decode_prompt(PATH, json!({"messages": [{"role": "user", "content": content}]})).items;
    assert_eq!([items[0].role, items[1].role], [Role::System, Role::User]);
}
