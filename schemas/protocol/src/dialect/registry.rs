//! Selects the dialect of a request.

use serde_json::Value;

use super::{Dialect, Operation, anthropic, bedrock, chat, embeddings, gemini, responses, vercel};

/// In priority order: the first dialect that matches a request decodes it.
const DIALECTS: &[&dyn Dialect] = &[
    &anthropic::Anthropic,
    &chat::Chat,
    &responses::OpenAiResponses,
    &gemini::Gemini,
    &vercel::Vercel,
    &embeddings::Embeddings,
    &bedrock::Converse,
    &bedrock::Invoke,
    &chat::Completions,
    &chat::Ollama,
];

/// Returns the dialect and the operation that match `method` and `path`.
pub fn detect_dialect(method: &str, path: &str) -> Option<(&'static dyn Dialect, Operation)> {
    DIALECTS.iter().find_map(|&dialect| Some((dialect, dialect.classify_request(method, path)?)))
}

/// Builds a proxy-generated error body in the request's dialect, or in OpenAI's format by default.
pub fn build_error_body(method: &str, path: &str, status: u16, message: &str) -> Value {
    let dialect =
        detect_dialect(method, path).map_or(&chat::Chat as &dyn Dialect, |(found, _)| found);
    dialect.build_error_body(status, message)
}
