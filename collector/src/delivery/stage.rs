//! The tables that a batch is inserted into, in order.

use std::collections::HashSet;

use blackreel_schemas::Id;
use blackreel_store::EXCHANGE_TABLE;
use blackreel_store::write::rollup::RollupTable;

use super::Batch;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum DeliveryStage {
    Blobs,
    Recordings,
    SearchTerms,
    Exchanges,
    Anchors,
    Rollup(RollupTable),
}

pub(super) const STAGES: [DeliveryStage; 9] = [
    DeliveryStage::Blobs,
    DeliveryStage::Recordings,
    DeliveryStage::SearchTerms,
    DeliveryStage::Exchanges,
    DeliveryStage::Anchors,
    DeliveryStage::Rollup(RollupTable::Spend),
    DeliveryStage::Rollup(RollupTable::Bill),
    DeliveryStage::Rollup(RollupTable::Findings),
    DeliveryStage::Rollup(RollupTable::Runs),
];

impl DeliveryStage {
    pub fn get_table(self) -> &'static str {
        match self {
            Self::Blobs => "pieces",
            Self::Recordings => "recordings",
            Self::SearchTerms => "words",
            Self::Exchanges => EXCHANGE_TABLE,
            Self::Anchors => "anchors",
            Self::Rollup(table) => table.name(),
        }
    }

    pub fn is_rebuildable(self) -> bool {
        matches!(self, Self::SearchTerms | Self::Anchors | Self::Rollup(_))
    }

    /// Whether `batch` has no rows for this stage. `missing_ids` are its unstored exchanges.
    pub fn is_skipped(self, batch: &Batch, missing_ids: &HashSet<Id>) -> bool {
        match self {
            Self::Blobs => batch.blobs.is_empty(),
            Self::Recordings => batch.recordings.is_empty(),
            Self::SearchTerms => batch.search_terms.is_empty(),
            Self::Exchanges => missing_ids.is_empty(),
            Self::Anchors => batch.exchanges.is_empty(),
            Self::Rollup(_) => batch.exchanges.is_empty() || !batch.updates_rollups,
        }
    }
}
