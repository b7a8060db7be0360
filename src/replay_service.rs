//! Lets the dashboard start replays on the sidecar's proxy.

use std::sync::Arc;

use blackreel_dashboard::{ReplayService, StartReplayError};
use blackreel_protocol::cassette::Cassette;
use blackreel_proxy::replay::ReplayRegistry;
use blackreel_store::Store;
use serde_json::Value;

use crate::replay_source::StoreSource;

pub struct ProxyReplayService {
    pub registry: Arc<ReplayRegistry>,
    pub store: Store,
    /// The proxy's base URL, without a trailing slash.
    pub url: String,
}

impl ReplayService for ProxyReplayService {
    fn start_replay(&self, cassette: Cassette, options: Value) -> Result<String, StartReplayError> {
        let options = serde_json::from_value(options)?;
        let source = Box::new(StoreSource::new(self.store.clone(), &cassette));
        let path = self
            .registry
            .start_replay(cassette, options, source)
            .map_err(|error| StartReplayError::RejectedByProxy { reason: error.to_string() })?;
        Ok(format!("{}{path}", self.url))
    }
}

/// Rejects all replays, for a dashboard that runs without a proxy.
pub struct DisabledReplayService;

impl ReplayService for DisabledReplayService {
    fn start_replay(&self, _: Cassette, _: Value) -> Result<String, StartReplayError> {
        Err(StartReplayError::NoProxy)
    }
}
