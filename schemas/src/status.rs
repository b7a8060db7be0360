//! A collector's counters, for the status page and the metrics.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Counts since this process started.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "CollectorStatus")]
pub struct CollectorStatus {
    pub stored: u64,
    pub dropped: u64,
    pub spool_bytes: u64,
    /// The current store error, while the store is not accepting batches.
    pub store_error: Option<String>,
}
