//! Publishes this data directory's backlog and store errors to other clients of a shared server.
//!
//! A process has an entry in the store's state only while it has a backlog or an error. The key is
//! the name of its spool directory, so the process that adopts the directory can remove the entry.

use std::path::PathBuf;
use std::time::Duration;

use blackreel_store::{self as store, Store, StoreIdentity};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::directory_state::{DirectoryState, DirectoryStates, read_directory_states};

/// The prefix of an entry's key. The `1` is the format version of the entry's value.
const KEY_PREFIX: &str = "backlog-1:";
const CHECK_INTERVAL: Duration = Duration::from_secs(2);
const REFRESH_INTERVAL: Duration = Duration::from_secs(5);
/// The maximum age of an entry. An older entry belongs to a process that has exited or cannot reach
/// the server.
const EXPIRY_SECONDS: i64 = 60;

/// Keeps the entry for `directory_name` current until `stop` is cancelled.
pub(crate) async fn publish_backlog(
    store: Store,
    data_dir: PathBuf,
    directory_name: String,
    stop: CancellationToken,
) {
    if !is_shared(&store) {
        return;
    }
    let key = format!("{KEY_PREFIX}{directory_name}");
    let mut published_at: Option<Instant> = None;
    loop {
        let is_stopping = stop.run_until_cancelled(sleep(CHECK_INTERVAL)).await.is_none();
        if is_stopping && published_at.is_none() {
            return;
        }
        let (own_store, data_dir) = (store.clone(), data_dir.clone());
        let mut states =
            store::run_blocking(move || read_directory_states(&own_store, &data_dir)).await;
        states.retain(|_, state| state.backlog.is_some() || state.store_error.is_some());
        // ClickHouse's error text may quote recorded content, which a deletion would not remove.
        for error in states.values_mut().filter_map(|state| state.store_error.as_mut()) {
            if let Some((prefix, _)) = error.split_once("DB::Exception") {
                *error = format!("{prefix}The sidecar's log has the details.");
            }
        }
        // After a failed write, the next iteration tries again.
        if states.is_empty() {
            if published_at.is_some() && store.put_state(&key, "").await.is_ok() {
                published_at = None;
            }
        } else if published_at.is_none_or(|time| time.elapsed() >= REFRESH_INTERVAL) {
            let value =
                serde_json::to_string(&states).expect("DirectoryStates should serialize to JSON");
            if store.put_state(&key, &value).await.is_ok() {
                published_at = Some(Instant::now());
            }
        }
        if is_stopping {
            return;
        }
    }
}

/// Removes the entries of `adopted_names`, whose processes have exited, and all expired entries.
pub(crate) async fn remove_stale_entries(
    store: &Store,
    adopted_names: &[String],
) -> Result<(), store::StoreError> {
    if is_shared(store) {
        for entry in store.list_state(KEY_PREFIX).await? {
            if entry.age_seconds > EXPIRY_SECONDS || adopted_names.contains(&entry.key) {
                store.put_state(&format!("{KEY_PREFIX}{}", entry.key), "").await?;
            }
        }
    }
    Ok(())
}

pub(super) async fn list_published_states(
    store: &Store,
) -> Result<DirectoryStates, store::StoreError> {
    let mut states = DirectoryStates::new();
    if is_shared(store) {
        let entries = store.list_state(KEY_PREFIX).await?;
        for entry in entries.into_iter().filter(|entry| entry.age_seconds <= EXPIRY_SECONDS) {
            states.extend(serde_json::from_str(&entry.value).unwrap_or_else(|error| {
                let store_error = Some(format!("cannot decode {KEY_PREFIX}{}: {error}", entry.key));
                let state = DirectoryState { backlog: None, store_error };
                DirectoryStates::from([(entry.key, state)])
            }));
        }
    }
    Ok(states)
}

/// All clients of an embedded store share its data directory, and read the spool directly.
fn is_shared(store: &Store) -> bool {
    *store.get_identity() != StoreIdentity::Embedded
}
