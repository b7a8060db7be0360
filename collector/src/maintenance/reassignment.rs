//! Reassigns spool directories to another store, when the original has moved or no longer exists.

use std::path::Path;

use blackreel_store::{Store, StoreKey};

use crate::CollectorError;
use crate::delivery::remove_journals;
use crate::spool::{self, LockedDirectory};

/// Makes `store` the owner of the unlocked spool directories of `old_key`. Returns their count.
pub fn reassign_spools(
    store: &Store,
    data_dir: &Path,
    old_key: &StoreKey,
) -> Result<usize, CollectorError> {
    let root = spool::locate_root(data_dir);
    let mut directory_count = 0;
    for directory in LockedDirectory::lock_owned_by(&root, old_key) {
        // A journalled batch omits the blobs that the old store already had. Without the journal,
        // the segment is analyzed again, and exchanges already in `store` are skipped by id.
        remove_journals(&directory)?;
        directory.reassign(store.get_identity()).map_err(CollectorError::for_path(&root))?;
        directory_count += 1;
    }
    Ok(directory_count)
}
