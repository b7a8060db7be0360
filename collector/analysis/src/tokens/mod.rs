//! The token stage: attributes an exchange's tokens to its items, and encodes the counts.

pub(crate) mod attribution;
mod calibration;
mod classifier;
pub(crate) mod context;
pub(crate) mod context_cache;
mod edit_script;
pub(crate) mod slot;
pub(crate) mod snapshot;
