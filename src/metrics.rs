//! The sidecar's internal Prometheus metrics, which are read on each scrape.

use std::fmt;
use std::sync::Arc;

use blackreel_collector::CollectorMonitor;
use blackreel_proxy::ProxyStats;
use hdrhistogram::Histogram;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric, NoLabelSet};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::metrics::info::Info;
use prometheus_client::registry::Registry;

const OVERHEAD_BUCKETS_SECONDS: &[f64] =
    &[5e-5, 1e-4, 2.5e-4, 5e-4, 0.001, 0.0025, 0.005, 0.01, 0.1];
const LATENCY_BUCKETS_SECONDS: &[f64] =
    &[0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 20.0, 40.0, 80.0, 160.0, 320.0, 640.0];

pub fn create_registry() -> Registry {
    let mut registry = Registry::with_prefix("blackreel");
    let version = Info::new([("version", env!("CARGO_PKG_VERSION"))]);
    registry.register("build", "The running version", version);
    registry
}

pub struct SidecarMetrics {
    pub stats: ProxyStats,
    pub monitor: Arc<CollectorMonitor>,
    pub max_spool_bytes: u64,
}

impl Collector for SidecarMetrics {
    fn encode(&self, mut out: DescriptorEncoder) -> fmt::Result {
        let status = self.monitor.get_status();
        for (name, help, count) in [
            ("exchanges_seen", "Exchanges that the proxy has begun.", self.stats.exchange_count()),
            ("exchanges_stored", "Exchanges that ClickHouse has acknowledged.", status.stored),
            ("recordings_lost", "Recordings that will not reach the store.", status.dropped),
        ] {
            let encoder = out.encode_descriptor(name, help, None, MetricType::Counter)?;
            ConstCounter::new(count).encode(encoder)?;
        }
        for (name, help, value) in [
            ("spool_bytes", "Size of the unstored data in the spool.", status.spool_bytes),
            ("spool_limit_bytes", "Maximum size of the spool.", self.max_spool_bytes),
            (
                "store_up",
                "0 while ClickHouse is failing, otherwise 1.",
                status.store_error.is_none().into(),
            ),
        ] {
            let encoder = out.encode_descriptor(name, help, None, MetricType::Gauge)?;
            ConstGauge::new(value as f64).encode(encoder)?;
        }
        let timings = [
            (
                "proxy_overhead_seconds",
                "Time from receiving a request's headers to forwarding it.",
                OVERHEAD_BUCKETS_SECONDS,
            ),
            (
                "first_byte_seconds",
                "Time from a request to the first response body byte.",
                LATENCY_BUCKETS_SECONDS,
            ),
            (
                "exchange_duration_seconds",
                "Time from a request to the end of its response.",
                LATENCY_BUCKETS_SECONDS,
            ),
        ];
        for ((name, help, bounds), micros) in
            timings.into_iter().zip(self.stats.snapshot_histograms())
        {
            let (count, buckets) = (micros.len(), count_buckets(&micros, bounds));
            let sum = micros.mean() * count as f64 / 1e6;
            out.encode_descriptor(name, help, None, MetricType::Histogram)?
                .encode_histogram::<NoLabelSet>(sum, count, &buckets, None)?;
        }
        Ok(())
    }
}

impl fmt::Debug for SidecarMetrics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SidecarMetrics").finish_non_exhaustive()
    }
}

/// Counts samples in fixed buckets, which unlike percentiles can be summed across sidecars.
fn count_buckets(micros: &Histogram<u64>, bounds: &[f64]) -> Vec<(f64, u64)> {
    let mut previous_count = 0;
    let bucket = |&seconds: &f64| {
        let cumulative_count = micros.count_between(0, (seconds * 1e6) as u64);
        (seconds, cumulative_count - std::mem::replace(&mut previous_count, cumulative_count))
    };
    bounds.iter().chain([&f64::INFINITY]).map(bucket).collect()
}
