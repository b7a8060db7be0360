//! Parses a complete Converse response and its content blocks.

use blackreel_schemas::item::{Content, Role, ToolCallItem, ToolOutcome, ToolResult};
use serde_json::Value;

use super::usage::parse_usage;
use crate::dialect::Reply;
use crate::item::ContentExt;
use crate::json::{LenientValue, first_non_null};

pub(super) fn parse_reply(body: &Value) -> Reply {
    let content = &body["output"]["message"]["content"];
    let stop_reason = body["stopReason"].str_or_empty();
    let routed_model_id = body["trace"]["promptRouter"]["invokedModelId"].str_or_empty();
    Reply {
        model: routed_model_id.rsplit('/').next().unwrap_or_default().to_owned(),
        items: Role::Assistant.build_items(parse_contents(content)),
        stop_reason: stop_reason.to_owned(),
        finished: content.is_array(),
        truncated: matches!(stop_reason, "max_tokens" | "model_context_window_exceeded"),
        usage: parse_usage(&body["usage"]),
        tier: body["serviceTier"]["type"].to_text(),
        ..Reply::default()
    }
}

pub(super) fn parse_contents(blocks: &Value) -> Vec<Content> {
    blocks.array_or_empty().iter().filter_map(parse_block).collect()
}

fn parse_block(block: &Value) -> Option<Content> {
    let (kind, data) = block.as_object()?.iter().find(|(_, data)| !data.is_null())?;
    Some(match kind.as_str() {
        "text" | "json" => return Content::from_text(&data.to_text()),
        "guardContent" if data["text"].is_object() => return parse_block(&data["text"]),
        "citationsContent" => {
            let texts =
                data["content"].array_or_empty().iter().map(|part| part["text"].str_or_empty());
            return Content::from_text(&texts.collect::<String>());
        }
        "cachePoint" => return None,
        "image" | "document" | "video" | "audio" => {
            let source = &data["source"];
            let source = first_non_null([&source["bytes"], &source["s3Location"]["uri"], source]);
            Content::from_media(kind, source)
        }
        "reasoningContent" => Content::Thinking {
            text: data["reasoningText"]["text"].to_text(),
            signature: first_non_null([
                &data["reasoningText"]["signature"],
                &data["redactedContent"],
            ])
            .to_text(),
        },
        "toolUse" => Content::Call(ToolCallItem {
            id: data["toolUseId"].to_text(),
            name: data["name"].to_text(),
            arguments: data["input"].to_text(),
            server: data["type"] == "server_tool_use",
        }),
        "toolResult" => Content::Result(ToolResult {
            call_id: data["toolUseId"].to_text(),
            name: String::new(),
            content: parse_contents(&data["content"]),
            outcome: data["status"].as_str().map_or(ToolOutcome::Unknown, |status| {
                ToolOutcome::from_error_flag(status == "error")
            }),
        }),
        _ => Content::Opaque { kind: kind.clone(), json: block.to_string() },
    })
}
