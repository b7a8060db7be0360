//! Parses a reply's stop reason, usage and cost.

use serde_json::Value;

use crate::dialect::reply::set_if_non_empty;
use crate::dialect::{ProviderError, Reply, TokenUsage};
use crate::json::{LenientValue, first_non_null};

/// Parses a reply except for its content. `finish` is a non-streamed body or a `finish` event.
pub(super) fn parse_metadata(finish: &Value, response: &Value) -> Reply {
    let reason = first_non_null([&finish["finishReason"]["unified"], &finish["finishReason"]]);
    let mut reply = Reply {
        id: response["id"].to_text(),
        model: response["modelId"].to_text(),
        stop_reason: reason.to_text(),
        truncated: reason == "length",
        error: ProviderError::new(&finish["error"]),
        usage: parse_usage(&finish["usage"]),
        ..Reply::default()
    };
    if reason == "error" {
        let message = finish["finishReason"]["raw"].to_text();
        reply.error.get_or_insert(ProviderError { kind: reason.to_text(), message });
    }
    apply_gateway_metadata(&mut reply, &finish["providerMetadata"]);
    reply
}

/// Sets the provider and cost of `reply` from the `metadata` that the gateway adds in any dialect.
pub(in crate::dialect) fn apply_gateway_metadata(reply: &mut Reply, metadata: &Value) {
    let report = &metadata["gateway"];
    set_if_non_empty(&mut reply.provider, &report["routing"]["finalProvider"]);
    let dollars = |name: &str| {
        report[name].to_text().parse::<f64>().ok().filter(|cost| cost.is_finite() && *cost > 0.0)
    };
    // With the user's own key, `cost` is zero and the provider charges `marketCost`.
    reply.reported_cost = dollars("cost").or_else(|| dollars("marketCost")).or(reply.reported_cost);
}

/// Parses the token `counts`. AI SDK 5 reports numeric totals, and later versions report objects.
fn parse_usage(counts: &Value) -> Option<TokenUsage> {
    let (input, output) = (&counts["inputTokens"], &counts["outputTokens"]);
    let total = first_non_null([&input["total"], input]);
    let usage = TokenUsage {
        input: total.is_number().then(|| total.u64_or_zero())?,
        cache_read: first_non_null([&input["cacheRead"], &counts["cachedInputTokens"]])
            .u64_or_zero(),
        cache_write: input["cacheWrite"].u64_or_zero(),
        cache_write_long: counts["raw"]["cache_creation"]["ephemeral_1h_input_tokens"]
            .u64_or_zero(),
        output: first_non_null([&output["total"], output]).u64_or_zero(),
        reasoning: first_non_null([&output["reasoning"], &counts["reasoningTokens"]]).as_u64(),
        ..TokenUsage::default()
    };
    Some(usage.clamp_to_totals())
}
