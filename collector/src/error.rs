//! The error type of this crate.

use std::io;
use std::path::{Path, PathBuf};

use blackreel_store::StoreError;

/// An error during collection or correction.
#[derive(Debug, thiserror::Error)]
pub enum CollectorError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("file I/O on {} failed: {error}", .path.display())]
    File { path: PathBuf, error: io::Error },
    #[error("timed out waiting for a sidecar to store {}; check its log and retry", .0.display())]
    SpoolTimeout(PathBuf),
    #[error("ClickHouse rejected the rows that cancel {0} exchanges; see the log for the cause")]
    CancellationRejected(u64),
}

impl CollectorError {
    pub(crate) fn for_path(path: &Path) -> impl FnOnce(io::Error) -> Self {
        |error| Self::File { path: path.to_owned(), error }
    }
}
