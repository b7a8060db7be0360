//! A directory that one process has locked. The lock is released when the process exits or crashes.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use blackreel_store::{StoreIdentity, StoreKey};
use parking_lot::{Mutex, MutexGuard};

use super::inventory::{Inventory, SegmentSize};
use super::layout::QUARANTINE_DIRECTORY_NAME;
use super::{DirectoryName, Segment, metadata};
use crate::CollectorError;

const LOCK_POLL_INTERVAL: Duration = Duration::from_millis(50);
/// The number of retries, 1 ms apart, for a lock that only a status reader holds.
const MAX_LOCK_ATTEMPTS: u32 = 200;

/// Clones share the lock.
#[derive(Clone)]
pub(crate) struct LockedDirectory(Arc<LockedDirectoryInner>);

struct LockedDirectoryInner {
    path: PathBuf,
    /// Replaced when the directory is created again.
    handle: Mutex<File>,
    /// The target store of the segments. `None` for a directory outside the spool.
    store: Option<StoreIdentity>,
    inventory: Inventory,
}

impl LockedDirectory {
    /// Creates a spool directory for `store` in `root`.
    pub(crate) fn create_in(root: &Path, store: &StoreIdentity) -> io::Result<Self> {
        let path = root.join(DirectoryName::new(Some(store.to_key())).to_string());
        let handle = create_locked_directory(&path)?;
        metadata::locate_store(&path).write(store)?;
        Ok(Self::new(path, handle, Some(store)))
    }

    /// Waits for the lock on the directory at `path`, creating the directory if necessary.
    pub(crate) async fn acquire(path: PathBuf) -> Result<Self, CollectorError> {
        loop {
            let handle = create_and_open(&path).map_err(CollectorError::for_path(&path))?;
            if handle.try_lock().is_ok() {
                return Ok(Self::new(path, handle, None));
            }
            tokio::time::sleep(LOCK_POLL_INTERVAL).await;
        }
    }

    /// Lists the segments of every directory in `root`, regardless of lock and target store.
    pub(crate) fn list_all_segments(root: &Path) -> Vec<PathBuf> {
        list_segment_paths(root, |_| true)
    }

    /// Lists the segments in `root` whose target is `store`, including those in locked directories.
    pub(crate) fn list_store_segments(root: &Path, store: &StoreIdentity) -> Vec<PathBuf> {
        let store_key = store.to_key();
        list_segment_paths(root, |name| name.is_adoptable_by(&store_key))
    }

    /// Locks, oldest first, the directories in `root` for `store` whose processes have exited.
    pub(crate) fn adopt_in(root: &Path, store: &StoreIdentity) -> impl Iterator<Item = Self> {
        let store_key = store.to_key();
        let locked = lock_directories(root, move |name| name.is_adoptable_by(&store_key));
        locked.map(move |(path, handle)| Self::new(path, handle, Some(store)))
    }

    /// Locks the directories in `root` that belong to `store_key` and whose processes have exited.
    pub(crate) fn lock_owned_by(root: &Path, store_key: &StoreKey) -> impl Iterator<Item = Self> {
        let locked = lock_directories(root, move |name| name.store_key.as_ref() == Some(store_key));
        locked.map(|(path, handle)| Self::new(path, handle, None))
    }

    fn new(path: PathBuf, handle: File, store: Option<&StoreIdentity>) -> Self {
        let (handle, store) = (handle.into(), store.cloned());
        Self(Arc::new(LockedDirectoryInner {
            path,
            handle,
            store,
            inventory: Inventory::default(),
        }))
    }

    pub(crate) fn path(&self) -> &Path {
        &self.0.path
    }

    pub(crate) fn get_name(&self) -> String {
        self.path().file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    pub(crate) fn get_inventory(&self) -> &Inventory {
        &self.0.inventory
    }

    /// The numbers of the directory's segments, in order.
    pub(crate) fn list_segment_numbers(&self) -> io::Result<Vec<u64>> {
        Segment::list_numbers(self.path())
    }

    /// Adds the segments that another process wrote to the inventory.
    pub(crate) fn load_inventory(&self) {
        for number in self.list_segment_numbers().unwrap_or_default() {
            let exchange_count = metadata::locate_exchange_count(self.path(), number)
                .read()
                .unwrap_or_else(|| Segment::count_exchanges(self.path(), number));
            self.get_inventory().add(number, SegmentSize { exchange_count, gauge_bytes: 0 });
        }
    }

    /// Removes a segment from the inventory, along with its exchange count file.
    pub(crate) fn unregister_segment(&self, number: u64) -> SegmentSize {
        metadata::locate_exchange_count(self.path(), number).remove();
        self.get_inventory().remove(number)
    }

    /// Makes the directory's listing durable.
    pub(crate) fn sync(&self) -> io::Result<()> {
        // The writer thread needs the mutex, and must not wait for the disk.
        let handle = self.lock_handle().try_clone()?;
        handle.sync_all()
    }

    /// Creates the directory, its lock and its store file again if they have been removed.
    pub(super) fn restore(&self) -> io::Result<()> {
        let (path, mut handle) = (self.path(), self.lock_handle());
        let locked_metadata = handle.metadata()?;
        match fs::metadata(path) {
            Ok(current_metadata)
                if (current_metadata.dev(), current_metadata.ino())
                    == (locked_metadata.dev(), locked_metadata.ino()) => {}
            Ok(_) => {
                let replacement = File::open(path)?;
                replacement.try_lock()?;
                *handle = replacement;
            }
            Err(_) => {
                *handle = create_locked_directory(path)?;
                tracing::warn!(
                    "recreated spool directory {}, which had been removed",
                    path.display()
                );
            }
        }
        self.write_store_file(path)
    }

    /// Renames the directory, so that it belongs to `store`.
    pub(crate) fn reassign(self, store: &StoreIdentity) -> io::Result<()> {
        let old_name: DirectoryName =
            self.get_name().parse().or(Err(io::ErrorKind::InvalidInput))?;
        let new_name = DirectoryName { store_key: Some(store.to_key()), ..old_name };
        let new_path = self.path().with_file_name(new_name.to_string());
        fs::rename(self.path(), &new_path)?;
        metadata::locate_store(&new_path).write(store)
    }

    /// Moves `segment` to quarantine, where it is not adopted, and returns its new directory.
    /// Moving that directory back into the spool retries the segment against the same store.
    pub(crate) fn quarantine_segment(&self, segment: u64) -> io::Result<PathBuf> {
        let name = DirectoryName::new(self.0.store.as_ref().map(StoreIdentity::to_key));
        let quarantine_directory =
            self.path().with_file_name(QUARANTINE_DIRECTORY_NAME).join(name.to_string());
        create_and_open(&quarantine_directory)?;
        fs::rename(
            Segment::build_path(self.path(), segment),
            Segment::build_path(&quarantine_directory, segment),
        )?;
        // Adoption depends only on the directory name, so a write error (a full disk) is ignored.
        self.write_store_file(&quarantine_directory).ok();
        Ok(quarantine_directory)
    }

    pub(crate) fn remove(self) -> io::Result<()> {
        match fs::remove_dir_all(self.path()) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            result => result,
        }
    }

    fn write_store_file(&self, directory: &Path) -> io::Result<()> {
        self.0.store.iter().try_for_each(|store| metadata::locate_store(directory).write(store))
    }

    fn lock_handle(&self) -> MutexGuard<'_, File> {
        self.0.handle.lock()
    }
}

fn create_and_open(path: &Path) -> io::Result<File> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)?;
    File::open(path)
}

/// The directory is renamed to `path` only after it is locked, so no other process can adopt it.
fn create_locked_directory(path: &Path) -> io::Result<File> {
    let hidden_name = format!(".{}", path.file_name().unwrap_or_default().display());
    let hidden_path = path.with_file_name(hidden_name);
    let handle = create_and_open(&hidden_path)?;
    handle.lock()?;
    fs::rename(hidden_path, path)?;
    Ok(handle)
}

fn lock_directories(
    root: &Path,
    is_selected: impl Fn(&DirectoryName) -> bool,
) -> impl Iterator<Item = (PathBuf, File)> {
    DirectoryName::list_in(root).into_iter().filter(is_selected).filter_map(move |name| {
        let path = root.join(name.to_string());
        let handle = File::open(&path).ok()?;
        // Another adopter may have emptied and removed a directory since it was opened.
        (try_lock_with_retry(&handle) && path.exists()).then_some((path, handle))
    })
}

/// Returns false if another process holds the exclusive lock. Retries while the lock is only
/// shared, because `DirectoryStatus::read` briefly takes a shared lock.
fn try_lock_with_retry(handle: &File) -> bool {
    for _ in 0..MAX_LOCK_ATTEMPTS {
        if handle.try_lock().is_ok() {
            return true;
        }
        if handle.try_lock_shared().is_err() || handle.unlock().is_err() {
            break;
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    false
}

fn list_segment_paths(root: &Path, is_selected: impl Fn(&DirectoryName) -> bool) -> Vec<PathBuf> {
    let mut paths = Vec::new();
    for name in DirectoryName::list_in(root).into_iter().filter(is_selected) {
        let directory = root.join(name.to_string());
        let numbers = Segment::list_numbers(&directory).unwrap_or_default();
        paths.extend(numbers.into_iter().map(|number| Segment::build_path(&directory, number)));
    }
    paths
}
