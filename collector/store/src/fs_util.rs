//! File system operations. Listings tolerate concurrent changes: unreadable entries are skipped.

use std::fs::{self, File};
use std::io::{self, BufWriter};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

/// The name prefix of each temporary file that [`write_atomically`] creates.
pub const TEMPORARY_FILE_PREFIX: &str = ".tmp";
const WRITE_BUFFER_BYTES: usize = 256 << 10;

pub fn list_children(directory: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// Returns the size in bytes of a file, or the recursive size of a directory.
pub fn measure_size(path: &Path) -> u64 {
    match fs::symlink_metadata(path) {
        Ok(metadata) if metadata.is_dir() => {
            list_children(path).map(|child| measure_size(&child)).sum()
        }
        metadata => metadata.map_or(0, |metadata| metadata.len()),
    }
}

/// Creates or replaces the file at `path`, so that after a crash it has either its old content or
/// all that `write_content` wrote. Only the owner can read it.
///
/// A process that is killed during the call leaves a temporary file in the same directory.
pub fn write_atomically(
    path: &Path,
    write_content: impl FnOnce(&mut BufWriter<&File>) -> io::Result<()>,
) -> io::Result<()> {
    let directory = std::path::absolute(path)?.with_file_name("");
    replace_file(path, &directory, |file| {
        let mut writer = BufWriter::with_capacity(WRITE_BUFFER_BYTES, file);
        write_content(&mut writer)?;
        writer.into_inner()?.sync_all()
    })?;
    File::open(directory)?.sync_all()
}

/// Creates a temporary file in `staging_directory`, and renames it to `path` if `prepare_file`
/// succeeds. Unlike [`write_atomically`], it syncs nothing. Returns the open file.
pub fn replace_file(
    path: &Path,
    staging_directory: &Path,
    prepare_file: impl FnOnce(&File) -> io::Result<()>,
) -> io::Result<File> {
    let temporary_file = NamedTempFile::with_prefix_in(TEMPORARY_FILE_PREFIX, staging_directory)?;
    prepare_file(temporary_file.as_file())?;
    Ok(temporary_file.persist(path)?)
}
