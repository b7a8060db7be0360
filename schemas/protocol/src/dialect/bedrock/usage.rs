//! Parses Bedrock's token counts, from a body or from headers.

use blackreel_schemas::recording::HttpMessage;
use serde_json::{Value, json};

use crate::dialect::TokenUsage;
use crate::json::{LenientValue, first_non_null};

/// Parses token `counts` under either the Converse or the Invoke member names.
pub(super) fn parse_usage(counts: &Value) -> Option<TokenUsage> {
    let count = |kind: &str| {
        first_non_null(["Tokens", "TokenCount"].map(|suffix| &counts[format!("{kind}{suffix}")]))
    };
    let uncached_input = count("input").is_number().then(|| count("input").u64_or_zero())?;
    let (cache_read, cache_write) =
        (count("cacheReadInput").u64_or_zero(), count("cacheWriteInput").u64_or_zero());
    let long_writes =
        counts["cacheDetails"].array_or_empty().iter().filter(|write| write["ttl"] == "1h");
    let usage = TokenUsage {
        input: uncached_input + cache_read + cache_write,
        cache_read,
        cache_write,
        cache_write_long: long_writes.map(|write| write["inputTokens"].u64_or_zero()).sum(),
        output: count("output").u64_or_zero(),
        ..TokenUsage::default()
    };
    Some(usage.clamp_to_totals())
}

/// Parses usage from the headers of a non-streamed Invoke `response`, because some models omit
/// usage from the body.
pub(in crate::dialect) fn parse_header_usage(response: &HttpMessage) -> Option<TokenUsage> {
    let count = |kind: &str| {
        let count = response.get_header(&format!("x-amzn-bedrock-{kind}-token-count"))?;
        count.parse::<u32>().ok()
    };
    parse_usage(&json!({
        "inputTokens": count("input")?,
        "outputTokens": count("output"),
        "cacheReadInputTokens": count("cache-read-input"),
        "cacheWriteInputTokens": count("cache-write-input"),
    }))
}
