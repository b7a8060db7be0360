//! Replays that a sidecar serves beside its live traffic.
//!
//! The proxy's port is unauthenticated, and a replay exposes a complete run. Each replay is
//! therefore served under a secret path, which only the API returns.

use std::collections::VecDeque;
use std::sync::Arc;

use blackreel_protocol::cassette::Cassette;
use http::StatusCode;
use parking_lot::Mutex;

use super::{CassetteSource, InvalidReplayOptions, Replay, ReplayOptions};
use crate::{ProxyError, REPLAY_SEGMENT};

const MAX_REPLAYS: usize = 16;

#[derive(Default)]
pub struct ReplayRegistry {
    replays: Mutex<VecDeque<Arc<Replay>>>,
}

impl ReplayRegistry {
    /// Starts a replay and returns its path prefix. Evicts the oldest replay beyond `MAX_REPLAYS`.
    pub fn start_replay(
        &self,
        cassette: Cassette,
        options: ReplayOptions,
        source: Box<dyn CassetteSource>,
    ) -> Result<String, InvalidReplayOptions> {
        let prefix = format!("/{REPLAY_SEGMENT}/{:032x}", rand::random::<u128>());
        let replay =
            Replay::new(cassette.into(), ReplayOptions { prefix: prefix.clone(), ..options })?;
        let mut replays = self.replays.lock();
        replays.push_front(replay.with_source(Some(source)).into());
        replays.truncate(MAX_REPLAYS);
        Ok(prefix)
    }

    /// Finds the replay whose prefix `path` starts with.
    pub(crate) fn find_replay(&self, path: &str) -> Result<Arc<Replay>, ProxyError> {
        let replays = self.replays.lock();
        let replay = replays.iter().find(|replay| path.starts_with(&replay.options.prefix));
        let message = "no replay matches the request path; start a replay with POST /api/replays";
        replay.cloned().ok_or_else(|| ProxyError::new(StatusCode::NOT_FOUND, message))
    }
}
