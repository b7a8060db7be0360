//! Reads the backlog of a spool directory without blocking the process that has locked it.

use std::fs::{self, File};
use std::path::Path;

use blackreel_schemas::report::Backlog;
use blackreel_store::StoreIdentity;
use jiff::{SignedDuration, Timestamp};

use super::{DirectoryName, Segment, metadata};

/// The age above which a running process's segment counts as backlog. A segment is normally stored
/// in about a second.
const MAX_TRANSIT_TIME: SignedDuration = SignedDuration::from_secs(5);
/// The maximum number of segments to read per directory. Only format 1 has more segments without an
/// exchange count file.
const MAX_SCANNED_SEGMENTS: usize = 8;

pub(crate) struct DirectoryStatus {
    /// Whether a running process holds the directory.
    pub is_locked: bool,
    /// `None` in format 1, or if `store.json` is corrupt.
    pub store: Option<StoreIdentity>,
    pub backlog: Option<Backlog>,
    pub store_error: Option<String>,
}

impl DirectoryStatus {
    /// `None` if the directory no longer exists.
    pub fn read(root: &Path, name: &DirectoryName) -> Option<Self> {
        let directory = root.join(name.to_string());
        let is_locked = File::open(&directory).ok()?.try_lock_shared().is_err();
        let store = metadata::locate_store(&directory).read();
        Some(Self {
            is_locked,
            store: store.filter(|store| Some(store.to_key()) == name.store_key),
            backlog: measure_backlog(&directory, is_locked),
            store_error: metadata::locate_store_error(&directory).read().filter(|_| is_locked),
        })
    }
}

fn measure_backlog(directory: &Path, is_locked: bool) -> Option<Backlog> {
    let with_metadata =
        |number| Some((number, fs::metadata(Segment::build_path(directory, number)).ok()?));
    let segments: Vec<_> =
        Segment::list_numbers(directory).ok()?.into_iter().filter_map(with_metadata).collect();
    // Not every file system has creation times, and a copy may keep only the modification time.
    let times = segments.iter().flat_map(|(_, file)| [file.created(), file.modified()]).flatten();
    let since = Timestamp::try_from(times.min()?).ok()?;
    if is_locked && since.duration_until(Timestamp::now()) < MAX_TRANSIT_TIME {
        return None;
    }

    let (mut exchanges, mut is_lower_bound, mut scanned_count) = (0, false, 0);
    for &(number, _) in &segments {
        let count = metadata::locate_exchange_count(directory, number).read().or_else(|| {
            scanned_count += 1;
            (scanned_count <= MAX_SCANNED_SEGMENTS)
                .then(|| Segment::count_exchanges(directory, number))
        });
        exchanges += count.unwrap_or(0);
        is_lower_bound |= count.is_none();
    }
    let bytes = segments.iter().map(|(_, file)| file.len()).sum();
    let orphaned_exchanges = if is_locked { 0 } else { exchanges };
    (exchanges > 0 || is_lower_bound).then_some(Backlog {
        exchanges,
        is_lower_bound,
        orphaned_exchanges,
        bytes,
        since,
    })
}
