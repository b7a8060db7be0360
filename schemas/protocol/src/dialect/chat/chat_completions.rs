//! OpenAI Chat Completions and compatible providers.

use blackreel_schemas::Recording;
use blackreel_schemas::item::{Content, Item, Role, ToolResult};
use serde::Deserialize;
use serde_json::Value;

use super::completion_assembler::{CompletionAssembler, CompletionChunk};
use super::message_assembler::{ChatMessage, MessageAssembler};
use crate::dialect::{Dialect, Operation, Reply, RequestOptions, decoder, deltas, openai};
use crate::framing::sse::StreamEvent;
use crate::json::{LenientValue, first_non_null};
use crate::storage::body_split::RequestMembers;

/// File storage paths of OpenAI and compatible providers.
const STORAGE_PATHS: [&str; 3] = ["/v1/files", "/v1/uploads", "/openai/files"];

pub(in crate::dialect) struct Chat;

/// Whether `path` queries batch jobs. Such queries are free at every provider; only job creation is
/// charged.
fn is_batch_status_path(path: &str) -> bool {
    let batch_paths = ["/v1/batches", "/openai/batches", "/v1/messages/batches", "/v1beta/batches"];
    batch_paths.iter().any(|prefix| path.contains(prefix))
}

impl Dialect for Chat {
    fn name(&self) -> &'static str {
        "openai-chat"
    }

    fn classify_request(&self, method: &str, path: &str) -> Option<Operation> {
        match method {
            "POST" if path.ends_with("/chat/completions") => Some(Operation::Generate),
            "GET" if path.ends_with("/models") || path.contains("/v1/models/") => {
                Some(Operation::Side)
            }
            "GET" if is_batch_status_path(path) => Some(Operation::Side),
            _ if STORAGE_PATHS.iter().any(|prefix| path.contains(prefix)) => Some(Operation::Side),
            _ => None,
        }
    }

    fn get_prompt_fields(&self) -> &'static [&'static str] {
        &["tools", "functions", "messages"]
    }

    fn parse_items(&self, field: &str, value: &Value) -> Vec<Item> {
        if field != "messages" {
            return Role::System.build_items(
                openai::parse_definitions(value).into_iter().map(Content::Definition),
            );
        }
        let contents = match value["role"].str_or_empty() {
            "assistant" => {
                let mut assembler = MessageAssembler::default();
                assembler.add_message(ChatMessage::deserialize(value).unwrap_or_default(), false);
                assembler.into_contents()
            }
            "tool" | "function" => vec![Content::Result(ToolResult {
                call_id: value["tool_call_id"].to_text(),
                name: first_non_null([&value["name"], &value["tool_name"]]).to_text(),
                content: openai::parse_contents(&value["content"]),
                ..ToolResult::default()
            })],
            _ => openai::parse_contents(first_non_null([&value["content"], value])),
        };
        openai::parse_role(value).build_items(contents)
    }

    fn parse_options(&self, recording: &Recording, members: &RequestMembers<'_>) -> RequestOptions {
        let mut options = openai::parse_options(members);
        if options.model.is_empty()
            && let Some((_, rest)) = recording.path().split_once("/deployments/")
        {
            options.model = rest.split('/').next().unwrap_or(rest).to_owned();
        }
        options
    }

    fn parse_response(&self, recording: &Recording) -> Reply {
        let reply = decoder::parse_body(self, &recording.response.body);
        // Not every compatible provider sends `[DONE]`, and not every app waits for it.
        let has_stopped = !reply.stop_reason.is_empty() && !recording.is_response_truncated();
        Reply { finished: reply.finished || has_stopped, ..reply }
    }

    fn parse_unary_reply(&self, body: &Value) -> Reply {
        let mut completion = CompletionAssembler::default();
        completion.add_chunk(CompletionChunk::deserialize(body).unwrap_or_default(), None);
        let reply = completion.into_reply();
        Reply { finished: body["choices"].is_array(), ..reply }
    }

    fn parse_streamed_reply(&self, events: &mut dyn Iterator<Item = StreamEvent<'_>>) -> Reply {
        let mut completion = CompletionAssembler::default();
        deltas::merge_deltas(events).for_each(|(event, chunk)| completion.add_event(&event, chunk));
        completion.into_reply()
    }
}
