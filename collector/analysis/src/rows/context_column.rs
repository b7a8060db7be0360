//! The encoding of a row's `context` column.
//!
//! | Format | Bytes |
//! |---|---|
//! | any | None, for a row that has no context |
//! | 1 | [`ContextColumnV1`] in postcard |
//! | 2 | [`VERSION_MARKER`], the version, then a [`SlotDelta`] and an [`InheritableState`] in postcard |

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use blackreel_protocol::context_column::{SlotDelta, VERSION, VERSION_MARKER};
use blackreel_schemas::Id;
use blackreel_schemas::linking::BaseContexts;
use blackreel_schemas::rows::ExchangeRow;
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::findings::state::CheckState;
use crate::linking::node::LinkState;
use crate::tokens::context::ContextMetadata;
use crate::tokens::context_cache::log_context_error;
use crate::tokens::slot::TokenSlot;
use crate::tokens::snapshot::{ContextError, SlotSnapshot, encode_postcard};

/// The state of each stage that a child inherits, excluding the slots and the row's other columns.
/// Postcard encodes a nested struct as its fields alone.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct InheritableState {
    pub link_state: LinkState,
    pub metadata: ContextMetadata,
    pub check_state: CheckState,
}

/// A released format: this layout and the layouts of its field types must not change.
#[derive(Default, Deserialize)]
struct ContextColumnV1 {
    link_state: LinkState,
    slots: Vec<TokenSlot>,
    metadata: ContextMetadata,
    check_state: CheckState,
}

pub(crate) fn encode_column(delta: &SlotDelta, state: &InheritableState) -> Bytes {
    Bytes::copy_from_slice(&encode_postcard(&(VERSION_MARKER, VERSION, delta, state)))
}

pub(super) fn decode_column(column: &[u8]) -> Result<(SlotDelta, InheritableState), ContextError> {
    let decode_result = match column.strip_prefix(&VERSION_MARKER) {
        Some([VERSION, body @ ..]) => postcard::from_bytes_exact(body).ok(),
        Some(_) => None,
        None if column.is_empty() => Some(ContextColumnV1::default().into_current_format()),
        None => postcard::from_bytes_exact(column).ok().map(ContextColumnV1::into_current_format),
    };
    decode_result.ok_or(ContextError::Undecodable)
}

/// Decodes the columns of `rows` in order of id, and links each snapshot to its base, which may be
/// in `rows` or in `bases`.
pub(crate) fn decode_rows<'a>(
    rows: &'a [ExchangeRow],
    bases: &'a BaseContexts,
) -> impl Iterator<Item = (&'a ExchangeRow, Result<(Arc<SlotSnapshot>, InheritableState), ContextError>)>
{
    let bases = bases.iter().map(|(&id, column)| (id, (column, None)));
    let rows = rows.iter().map(|row| (row.id, (&row.context, Some(row))));
    let mut snapshots: HashMap<Id, Arc<SlotSnapshot>> = HashMap::new();
    BTreeMap::from_iter(bases.chain(rows)).into_iter().filter_map(move |(id, (column, row))| {
        let decode_result = decode_column(column).map(|(delta, state)| {
            let base = delta.base_id.and_then(|base_id| snapshots.get(&base_id).cloned());
            let snapshot = Arc::new(SlotSnapshot::from_delta(delta, base));
            snapshots.insert(id, snapshot.clone());
            (snapshot, state)
        });
        if let Err(error) = &decode_result {
            log_context_error(id, *error);
        }
        Some((row?, decode_result))
    })
}

impl ContextColumnV1 {
    fn into_current_format(self) -> (SlotDelta, InheritableState) {
        let Self { link_state, slots, metadata, check_state } = self;
        let state = InheritableState { link_state, metadata, check_state };
        (SlotSnapshot::new(&slots, None).delta.clone(), state)
    }
}
