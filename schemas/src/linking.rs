//! The stored rows that the store supplies to the linking stage.

use std::collections::BTreeMap;

use bytes::Bytes;

use crate::Id;
use crate::rows::ExchangeRow;

/// The maximum number of concurrent identical conversations that linking can distinguish.
pub const MAX_NODES_PER_KEY: usize = 1024;

/// The `context` columns that other rows' deltas depend on, by exchange.
pub type BaseContexts = BTreeMap<Id, Bytes>;

/// Stored exchanges that a batch may continue.
#[derive(Default)]
pub struct StoredAncestors {
    /// Only the columns that linking reads are required.
    pub rows: Vec<ExchangeRow>,
    pub bases: BaseContexts,
    /// Pairs of an exchange id and the id of the first exchange that continued or retried it.
    pub successors: Vec<(Id, Id)>,
}
