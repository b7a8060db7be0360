//! Computes the rollup key columns of an exchange.

use std::sync::Arc;

use blackreel_schemas::recording::Origin;
use blackreel_schemas::rows::{ExchangeRow, SECONDS_PER_DAY};

const SECONDS_PER_HOUR: u32 = 3600;

/// The key columns that the rollups over time share.
pub(super) struct Dimensions {
    /// `is_day` and `started_at`, for the hour and for the day in UTC.
    pub periods: [(bool, u32); 2],
    /// The first element is the empty tag, which includes every exchange.
    pub tags: Vec<Arc<str>>,
    pub app: Arc<str>,
    pub model: Arc<str>,
}

impl Dimensions {
    /// `None` for a replayed or imported exchange, which is excluded from spend.
    pub fn new(exchange: &ExchangeRow) -> Option<Self> {
        let second = (exchange.started_at / 1_000_000) as u32;
        matches!(exchange.origin, Origin::Live | Origin::Demo).then(|| Self {
            periods: [
                (false, second - second % SECONDS_PER_HOUR),
                (true, second - second % SECONDS_PER_DAY),
            ],
            tags: std::iter::once(Arc::default()).chain(format_tags(exchange)).collect(),
            app: exchange.app.as_str().into(),
            model: exchange.model.as_str().into(),
        })
    }
}

pub(super) fn format_tags(exchange: &ExchangeRow) -> impl Iterator<Item = Arc<str>> {
    exchange.tags.iter().map(|(key, value)| format!("{key}={value}").into())
}
