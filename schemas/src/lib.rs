//! Blackreel's data types and formats. This crate does no I/O.
//!
//! A [`Recording`] has the raw bytes and times of one exchange. `blackreel-protocol` decodes it
//! into [`item`]s, the input of linking, billing, replay and the pages.

pub mod duration;
mod finding;
mod id;
pub mod item;
pub mod latency;
pub mod linking;
mod money;
pub mod recording;
pub mod report;
mod row_rules;
pub mod rows;
pub mod spool_entry;
pub mod status;
mod string_enum;
mod tag;

pub use finding::FindingKind;
pub use id::{Id, InvalidId};
pub use money::Usd;
pub use recording::Recording;
#[doc(hidden)]
pub use schemars;
pub use string_enum::UnknownVariant;
pub use tag::{InvalidTag, Tag};
