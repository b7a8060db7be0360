//! The servers that the proxy forwards to, and the connections to them.

mod client;
mod config;

pub use client::{FetchError, UpstreamClient};
pub use config::{InvalidUpstream, Upstream, Upstreams};
