//! A separate process that relays messages between an MCP client and a stdio server.
//!
//! - When recording, bytes are forwarded unchanged and the proxy receives a copy of each exchange.
//!   A slow or unavailable proxy loses recordings, never messages.
//! - In a replay there is no server, and each message is sent to the replay.
//! - In a fork there are both, and the replay selects the messages that go to the server.
//!
//! The proxy's endpoint is `/stdio/<server>/mcp`: `OPTIONS` returns the [`ShimMode`], `PUT` accepts
//! a recording, and a replay handles `POST` and `GET` like a streamable HTTP server.

mod exchange_assembler;
mod identity;
pub(crate) mod ingest;
mod mode;
mod proxy_client;
mod relay;

pub use identity::ServerIdentity;
pub use mode::ShimMode;
pub use relay::{McpShim, Pipes};
