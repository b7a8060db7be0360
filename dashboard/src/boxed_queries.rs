//! The store queries that both the dashboard and the CLI run.
//!
//! An `async fn` is compiled in every crate that awaits it. These wrappers erase the futures'
//! types, so that the binary reuses this crate's code instead of compiling the queries again.

use std::pin::Pin;

use blackreel_protocol::cassette::Cassette;
use blackreel_schemas::report::{
    CostFilter, CostRow, CostTotals, FindingFilter, FindingGroup, GroupBy, Run, RunFilter,
    RunSummary,
};
use blackreel_store::{Store, StoreError};

type QueryFuture<'a, T> = Pin<Box<dyn Future<Output = Result<T, StoreError>> + Send + 'a>>;

#[derive(Clone, Copy)]
pub struct BoxedQueries<'a>(pub &'a Store);

impl<'a> BoxedQueries<'a> {
    pub fn list_runs(self, filter: &'a RunFilter) -> QueryFuture<'a, Vec<RunSummary>> {
        Box::pin(self.0.list_runs(filter))
    }

    /// Resolves `selector` to a run, and loads that run.
    pub fn load_run(self, selector: &'a str) -> QueryFuture<'a, Run> {
        Box::pin(async move { self.0.get_run(self.0.resolve_run(selector).await?).await })
    }

    pub fn load_cassette(self, selector: &'a str) -> QueryFuture<'a, Cassette> {
        Box::pin(self.0.load_cassette(selector))
    }

    pub fn query_costs(
        self,
        group_by: &'a GroupBy,
        filter: &'a CostFilter,
    ) -> QueryFuture<'a, Vec<CostRow>> {
        Box::pin(self.0.query_costs(group_by, filter))
    }

    pub fn query_totals(self, filter: &'a CostFilter) -> QueryFuture<'a, CostTotals> {
        Box::pin(self.0.query_totals(filter))
    }

    pub fn list_findings(self, filter: &'a FindingFilter) -> QueryFuture<'a, Vec<FindingGroup>> {
        Box::pin(self.0.list_findings(filter))
    }
}
