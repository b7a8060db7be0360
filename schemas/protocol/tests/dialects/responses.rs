use blackreel_schemas::item::{Role, ToolOutcome};
use serde_json::{Value, json};

use crate::{
    DialectSample, build_text_item, collect_results, decode_prompt, decode_reply, encode_sse,
    format_calls, hash_content,
};

const PATH: &str = "/v1/responses";

fn build_call(arguments: &str) -> Value {
    json!({"type": "function_call", "id": "fc", "call_id": "c1", "name": "stock",
           "arguments": arguments})
}

/// A gateway's stream: it has no `output_index`, and its last event has an empty `output`.
pub fn build_sample() -> DialectSample {
    let usage = json!({
        "input_tokens": 100, "output_tokens": 15,
        "input_tokens_details": {
            "cached_tokens": 60, "cache_write_tokens": 37,
            "cache_write_tokens_details": {"ttl_30m_tokens": 7, "ttl_12h_tokens": 30},
        },
    });
    let message = json!({"type": "message", "role": "assistant", "content": "調べます"});
    DialectSample {
        target: PATH,
        events: vec![
            json!({"type": "response.created", "response": {"status": "in_progress"}}),
            json!({"type": "response.output_text.delta", "delta": "調べます"}),
            json!({"type": "response.output_item.done", "item": message}),
            json!({"type": "response.output_item.added", "item": build_call("")}),
            json!({"type": "response.function_call_arguments.delta", "item_id": "fc", "delta": "{"}),
            json!({"type": "response.output_item.done", "item": build_call(r#"{"sku":7}"#)}),
            json!({"type": "response.completed", "response": {"output": [], "usage": usage}}),
        ],
        frame: encode_sse,
        next_request: json!({
            "tools": [{"type": "function", "name": "stock"}],
            "input": [
                {"role": "user", "content": "Any left?"},
                build_call(r#"{"sku":7}"#),
                {"type": "function_call_output", "call_id": "c1", "output": "none left"},
            ],
        }),
    }
}

#[test]
fn twelve_hour_cache_writes_are_included_in_cache_writes() {
    let usage = build_sample().decode_reply().usage.unwrap();
    assert_eq!(
        [usage.input, usage.cache_read, usage.cache_write, usage.cache_write_long],
        [100, 60, 37, 30]
    );
}

#[test]
fn truncated_stream_retains_partial_content() {
    let reply = decode_reply(PATH, encode_sse(&build_sample().events[..5]));
    assert_eq!(
        (&reply.items[0], format_calls(&reply)),
        (&build_text_item("調べます"), vec!["stock {".to_owned()])
    );
}

#[test]
fn hosted_tool_calls_and_output_have_assistant_role_in_reply_and_echo() {
    let output = json!([
        {"type": "shell_call", "call_id": "s", "environment": {"type": "container_reference"}},
        {"type": "shell_call_output", "id": "o", "call_id": "s",
         "output": [{"stdout": "", "outcome": {"type": "exit", "exit_code": 2}}]},
        {"type": "clock_call", "call_id": "c"},
        {"type": "clock_call_output", "call_id": "c", "output": "2027-01-01T00:00:00Z"},
        {"type": "message", "role": "assistant", "content": "It failed."},
    ]);
    let reply = decode_reply(PATH, json!({"output": output}).to_string());
    assert!(reply.iter_calls().all(|call| call.server));
    let outcomes: Vec<_> =
        collect_results(&reply.items).iter().map(|result| result.outcome).collect();
    assert_eq!(outcomes, [ToolOutcome::Failed, ToolOutcome::Unknown]);
    assert_eq!(
        hash_content(&decode_prompt(PATH, json!({"input": output})).items),
        hash_content(&reply.items)
    );

    let client_output = json!({"type": "shell_call_output", "call_id": "s", "output": []});
    assert_eq!(decode_prompt(PATH, json!({"input": [client_output]})).items[0].role, Role::User);
}

#[test]
fn image_tool_is_billed_as_separate_model() {
    let response = json!({
        "output": [], "tools": [{"type": "image_generation", "model": "painter"}],
        "tool_usage": {"image_gen": {"input_tokens": 20, "output_tokens": 900}},
    });
    let completed = json!({"type": "response.completed", "response": response});
    for body in [response.to_string().into(), encode_sse(&[completed])] {
        let extra = &decode_reply(PATH, body).extra_usage[0];
        assert_eq!((&*extra.model, extra.usage.output), ("painter", 900));
    }
}

#[test]
fn queued_response_has_no_usage_and_failed_response_has_error() {
    let queued =
        decode_reply(PATH, r#"{"status":"queued","output":[],"usage":{"input_tokens":0}}"#);
    assert!(queued.queued && !queued.finished && queued.usage.is_none());

    let response = json!({"status": "failed", "error": {"code": "server_error", "message": "No."}});
    let failed =
        decode_reply(PATH, encode_sse(&[json!({"type": "response.failed", "response": response})]));
    assert_eq!(failed.error.unwrap().kind, "server_error");
}

#[test]
fn tool_outcome_is_parsed_from_codex_wrapper_and_not_from_tool_output() {
    let script = "Script completed\nWall time 0.4 seconds\nOutput:\n";
    let command =
        |code| format!(r#"{{"chunk_id":"1f","wall_time_seconds":7e-7,"exit_code":{code},"#);
    let chunk = |end| format!("Chunk ID: 1f\nWall time: 0.1 seconds\nProcess {end}\nOutput:\n");
    for (parts, outcome) in [
        (vec![script.to_owned(), command(0)], ToolOutcome::Succeeded),
        (vec![script.to_owned(), command(0), command(1)], ToolOutcome::Failed),
        (vec![script.replace("completed", "failed")], ToolOutcome::Failed),
        (vec![chunk("exited with code 0") + &chunk("exited with code 1")], ToolOutcome::Succeeded),
        (vec![chunk("exited with code 127")], ToolOutcome::Failed),
        (vec![chunk("running with session ID 4")], ToolOutcome::Unknown),
        (vec!["Exit code: 1 means a warning.".to_owned()], ToolOutcome::Unknown),
    ] {
        let output: Vec<_> =
            parts.iter().map(|it| json!({"type": "input_text", "text": it})).collect();
        let item = json!({"type": "custom_tool_call_output", "call_id": "c", "output": output});
        let prompt = decode_prompt(PATH, json!({"input": [item]}));
        assert_eq!(collect_results(&prompt.items)[0].outcome, outcome, "{parts:?}");
    }
}
