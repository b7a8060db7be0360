//! The decode stage: masks a recording, splits its request into blobs, and summarizes its items.

pub(crate) mod content_cache;
pub(crate) mod decoder;
mod exchange;
pub(crate) mod item_summary;
mod parse_limits;
mod token_estimate;
pub(crate) mod tool_schema;

pub use self::exchange::DecodedExchange;
pub(crate) use self::exchange::ParsedPayload;
