//! Reports what is not stored yet: backlogs, losses and store errors.

mod completeness;
mod directory_state;
mod monitor;
pub(crate) mod publisher;
mod unclaimed;

pub use self::completeness::{CompletenessCheck, StoreState, check_completeness};
pub use self::monitor::CollectorMonitor;
pub use self::unclaimed::list_unclaimed_spools;
