//! Assembles a Gemini response. A non-streamed response is parsed as a stream of one chunk.

use blackreel_schemas::item::{Content, Role, ToolCallItem, ToolOutcome, ToolResult};
use serde_json::{Value, json};

use super::partial_arguments;
use super::parts::{WEB_SEARCH, parse_part};
use crate::dialect::reply::set_if_non_empty;
use crate::dialect::{ProviderError, Reply, TokenUsage};
use crate::json::{LenientValue, first_non_null};

/// Finish reason names, indexed by the numeric enum value that Vertex sends to its older clients.
const FINISH_REASONS: [&str; 10] = [
    "",
    "STOP",
    "MAX_TOKENS",
    "SAFETY",
    "RECITATION",
    "OTHER",
    "BLOCKLIST",
    "PROHIBITED_CONTENT",
    "SPII",
    "MALFORMED_FUNCTION_CALL",
];

/// Finish reasons that indicate a model failure, as opposed to a normal stop or filtering.
const FAILURE_REASONS: [&str; 5] = [
    "MALFORMED_FUNCTION_CALL",
    "MALFORMED_RESPONSE",
    "MISSING_THOUGHT_SIGNATURE",
    "TOO_MANY_TOOL_CALLS",
    "UNEXPECTED_TOOL_CALL",
];

#[derive(Default)]
pub(super) struct ResponseAssembler {
    reply: Reply,
    contents: Vec<Content>,
    /// The part with a call whose arguments are still streaming.
    open_call: Option<Value>,
    queries: Vec<Value>,
    sources: Vec<Value>,
}

impl ResponseAssembler {
    pub(super) fn add_chunk(&mut self, chunk: &Value, event_end: Option<usize>) {
        // Gemini CLI's service wraps each chunk.
        let chunk = first_non_null([&chunk["response"], chunk]);
        // Candidates after the first are alternatives, which the conversation does not continue
        // from.
        let candidates = chunk["candidates"].array_or_empty();
        self.reply.has_alternatives |=
            candidates.iter().any(|entry| entry["index"].u64_or_zero() > 0);
        let first = candidates.iter().find(|entry| entry["index"].u64_or_zero() == 0);
        let candidate = first.unwrap_or(&Value::Null);
        for part in candidate["content"]["parts"].array_or_empty() {
            self.add_part(part);
            self.reply.first_token_end = self.reply.first_token_end.or(event_end);
        }
        let grounding = &candidate["groundingMetadata"];
        append_unique(&mut self.queries, &grounding["webSearchQueries"]);
        append_unique(&mut self.sources, &grounding["groundingChunks"]);

        let reply = &mut self.reply;
        set_if_non_empty(&mut reply.id, &chunk["responseId"]);
        set_if_non_empty(&mut reply.model, &chunk["modelVersion"]);
        set_if_non_empty(&mut reply.tier, &parse_tier(&chunk["usageMetadata"]));
        reply.usage = parse_usage(&chunk["usageMetadata"]).or(reply.usage);
        reply.error = reply.error.take().or_else(|| ProviderError::new(&chunk["error"]));
        self.record_finish_reason(candidate, &chunk["promptFeedback"]);
    }

    fn record_finish_reason(&mut self, candidate: &Value, feedback: &Value) {
        let block_reason = feedback["blockReason"].to_text();
        let reason = &candidate["finishReason"];
        let reason_name = reason.as_u64().and_then(|number| FINISH_REASONS.get(number as usize));
        let reason = reason_name.map_or_else(|| reason.to_text(), |&name| name.to_owned());
        let (reason, failure) = match &*reason {
            _ if !block_reason.is_empty() => {
                let default_message = json!("The prompt was blocked.");
                (
                    block_reason,
                    Some(
                        first_non_null([&feedback["blockReasonMessage"], &default_message])
                            .to_text(),
                    ),
                )
            }
            "" | "FINISH_REASON_UNSPECIFIED" => return,
            name if FAILURE_REASONS.contains(&name) => {
                (reason, Some(candidate["finishMessage"].to_text()))
            }
            _ => (reason, None),
        };
        let error = failure.map(|message| json!({"type": reason, "message": message}));
        self.reply.error = self.reply.error.take().or_else(|| ProviderError::new(&error?));
        self.reply.stop_reason = reason;
    }

    fn add_part(&mut self, part: &Value) {
        let call = &part["functionCall"];
        if !call.is_object() || !call["name"].str_or_empty().is_empty() {
            self.close_call();
        }
        if !call.is_object() {
            return self.push_part(part);
        }
        let open = self.open_call.get_or_insert_with(|| part.clone());
        for fragment in call["partialArgs"].array_or_empty() {
            partial_arguments::apply_fragment(&mut open["functionCall"]["args"], fragment);
        }
        if call["willContinue"] != true && !call["partialArgs"].is_array() {
            self.close_call();
        }
    }

    fn close_call(&mut self) {
        if let Some(call) =
            self.open_call.take().filter(|part| part["functionCall"]["name"].is_string())
        {
            self.push_part(&call);
        }
    }

    /// Appends the complete `part`, merging adjacent text and adjacent thinking.
    fn push_part(&mut self, part: &Value) {
        for content in parse_part(part) {
            match (self.contents.last_mut(), content) {
                (Some(Content::Text(text)), Content::Text(suffix)) => text.push_str(&suffix),
                (
                    Some(Content::Thinking { text, signature }),
                    Content::Thinking { text: suffix, signature: new_signature },
                ) if signature.is_empty() => {
                    text.push_str(&suffix);
                    *signature = new_signature;
                }
                (_, content) => self.contents.push(content),
            }
        }
    }

    pub(super) fn into_reply(mut self) -> Reply {
        self.close_call();
        let is_search = |entry: &Content| match entry {
            Content::Call(call) => call.server && call.name == WEB_SEARCH,
            _ => false,
        };
        if !self.queries.is_empty() && !self.contents.iter().any(is_search) {
            self.contents.splice(..0, build_search_contents(&self.queries, &self.sources));
        }
        let reply = self.reply;
        // Before Gemini 3, a grounded prompt is charged once, regardless of the number of searches.
        let per_prompt =
            ["gemini-1", "gemini-2"].iter().any(|model_prefix| reply.model.contains(model_prefix));
        let searches = self.queries.len() as u64;
        Reply {
            items: Role::Assistant.build_items(self.contents),
            finished: !reply.stop_reason.is_empty(),
            truncated: reply.stop_reason == "MAX_TOKENS",
            web_searches: if per_prompt { searches.min(1) } else { searches },
            ..reply
        }
    }
}

/// Appends the entries of `incoming` that are not in `existing`. Chunks may repeat earlier grounding.
fn append_unique(existing: &mut Vec<Value>, incoming: &Value) {
    let new =
        incoming.array_or_empty().iter().filter(|&entry| entry != "" && !existing.contains(entry));
    existing.extend(new.cloned().collect::<Vec<_>>());
}

/// Converts grounding `queries` and `sources` to a call and a result, as in other dialects.
fn build_search_contents(queries: &[Value], sources: &[Value]) -> [Content; 2] {
    let name = WEB_SEARCH.to_owned();
    let arguments = json!({"queries": queries}).to_string();
    let content = sources.iter().map(|source| Content::Text(source.to_string())).collect();
    [
        Content::Call(ToolCallItem {
            id: String::new(),
            name: name.clone(),
            arguments,
            server: true,
        }),
        Content::Result(ToolResult {
            call_id: String::new(),
            name,
            content,
            outcome: ToolOutcome::Succeeded,
        }),
    ]
}

fn parse_tier(counts: &Value) -> Value {
    match counts["trafficType"].str_or_empty().strip_prefix("ON_DEMAND_") {
        Some(tier) => tier.to_ascii_lowercase().into(),
        None => counts["serviceTier"].clone(),
    }
}

/// Parses the token `counts`. Returns `None` for Vertex's early chunks, whose usage has no counts.
fn parse_usage(counts: &Value) -> Option<TokenUsage> {
    // A modality is identified by name or by number.
    let tokens = |details: &str, (name, number): (&str, u8)| -> u64 {
        let has_modality = |part: &&Value| part["modality"] == name || part["modality"] == number;
        counts[details]
            .array_or_empty()
            .iter()
            .filter(has_modality)
            .map(|part| part["tokenCount"].u64_or_zero())
            .sum()
    };
    let audio = |details| tokens(details, ("AUDIO", 4));
    let usage = TokenUsage {
        input: counts.get("promptTokenCount")?.u64_or_zero()
            + counts["toolUsePromptTokenCount"].u64_or_zero(),
        cache_read: counts["cachedContentTokenCount"].u64_or_zero(),
        input_audio: audio("promptTokensDetails").saturating_sub(audio("cacheTokensDetails")),
        output: counts["candidatesTokenCount"].u64_or_zero()
            + counts["thoughtsTokenCount"].u64_or_zero(),
        reasoning: counts["thoughtsTokenCount"].as_u64(),
        output_audio: audio("candidatesTokensDetails"),
        output_image: tokens("candidatesTokensDetails", ("IMAGE", 2)),
        ..TokenUsage::default()
    };
    Some(usage.clamp_to_totals())
}
