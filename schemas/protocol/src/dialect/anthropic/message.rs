//! Parses a complete message, its content blocks and tool definitions.

use blackreel_schemas::item::{
    Content, Definition, Role, ToolCallItem, ToolOutcome, ToolResult, format_mcp_tool_name,
};
use serde_json::Value;

use super::usage;
use crate::dialect::{Reply, openai};
use crate::json::{LenientValue, first_non_null};

pub(super) fn parse_message(message: &Value) -> Reply {
    Reply {
        items: Role::Assistant.build_items(parse_contents(&message["content"])),
        finished: message["content"].is_array(),
        ..usage::parse_metadata(message)
    }
}

pub(super) fn parse_definition(tool: &Value) -> Content {
    let built_in = tool["input_schema"].is_null();
    let name = match tool["mcp_server_name"].as_str() {
        Some(server) => format_mcp_tool_name(server, ""),
        None => match tool["type"].str_or_empty().split_once("_toolset_") {
            Some((toolset, _)) => toolset.to_owned(),
            None => first_non_null([&tool["name"], &tool["type"]]).to_text(),
        },
    };
    let mut schema = if built_in { tool.clone() } else { tool["input_schema"].clone() };
    if let Some(settings) = schema.as_object_mut() {
        settings.shift_remove("cache_control");
    }
    let description = tool["description"].to_text();
    let deferred = tool["defer_loading"] == true;
    Content::Definition(Definition { name, description, schema, built_in, deferred })
}

/// Parses a `content` member: a string, a list of blocks, or one block.
pub(super) fn parse_contents(content: &Value) -> Vec<Content> {
    match content {
        Value::Array(blocks) => blocks.iter().flat_map(expand_block).collect(),
        Value::Object(_) if content["tool_references"].is_array() => {
            content["tool_references"].array_or_empty().iter().filter_map(parse_block).collect()
        }
        Value::Object(_) => parse_block(content).into_iter().collect(),
        _ => Content::from_text(content.str_or_empty()).into_iter().collect(),
    }
}

/// Parses `block` into one `Content`, or into one definition per tool for an MCP tool listing.
fn expand_block(block: &Value) -> Vec<Content> {
    if block["type"] != "mcp_tool_listing" {
        return parse_block(block).into_iter().collect();
    }
    openai::parse_mcp_definitions(block["mcp_server_name"].str_or_empty(), &block["tools"])
}

fn parse_block(block: &Value) -> Option<Content> {
    let text = |name: &str| block[name].to_text();
    Some(match block["type"].str_or_empty() {
        "text" => return Content::from_text(block["text"].str_or_empty()),
        "thinking" => Content::Thinking { text: text("thinking"), signature: text("signature") },
        "redacted_thinking" => Content::Thinking { text: String::new(), signature: text("data") },
        kind @ ("image" | "document") => {
            let source = &block["source"];
            let source =
                first_non_null([&source["data"], &source["url"], &source["file_id"], source]);
            Content::Media { kind: kind.to_owned(), source: source.to_text() }
        }
        "tool_use" | "server_tool_use" | "mcp_tool_use" => Content::Call(parse_call(block)),
        kind if kind.ends_with("tool_result") => {
            let content = &block["content"];
            let failed =
                block["is_error"] == true || content["type"].str_or_empty().ends_with("_error");
            Content::Result(ToolResult {
                call_id: text("tool_use_id"),
                name: String::new(),
                content: parse_contents(content),
                outcome: ToolOutcome::from_error_flag(failed),
            })
        }
        "tool_reference" => Content::Reference(text("tool_name")),
        "tool_addition" if block["tool"]["definition"].is_object() => {
            parse_definition(&block["tool"]["definition"])
        }
        "tool_addition" => Content::Reference(parse_tool_name(&block["tool"])),
        _ => Content::from_opaque_block(block),
    })
}

fn parse_call(block: &Value) -> ToolCallItem {
    let (name, input) = (parse_tool_name(block), block["input"].to_text());
    // A toolset, such as `computer`, is defined as one tool, so its actions are calls to that tool.
    let (name, arguments) = match block["toolset_name"].as_str() {
        Some(toolset) => (toolset.to_owned(), format!("{{{}:{input}}}", Value::from(name))),
        None => (name, input),
    };
    ToolCallItem { id: block["id"].to_text(), name, arguments, server: block["type"] != "tool_use" }
}

fn parse_tool_name(tool: &Value) -> String {
    match tool["server_name"].as_str() {
        Some(server) => format_mcp_tool_name(server, tool["name"].str_or_empty()),
        None => tool["name"].to_text(),
    }
}
