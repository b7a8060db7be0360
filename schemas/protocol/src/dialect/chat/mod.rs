//! OpenAI Chat Completions, and the dialects that share its message or response format.

mod chat_completions;
mod completion_assembler;
mod legacy;
mod message_assembler;
mod ollama;

pub(super) use chat_completions::Chat;
pub(super) use legacy::Completions;
pub(super) use ollama::Ollama;
