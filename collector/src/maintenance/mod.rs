//! Verifies and rebuilds derived data: rows from recordings, and rollups from rows.
//! Also reassigns spool directories whose store has moved.
//!
//! A row without a recording is primary data, and is never rebuilt or removed here.

mod grace_period;
pub(crate) mod reassignment;
mod reindex;
mod verify;

pub use self::reindex::{ReindexReport, reindex_store};
pub use self::verify::{TableCorruption, verify_derived_tables};
