//! Spools recordings, analyzes them, and stores the resulting rows exactly once.
//!
//! ```text
//! proxy ──► spool ──► pipeline ──► delivery ──► store
//!                        └───────► telemetry
//! ```
//!
//! Each module imports only modules above it in this table.
//!
//! | Module | Job |
//! |---|---|
//! | `spool` | The on-disk queue, its quota and its quarantine |
//! | [`telemetry`] | Prometheus metrics and OTLP spans |
//! | `status` | Backlogs, losses and store errors, for reports and the status page |
//! | `delivery` | Inserts one batch exactly once |
//! | `correction` | Replaces or cancels stored rows |
//! | [`retention`] | Deletion and expiry |
//! | [`maintenance`] | `verify`, `reindex` and the reassignment of spools |
//! | `pipeline` | Converts each segment to a batch, and retries until it is stored |
//! | `service` | [`Collector`], which starts and stops the spool and the pipeline |
//!
//! An `async fn` is compiled in the crate that awaits it. The large public operations return boxed
//! futures instead, so that they are compiled once, with this crate's optimization level.

mod correction;
mod delivery;
mod error;
pub mod maintenance;
mod pipeline;
pub mod retention;
mod service;
mod spool;
mod status;
pub mod telemetry;

pub use self::error::CollectorError;
pub use self::maintenance::reassignment::reassign_spools;
pub use self::service::{Collector, CollectorOptions};
pub use self::status::{
    CollectorMonitor, CompletenessCheck, StoreState, check_completeness, list_unclaimed_spools,
};
