//! Writes to one shard: batches, and the rollups and indexes that are derived from them.

pub(crate) mod batch;
pub(crate) mod indexes;
pub(crate) mod reconcile;
pub mod rollup;

pub use self::batch::measure_bytes;
