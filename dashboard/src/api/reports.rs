//! The API's routes for runs, costs, findings and the process status.

use axum::Json;
use axum::extract::{Path, State};
use blackreel_reports::{ReportQueries, RunDiff};
use blackreel_schemas::report::parameters::{
    CostParameters, DiffParameters, FindingParameters, RunParameters, SearchParameters,
    TotalsParameters,
};
use blackreel_schemas::report::{
    Completeness, CostRow, CostTotals, FindingGroup, Run, RunSummary, SearchHit,
};
use schemars::JsonSchema;
use serde::Serialize;

use super::query::ApiQuery;
use crate::error::ApiResult;
use crate::{BoxedQueries, Dashboard, ProcessStatus};

/// A report, with the reasons why the stored data may be incomplete.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "{T}")]
pub(super) struct WithCompleteness<T> {
    #[serde(flatten)]
    report: T,
    completeness: Completeness,
}

pub(super) async fn get_status(
    State(dashboard): State<Dashboard>,
    (): (),
) -> ApiResult<WithCompleteness<ProcessStatus>> {
    let completeness = dashboard.completeness.get().await;
    Ok(Json(WithCompleteness { report: (dashboard.status)(), completeness }))
}

pub(super) async fn get_run(
    State(dashboard): State<Dashboard>,
    Path(selector): Path<String>,
) -> ApiResult<Run> {
    Ok(Json(BoxedQueries(&dashboard.store).load_run(&selector).await?))
}

pub(super) async fn list_runs(
    State(dashboard): State<Dashboard>,
    ApiQuery(parameters): ApiQuery<RunParameters>,
) -> ApiResult<Vec<RunSummary>> {
    Ok(Json(dashboard.store.list_runs(&parameters.to_filter()?).await?))
}

pub(super) async fn search_runs(
    State(dashboard): State<Dashboard>,
    ApiQuery(parameters): ApiQuery<SearchParameters>,
) -> ApiResult<Vec<SearchHit>> {
    let (terms, filter) = (parameters.parse_terms()?, parameters.runs.to_filter()?);
    Ok(Json(dashboard.store.search_runs(&terms, &filter).await?))
}

pub(super) async fn diff_runs(
    State(dashboard): State<Dashboard>,
    ApiQuery(parameters): ApiQuery<DiffParameters>,
) -> ApiResult<RunDiff> {
    let [a, b] = parameters.parse_selectors()?;
    Ok(Json(dashboard.store.diff_runs(&a, &b).await?.1))
}

pub(super) async fn list_costs(
    State(dashboard): State<Dashboard>,
    ApiQuery(parameters): ApiQuery<CostParameters>,
) -> ApiResult<Vec<CostRow>> {
    let (group_by, filter) = (parameters.parse_group()?, parameters.totals.to_filter()?);
    Ok(Json(dashboard.store.query_costs(&group_by, &filter).await?))
}

pub(super) async fn list_findings(
    State(dashboard): State<Dashboard>,
    ApiQuery(parameters): ApiQuery<FindingParameters>,
) -> ApiResult<Vec<FindingGroup>> {
    Ok(Json(dashboard.store.list_findings(&parameters.to_filter()?).await?))
}

pub(super) async fn get_totals(
    State(dashboard): State<Dashboard>,
    ApiQuery(parameters): ApiQuery<TotalsParameters>,
) -> ApiResult<WithCompleteness<CostTotals>> {
    let filter = parameters.to_filter()?;
    let (completeness, totals) =
        tokio::join!(dashboard.completeness.get(), dashboard.store.query_totals(&filter));
    Ok(Json(WithCompleteness { report: totals?, completeness }))
}
