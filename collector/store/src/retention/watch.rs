//! Detects whether the store has removed any of the recordings that are cached in memory.

use std::time::Duration;

use blackreel_schemas::Id;
use tokio::sync::Mutex;
use tokio::time::Instant;

use crate::{RemovalState, Store, StoreError};

/// How long a successful check is cached. Bounds the delay in detecting an expiry that is still
/// running, or was killed before `announce_expiry`.
const MAX_VERIFICATION_AGE: Duration = Duration::from_secs(10);

pub struct RemovalWatcher {
    store: Store,
    exchange_ids: Vec<Id>,
    /// The state and time of the last successful check. A check's cost grows with `exchange_ids`.
    last_verification: Mutex<Option<(RemovalState, Instant)>>,
}

impl RemovalWatcher {
    pub fn new(store: Store, mut exchange_ids: Vec<Id>) -> Self {
        exchange_ids.sort_unstable();
        exchange_ids.dedup();
        Self { store, exchange_ids, last_verification: Mutex::default() }
    }

    /// Whether any of `exchange_ids` was deleted or has expired. Reflects every deletion and expiry
    /// that finished before the call, in any process.
    pub async fn is_any_removed(&self) -> Result<bool, StoreError> {
        let state = self.store.get_removal_state().await?;
        let is_verified = self.last_verification.lock().await.is_some_and(|(verified, time)| {
            verified == state && time.elapsed() < MAX_VERIFICATION_AGE
        });
        if is_verified {
            return Ok(false);
        }
        let stored_count = self.store.count_exchanges_with_bodies(&self.exchange_ids).await?;
        let is_complete = stored_count == self.exchange_ids.len() as u64;
        *self.last_verification.lock().await = is_complete.then(|| (state, Instant::now()));
        Ok(!is_complete)
    }
}
