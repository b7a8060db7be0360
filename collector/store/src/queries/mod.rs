//! Read queries.

pub(crate) mod blobs;
pub(crate) mod bodies;
pub mod cassette;
pub mod conversions;
mod costs;
mod exchanges;
mod findings;
mod labels;
pub(crate) mod mcp;
mod period;
mod recordings;
pub(crate) mod resolve;
mod rollups;
pub(crate) mod runs;
mod search;
mod select;
mod state_entries;
mod statistics;
pub mod steps;
mod tool;
mod totals;
pub(crate) mod user_query;
