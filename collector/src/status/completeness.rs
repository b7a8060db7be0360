//! Checks whether a store's data is complete.

use std::path::{Path, PathBuf};
use std::time::Duration;

use blackreel_schemas::report::{Backlog, Completeness, UnclaimedSpool};
use blackreel_store::{self as store, Store};
use tokio::time::timeout;

use super::directory_state::{DirectoryStates, read_directory_states};
use super::publisher::list_published_states;
use super::unclaimed::list_unclaimed_spools;

/// A snapshot of the local spool. Start the check before a report's queries, so that a backlog that
/// drains during the queries is still reported.
pub struct CompletenessCheck {
    directories: DirectoryStates,
    unclaimed_spools: Vec<UnclaimedSpool>,
}

/// Completeness information that is read from the store.
#[derive(Default)]
pub struct StoreState {
    directories: DirectoryStates,
    corrupt_tables: Vec<String>,
}

impl CompletenessCheck {
    /// Reads the spool of `data_dir`, and does not query `store`.
    pub async fn start(store: &Store, data_dir: &Path) -> Self {
        let (store, data_dir) = (store.clone(), data_dir.to_owned());
        store::run_blocking(move || Self {
            directories: read_directory_states(&store, &data_dir),
            unclaimed_spools: list_unclaimed_spools(&store, &data_dir),
        })
        .await
    }

    /// An error in `store_state` is reported as a store error.
    pub fn finish(self, store_state: Result<StoreState, store::StoreError>) -> Completeness {
        let query_error = store_state.as_ref().err().map(ToString::to_string);
        let StoreState { mut directories, corrupt_tables } = store_state.unwrap_or_default();
        // The local files are more recent than the published entries.
        directories.extend(self.directories);
        let (backlogs, errors): (Vec<_>, Vec<_>) =
            directories.into_values().map(|state| (state.backlog, state.store_error)).unzip();
        let mut store_errors: Vec<String> =
            errors.into_iter().flatten().chain(query_error).collect();
        store_errors.sort();
        store_errors.dedup();
        Completeness {
            backlog: backlogs.into_iter().flatten().reduce(Backlog::merge),
            store_errors,
            damaged_tables: corrupt_tables,
            unclaimed_spools: self.unclaimed_spools,
        }
    }
}

impl StoreState {
    pub async fn query(store: &Store) -> Result<Self, store::StoreError> {
        let (directories, corrupt_tables) =
            tokio::try_join!(list_published_states(store), store.list_corrupt_tables())?;
        Ok(Self { directories, corrupt_tables })
    }
}

/// Starts and finishes a `CompletenessCheck`. A store query that exceeds `query_timeout` is
/// reported as a store error.
pub async fn check_completeness(
    store: Store,
    data_dir: PathBuf,
    query_timeout: Duration,
) -> Completeness {
    let check = CompletenessCheck::start(&store, &data_dir).await;
    // The query runs in its own task, so that `query_timeout` cannot cancel an engine start or a
    // migration.
    let query = tokio::spawn(async move { StoreState::query(&store).await });
    if let Ok(Ok(store_state)) = timeout(query_timeout, query).await {
        return check.finish(store_state);
    }
    let mut completeness = check.finish(Ok(StoreState::default()));
    let error = format!("ClickHouse did not respond in {} seconds", query_timeout.as_secs());
    completeness.store_errors.push(error);
    completeness
}
