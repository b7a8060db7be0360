//! Replaces stored rows. A changed row gets a cancelling row and a new version, so one mechanism
//! handles a price change, a decoder change, a late parent and a deletion.

mod lock;
mod relink;

pub(crate) use self::lock::CorrectionLock;
pub(crate) use self::relink::{RELINK_BATCH_SIZE, relink_exchanges};
