//! Serializes rewrites of quarantined segments, since concurrent rewrites could restore removed
//! entries.

use std::path::Path;

use futures_util::FutureExt;

use crate::CollectorError;
use crate::spool::{LockedDirectory, quarantine};

pub(super) async fn lock_removals(data_dir: &Path) -> Result<LockedDirectory, CollectorError> {
    LockedDirectory::acquire(data_dir.join("deletion")).await
}

/// Removes the temporary files of killed rewrites. They contain recordings that neither deletion
/// nor expiry reads, and they count against the spool's quota.
pub(super) fn remove_abandoned_rewrites(
    _removal_lock: &LockedDirectory,
    data_dir: &Path,
) -> Result<(), CollectorError> {
    quarantine::list_temporary_files(data_dir).iter().try_for_each(|path| {
        quarantine::remove_temporary_file(path).map_err(CollectorError::for_path(path))
    })
}

/// Like [`remove_abandoned_rewrites`], but does nothing while another process holds the lock.
pub(super) fn try_remove_abandoned_rewrites(data_dir: &Path) -> Result<(), CollectorError> {
    if !quarantine::list_temporary_files(data_dir).is_empty()
        && let Some(removal_lock) = lock_removals(data_dir).now_or_never()
    {
        remove_abandoned_rewrites(&removal_lock?, data_dir)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::fs;

    use blackreel_store::fs_util::list_children;

    use super::*;

    #[tokio::test]
    async fn temporary_file_in_quarantine_is_removed_unless_a_rewrite_may_be_running() {
        let data_dir = tempfile::tempdir().unwrap();
        let directory = data_dir.path().join("spool/aside/directory");
        let segment = directory.join("00000001.segment");
        fs::create_dir_all(&directory).unwrap();
        fs::write(&segment, "recordings").unwrap();
        fs::write(directory.join(".tmpAb12Cd"), "record").unwrap();

        let removal_lock = lock_removals(data_dir.path()).await.unwrap();
        try_remove_abandoned_rewrites(data_dir.path()).unwrap();
        assert_eq!(list_children(&directory).count(), 2);

        drop(removal_lock);
        try_remove_abandoned_rewrites(data_dir.path()).unwrap();
        assert_eq!(Vec::from_iter(list_children(&directory)), [segment]);
    }
}
