//! Wire formats. Each [`Dialect`] decodes one format into items; no other module parses their JSON.
//!
//! Decoders are lenient: a missing or mistyped field is treated as empty, and an unknown block
//! becomes an opaque item, so a new provider feature never makes an exchange undecodable.

mod anthropic;
mod bedrock;
mod chat;
mod decoder;
mod deltas;
mod embeddings;
mod gemini;
mod lenient_deserialize;
mod openai;
mod registry;
mod reply;
mod request;
mod responses;
mod vercel;

pub use decoder::Dialect;
pub use registry::{build_error_body, detect_dialect};
pub use reply::{ExtraUsage, ProviderError, Reply, TokenUsage};
pub use request::{Operation, Prompt, RequestOptions};

pub use crate::framing::events::is_stream;
