//! Parsing shared by Chat Completions and Responses.

use blackreel_schemas::item::{Content, Definition, Role, format_mcp_tool_name};
use serde_json::{Value, json};

use super::{RequestOptions, TokenUsage};
use crate::json::{LenientValue, first_non_null};
use crate::storage::body_split::RequestMembers;

pub(super) fn parse_role(message: &Value) -> Role {
    match message["role"].str_or_empty() {
        "system" | "developer" => Role::System,
        "assistant" => Role::Assistant,
        _ => Role::User,
    }
}

/// Parses a `content` or `output` member: a string or a list of parts.
pub(super) fn parse_contents(content: &Value) -> Vec<Content> {
    match content {
        Value::Array(parts) => parts.iter().filter_map(parse_part).collect(),
        Value::Object(_) => parse_part(content).into_iter().collect(),
        _ => Content::from_text(content.str_or_empty()).into_iter().collect(),
    }
}

fn parse_part(part: &Value) -> Option<Content> {
    let media = |kind: &str, source: &Value| {
        let keys = ["url", "data", "image_url", "file_data", "file_url", "file_id"];
        let source = first_non_null(keys.iter().map(|key| &source[key]).chain([source]));
        Some(Content::Media { kind: kind.to_owned(), source: source.to_text() })
    };
    match part["type"].str_or_empty() {
        "text" | "input_text" | "output_text" => Content::from_text(part["text"].str_or_empty()),
        "refusal" => Content::from_text(part["refusal"].str_or_empty()),
        "thinking" => Some(Content::Thinking {
            text: join_texts(&part["thinking"], ""),
            signature: String::new(),
        }),
        "image_url" => media("image", &part["image_url"]),
        "input_image" | "computer_screenshot" => media("image", part),
        "file" => media("document", &part["file"]),
        "input_file" => media("document", part),
        "input_audio" => media("audio", &part["input_audio"]),
        "video_url" => media("video", &part["video_url"]),
        _ => Some(Content::from_opaque_block(part)),
    }
}

/// Returns `parts` if it is a string, or else its `text` members joined by `separator`.
pub(super) fn join_texts(parts: &Value, separator: &str) -> String {
    let texts: Vec<&str> =
        parts.array_or_empty().iter().map(|part| part["text"].str_or_empty()).collect();
    parts.str_or_empty().to_owned() + &texts.join(separator)
}

/// Parses the list `tools`, flattening namespaces.
pub(super) fn parse_definitions(tools: &Value) -> Vec<Definition> {
    tools
        .array_or_empty()
        .iter()
        .flat_map(|tool| match tool["type"].str_or_empty() {
            "namespace" => parse_definitions(&tool["tools"]),
            _ => vec![parse_definition(tool)],
        })
        .collect()
}

/// Parses the `tools` that the MCP server `server` listed to the provider.
pub(super) fn parse_mcp_definitions(server: &str, tools: &Value) -> Vec<Content> {
    let qualified_tools = parse_definitions(tools)
        .into_iter()
        .map(|tool| Definition { name: format_mcp_tool_name(server, &tool.name), ..tool });
    qualified_tools.map(Content::Definition).collect()
}

fn parse_definition(tool: &Value) -> Definition {
    // Chat nests the members that are top-level in Responses.
    let body = first_non_null([&tool["function"], &tool["custom"], tool]);
    let kind = tool["type"].str_or_empty();
    let built_in = !matches!(kind, "function" | "custom" | "");
    let name = match kind {
        "mcp" => format_mcp_tool_name(tool["server_label"].str_or_empty(), ""),
        _ if kind.contains("web_search") => "web_search".to_owned(),
        _ if kind.starts_with("computer") => "computer".to_owned(),
        _ if built_in => kind.to_owned(),
        _ => body["name"].to_text(),
    };
    let schema =
        if built_in { tool } else { first_non_null([&body["parameters"], &body["input_schema"]]) };
    Definition {
        name,
        description: body["description"].to_text(),
        schema: schema.clone(),
        built_in,
        deferred: tool["defer_loading"] == true,
    }
}

pub(super) fn parse_options(members: &RequestMembers<'_>) -> RequestOptions {
    let choice = members.get("tool_choice");
    let legacy = members.get("function_call");
    let tool_name = first_non_null([
        &choice["function"]["name"],
        &choice["custom"]["name"],
        &choice["name"],
        &legacy["name"],
    ]);
    let is_forced = matches!(choice.str_or_empty(), "required" | "any")
        || choice["mode"] == "required"
        || tool_name.is_string();
    let conversation = members.get("conversation");
    RequestOptions {
        model: members.get("model").to_text(),
        stream: members.get("stream") == true,
        previous_response: members.get("previous_response_id").to_text(),
        conversation: first_non_null([&conversation["id"], &conversation]).to_text(),
        user: first_non_null([&members.get("user"), &members.get("safety_identifier")]).to_text(),
        forced_tool: is_forced.then(|| tool_name.to_text()),
        ..RequestOptions::default()
    }
}

/// Parses `counts` under the member names of either API or of compatible providers.
pub(super) fn parse_usage(counts: &Value) -> Option<TokenUsage> {
    let get_count =
        |chat: &str, responses: &str| first_non_null([&counts[chat], &counts[responses]]);
    let input = get_count("prompt_tokens", "input_tokens");
    let input_parts = get_count("prompt_tokens_details", "input_tokens_details");
    let output_parts = get_count("completion_tokens_details", "output_tokens_details");
    let cache_read = first_non_null([
        &input_parts["cached_tokens"],
        &counts["prompt_cache_hit_tokens"],
        &counts["num_cached_tokens"],
        &counts["cached_tokens"],
        &counts["cache_read_input_tokens"],
    ]);
    let cache_write = first_non_null([
        &input_parts["cache_write_tokens"],
        &counts["cache_creation_input_tokens"],
    ]);
    let mut usage = TokenUsage {
        input: input.is_number().then(|| input.u64_or_zero())?,
        cache_read: cache_read.u64_or_zero(),
        cache_write: cache_write.u64_or_zero(),
        cache_write_long: input_parts["cache_write_tokens_details"]["ttl_12h_tokens"].u64_or_zero(),
        input_audio: input_parts["audio_tokens"].u64_or_zero(),
        output: get_count("completion_tokens", "output_tokens").u64_or_zero(),
        reasoning: first_non_null([&output_parts["reasoning_tokens"], &counts["reasoning_tokens"]])
            .as_u64(),
        output_audio: output_parts["audio_tokens"].u64_or_zero(),
        output_image: output_parts["image_tokens"].u64_or_zero(),
    };

    // Some providers include tokens only in `total_tokens`: audio at Mistral, cached input at
    // gateways to Claude, and reasoning at xAI and Gemini.
    let uncounted = counts["total_tokens"].u64_or_zero().saturating_sub(usage.input + usage.output);
    let is_reasoning = usage.reasoning == Some(uncounted);
    let cached = usage.cache_read + usage.cache_write;
    if !is_reasoning && [usage.input_audio, cached].contains(&uncounted) {
        usage.input += uncounted;
    } else if uncounted > 0 {
        usage.output += uncounted;
        usage.reasoning = usage.reasoning.max(Some(uncounted));
    }
    Some(usage.clamp_to_totals())
}

/// Parses the cost in dollars that a gateway or provider reports in the usage object `counts`.
pub(super) fn parse_reported_cost(counts: &Value) -> Option<f64> {
    const XAI_TICKS_PER_DOLLAR: f64 = 1e10;
    let ticks = counts["cost_in_usd_ticks"].as_f64().map(|ticks| ticks / XAI_TICKS_PER_DOLLAR);
    let cost =
        first_non_null([&counts["cost"]["total_cost"], &counts["cost"]]).as_f64().or(ticks)?;
    // With the user's own key, OpenRouter's `cost` is only its fee.
    let upstream_cost = counts["cost_details"]["upstream_inference_cost"]
        .as_f64()
        .filter(|_| counts["is_byok"] == true);
    Some(cost + upstream_cost.unwrap_or(0.0)).filter(|cost| *cost >= 0.0)
}

pub(super) fn build_error_body(status: u16, message: &str) -> Value {
    let kind = if status < 500 { "invalid_request_error" } else { "server_error" };
    json!({"error": {"message": message, "type": kind, "param": null, "code": null}})
}
