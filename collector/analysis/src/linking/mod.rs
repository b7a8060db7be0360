//! The linking stage: finds each exchange's parent and run, and matches tool results to calls.

mod correlation_keys;
pub(crate) mod graph;
pub(crate) mod keys;
pub(crate) mod link_result;
pub(crate) mod node;
pub(crate) mod tool_results;
pub(crate) mod tool_traffic;
