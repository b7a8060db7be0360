//! The state that the host process provides to the handlers.

use std::sync::Arc;

use blackreel_schemas::latency::Latencies;
use blackreel_store::Store;
use schemars::JsonSchema;
use serde::Serialize;

use crate::{AccessToken, CompletenessCache, ReplayService};

/// State shared by all handlers.
#[derive(Clone)]
pub struct Dashboard {
    pub store: Store,
    pub replays: Arc<dyn ReplayService>,
    /// The proxy's base URL, without a trailing slash. `None` if this process runs no proxy.
    pub proxy_url: Option<String>,
    pub token: AccessToken,
    pub completeness: CompletenessCache,
    pub status: Arc<dyn Fn() -> ProcessStatus + Send + Sync>,
}

/// This process's traffic since it started.
#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
pub struct ProcessStatus {
    pub seen: u64,
    #[serde(flatten)]
    pub collector: blackreel_schemas::status::CollectorStatus,
    pub latencies: Latencies,
}
