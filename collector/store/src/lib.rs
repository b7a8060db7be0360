//! ClickHouse, embedded or a server: its migrations, queries, writes and retention.
//!
//! User input is passed to a query only as a server-side parameter, which the `sql` module enforces.
//! Migrations run before a [`Store`] is usable, so they and the modules that they import (`state`
//! and [`write`](mod@write)) operate on the client of one shard.

mod blocking;
mod cluster;
pub mod engine;
mod error;
pub mod fs_util;
pub mod https;
mod identity;
mod inserts;
mod integrity;
pub mod migrations;
pub mod queries;
pub mod recording_codec;
mod retention;
mod server_address;
mod server_version;
mod sql;
mod state;
mod store;
mod tables;
pub mod write;

pub use self::blocking::run_blocking;
pub use self::error::{DiskSpaceError, StoreError};
pub use self::identity::{StoreIdentity, StoreKey};
pub use self::queries::resolve::RunTarget;
pub use self::queries::user_query::QueryResult;
pub use self::retention::deletion::DeletionSelection;
pub use self::retention::expiry::RetentionCutoffs;
pub use self::retention::removal_state::RemovalState;
pub use self::retention::watch::RemovalWatcher;
pub use self::server_address::{InvalidServerAddress, ServerAddress};
pub use self::store::Store;
pub use self::tables::{EXCHANGE_TABLE, REBUILDABLE_TABLES, STATE_TABLE};
pub use self::write::batch::{BatchStatements, SignSums};
pub use self::write::indexes::DerivedIndex;
pub use self::write::reconcile::Reconciler;
