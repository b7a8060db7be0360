//! Parses content parts and tool definitions.

use blackreel_schemas::item::{Content, Definition, ToolCallItem, ToolOutcome, ToolResult};
use serde_json::{Value, json};

use crate::item::ContentExt;
use crate::json::{LenientValue, first_non_null};

pub(super) const WEB_SEARCH: &str = "web_search";
const CODE_EXECUTION: &str = "code_execution";

/// Returns the member `name` (camelCase) of `object`, whose key may be camelCase or snake_case.
pub(super) fn get_member<'a>(object: &'a Value, name: &str) -> &'a Value {
    let matches_name = |key: &str| {
        let letters = key.bytes().filter(|&byte| byte != b'_');
        letters
            .map(|byte| byte.to_ascii_lowercase())
            .eq(name.bytes().map(|b| b.to_ascii_lowercase()))
    };
    let members = object.as_object().into_iter().flatten();
    first_non_null(members.filter(|(key, _)| matches_name(key)).map(|(_, value)| value))
}

/// Returns the elements of `value`. A single object is treated as a one-element list.
pub(super) fn list_elements(value: &Value) -> &[Value] {
    if value.is_object() { std::slice::from_ref(value) } else { value.array_or_empty() }
}

/// Maps a provider tool's `kind` to a name that is the same in definitions and in calls.
fn normalize_built_in_name(kind: &str) -> String {
    let normalized = kind.replace('_', "").to_ascii_lowercase();
    let name = match &*normalized {
        "codeexecution" => CODE_EXECUTION,
        "urlcontext" => "url_context",
        "filesearch" => "file_search",
        "googlemaps" => "google_maps",
        "computeruse" => "computer",
        _ if normalized.starts_with("googlesearch") || normalized.ends_with("websearch") => {
            WEB_SEARCH
        }
        _ => kind,
    };
    name.to_owned()
}

pub(super) fn parse_definitions(tool: &Value) -> Vec<Content> {
    let functions =
        list_elements(get_member(tool, "functionDeclarations")).iter().map(|function| Definition {
            name: function["name"].to_text(),
            description: function["description"].to_text(),
            schema: first_non_null([
                &function["parameters"],
                get_member(function, "parametersJsonSchema"),
            ])
            .clone(),
            ..Definition::default()
        });
    let others = tool.as_object().into_iter().flatten();
    let built_in = others
        .filter(|(kind, settings)| !kind.starts_with("function") && !settings.is_null())
        .map(|(kind, settings)| Definition {
            name: normalize_built_in_name(kind),
            schema: settings.clone(),
            built_in: true,
            ..Definition::default()
        });
    functions.chain(built_in).map(Content::Definition).collect()
}

/// Returns the thought signature in `value`, or `""` for a documented placeholder, which would link
/// unrelated conversations.
pub(in crate::dialect) fn parse_signature(value: &Value) -> &str {
    // `skip_thought_…` and `context_engineering_…`, in base64.
    const PLACEHOLDER_PREFIXES: [&str; 2] = ["c2tpcF90aG91Z2h0", "Y29udGV4dF9lbmdpbmVlcmlu"];
    let signature = value.str_or_empty();
    if PLACEHOLDER_PREFIXES.iter().any(|prefix| signature.starts_with(prefix)) {
        ""
    } else {
        signature
    }
}

/// Parses `part`. Any part may have a signature, which becomes a preceding thinking block.
pub(super) fn parse_part(part: &Value) -> impl Iterator<Item = Content> + use<> {
    let signature = parse_signature(get_member(part, "thoughtSignature")).to_owned();
    let is_thought = part["thought"] == true && part["text"].is_string();
    let text = if is_thought { part["text"].to_text() } else { String::new() };
    let thinking =
        (is_thought || !signature.is_empty()).then_some(Content::Thinking { text, signature });
    thinking.into_iter().chain(if is_thought { None } else { parse_content(part) })
}

fn parse_content(part: &Value) -> Option<Content> {
    const KINDS: [&str; 8] = [
        "functionCall",
        "functionResponse",
        "inlineData",
        "fileData",
        "executableCode",
        "codeExecutionResult",
        "toolCall",
        "toolResponse",
    ];
    let mut kinds = KINDS.into_iter().map(|kind| (kind, get_member(part, kind)));
    let Some((kind, data)) = kinds.find(|(_, data)| data.is_object()) else {
        let is_text_key = |key: &String| key == "text" || key.starts_with("thought");
        let is_text_part = part["text"].is_string() || part.as_object()?.keys().all(is_text_key);
        return if is_text_part {
            Content::from_text(part["text"].str_or_empty())
        } else {
            Some(Content::from_opaque_block(part))
        };
    };
    let name = match kind {
        "executableCode" | "codeExecutionResult" => CODE_EXECUTION.to_owned(),
        "toolCall" | "toolResponse" => {
            normalize_built_in_name(get_member(data, "toolType").str_or_empty())
        }
        _ => data["name"].to_text(),
    };
    let id = data["id"].to_text();
    Some(match kind {
        "functionCall" | "toolCall" | "executableCode" => {
            let arguments = first_non_null([&data["args"], &data["code"], &json!({})]).to_text();
            Content::Call(ToolCallItem { id, name, arguments, server: kind != "functionCall" })
        }
        "inlineData" | "fileData" => Content::from_media(
            get_member(data, "mimeType").str_or_empty(),
            first_non_null([&data["data"], get_member(data, "fileUri")]),
        ),
        _ => {
            let output = first_non_null([&data["response"], &data["output"]]).to_text();
            let media = data["parts"].array_or_empty().iter().filter_map(parse_content);
            let content = Content::from_text(&output).into_iter().chain(media).collect();
            Content::Result(ToolResult { call_id: id, name, content, outcome: parse_outcome(data) })
        }
    })
}

/// Parses the outcome of a tool `result`. A function's `error` member is only a convention, so its
/// absence does not imply success.
fn parse_outcome(result: &Value) -> ToolOutcome {
    let error = &result["response"]["error"];
    match &result["outcome"] {
        Value::Null if error.is_null() || error == false || error == "" => ToolOutcome::Unknown,
        outcome => ToolOutcome::from_error_flag(outcome != "OUTCOME_OK" && outcome != 1),
    }
}
