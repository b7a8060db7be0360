//! The backlog and store error of each spool directory, in the form that is published.

use std::collections::BTreeMap;
use std::path::Path;

use blackreel_schemas::report::Backlog;
use blackreel_store::Store;
use serde::{Deserialize, Serialize};

use crate::spool::{self, DirectoryName, DirectoryStatus};

/// Keyed by spool directory name, so a directory that is reported twice counts once.
pub(super) type DirectoryStates = BTreeMap<String, DirectoryState>;

#[derive(Serialize, Deserialize)]
pub(super) struct DirectoryState {
    pub backlog: Option<Backlog>,
    pub store_error: Option<String>,
}

/// Reads the state of each spool directory in `data_dir` whose target is `store`.
pub(super) fn read_directory_states(store: &Store, data_dir: &Path) -> DirectoryStates {
    let (root, store_key) = (spool::locate_root(data_dir), store.get_identity().to_key());
    let names = DirectoryName::list_in(&root).into_iter();
    let read_state = |name: DirectoryName| {
        let DirectoryStatus { backlog, store_error, .. } = DirectoryStatus::read(&root, &name)?;
        Some((name.to_string(), DirectoryState { backlog, store_error }))
    };
    names.filter(|name| name.is_adoptable_by(&store_key)).filter_map(read_state).collect()
}
