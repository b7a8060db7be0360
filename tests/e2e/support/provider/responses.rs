//! OpenAI Responses.

use serde_json::{Value, json};

use super::chat::ChatCodec;
use super::script::MockToolCall;
use super::{
    DialectCodec, MockEntry, MockGeneration, MockTermination, extract_text, format_named_event,
    get_elements, split_text,
};

pub struct ResponsesCodec;

impl DialectCodec for ResponsesCodec {
    fn parse_entries(&self, request: &Value) -> Vec<MockEntry> {
        let system =
            request["instructions"].as_str().map(|text| MockEntry::System(text.to_owned()));
        let user_message = request["input"].as_str().map(|text| MockEntry::User(text.to_owned()));
        let items =
            get_elements(&request["input"]).iter().map(|item| match item["type"].as_str() {
                Some("reasoning") => MockEntry::Thinking(extract_text(&item["summary"])),
                Some("function_call") => MockEntry::Call {
                    name: extract_text(&item["name"]),
                    arguments: extract_text(&item["arguments"]),
                },
                Some("custom_tool_call") => MockEntry::Call {
                    name: extract_text(&item["name"]),
                    arguments: item["input"].to_string(),
                },
                Some("additional_tools") => MockEntry::System(item["tools"].to_string()),
                Some("agent_message") => MockEntry::User(item["content"].to_string()),
                Some("configuration_update") => MockEntry::System(String::new()),
                Some("function_call_output" | "custom_tool_call_output") => {
                    MockEntry::Result(extract_text(&item["output"]))
                }
                _ => MockEntry::from_message(&item["role"], extract_text(&item["content"])),
            });
        system.into_iter().chain(user_message).chain(items).collect()
    }

    fn get_id_prefixes(&self) -> (&'static str, &'static str) {
        ("resp_", "call_")
    }

    fn get_request_id_header(&self) -> &'static str {
        ChatCodec.get_request_id_header()
    }

    fn build_response_body(&self, generation: &MockGeneration) -> Value {
        let mut response = build_initial_response(generation);
        match &generation.reply.termination {
            MockTermination::Error(message) => {
                response["status"] = "failed".into();
                response["error"] = json!({"code": "server_error", "message": message});
                return response;
            }
            MockTermination::TokenLimit => {
                response["status"] = "incomplete".into();
                response["incomplete_details"] = json!({"reason": "max_output_tokens"});
            }
            _ => response["status"] = "completed".into(),
        }
        let usage = &generation.usage;
        response["output"] = build_output_items(generation).into();
        response["usage"] = json!({
            "input_tokens": usage.input, "output_tokens": usage.output,
            "total_tokens": usage.input + usage.output,
            "input_tokens_details": {"cached_tokens": 0},
            "output_tokens_details": {"reasoning_tokens": usage.reasoning},
        });
        response
    }

    fn build_content_events(&self, generation: &MockGeneration) -> Vec<String> {
        let response = json!({"response": build_initial_response(generation)});
        let mut events = vec![("created", response.clone()), ("in_progress", response)];
        for (index, item) in build_output_items(generation).iter().enumerate() {
            for (kind, mut event) in build_item_events(item) {
                event["output_index"] = index.into();
                events.push((kind, event));
            }
        }
        let numbered_events = events.into_iter().enumerate();
        numbered_events.map(|(number, (kind, fields))| format_event(kind, number, fields)).collect()
    }

    fn build_final_events(&self, generation: &MockGeneration) -> Vec<String> {
        let response = self.build_response_body(generation);
        let number = self.build_content_events(generation).len();
        vec![format_event(
            &extract_text(&response["status"]),
            number,
            json!({"response": response}),
        )]
    }

    fn build_error_body(&self, status: u16, message: &str) -> Value {
        ChatCodec.build_error_body(status, message)
    }
}

fn build_initial_response(MockGeneration { id, request, .. }: &MockGeneration) -> Value {
    json!({
        "id": id, "object": "response", "created_at": jiff::Timestamp::now().as_second(),
        "status": "in_progress", "error": null, "incomplete_details": null,
        "model": request["model"], "instructions": request["instructions"],
        "previous_response_id": request["previous_response_id"], "service_tier": "default",
        "tools": get_elements(&request["tools"]), "tool_choice": "auto", "parallel_tool_calls": true,
        "output": [], "usage": null,
    })
}

fn build_output_items(MockGeneration { id, reply, .. }: &MockGeneration) -> Vec<Value> {
    let thinking = reply.thinking.iter().map(|thinking| {
        let summary = json!([{"type": "summary_text", "text": thinking}]);
        json!({"id": id.replace("resp_", "rs_"), "type": "reasoning", "summary": summary})
    });
    let text = reply.text.iter().map(|text| {
        json!({
            "id": id.replace("resp_", "msg_"), "type": "message", "status": "completed",
            "role": "assistant",
            "content": [{"type": "output_text", "text": text, "annotations": []}],
        })
    });
    thinking.chain(text).chain(reply.calls.iter().map(build_call_item)).collect()
}

/// A dot in `name` separates the namespace. String `arguments` produce a custom tool call.
fn build_call_item(MockToolCall { id, name, arguments }: &MockToolCall) -> Value {
    let mut item = json!({"id": id.replace("call_", "fc_"), "status": "completed", "call_id": id});
    item["name"] = name.rsplit('.').next().into();
    if let Some((namespace, _)) = name.split_once('.') {
        item["namespace"] = namespace.into();
    }
    if arguments.is_string() {
        (item["type"], item["input"]) = ("custom_tool_call".into(), arguments.clone());
    } else {
        (item["type"], item["arguments"]) = ("function_call".into(), arguments.to_string().into());
    }
    item
}

/// Returns the kind and fields of each event that streams the output `item`.
fn build_item_events(item: &Value) -> Vec<(&'static str, Value)> {
    let (field, empty_value, mut events) = match item["type"].as_str() {
        Some("reasoning") => (
            "summary",
            json!([]),
            build_part_events(&item["summary"][0], "summary_index", SUMMARY_EVENTS),
        ),
        Some("message") => (
            "content",
            json!([]),
            build_part_events(&item["content"][0], "content_index", TEXT_EVENTS),
        ),
        Some("custom_tool_call") => ("input", json!(""), Vec::new()),
        _ => ("arguments", json!(""), build_argument_events(item)),
    };
    events.iter_mut().for_each(|(_, event)| event["item_id"] = item["id"].clone());
    let mut start = item.clone();
    start[field] = empty_value;
    if let Some(status) = start.get_mut("status") {
        *status = "in_progress".into();
    }
    events.insert(0, ("output_item.added", json!({"item": start})));
    events.push(("output_item.done", json!({"item": item})));
    events
}

const TEXT_EVENTS: [&str; 4] =
    ["content_part.added", "output_text.delta", "output_text.done", "content_part.done"];
const SUMMARY_EVENTS: [&str; 4] = [
    "reasoning_summary_part.added",
    "reasoning_summary_text.delta",
    "reasoning_summary_text.done",
    "reasoning_summary_part.done",
];

fn build_part_events(
    part: &Value,
    index_field: &str,
    kinds: [&'static str; 4],
) -> Vec<(&'static str, Value)> {
    let [added, delta, text_done, done] = kinds;
    let mut start = part.clone();
    start["text"] = "".into();
    let mut events = vec![(added, json!({index_field: 0, "part": start}))];
    for text in split_text(&extract_text(&part["text"])) {
        events.push((delta, json!({index_field: 0, "delta": text, "logprobs": []})));
    }
    events.push((text_done, json!({index_field: 0, "text": part["text"], "logprobs": []})));
    events.push((done, json!({index_field: 0, "part": part})));
    events
}

fn build_argument_events(call: &Value) -> Vec<(&'static str, Value)> {
    let deltas = split_text(&extract_text(&call["arguments"])).into_iter();
    let done = json!({"name": call["name"], "arguments": call["arguments"]});
    deltas
        .map(|delta| ("function_call_arguments.delta", json!({"delta": delta})))
        .chain([("function_call_arguments.done", done)])
        .collect()
}

fn format_event(kind: &str, sequence_number: usize, mut fields: Value) -> String {
    fields["type"] = format!("response.{kind}").into();
    fields["sequence_number"] = sequence_number.into();
    format_named_event(&fields)
}
