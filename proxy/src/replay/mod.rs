//! Serves an app's requests from a cassette.
//!
//! - Without a [`Fork`], no request reaches a provider.
//! - A request that differs from the recording is rejected with the first difference.
//!   All later requests are rejected too.
//! - Nothing is served once any exchange is deleted from the [`CassetteSource`].
//! - A tool call is served only if the tool is allowed to run, or will not run.
//!
//! The [`matcher`] finds a request's step, the [`state`] decides whether to serve it, and the
//! [`response_writer`] sends the response in the order enforced by the [`sequencer`].

mod cassette_index;
mod control;
mod fork;
mod handler;
mod matcher;
mod mcp;
mod options;
mod registry;
mod report;
mod response_writer;
mod sequencer;
mod session;
mod source;
mod state;
#[cfg(test)]
mod tests;
mod tool_permissions;
mod turns;

pub use fork::Fork;
pub use options::{InvalidReplayOptions, ReplayOptions};
pub use registry::ReplayRegistry;
pub use report::{EquivalentStep, ReplayError, ReplayReport};
pub use session::Replay;
pub use source::CassetteSource;
pub use tool_permissions::ALL_TOOLS;
pub use turns::{ReplayTurn, TurnNotFound};
