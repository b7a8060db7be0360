//! Exports each exchange when it is first analyzed, as Prometheus metrics and OTLP spans. Neither
//! exporter blocks, and neither does any work unless it is enabled.

mod content;
mod exporter;
mod metrics;
mod root_spans;
mod spans;
mod tracer;

use blackreel_analysis::AnalyzedExchange;
use blackreel_schemas::recording::Origin;

pub use self::exporter::{OtlpConfig, OtlpConfigError};
pub use self::metrics::Metrics;
pub use self::tracer::Tracer;

#[derive(Default)]
pub struct Telemetry {
    pub metrics: Option<Metrics>,
    pub tracer: Option<Tracer>,
}

impl Telemetry {
    pub(crate) fn record_exchange(&self, analysis: &AnalyzedExchange) {
        let row = &analysis.row;
        // Replays and imports do not count as traffic or cost.
        if !matches!(row.origin, Origin::Live | Origin::Demo) {
            return;
        }
        tracing::debug!(
            exchange = %row.id,
            run = %row.run,
            model = row.model,
            status = row.status,
            outcome = %row.outcome,
            duration_ms = row.duration_micros / 1000,
            cost_usd = row.cost.to_dollars(),
            "recorded an exchange"
        );
        if let Some(metrics) = &self.metrics {
            metrics.record_exchange(row);
        }
        if let Some(tracer) = &self.tracer {
            tracer.export_exchange(analysis);
        }
    }
}
