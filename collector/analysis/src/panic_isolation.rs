//! Confines a panic to the exchange that caused it.

use std::panic::{AssertUnwindSafe, catch_unwind};

use blackreel_schemas::Id;

/// Runs `stage` for `exchange`. Returns `None` if it panics, so that other exchanges are still
/// processed.
pub(crate) fn catch_panic<T>(exchange: Id, stage: impl FnOnce() -> T) -> Option<T> {
    let log_panic = |_: &_| {
        tracing::error!("analysis of exchange {exchange} panicked; the recording is retained")
    };
    catch_unwind(AssertUnwindSafe(stage)).inspect_err(log_panic).ok()
}
