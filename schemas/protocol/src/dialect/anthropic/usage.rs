//! Parses a message's metadata and determines which of its model calls are charged.

use serde_json::Value;

use crate::dialect::{ExtraUsage, ProviderError, Reply, TokenUsage, openai};
use crate::json::LenientValue;

/// A refusal before any output is charged only in these categories.
const CHARGED_REFUSALS: [&str; 3] = ["bio", "frontier_llm", "reasoning_extraction"];

/// Parses all of `message` except its items.
pub(super) fn parse_metadata(message: &Value) -> Reply {
    let counts = &message["usage"];
    let stop_reason = message["stop_reason"].str_or_empty();
    let tier = if counts["speed"] == "fast" { &counts["speed"] } else { &counts["service_tier"] };
    let auxiliary_usage =
        counts["iterations"].array_or_empty().iter().filter_map(parse_auxiliary_usage);
    let mut reply = Reply {
        id: message["id"].to_text(),
        model: message["model"].to_text(),
        provider: message["provider"].str_or_empty().to_owned(),
        stop_reason: stop_reason.to_owned(),
        truncated: matches!(stop_reason, "max_tokens" | "model_context_window_exceeded"),
        error: ProviderError::new(&message["error"]),
        usage: counts.is_object().then(|| parse_usage(counts)),
        extra_usage: auxiliary_usage.chain(parse_refused_attempts(message)).collect(),
        tier: tier.to_text(),
        region: counts["inference_geo"].to_text(),
        web_searches: counts["server_tool_use"]["web_search_requests"].u64_or_zero(),
        reported_cost: openai::parse_reported_cost(counts),
        ..Reply::default()
    };
    let details = &message["stop_details"];
    if details["type"] == "refusal" && !is_refusal_charged(details, [counts]) {
        if reply.extra_usage.is_empty() {
            reply.reported_cost.get_or_insert(0.0);
        } else {
            reply.usage = Some(TokenUsage::default());
        }
    }
    reply
}

fn parse_usage(counts: &Value) -> TokenUsage {
    let cache_read = counts["cache_read_input_tokens"].u64_or_zero();
    let cache_write = counts["cache_creation_input_tokens"].u64_or_zero();
    TokenUsage {
        input: counts["input_tokens"].u64_or_zero() + cache_read + cache_write,
        cache_read,
        cache_write,
        cache_write_long: counts["cache_creation"]["ephemeral_1h_input_tokens"].u64_or_zero(),
        output: counts["output_tokens"].u64_or_zero(),
        reasoning: counts["output_tokens_details"]["thinking_tokens"].as_u64(),
        ..TokenUsage::default()
    }
    .clamp_to_totals()
}

/// Parses a compaction or advisor `iteration`, which the top-level usage excludes.
fn parse_auxiliary_usage(iteration: &Value) -> Option<ExtraUsage> {
    match iteration["type"].str_or_empty() {
        "compaction" => Some(parse_extra_usage(None, iteration)),
        "advisor_message" => Some(parse_extra_usage(Some("advisor"), iteration)),
        _ => None,
    }
}

/// Parses the usage of charged attempts that were refused before a fallback. The top-level usage
/// covers only the last model. Each earlier model has separate iterations, and a `fallback` block
/// with the reason for its refusal.
fn parse_refused_attempts(message: &Value) -> Vec<ExtraUsage> {
    let iterations = message["usage"]["iterations"].array_or_empty();
    let Some(final_iteration) =
        iterations.iter().rfind(|entry| entry["type"] == "fallback_message")
    else {
        return Vec::new();
    };
    let refused_iterations: Vec<&Value> = iterations
        .iter()
        .filter(|entry| entry["type"] == "message" && entry["model"].is_string())
        .filter(|entry| entry["model"] != final_iteration["model"])
        .collect();
    let mut blocks =
        message["content"].array_or_empty().iter().filter(|block| block["type"] == "fallback");
    let charged_attempts =
        refused_iterations.chunk_by(|a, b| a["model"] == b["model"]).filter(|attempt| {
            is_refusal_charged(
                &blocks.next().unwrap_or(&Value::Null)["trigger"],
                attempt.iter().copied(),
            )
        });
    charged_attempts.flatten().map(|iteration| parse_extra_usage(None, iteration)).collect()
}

fn is_refusal_charged<'a>(refusal: &Value, counts: impl IntoIterator<Item = &'a Value>) -> bool {
    CHARGED_REFUSALS.contains(&refusal["category"].str_or_empty())
        || counts.into_iter().any(|entry| entry["output_tokens"].u64_or_zero() > 0)
}

fn parse_extra_usage(tool: Option<&str>, iteration: &Value) -> ExtraUsage {
    let model = iteration["model"].to_text();
    ExtraUsage { tool: tool.map(str::to_owned), model, usage: parse_usage(iteration) }
}
