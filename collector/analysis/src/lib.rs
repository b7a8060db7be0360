//! Analyzes recordings into rows.
//!
//! # Stages
//!
//! Each stage is a directory, and imports only earlier stages. [`Analyzer`] runs the stages in
//! order.
//!
//! 1. `decode` masks a recording, splits its request into blobs, and summarizes its items.
//! 2. `linking` finds the parent, the run and the retried attempt, and matches tool results and tool
//!    traffic to calls. Its graph is generic over the state that later stages attach to a node.
//! 3. `tokens` attributes the usage to the items.
//! 4. `prices` finds the rates of a model call.
//! 5. `billing` computes the cost, and divides it among tools and other categories.
//! 6. `findings` runs the checks.
//! 7. `rows` builds the row: first the columns that `tokens`, `billing` and `findings` read, and
//!    last the `context` column, which stores the state that a child inherits.
//!
//! No stage accesses the store. The caller loads earlier exchanges once per batch, with the keys
//! from [`Analyzer::find_missing_keys`]. A panic in a stage affects only one exchange.
//!
//! # Caches
//!
//! An [`Analyzer`] keeps these caches between batches. The sizes are estimates, and a cache that
//! evicts only between batches can exceed its size by the entries of two batches.
//!
//! | Stage | Cache | MiB | After an eviction or a restart |
//! |---|---|---|---|
//! | `decode` | Item summaries and fingerprints of blobs | 6.75 | The blob is parsed again |
//! | `decode` | Item content | 3 | A finding omits its quote |
//! | `linking` | Graph nodes and successors | 15 | They are loaded from the store, without the keys of outstanding calls |
//! | `linking` | The first sub-agent of each call | 0.75 | Identical sub-agents may get the same caller |
//! | `linking` | Tool traffic and MCP server names | 8 | A result has no measured latency, or a bill line no server |
//! | `tokens` | Token contexts | 6 | The context is rebuilt from its node |
//! | `findings` | Static prefixes of recent runs | 2 | A first request is not compared with an earlier run |
//! | `findings` | Keys of quotable items | 0.75 | A finding omits its quote |
//!
//! `prices` also loads each provider's section of the built-in table once per process.

mod analyzer;
mod batch;
mod billing;
mod decode;
mod findings;
mod linking;
mod panic_isolation;
pub mod prices;
mod proportional_split;
mod rows;
mod tokens;

pub use self::analyzer::Analyzer;
pub use self::batch::{AnalyzedExchange, UnlinkedExchange};
pub use self::billing::item_costs::{ItemCosts, compute_fingerprint};
pub use self::decode::DecodedExchange;
pub use self::linking::graph::CALL_TIMEOUT_MICROS;
pub use self::rows::fallback::strip_decoded_fields;
pub use self::rows::stored::{compute_item_costs, decode_unresolved_keys};
pub use self::tokens::snapshot::ContextError;

#[cfg(test)]
mod tests;
