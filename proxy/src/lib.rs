//! The app-facing side of Blackreel. It submits recordings to an
//! [`EntrySink`](blackreel_schemas::spool_entry::EntrySink) and accesses neither disk nor
//! ClickHouse.
//!
//! The [`server`] accepts a request, parses its [`Route`] and dispatches on the [`Destination`].
//! A request for an upstream is served from a [`replay`], or else the [`Proxy`] checks it against
//! each [`Policy`], rewrites it and sends it, while a copy is captured.

pub mod body;
mod capture;
mod connection;
mod error;
mod forward;
pub mod mcp_shim;
mod outcome;
mod policy;
pub mod replay;
mod rewrite;
mod router;
pub mod server;
mod stats;
mod upstream;
mod websocket;

pub use capture::{CAPTURE_MEMORY_LIMIT, MemoryLimit};
pub use error::ProxyError;
pub use forward::{Proxy, ProxyConfig};
pub use policy::{Policy, RoutedRequest};
pub use rewrite::usage_injection::strip_usage_chunk;
pub use router::{Destination, REPLAY_SEGMENT, Route};
pub use stats::ProxyStats;
pub use upstream::{FetchError, InvalidUpstream, Upstream, UpstreamClient, Upstreams};
