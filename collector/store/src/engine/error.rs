//! Errors from starting or running the engine.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use super::library::LibraryError;

/// The engine's startup timeout. Startup typically takes 0.2 seconds, but much longer for a large
/// store with a cold disk cache.
pub(super) const START_TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Debug, thiserror::Error)]
pub enum EngineError {
    #[error(transparent)]
    Library(#[from] LibraryError),
    #[error("cannot access the engine directory {}: {error}; choose another directory with --data-dir", path.display())]
    Directory { path: PathBuf, error: io::Error },
    #[error("cannot start the embedded ClickHouse: {0}")]
    Spawn(io::Error),
    #[error("the embedded ClickHouse did not start; {} ends with:\n{tail}", log.display())]
    StartFailed { log: PathBuf, tail: String },
    #[error("startup timeout: the embedded ClickHouse did not respond within {START_TIMEOUT:?}; see {}", log.display())]
    StartTimeout { log: PathBuf },
    #[error("cannot load {}: {cause}; --engine must name chDB's libchdb", path.display())]
    Load { path: PathBuf, cause: String },
    #[error("the embedded ClickHouse stopped unexpectedly: {0}")]
    Stopped(String),
}
