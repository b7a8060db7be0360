//! The delay that distinguishes corruption from a batch that is still being sent.

use std::time::Duration;

/// A mismatch that persists longer than this is not caused by an in-flight batch.
pub(super) const IN_FLIGHT_GRACE_PERIOD: Duration = Duration::from_secs(2);
