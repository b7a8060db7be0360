//! The interface through which the dashboard starts replays without depending on the proxy.

use blackreel_protocol::cassette::Cassette;
use serde_json::Value;

pub trait ReplayService: Send + Sync {
    /// Starts a replay on the proxy's port, and returns its base URL.
    fn start_replay(&self, cassette: Cassette, options: Value) -> Result<String, StartReplayError>;
}

#[derive(Debug, thiserror::Error)]
pub enum StartReplayError {
    #[error(transparent)]
    InvalidOptions(#[from] serde_json::Error),
    #[error("{reason}")]
    RejectedByProxy { reason: String },
    #[error("this dashboard has no proxy; use `blackreel replay RUN --server URL`")]
    NoProxy,
}
