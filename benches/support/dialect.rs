//! A tool loop's requests and replies, in each dialect.

use serde_json::{Value, json};

use super::text::get_excerpt;

const TOOL_COUNT: u64 = 10;
/// The number of text events per reply. With its start and end events, a reply has about 100
/// events.
const TEXT_EVENT_COUNT: usize = 94;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BenchDialect {
    Chat,
    Anthropic,
    Responses,
    Gemini,
}

/// The model's reply at one step. The agent computes it from the seed instead of parsing the
/// response.
pub struct SeededReply {
    words: Vec<&'static str>,
    call_id: String,
    tool: String,
    arguments: Value,
}

impl SeededReply {
    pub fn new(seed: u64) -> Self {
        let words = get_excerpt(seed, 4000).split_inclusive(' ').filter(|word| word.len() > 1);
        Self {
            words: words.take(TEXT_EVENT_COUNT).collect(),
            call_id: format!("call_{seed:024x}"),
            tool: format!("tool_{}", seed % TOOL_COUNT),
            arguments: json!({"path": format!("src/{:x}.py", seed >> 32)}),
        }
    }
}

impl BenchDialect {
    pub const ALL: [Self; 4] = [Self::Chat, Self::Anthropic, Self::Responses, Self::Gemini];

    pub fn get_path(self) -> &'static str {
        match self {
            Self::Chat => "/v1/chat/completions",
            Self::Anthropic => "/v1/messages",
            Self::Responses => "/v1/responses",
            Self::Gemini => "/v1beta/models/gemini-2.5-flash:streamGenerateContent?alt=sse",
        }
    }

    pub fn get_model_name(self) -> &'static str {
        match self {
            Self::Chat | Self::Responses => "gpt-4.1",
            Self::Anthropic => "claude-sonnet-4-5",
            Self::Gemini => "gemini-2.5-flash",
        }
    }

    /// Builds a request with 12 KB of system prompt and tools, without the `]}` that closes its
    /// history.
    pub fn build_request_prefix(self, model: &str, prompt: &str) -> String {
        let system = get_excerpt(1 << 20, 5000);
        let schema = json!({"type": "object", "properties": {"path": {"type": "string"}}});
        let tools = (0..TOOL_COUNT).map(|number| {
            let (name, description) = (format!("tool_{number}"), get_excerpt(number << 22, 540));
            let function = json!({"name": name, "description": description, "parameters": schema});
            match self {
                Self::Chat => json!({"type": "function", "function": function}),
                Self::Anthropic => json!({"name": name, "description": description, "input_schema": schema}),
                Self::Responses => json!({"type": "function", "name": name, "description": description, "parameters": schema}),
                Self::Gemini => function,
            }
        });
        let (tools, user_message) =
            (tools.collect::<Value>(), json!({"role": "user", "content": prompt}));
        let request = match self {
            Self::Chat => json!({
                "model": model, "stream": true, "stream_options": {"include_usage": true},
                "tools": tools, "messages": [{"role": "system", "content": system}, user_message],
            }),
            Self::Anthropic => json!({
                "model": model, "max_tokens": 1024, "stream": true,
                "system": system, "tools": tools, "messages": [user_message],
            }),
            Self::Responses => json!({
                "model": model, "stream": true, "instructions": system, "tools": tools, "input": [user_message],
            }),
            Self::Gemini => json!({
                "systemInstruction": {"parts": [{"text": system}]},
                "tools": [{"functionDeclarations": tools}],
                "contents": [{"role": "user", "parts": [{"text": prompt}]}],
            }),
        };
        let mut request = request.to_string();
        request.truncate(request.len() - "]}".len());
        request
    }

    /// Builds the history items for `step` and its tool `result`.
    pub fn build_history_items(self, step: &SeededReply, result: &str) -> Vec<Value> {
        let SeededReply { call_id: id, tool, arguments, .. } = step;
        let text = step.words.concat();
        match self {
            Self::Chat => vec![
                json!({"role": "assistant", "content": text, "tool_calls": [step.build_chat_call()]}),
                json!({"role": "tool", "tool_call_id": id, "content": result}),
            ],
            Self::Anthropic => vec![
                json!({"role": "assistant", "content": [
                    {"type": "text", "text": text},
                    {"type": "tool_use", "id": id, "name": tool, "input": arguments},
                ]}),
                json!({"role": "user", "content": [{"type": "tool_result", "tool_use_id": id, "content": result}]}),
            ],
            Self::Responses => {
                let output =
                    json!({"type": "function_call_output", "call_id": id, "output": result});
                step.build_output_items().into_iter().chain([output]).collect()
            }
            Self::Gemini => vec![
                json!({"role": "model", "parts": [{"text": text}, step.build_gemini_call()]}),
                json!({"role": "user", "parts": [{"functionResponse": {"id": id, "name": tool, "response": {"output": result}}}]}),
            ],
        }
    }

    /// Builds the events of a streamed reply to a prompt of `input_tokens` tokens, most of them
    /// cached.
    pub fn build_events(self, step: &SeededReply, input_tokens: usize) -> Vec<String> {
        let (id, model, output) =
            (&step.call_id[5..], self.get_model_name(), step.words.len() + 20);
        let cached_tokens = input_tokens.saturating_sub(1000);
        let format_event = |data: Value| format!("data: {data}\n\n");
        let format_named_event = |data: Value| {
            format!("event: {}\ndata: {data}\n\n", data["type"].as_str().unwrap_or_default())
        };
        // Filling in a template is far cheaper than building each event.
        let expand_template = |template: String| {
            step.words
                .iter()
                .map(move |&word| template.replace(r#""WORD""#, &Value::from(word).to_string()))
        };
        let mut events = Vec::new();
        match self {
            Self::Chat => {
                let chunk = |choices: Value, usage: Value| {
                    format_event(
                        json!({"id": format!("chatcmpl-{id}"), "object": "chat.completion.chunk", "created": 1, "model": model, "choices": choices, "usage": usage}),
                    )
                };
                let delta = |delta: Value, stop: Option<&str>| {
                    chunk(json!([{"index": 0, "delta": delta, "finish_reason": stop}]), Value::Null)
                };
                events.push(delta(json!({"role": "assistant", "content": ""}), None));
                events.extend(expand_template(delta(json!({"content": "WORD"}), None)));
                events.extend([
                    delta(json!({"tool_calls": [step.build_chat_call()]}), None),
                    delta(json!({}), Some("tool_calls")),
                    chunk(json!([]), json!({"prompt_tokens": input_tokens, "completion_tokens": output, "total_tokens": input_tokens + output, "prompt_tokens_details": {"cached_tokens": cached_tokens}})),
                    "data: [DONE]\n\n".to_owned(),
                ]);
            }
            Self::Anthropic => {
                let start = |index: u8, block: Value| {
                    format_named_event(
                        json!({"type": "content_block_start", "index": index, "content_block": block}),
                    )
                };
                let delta = |index: u8, delta: Value| {
                    format_named_event(
                        json!({"type": "content_block_delta", "index": index, "delta": delta}),
                    )
                };
                let stop = |index: u8| {
                    format_named_event(json!({"type": "content_block_stop", "index": index}))
                };
                let usage = json!({"input_tokens": 0, "cache_read_input_tokens": cached_tokens, "cache_creation_input_tokens": input_tokens - cached_tokens});
                events.extend([
                    format_named_event(json!({"type": "message_start", "message": {"id": format!("msg_{id}"), "role": "assistant", "model": model, "content": [], "usage": usage}})),
                    start(0, json!({"type": "text", "text": ""})),
                ]);
                events.extend(expand_template(delta(
                    0,
                    json!({"type": "text_delta", "text": "WORD"}),
                )));
                events.extend([
                    stop(0),
                    start(1, json!({"type": "tool_use", "id": step.call_id, "name": step.tool, "input": {}})),
                    delta(1, json!({"type": "input_json_delta", "partial_json": step.arguments.to_string()})),
                    stop(1),
                    format_named_event(json!({"type": "message_delta", "delta": {"stop_reason": "tool_use"}, "usage": {"output_tokens": output}})),
                    format_named_event(json!({"type": "message_stop"})),
                ]);
            }
            Self::Responses => {
                let item = |change: &str, index: u8, item: &Value| {
                    format_named_event(
                        json!({"type": format!("response.output_item.{change}"), "output_index": index, "item": item}),
                    )
                };
                let response = |status: &str, output: Value, usage: Value| json!({"id": format!("resp_{id}"), "object": "response", "model": model, "status": status, "output": output, "usage": usage});
                let [message, call] = step.build_output_items();
                let usage = json!({"input_tokens": input_tokens, "output_tokens": output, "input_tokens_details": {"cached_tokens": cached_tokens}});
                events.extend([
                    format_named_event(json!({"type": "response.created", "response": response("in_progress", json!([]), Value::Null)})),
                    item("added", 0, &json!({"type": "message", "id": message["id"], "role": "assistant", "content": []})),
                ]);
                events.extend(expand_template(format_named_event(json!({"type": "response.output_text.delta", "item_id": message["id"], "output_index": 0, "content_index": 0, "delta": "WORD"}))));
                events.extend([
                    item("done", 0, &message),
                    item("added", 1, &call),
                    item("done", 1, &call),
                    format_named_event(json!({"type": "response.completed", "response": response("completed", json!([message, call]), usage)})),
                ]);
            }
            Self::Gemini => {
                let chunk = |part: Value, stop: Option<&str>, usage: Value| {
                    format_event(
                        json!({"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": stop}], "usageMetadata": usage, "modelVersion": model, "responseId": id}),
                    )
                };
                events.extend(expand_template(chunk(
                    json!({"text": "WORD"}),
                    None,
                    json!({"promptTokenCount": input_tokens}),
                )));
                let usage = json!({"promptTokenCount": input_tokens, "cachedContentTokenCount": cached_tokens, "candidatesTokenCount": output});
                events.push(chunk(step.build_gemini_call(), Some("STOP"), usage));
            }
        }
        events
    }
}

impl SeededReply {
    fn build_chat_call(&self) -> Value {
        let function = json!({"name": self.tool, "arguments": self.arguments.to_string()});
        json!({"index": 0, "id": self.call_id, "type": "function", "function": function})
    }

    fn build_gemini_call(&self) -> Value {
        json!({"functionCall": {"id": self.call_id, "name": self.tool, "args": self.arguments}})
    }

    fn build_output_items(&self) -> [Value; 2] {
        let (id, text) =
            (&self.call_id, json!({"type": "output_text", "text": self.words.concat()}));
        [
            json!({"type": "message", "id": format!("msg_{id}"), "role": "assistant", "content": [text]}),
            json!({"type": "function_call", "id": format!("fc_{id}"), "call_id": id, "name": self.tool, "arguments": self.arguments.to_string()}),
        ]
    }
}
