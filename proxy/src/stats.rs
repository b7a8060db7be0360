//! Traffic statistics since the process started.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use blackreel_schemas::Recording;
use blackreel_schemas::latency::{Latencies, Percentiles};
use hdrhistogram::Histogram;
use parking_lot::{Mutex, MutexGuard};

const MICROS_PER_DAY: u64 = 86_400_000_000;
const SIGNIFICANT_DIGITS: u8 = 2;

/// A handle to the statistics. Clones share the same counters.
#[derive(Clone)]
pub struct ProxyStats(Arc<ProxyCounters>);

struct ProxyCounters {
    exchange_count: AtomicU64,
    /// One histogram per field of [`Latencies`], in field order.
    histograms: Mutex<[Histogram<u64>; 3]>,
}

impl Default for ProxyStats {
    fn default() -> Self {
        let histograms = std::array::from_fn(|_| {
            Histogram::new_with_max(MICROS_PER_DAY, SIGNIFICANT_DIGITS)
                .expect("MICROS_PER_DAY and SIGNIFICANT_DIGITS must be valid histogram parameters")
        });
        Self(Arc::new(ProxyCounters {
            exchange_count: AtomicU64::new(0),
            histograms: Mutex::new(histograms),
        }))
    }
}

impl ProxyStats {
    /// The number of exchanges started. Each produces exactly one recording.
    pub fn exchange_count(&self) -> u64 {
        self.0.exchange_count.load(Ordering::Relaxed)
    }

    pub fn compute_latencies(&self) -> Latencies {
        let [overhead, first_byte, duration] =
            self.lock_histograms().each_ref().map(compute_percentiles);
        Latencies { overhead, first_byte, duration }
    }

    /// Copies of the histograms, in microseconds, in the order of the fields of [`Latencies`].
    pub fn snapshot_histograms(&self) -> [Histogram<u64>; 3] {
        self.lock_histograms().clone()
    }

    pub(crate) fn record_start(&self) {
        self.0.exchange_count.fetch_add(1, Ordering::Relaxed);
    }

    pub(crate) fn record_end(&self, recording: &Recording, overhead: Option<Duration>) {
        let samples = [
            overhead.map(|overhead| overhead.as_micros() as u64),
            recording.chunk_micros.first().copied(),
            Some(recording.duration_micros),
        ];
        for (histogram, sample) in self.lock_histograms().iter_mut().zip(samples) {
            if let Some(micros) = sample {
                histogram.saturating_record(micros);
            }
        }
    }

    fn lock_histograms(&self) -> MutexGuard<'_, [Histogram<u64>; 3]> {
        self.0.histograms.lock()
    }
}

fn compute_percentiles(histogram: &Histogram<u64>) -> Percentiles {
    Percentiles {
        count: histogram.len(),
        p50_micros: histogram.value_at_quantile(0.5),
        p90_micros: histogram.value_at_quantile(0.9),
        p99_micros: histogram.value_at_quantile(0.99),
        max_micros: histogram.max(),
    }
}
