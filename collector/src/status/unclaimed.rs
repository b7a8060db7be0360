//! Unlocked spool directories that belong to other stores.

use std::collections::BTreeMap;
use std::path::Path;

use blackreel_schemas::report::{Backlog, UnclaimedSpool};
use blackreel_store::{Store, StoreIdentity, StoreKey};

use crate::spool::{self, DirectoryName, DirectoryStatus};

/// Returns one entry for each store other than `store` that has unstored exchanges in `data_dir`.
pub fn list_unclaimed_spools(store: &Store, data_dir: &Path) -> Vec<UnclaimedSpool> {
    let (root, own_key) = (spool::locate_root(data_dir), store.get_identity().to_key());
    let mut by_store = BTreeMap::<StoreKey, Vec<DirectoryStatus>>::new();
    for name in DirectoryName::list_in(&root) {
        if let Some(key) = name.store_key.clone().filter(|key| *key != own_key) {
            let status = DirectoryStatus::read(&root, &name).filter(|status| !status.is_locked);
            by_store.entry(key).or_default().extend(status);
        }
    }
    let command =
        format!("blackreel adopt --data-dir {}", quote_shell_argument(&data_dir.to_string_lossy()));
    let describe_spool = |(key, statuses): (StoreKey, Vec<DirectoryStatus>)| {
        let identity = statuses.iter().find_map(|status| status.store.clone());
        let store = identity.as_ref().map_or_else(|| key.to_string(), ToString::to_string);
        // An empty `--clickhouse` overrides the environment and the settings file.
        let adopt_command = identity.map(|identity| match identity {
            StoreIdentity::Embedded => format!("{command} --clickhouse ''"),
            StoreIdentity::Server(url) => {
                format!("{command} --clickhouse {}", quote_shell_argument(&url))
            }
        });
        Some(UnclaimedSpool {
            backlog: statuses
                .into_iter()
                .filter_map(|status| status.backlog)
                .reduce(Backlog::merge)?,
            adopt_command,
            reassign_command: format!("{command} --from {}", quote_shell_argument(&store)),
            store,
        })
    };
    by_store.into_iter().filter_map(describe_spool).collect()
}

/// Quotes `argument` as one word for a POSIX shell.
fn quote_shell_argument(argument: &str) -> String {
    let is_literal = |c: char| c.is_ascii_alphanumeric() || "/:._-".contains(c);
    match argument.chars().all(is_literal) {
        true => argument.to_owned(),
        false => format!("'{}'", argument.replace('\'', r"'\''")),
    }
}
