//! Collector status, for the status page and the metrics.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use blackreel_schemas::status::CollectorStatus;
use blackreel_store as store;
use parking_lot::Mutex;

use crate::spool::{SpoolGauges, metadata};
use crate::telemetry::Telemetry;

/// The counters, telemetry and current store error of a running collector.
pub struct CollectorMonitor {
    pub telemetry: Telemetry,
    pub(crate) spool: Arc<SpoolGauges>,
    pub(crate) stored_count: AtomicU64,
    /// The number of processed segments, including adopted ones.
    pub(crate) processed_segment_count: AtomicU64,
    store_error: Mutex<Option<String>>,
    spool_directory: PathBuf,
}

impl CollectorMonitor {
    pub(crate) fn new(
        telemetry: Telemetry,
        spool: Arc<SpoolGauges>,
        spool_directory: PathBuf,
    ) -> Self {
        Self {
            telemetry,
            spool,
            stored_count: 0.into(),
            processed_segment_count: 0.into(),
            store_error: Mutex::default(),
            spool_directory,
        }
    }

    pub fn get_status(&self) -> CollectorStatus {
        CollectorStatus {
            stored: self.stored_count.load(Relaxed),
            dropped: self.spool.losses.get_total(),
            spool_bytes: self.spool.bytes.load(Relaxed),
            store_error: self.store_error.lock().clone(),
        }
    }

    /// Records the result of the latest store operation, and logs each change of state.
    pub(crate) fn record_store_result(&self, error: Option<&store::StoreError>) {
        let mut last_error = self.store_error.lock();
        match (&*last_error, error) {
            (None, Some(error)) => tracing::warn!("{error}; recordings remain in the spool"),
            (Some(_), None) => tracing::info!("ClickHouse is available again"),
            _ => {}
        }
        *last_error = error.map(ToString::to_string);
        // Reports in other processes read the error from this file.
        let error_file = metadata::locate_store_error(&self.spool_directory);
        match &*last_error {
            Some(message) => drop(error_file.write(message)),
            None => error_file.remove(),
        }
    }
}
