//! Latency statistics of a running proxy.

use schemars::JsonSchema;
use serde::Serialize;

/// Latency percentiles of finished exchanges.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Latencies {
    /// The time from receiving a request's head to passing it to the upstream connection pool.
    pub overhead: Percentiles,
    /// The time from receiving a request's head to the first byte of the response body.
    pub first_byte: Percentiles,
    pub duration: Percentiles,
}

/// Accurate to 1%. All values are zero if `count` is zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Percentiles {
    pub count: u64,
    pub p50_micros: u64,
    pub p90_micros: u64,
    pub p99_micros: u64,
    pub max_micros: u64,
}
