//! The on-disk journal of the batch that is being sent.
//!
//! Analyzing the same recordings again can produce different rows. A batch is therefore saved
//! before it is sent, and every retry sends the same rows, even from another process after a crash.

use std::fs;
use std::io::{self, Write};
use std::path::Path;

use blackreel_store::fs_util::{TEMPORARY_FILE_PREFIX, write_atomically};
use postcard::SerializerError;
use postcard::ser_flavors::Flavor;

use super::Batch;
use crate::CollectorError;
use crate::spool::{LockedDirectory, list_files_with_prefix};

/// `batch-` also matches `batch-1.draft`, the temporary file of format 1.
const FILE_PREFIXES: [&str; 2] = ["batch-", TEMPORARY_FILE_PREFIX];
/// The suffix is the format version. A journal of another format is discarded, which is safe: its
/// segment still exists, its stored exchanges are skipped by id, and the migration has summed them.
const FILE_NAME: &str = "batch-2";

pub(super) fn save_batch(batch: &Batch, directory: &LockedDirectory) -> Result<(), CollectorError> {
    let path = directory.path().join(FILE_NAME);
    let write_result = write_atomically(&path, |file| {
        postcard::serialize_with_flavor(batch, JournalWriter(file)).map_err(|error| match error {
            SerializerError::PushError(cause) | SerializerError::FinalizeError(cause) => cause,
            other => io::Error::other(other),
        })
    });
    write_result.map_err(CollectorError::for_path(&path))
}

/// Whether [`remove_journals`] would remove a file from `directory`.
pub(crate) fn has_journal_files(directory: &Path) -> bool {
    !list_files_with_prefix(directory, &FILE_PREFIXES).is_empty()
}

/// Loads the batch that was being sent from `directory` when its owner process exited.
pub(super) fn load_batch(directory: &LockedDirectory) -> Option<Batch> {
    let path = directory.path().join(FILE_NAME);
    let decoded = postcard::from_bytes(&fs::read(&path).ok()?);
    decoded
        .inspect_err(|error| tracing::warn!("cannot decode journal {}: {error}", path.display()))
        .ok()
}

/// Durably removes the journals of every format, and the temporary files of killed processes. A
/// journal that reappeared after a crash could undo a deletion.
pub(crate) fn remove_journals(directory: &LockedDirectory) -> Result<(), CollectorError> {
    for path in list_files_with_prefix(directory.path(), &FILE_PREFIXES) {
        match fs::remove_file(&path).and_then(|()| directory.sync()) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            result => result.map_err(CollectorError::for_path(&path))?,
        }
    }
    Ok(())
}

/// Serializes directly to disk, so that a batch is never in memory twice.
struct JournalWriter<W>(W);

impl<W: Write> Flavor for JournalWriter<W> {
    type Output = ();
    type PushError = io::Error;
    type FinalizeError = io::Error;

    fn try_extend(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.0.write_all(bytes)
    }

    fn try_push(&mut self, byte: u8) -> io::Result<()> {
        self.0.write_all(&[byte])
    }

    fn finalize(self) -> io::Result<()> {
        Ok(())
    }
}
