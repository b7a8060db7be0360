//! Removes data from the store, by explicit deletion or by retention.

mod deletion;
mod policy;
mod removal_lock;

pub use deletion::{delete_selection, finish_deletion, wait_for_spool};
pub use policy::Retention;
