//! Deletion and expiry of stored data.

pub(crate) mod deletion;
mod disk_space;
pub(crate) mod expiry;
mod mutation;
mod outcome_overrides;
pub(crate) mod removal_state;
mod unused_blobs;
pub(crate) mod watch;
