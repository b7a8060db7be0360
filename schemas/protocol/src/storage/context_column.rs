//! The header of a row's `context` column, which the store reads to find the base of a delta.

use blackreel_schemas::Id;
use bytes::Bytes;
use serde::{Deserialize, Serialize};

/// The prefix of a versioned `context` column: an overlong varint. A format-1 column cannot start
/// with these bytes, because postcard writes its leading varint in the shortest form.
pub const VERSION_MARKER: [u8; 2] = [0x80, 0x00];
pub const VERSION: u8 = 2;

/// The stored part of a `SlotSnapshot`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SlotDelta {
    /// The id of an earlier exchange of the same run. If `None`, `edits` apply to an empty list.
    pub base_id: Option<Id>,
    /// The hash of the slots after `edits`. It excludes `estimate_error`, which format 1 lacks, so
    /// that rewriting a format-1 base does not invalidate its descendants.
    pub checksum: u64,
    pub edits: Bytes,
}

/// Returns the id of the exchange that `column` is a delta against. Returns `None` for an
/// undecodable `column`, which `decode_rows` reports.
pub fn find_base_id(column: &[u8]) -> Option<Id> {
    let body = column.strip_prefix(&VERSION_MARKER)?.strip_prefix(&[VERSION])?;
    postcard::from_bytes::<SlotDelta>(body).ok()?.base_id
}
