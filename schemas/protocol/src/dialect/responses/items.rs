//! Parses the elements of a request's `input` and a response's `output`.

use blackreel_schemas::item::{
    Content, Definition, Item, Role, ToolCallItem, ToolOutcome, ToolResult, format_mcp_tool_name,
};
use serde_json::Value;

use super::codex;
use crate::dialect::openai;
use crate::json::{LenientValue, first_non_null};

/// Parses one element of `input` or `output`.
pub(super) fn parse_element(item: &Value) -> Vec<Item> {
    match item["type"].str_or_empty() {
        "message" | "" if item["role"].is_string() => {
            openai::parse_role(item).build_items(openai::parse_contents(&item["content"]))
        }
        "reasoning" => {
            let parts =
                [&item["summary"], &item["content"]].map(|parts| openai::join_texts(parts, "\n\n"));
            let signature = item["encrypted_content"].to_text();
            Role::Assistant.build_items([Content::Thinking { text: parts.concat(), signature }])
        }
        "additional_tools" => Role::System.build_items(parse_loaded_tools(item)),
        "tool_search_output" => {
            get_output_role(item).build_items([parse_result(item, parse_loaded_tools(item))])
        }
        "mcp_list_tools" => Role::Assistant.build_items(openai::parse_mcp_definitions(
            item["server_label"].str_or_empty(),
            &item["tools"],
        )),
        kind if kind.ends_with("_call_output") || kind == "program_output" => {
            let output = first_non_null([&item["output"], &item["result"]]);
            get_output_role(item).build_items([parse_result(item, openai::parse_contents(output))])
        }
        kind if kind.ends_with("_call") || kind == "program" => {
            Role::Assistant.build_items(parse_call(item, kind))
        }
        // Messages between Codex's agents have neither the user nor the assistant role.
        "agent_message" => Role::System.build_items(openai::parse_contents(&item["content"])),
        "configuration_update" => Role::System.build_items([Content::from_opaque_block(item)]),
        "mcp_approval_response" | "compaction_trigger" => {
            Role::User.build_items([Content::from_opaque_block(item)])
        }
        _ => Role::Assistant.build_items([Content::from_opaque_block(item)]),
    }
}

fn parse_loaded_tools(item: &Value) -> Vec<Content> {
    let tools = openai::parse_definitions(&item["tools"]).into_iter();
    tools.map(|tool| Content::Definition(Definition { deferred: false, ..tool })).collect()
}

/// Returns the role of a tool's `output`: assistant if the provider ran the tool, else user.
fn get_output_role(output: &Value) -> Role {
    let is_hosted = match output["type"].str_or_empty() {
        "clock_call_output" | "program_output" => true,
        "tool_search_output" => output["execution"] != "client",
        // Output that the app produced has no id yet.
        "shell_call_output" => output["id"].is_string(),
        _ => output["execution"] == "server",
    };
    if is_hosted { Role::Assistant } else { Role::User }
}

fn parse_result(item: &Value, content: Vec<Content>) -> Content {
    let commands =
        item["output"].array_or_empty().iter().filter_map(|command| command.get("outcome"));
    let failed = commands.map(|outcome| outcome["exit_code"] != 0).reduce(|a, b| a || b);
    let failed = if item["status"] == "failed" { Some(true) } else { failed };
    let failed = failed.or_else(|| codex::parse_failure_status(&content));
    Content::Result(ToolResult {
        call_id: first_non_null([&item["call_id"], &item["id"]]).to_text(),
        name: item["name"].to_text(),
        content,
        outcome: failed.map_or(ToolOutcome::Unknown, ToolOutcome::from_error_flag),
    })
}

/// Parses `item` into a call, followed by its result if the provider ran the tool.
fn parse_call(item: &Value, kind: &str) -> Vec<Content> {
    let tool = kind.trim_end_matches("_call");
    let server = match tool {
        "function" | "custom_tool" | "computer" | "local_shell" | "apply_patch" => false,
        "shell" => item["environment"]["type"].str_or_empty().starts_with("container"),
        _ => item["execution"] != "client",
    };
    let name = match item["server_label"].as_str() {
        Some(server) => format_mcp_tool_name(server, item["name"].str_or_empty()),
        None if tool == "program" => "programmatic_tool_calling".to_owned(),
        None => item["name"].as_str().unwrap_or(tool).to_owned(),
    };
    let argument_keys = [
        "arguments",
        "input",
        "action",
        "actions",
        "operation",
        "code",
        "queries",
        "revised_prompt",
    ];
    let arguments = first_non_null(argument_keys.map(|key| &item[key])).to_text();
    let id = first_non_null([&item["call_id"], &item["id"]]).to_text();
    let mut contents =
        vec![Content::Call(ToolCallItem { id: id.clone(), name, arguments, server })];

    const TOOLS_WITH_OUTPUT_ITEMS: [&str; 6] =
        ["tool_search", "shell", "clock", "program", "video_metadata", "video_read"];
    if server && !TOOLS_WITH_OUTPUT_ITEMS.contains(&tool) {
        let output =
            first_non_null(["error", "output", "outputs", "results"].map(|key| &item[key]));
        let image = item["result"]
            .as_str()
            .map(|data| Content::Media { kind: "image".into(), source: data.into() });
        contents.push(Content::Result(ToolResult {
            call_id: id,
            name: String::new(),
            content: image.or_else(|| Content::from_text(&output.to_text())).into_iter().collect(),
            outcome: ToolOutcome::from_error_flag(
                item["status"] == "failed" || !item["error"].is_null(),
            ),
        }));
    }
    contents
}
