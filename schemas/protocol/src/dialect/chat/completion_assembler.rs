//! Assembles a chat completion. A non-streamed completion is parsed as a stream of one chunk.

use blackreel_schemas::item::Role;
use serde::Deserialize;
use serde_json::Value;

use super::message_assembler::{ChatMessage, MessageAssembler};
use crate::dialect::deltas::{DeltaEvent, DeltaFragment};
use crate::dialect::lenient_deserialize::{BoxedValue, LenientObject, deserialize_list};
use crate::dialect::reply::set_if_non_empty;
use crate::dialect::{ProviderError, Reply, TokenUsage, openai, vercel};
use crate::framing::sse::StreamEvent;
use crate::json::{LenientValue, first_non_null};

/// The `finish_reason` values that indicate a token limit.
const TOKEN_LIMIT_REASONS: [&str; 4] =
    ["length", "model_length", "max_tokens", "max_output_tokens"];

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct CompletionChunk {
    id: BoxedValue,
    model: BoxedValue,
    service_tier: BoxedValue,
    /// The provider that OpenRouter routed the request to.
    provider: BoxedValue,
    #[serde(deserialize_with = "deserialize_list")]
    choices: Vec<CompletionChoice>,
    usage: BoxedValue,
    error: BoxedValue,
    x_groq: BoxedValue,
    /// The cost, which Venice reports outside `usage`.
    cost: BoxedValue,
    /// The token counts that llama.cpp sends at the end of a stream, even if usage was not
    /// requested.
    timings: BoxedValue,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct CompletionChoice {
    index: BoxedValue,
    delta: Option<LenientObject<ChatMessage>>,
    message: Option<LenientObject<ChatMessage>>,
    /// The generated text, which legacy Completions sends instead of `message`.
    text: BoxedValue,
    finish_reason: BoxedValue,
    /// The provider's original finish reason. OpenRouter sets `finish_reason` to `tool_calls` even
    /// if the token limit truncated a call.
    native_finish_reason: BoxedValue,
    error: BoxedValue,
}

impl DeltaEvent for CompletionChunk {
    fn get_fragment(&mut self) -> Option<DeltaFragment<'_>> {
        match &mut *self.choices {
            [CompletionChoice { delta: Some(LenientObject(delta)), .. }] => delta.get_fragment(),
            _ => None,
        }
    }
}

#[derive(Default)]
pub(super) struct CompletionAssembler {
    reply: Reply,
    message: MessageAssembler,
}

impl CompletionAssembler {
    pub(super) fn add_event(&mut self, event: &StreamEvent<'_>, chunk: Option<CompletionChunk>) {
        if event.data.trim_ascii() == b"[DONE]" {
            self.reply.finished = true;
        } else if event.name == b"error" {
            self.reply.error = Some(ProviderError::from_body(&event.data));
        } else if let Some(chunk) = chunk {
            self.add_chunk(chunk, Some(event.end));
        }
    }

    pub(super) fn add_chunk(&mut self, chunk: CompletionChunk, event_end: Option<usize>) {
        let reply = &mut self.reply;
        // Azure's first chunk has an empty `id` and `model`, which must not overwrite other values.
        set_if_non_empty(&mut reply.id, &chunk.id);
        set_if_non_empty(&mut reply.model, &chunk.model);
        set_if_non_empty(&mut reply.tier, &chunk.service_tier);
        set_if_non_empty(&mut reply.provider, &chunk.provider);
        let counts = first_non_null([&chunk.usage, &chunk.x_groq["usage"]]);
        if counts.is_null() {
            reply.usage = parse_timings_usage(&chunk.timings).or(reply.usage);
        } else {
            reply.usage = openai::parse_usage(counts).or(reply.usage);
            reply.reported_cost = openai::parse_reported_cost(counts).or(reply.reported_cost);
            let tools =
                first_non_null([&counts["server_tool_use_details"], &counts["server_tool_use"]]);
            reply.web_searches = tools["web_search_requests"].u64_or_zero().max(reply.web_searches);
        }
        reply.reported_cost = chunk.cost["usd"].as_f64().or(reply.reported_cost);

        // Choices after the first are alternatives, which the conversation does not continue from.
        reply.has_alternatives |= chunk.choices.iter().any(|choice| choice.index.u64_or_zero() > 0);
        let mut choices = chunk.choices.into_iter();
        let choice = choices.find(|choice| choice.index.u64_or_zero() == 0).unwrap_or_default();
        let error = first_non_null([&chunk.error, &chunk.x_groq["error"], &choice.error]);
        reply.error = reply.error.take().or_else(|| ProviderError::new(error));
        set_if_non_empty(&mut reply.stop_reason, &choice.finish_reason);
        reply.truncated |=
            [&choice.finish_reason, &choice.native_finish_reason].iter().any(|reason| {
                TOKEN_LIMIT_REASONS
                    .iter()
                    .any(|limit| reason.str_or_empty().eq_ignore_ascii_case(limit))
            });
        // Perplexity streams both the delta and the accumulated message.
        let message =
            if event_end.is_some() { choice.delta.or(choice.message) } else { choice.message };
        match message {
            Some(LenientObject(message)) => {
                vercel::apply_gateway_metadata(reply, &message.provider_metadata);
                self.message.add_message(message, event_end.is_some());
            }
            None => self.message.append_text("", choice.text.str_or_empty()),
        }
        if reply.first_token_end.is_none() && !self.message.is_empty() {
            reply.first_token_end = event_end;
        }
    }

    pub(super) fn into_reply(self) -> Reply {
        let mut reply = self.reply;
        if reply.stop_reason == "error" {
            let message = "The provider ended the reply with an error.".to_owned();
            reply.error.get_or_insert(ProviderError { kind: "error".to_owned(), message });
        }
        Reply { items: Role::Assistant.build_items(self.message.into_contents()), ..reply }
    }
}

fn parse_timings_usage(timings: &Value) -> Option<TokenUsage> {
    let cache_read = timings["cache_n"].u64_or_zero();
    timings["prompt_n"].is_number().then(|| TokenUsage {
        input: timings["prompt_n"].u64_or_zero() + cache_read,
        cache_read,
        output: timings["predicted_n"].u64_or_zero(),
        ..TokenUsage::default()
    })
}
