//! The pipeline's state, and the store operations that segments and deferred lookups share.

use std::path::PathBuf;
use std::sync::Arc;

use blackreel_analysis::Analyzer;
use blackreel_analysis::prices::{PriceReloader, Prices};
use blackreel_schemas::spool_entry::SpoolEntry;
use blackreel_store::recording_codec::RecordingEncoder;
use blackreel_store::{RemovalState, Store};

use super::lookup_queue::LookupQueue;
use super::retry::StoreRetrier;
use super::run_events;
use crate::delivery::WriterId;
use crate::status::CollectorMonitor;

pub(crate) struct Pipeline {
    pub(super) store: Store,
    pub(super) retrier: StoreRetrier,
    pub(super) data_dir: PathBuf,
    pub(super) analyzer: Analyzer,
    pub(super) reload_prices: PriceReloader,
    pub(super) encoder: RecordingEncoder,
    pub(super) monitor: Arc<CollectorMonitor>,
    pub(super) deferred_lookups: LookupQueue,
    removals: RemovalState,
    pub(super) writer: WriterId,
}

#[derive(PartialEq)]
pub(super) enum EventStatus {
    Stored,
    RunUnknown,
    /// The event's run cannot be looked up because a table is corrupt.
    Unstored,
}

impl Pipeline {
    pub fn new(
        store: Store,
        data_dir: PathBuf,
        prices: Prices,
        reload_prices: PriceReloader,
        monitor: Arc<CollectorMonitor>,
    ) -> Self {
        Self {
            retrier: StoreRetrier::new(store.clone(), monitor.clone()),
            store,
            data_dir,
            analyzer: Analyzer::new(prices),
            reload_prices,
            encoder: RecordingEncoder::new(),
            monitor,
            deferred_lookups: LookupQueue::default(),
            removals: RemovalState::default(),
            writer: WriterId::generate(),
        }
    }

    pub(super) async fn store_event(&self, event: &SpoolEntry) -> EventStatus {
        let try_store = async || match run_events::store_event(&self.store, event).await {
            Ok(true) => Ok(EventStatus::Stored),
            Ok(false) => Ok(EventStatus::RunUnknown),
            Err(error) if error.is_invalid_value() => {
                tracing::error!("cannot store a run's exit or mark: {error}");
                Ok(EventStatus::Stored)
            }
            Err(error) => self.store.record_corruption(error).await.map(|()| EventStatus::Unstored),
        };
        self.retrier.retry_until_success(try_store).await
    }

    pub(super) async fn store_losses(&self) {
        let losses = self.monitor.spool.losses.get_unstored_rows();
        self.retrier.retry_until_success(|| self.store.insert_losses(&losses)).await;
        self.monitor.spool.losses.mark_stored(&losses);
    }

    /// After a deletion or an expiry, exchanges and blobs that are cached as stored may no longer
    /// exist. Call this before decoding a batch, since it clears the decoded text.
    pub(super) async fn invalidate_caches_after_removal(&mut self) {
        let current = self.retrier.retry_until_success(|| self.store.get_removal_state()).await;
        let previous = std::mem::replace(&mut self.removals, current);
        if previous.deletion_count != current.deletion_count {
            self.analyzer.clear_caches();
        }
        if previous != current {
            self.analyzer.clear_content();
            self.encoder = RecordingEncoder::new();
        }
    }
}
