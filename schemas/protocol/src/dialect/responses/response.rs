//! Parses a complete response object.

use blackreel_schemas::item::Role;
use serde_json::Value;

use super::items::parse_element;
use crate::dialect::{ExtraUsage, ProviderError, Reply, openai, vercel};
use crate::json::{LenientValue, first_non_null};

pub(super) fn build_reply(response: &Value, output: &[Value]) -> Reply {
    let status = response["status"].str_or_empty();
    let reason = first_non_null([&response["incomplete_details"]["reason"], &response["status"]]);
    let queued = matches!(status, "queued" | "in_progress");
    // Opening a page or finding text in it is not charged as a search.
    let is_search = |item: &&Value| {
        item["type"] == "web_search_call"
            && matches!(item["action"]["type"].str_or_empty(), "search" | "")
    };
    let counted_searches = response["tool_usage"]["web_search"]["num_requests"].as_u64();
    let stored_messages =
        output.iter().filter(|item| item["type"] == "message" && response["store"] != false);
    let mut reply = Reply {
        id: response["id"].to_text(),
        model: response["model"].to_text(),
        provider: response["provider"].str_or_empty().to_owned(),
        // A compaction also repeats the user's messages.
        items: output
            .iter()
            .flat_map(parse_element)
            .filter(|item| item.role != Role::User)
            .collect(),
        stored_ids: stored_messages
            .filter_map(|item| Some(item["id"].as_str()?.to_owned()))
            .collect(),
        stop_reason: reason.to_text(),
        finished: !queued && response["output"].is_array(),
        truncated: reason == "max_output_tokens",
        queued,
        error: ProviderError::new(&response["error"]),
        usage: openai::parse_usage(&response["usage"]).filter(|_| !queued),
        extra_usage: parse_image_usage(response).into_iter().collect(),
        tier: response["service_tier"].to_text(),
        web_searches: counted_searches
            .unwrap_or_else(|| output.iter().filter(is_search).count() as u64),
        reported_cost: openai::parse_reported_cost(&response["usage"]),
        ..Reply::default()
    };
    vercel::apply_gateway_metadata(&mut reply, &response["provider_metadata"]);
    reply
}

/// Parses the usage of the image tool's separate model, which `usage` excludes.
fn parse_image_usage(response: &Value) -> Option<ExtraUsage> {
    const DEFAULT_MODEL: &str = "gpt-image-2.6-sunburst";
    const TOOL: &str = "image_generation";
    let usage = openai::parse_usage(&response["tool_usage"]["image_gen"])
        .filter(|image_usage| image_usage.output > 0)?;
    let settings = response["tools"].array_or_empty().iter().find(|tool| tool["type"] == TOOL);
    let model = settings.and_then(|tool| tool["model"].as_str()).unwrap_or(DEFAULT_MODEL);
    Some(ExtraUsage { tool: Some(TOOL.to_owned()), model: model.to_owned(), usage })
}
