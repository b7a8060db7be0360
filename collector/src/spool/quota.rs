//! The disk quota of one process's spool.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use blackreel_store::fs_util::{list_children, measure_size};

/// Disk space that a backlog leaves free for the app, and for the engine to store that backlog.
const RESERVED_DISK_BYTES: u64 = 256 << 20;
/// A spool below this size is considered in transit, and accepts writes regardless of other disk
/// usage.
const MAX_IN_TRANSIT_BYTES: u64 = 48 << 20;
const MEASUREMENT_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct DiskQuota {
    directory: PathBuf,
    /// The limit for all of the store's spool directories combined.
    max_bytes: u64,
    cached_limit: Option<(Instant, u64)>,
}

impl DiskQuota {
    pub fn new(directory: &Path, max_bytes: u64) -> Self {
        Self { directory: directory.to_owned(), max_bytes, cached_limit: None }
    }

    /// Whether this process may write more, given its current size `used_bytes`.
    pub fn has_capacity(&mut self, used_bytes: u64) -> bool {
        if used_bytes < MAX_IN_TRANSIT_BYTES.min(self.max_bytes / 16) {
            return true;
        }
        let unexpired_limit = self
            .cached_limit
            .filter(|(measured_at, _)| measured_at.elapsed() < MEASUREMENT_INTERVAL);
        let measurement =
            unexpired_limit.unwrap_or_else(|| (Instant::now(), self.compute_limit(used_bytes)));
        used_bytes < self.cached_limit.insert(measurement).1
    }

    fn compute_limit(&self, used_bytes: u64) -> u64 {
        let siblings = self.directory.parent().into_iter().flat_map(list_children);
        // Exclude other stores' directories, which no process of this store drains.
        let is_same_store = |path: &PathBuf| {
            path.extension().is_none_or(|store_key| Some(store_key) == self.directory.extension())
        };
        let siblings = siblings.filter(|path| *path != self.directory && is_same_store(path));
        let sibling_bytes: u64 = siblings.map(|path| measure_size(&path)).sum();
        let free_bytes =
            rustix::fs::statvfs(&self.directory).map(|disk| disk.f_bavail * disk.f_frsize);
        let disk_limit = free_bytes.map_or(u64::MAX, |free_bytes| {
            (used_bytes + free_bytes).saturating_sub(RESERVED_DISK_BYTES)
        });
        self.max_bytes.saturating_sub(sibling_bytes).min(disk_limit.max(MAX_IN_TRANSIT_BYTES))
    }
}
