//! Builds reports from the store's rows and recordings.

use std::collections::HashMap;

use blackreel_analysis::{ContextError, ItemCosts, compute_item_costs};
use blackreel_schemas::Id;
use blackreel_schemas::report::Run;
use blackreel_store::queries::cassette::assemble_cassette;
use blackreel_store::queries::steps::continues_parent;
use blackreel_store::{RunTarget, Store, StoreError, run_blocking};

use crate::diff::{DiffInput, RunDiff};
use crate::step::{ExchangeItems, StepContent};

/// The report queries that decode or analyze what a [`Store`] returns.
pub trait ReportQueries {
    /// Returns a step for each of `exchanges` whose recording is complete.
    fn load_steps(
        &self,
        exchanges: &[Id],
    ) -> impl Future<Output = Result<HashMap<Id, StepContent>, StoreError>> + Send;

    fn load_exchange_items(
        &self,
        exchange: Id,
    ) -> impl Future<Output = Result<ExchangeItems, StoreError>> + Send;

    /// Loads the runs that `a` and `b` select, and compares them.
    fn diff_runs(
        &self,
        a: &str,
        b: &str,
    ) -> impl Future<Output = Result<([Run; 2], RunDiff), StoreError>> + Send;
}

impl ReportQueries for Store {
    async fn load_steps(&self, exchanges: &[Id]) -> Result<HashMap<Id, StepContent>, StoreError> {
        self.map_step_recordings(exchanges, StepContent::new).await
    }

    async fn load_exchange_items(&self, exchange: Id) -> Result<ExchangeItems, StoreError> {
        let recording = self.get_recording(exchange).await?;
        let row = self
            .get_rows_by_id(&[exchange])
            .await?
            .pop()
            .ok_or(StoreError::CorruptRecording(exchange))?;
        let parent = match continues_parent(&row) {
            // The parent's recording may have expired.
            true => self.get_recording(row.parent).await.ok(),
            false => None,
        };
        let bases = self.read_bases(std::slice::from_ref(&row)).await?;
        run_blocking(move || {
            let item_costs = match compute_item_costs(&row, &bases) {
                Ok(item_costs) => item_costs,
                // The row is intact, and a correction may be in progress. The items are returned
                // without token counts.
                Err(error @ ContextError::StaleBase) => {
                    tracing::warn!("exchange {exchange} is shown without token counts: {error}");
                    ItemCosts::new()
                }
                Err(ContextError::Undecodable) => {
                    return Err(StoreError::UndecodableContext(exchange));
                }
            };
            Ok(ExchangeItems::new(item_costs, recording, parent.as_ref()))
        })
        .await
    }

    async fn diff_runs(&self, a: &str, b: &str) -> Result<([Run; 2], RunDiff), StoreError> {
        let ((a, a_side), (b, b_side)) =
            tokio::try_join!(load_diff_input(self, a), load_diff_input(self, b))?;
        Ok(([a, b], run_blocking(move || RunDiff::new(&a_side, &b_side)).await))
    }
}

async fn load_diff_input(store: &Store, selector: &str) -> Result<(Run, DiffInput), StoreError> {
    let run = store.resolve_run(selector).await?;
    let cassette = async {
        assemble_cassette(store.load_recordings(RunTarget::Run(run)).await?, Vec::new()).await
    };
    let (run, cassette) = tokio::try_join!(store.get_run(run), cassette)?;
    let exchanges = run.exchanges.clone();
    Ok((run, DiffInput { exchanges, cassette }))
}
