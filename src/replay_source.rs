//! Ends a replay when the store no longer has its recordings.

use std::sync::Arc;

use blackreel_protocol::cassette::Cassette;
use blackreel_proxy::ProxyError;
use blackreel_proxy::replay::CassetteSource;
use blackreel_store::{RemovalWatcher, Store};
use futures_util::future::BoxFuture;
use http::StatusCode;
use tokio::runtime::Handle;

pub struct StoreSource {
    watcher: Arc<RemovalWatcher>,
    /// The runtime for store queries, so that the store's connections never depend on the proxy's
    /// thread.
    runtime: Handle,
}

impl StoreSource {
    /// Requires a Tokio runtime. `cassette` must have been loaded from `store`.
    pub fn new(store: Store, cassette: &Cassette) -> Self {
        let exchange_ids =
            cassette.iter_partial_recordings().map(|recording| recording.id).collect();
        Self {
            watcher: RemovalWatcher::new(store, exchange_ids).into(),
            runtime: Handle::current(),
        }
    }
}

impl CassetteSource for StoreSource {
    fn check_cassette_availability(&self) -> BoxFuture<'_, Result<(), ProxyError>> {
        let watcher = self.watcher.clone();
        let query = self.runtime.spawn(async move { anyhow::Ok(watcher.is_any_removed().await?) });
        Box::pin(async {
            match query.await.unwrap_or_else(|error| Err(error.into())) {
                Ok(false) => Ok(()),
                Ok(true) => Err(ProxyError::new(
                    StatusCode::GONE,
                    "this replay has ended: its recordings were deleted or have expired",
                )),
                Err(error) => Err(ProxyError::new(
                    StatusCode::SERVICE_UNAVAILABLE,
                    format!("cannot check that this replay's recordings are still stored: {error}"),
                )),
            }
        })
    }
}
