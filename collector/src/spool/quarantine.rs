//! Quarantine for segments that could not be stored completely. They are never adopted.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use blackreel_schemas::spool_entry::SpoolEntry;
use blackreel_store::fs_util::{TEMPORARY_FILE_PREFIX, list_children, write_atomically};
use jiff::Timestamp;

use super::layout::{QUARANTINE_DIRECTORY_NAME, list_files_with_prefix, locate_root};
use super::{LockedDirectory, Segment, SegmentReader};

pub(crate) fn list_segments(data_dir: &Path) -> Vec<PathBuf> {
    LockedDirectory::list_all_segments(&locate_quarantine(data_dir))
}

/// Returns `None` if `segment` cannot be read completely.
pub(crate) fn read_entries(segment: &Path) -> Option<Vec<SpoolEntry>> {
    let mut records = SegmentReader::new(File::open(segment).ok()?);
    let entries = records.by_ref().collect();
    records.failure.is_none().then_some(entries)
}

/// Replaces `segment` atomically. If `entries` is empty, removes its directory.
pub(crate) fn rewrite_segment(segment: &Path, entries: Vec<SpoolEntry>) -> io::Result<()> {
    match segment.parent() {
        Some(directory) if entries.is_empty() => fs::remove_dir_all(directory),
        _ => replace_atomically(segment, entries),
    }
}

/// Removes the `numbers_only` recordings from `segment`, since their bodies must not be retained.
/// Returns false if no entry remains to quarantine.
pub(crate) fn remove_private_recordings(segment: &Path) -> io::Result<bool> {
    let Some(entries) = read_entries(segment) else { return Ok(true) };
    let is_private = |entry: &SpoolEntry| matches!(entry, SpoolEntry::Recording(recording) if recording.numbers_only);
    let (private_entries, other_entries): (Vec<_>, Vec<_>) =
        entries.into_iter().partition(is_private);
    match (private_entries.is_empty(), other_entries.is_empty()) {
        (true, _) => Ok(true),
        (false, true) => Ok(false),
        (false, false) => replace_atomically(segment, other_entries).map(|()| true),
    }
}

/// Removes the entries from before `cutoff`.
pub(crate) fn expire_entries(segment: &Path, cutoff: Timestamp) -> io::Result<()> {
    let entries = read_entries(segment).into_iter().flatten();
    let (expired_entries, retained_entries): (Vec<_>, _) =
        entries.partition(|entry| entry.id().to_timestamp() < cutoff);
    if expired_entries.is_empty() { Ok(()) } else { rewrite_segment(segment, retained_entries) }
}

/// Lists the temporary files of rewrites that are running, or whose process was killed.
pub(crate) fn list_temporary_files(data_dir: &Path) -> Vec<PathBuf> {
    list_children(&locate_quarantine(data_dir))
        .flat_map(|directory| list_files_with_prefix(&directory, &[TEMPORARY_FILE_PREFIX]))
        .collect()
}

/// Durably removes a file that [`list_temporary_files`] returned. No rewrite may be running.
pub(crate) fn remove_temporary_file(path: &Path) -> io::Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        result => result?,
    }
    path.parent().map_or(Ok(()), |directory| File::open(directory)?.sync_all())
}

fn locate_quarantine(data_dir: &Path) -> PathBuf {
    locate_root(data_dir).join(QUARANTINE_DIRECTORY_NAME)
}

fn replace_atomically(segment: &Path, entries: Vec<SpoolEntry>) -> io::Result<()> {
    let mut bytes = Vec::new();
    entries.into_iter().for_each(|entry| Segment::append_record(&mut bytes, entry));
    write_atomically(segment, |file| file.write_all(&bytes))
}
