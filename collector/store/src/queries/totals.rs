//! Queries a report's total, and the exchanges that it excludes.

use std::collections::HashMap;

use blackreel_schemas::report::{CostFilter, CostTotals, GroupBy, Spend};
use jiff::Timestamp;

use crate::sql::sql;
use crate::{Store, StoreError};

impl Store {
    /// The total, with its estimated portion and the counts of excluded exchanges.
    pub async fn query_totals(&self, filter: &CostFilter) -> Result<CostTotals, StoreError> {
        Ok(self.query_totals_by_period(None, filter).await?.0)
    }

    /// Like [`Store::query_totals`], and also returns subtotals keyed by the label of each hour, day or
    /// month.
    pub async fn query_totals_by_period(
        &self,
        unit: Option<&GroupBy>,
        filter: &CostFilter,
    ) -> Result<(CostTotals, HashMap<String, Spend>), StoreError> {
        let losses = sql!(
            "SELECT sum(count) FROM losses FINAL WHERE noticed_at >= {since} AND noticed_at < {until}",
            since = filter.since.unwrap_or(Timestamp::UNIX_EPOCH),
            until = filter.until.unwrap_or_else(Timestamp::now)
        );
        let (mut subtotals, dropped_counts) =
            tokio::try_join!(self.query_spend(unit, filter), self.select::<u64>(&losses))?;
        let spend = subtotals.remove("").unwrap_or_default();
        let unpriced_models = match spend.unpriced_exchanges {
            0 => Vec::new(),
            _ => self.list_unpriced_models(filter).await?,
        };
        // A dropped exchange cannot be attributed to a run.
        let dropped_exchanges =
            if filter.run.is_some() { 0 } else { dropped_counts.into_iter().sum() };
        Ok((CostTotals { spend, unpriced_models, dropped_exchanges }, subtotals))
    }
}
