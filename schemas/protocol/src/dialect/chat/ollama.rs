//! Ollama's native API. Its messages resemble Chat's, and a stream is newline-delimited JSON.

use blackreel_schemas::Recording;
use blackreel_schemas::item::{Content, Item, Role};
use serde::Deserialize;
use serde_json::Value;

use super::Chat;
use super::message_assembler::{ChatMessage, MessageAssembler};
use crate::dialect::lenient_deserialize::deserialize_object;
use crate::dialect::reply::set_if_non_empty;
use crate::dialect::{Dialect, Operation, ProviderError, Reply, RequestOptions, TokenUsage};
use crate::framing::sse::StreamEvent;
use crate::item::ContentExt;
use crate::json::{LenientValue, parse};
use crate::storage::body_split::RequestMembers;

pub(in crate::dialect) struct Ollama;

#[derive(Default, Deserialize)]
#[serde(default)]
struct OllamaChunk {
    model: Value,
    #[serde(deserialize_with = "deserialize_object")]
    message: ChatMessage,
    /// The generated text. `/api/generate` sends `response` and `thinking` instead of `message`.
    response: Value,
    thinking: Value,
    done: Value,
    done_reason: Value,
    prompt_eval_count: Value,
    eval_count: Value,
    error: Value,
}

impl Dialect for Ollama {
    fn name(&self) -> &'static str {
        "ollama"
    }

    fn classify_request(&self, method: &str, path: &str) -> Option<Operation> {
        match (method, path.rsplit_once("/api/")?.1) {
            ("POST", "chat" | "generate") => Some(Operation::Generate),
            ("POST", "show") | ("GET", "tags" | "ps" | "version") => Some(Operation::Side),
            _ => None,
        }
    }

    fn get_prompt_fields(&self) -> &'static [&'static str] {
        &["tools", "system", "prompt", "messages"]
    }

    fn parse_items(&self, field: &str, value: &Value) -> Vec<Item> {
        let mut items = match field {
            "system" => Role::System.build_items(Content::from_text(value.str_or_empty())),
            "prompt" => Role::User.build_items(Content::from_text(value.str_or_empty())),
            _ => Chat.parse_items(field, value),
        };
        let images = value["images"]
            .array_or_empty()
            .iter()
            .map(|image| Content::from_media("image", image));
        items.extend(Role::User.build_items(images));
        items
    }

    fn parse_options(&self, _: &Recording, members: &RequestMembers<'_>) -> RequestOptions {
        let model = members.get("model").to_text();
        RequestOptions {
            model,
            stream: members.get("stream") != false,
            ..RequestOptions::default()
        }
    }

    fn parse_unary_reply(&self, body: &Value) -> Reply {
        assemble_reply([(OllamaChunk::deserialize(body).unwrap_or_default(), None)])
    }

    fn parse_streamed_reply(&self, events: &mut dyn Iterator<Item = StreamEvent<'_>>) -> Reply {
        assemble_reply(events.filter_map(|event| Some((parse(&event.data)?, Some(event.end)))))
    }
}

fn assemble_reply(chunks: impl IntoIterator<Item = (OllamaChunk, Option<usize>)>) -> Reply {
    let (mut reply, mut assembler) = (Reply::default(), MessageAssembler::default());
    for (chunk, end) in chunks {
        // Tool calls are never split across chunks.
        assembler.add_message(chunk.message, false);
        assembler.append_text(chunk.thinking.str_or_empty(), chunk.response.str_or_empty());
        reply.first_token_end = reply.first_token_end.or(end.filter(|_| !assembler.is_empty()));
        set_if_non_empty(&mut reply.model, &chunk.model);
        set_if_non_empty(&mut reply.stop_reason, &chunk.done_reason);
        reply.error = reply.error.or_else(|| ProviderError::new(&chunk.error));
        if chunk.done == true {
            let (input, output) =
                (chunk.prompt_eval_count.u64_or_zero(), chunk.eval_count.u64_or_zero());
            reply.usage = Some(TokenUsage { input, output, ..TokenUsage::default() });
            reply.finished = true;
        }
    }
    let truncated = reply.stop_reason == "length";
    Reply { items: Role::Assistant.build_items(assembler.into_contents()), truncated, ..reply }
}
