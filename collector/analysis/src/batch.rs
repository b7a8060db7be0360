//! An exchange of a batch, before and after its analysis.

use std::sync::Arc;

use blackreel_protocol::dialect::{Reply, RequestOptions};
use blackreel_schemas::Recording;
use blackreel_schemas::rows::{ExchangeRow, ResultRow};

use crate::decode::DecodedExchange;
use crate::linking::keys::LinkKeys;
use crate::panic_isolation::catch_panic;
use crate::rows::node_state::AnalyzedNode;

/// An exchange that is decoded, but not yet linked.
pub struct UnlinkedExchange {
    pub(crate) exchange: DecodedExchange,
    pub(crate) link_keys: LinkKeys,
    /// The exchange's row will not be stored, so no other row may depend on that row.
    pub is_dry_run: bool,
}

pub struct AnalyzedExchange {
    pub exchange: DecodedExchange,
    pub row: ExchangeRow,
    /// The keys of ancestors that are not in the store and may arrive later.
    pub unresolved_keys: Vec<u64>,
    pub(crate) parent: Option<Arc<AnalyzedNode>>,
}

impl AnalyzedExchange {
    pub fn get_options_and_reply(&self) -> Option<(&RequestOptions, &Reply)> {
        self.exchange.payload.as_ref().map(|payload| (&payload.options, &payload.reply))
    }

    /// Returns the id of the tool call that `result` belongs to.
    pub fn find_call_id(&self, result: &ResultRow) -> Option<&str> {
        let id = match self.parent.as_ref().filter(|parent| parent.id == result.caller) {
            Some(parent) => &parent.calls.iter().find(|call| call.position == result.position)?.id,
            None => &self.row.calls.get(result.position as usize)?.id,
        };
        Some(id.as_str()).filter(|id| !id.is_empty())
    }
}

impl UnlinkedExchange {
    /// The recording, with an empty request body.
    pub fn recording(&self) -> &Recording {
        &self.exchange.recording
    }

    pub(crate) fn new(mut exchange: DecodedExchange) -> Self {
        let link_keys = catch_panic(exchange.recording.id, || LinkKeys::from_exchange(&exchange));
        exchange.payload.take_if(|_| link_keys.is_none());
        Self { link_keys: link_keys.unwrap_or_default(), exchange, is_dry_run: false }
    }
}
