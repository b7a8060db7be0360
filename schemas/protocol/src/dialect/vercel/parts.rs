//! Parses content parts and tool definitions.

use blackreel_schemas::item::{Content, Definition, ToolCallItem, ToolOutcome, ToolResult};
use serde_json::Value;

use crate::dialect::gemini;
use crate::item::ContentExt;
use crate::json::{LenientValue, first_non_null};

pub(super) fn parse_definition(tool: &Value) -> Content {
    Content::Definition(Definition {
        name: tool["name"].to_text(),
        description: tool["description"].to_text(),
        schema: first_non_null([&tool["inputSchema"], &tool["args"]]).clone(),
        built_in: tool["type"].str_or_empty().starts_with("provider"),
        deferred: tool["providerOptions"]["anthropic"]["deferLoading"] == true,
    })
}

pub(super) fn parse_contents(content: &Value) -> Vec<Content> {
    let parts = content.array_or_empty().iter().filter_map(parse_part);
    Content::from_text(content.str_or_empty()).into_iter().chain(parts).collect()
}

pub(super) fn parse_part(part: &Value) -> Option<Content> {
    let text = |name: &str| part[name].to_text();
    Some(match part["type"].str_or_empty() {
        "text" => return Content::from_text(part["text"].str_or_empty()),
        "reasoning" => {
            let metadata = first_non_null([&part["providerMetadata"], &part["providerOptions"]]);
            Content::Thinking { text: text("text"), signature: find_signature(metadata).to_owned() }
        }
        "tool-call" => Content::Call(ToolCallItem {
            id: text("toolCallId"),
            name: text("toolName"),
            arguments: Some(text("input")).filter(|input| !input.is_empty()).unwrap_or("{}".into()),
            server: part["providerExecuted"] == true,
        }),
        "tool-result" if part["preliminary"] != true => Content::Result(parse_result(part)),
        // Clients never resend citations or preliminary results.
        "source" | "tool-result" => return None,
        kind if ["file", "image", "media"].iter().any(|media| kind.starts_with(media)) => {
            let data = &part["data"];
            let sources = [&data["data"], &data["url"], data, &part["url"], &part["fileId"]];
            Content::from_media(part["mediaType"].as_str().unwrap_or(kind), first_non_null(sources))
        }
        _ => Content::from_opaque_block(part),
    })
}

/// Parses a tool result, which is a typed `output` in a prompt and a `result` in a reply.
fn parse_result(part: &Value) -> ToolResult {
    let output = &part["output"];
    let value = first_non_null([&output["value"], &output["reason"], &part["result"]]);
    let kind = output["type"].str_or_empty();
    let failed = part["isError"] == true || kind.starts_with("error") || kind == "execution-denied";
    ToolResult {
        call_id: part["toolCallId"].to_text(),
        name: part["toolName"].to_text(),
        content: match kind {
            "content" => parse_contents(value),
            _ => Content::from_text(&value.to_text()).into_iter().collect(),
        },
        outcome: ToolOutcome::from_error_flag(failed),
    }
}

/// Finds the signature in a part's `metadata`, which is keyed by provider.
pub(super) fn find_signature(metadata: &Value) -> &str {
    const NAMES: [&str; 4] =
        ["signature", "redactedData", "reasoningEncryptedContent", "thoughtSignature"];
    let providers = metadata.as_object().into_iter().flat_map(|by_provider| by_provider.values());
    gemini::parse_signature(first_non_null(
        providers.flat_map(|provider| NAMES.map(|name| &provider[name])),
    ))
}
