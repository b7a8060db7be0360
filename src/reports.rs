//! Queries reports from the store or from a remote dashboard.

use blackreel_collector::{CompletenessCheck, StoreState};
use blackreel_dashboard::BoxedQueries;
use blackreel_schemas::report::parameters::{
    CommonParameters, CostParameters, FindingParameters, RunParameters, TotalsParameters,
    format_query_string,
};
use blackreel_schemas::report::{Completeness, CostRow, CostTotals, FindingGroup, Run, RunSummary};
use blackreel_store::Store;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Serialize;

use crate::api_client::ApiClient;
use crate::print::{self, OutputFormat};
use crate::settings::Settings;
use crate::time_zone::format_system_zone;

pub enum ReportSource<'a> {
    Local(Store),
    Remote(&'a ApiClient),
}

impl<'a> ReportSource<'a> {
    pub fn new(settings: &'a Settings) -> anyhow::Result<Self> {
        settings.api_client().map_or_else(
            || settings.get_store().map(Self::Local),
            |client| Ok(Self::Remote(client)),
        )
    }

    pub async fn list_runs(&self, parameters: &RunParameters) -> anyhow::Result<Vec<RunSummary>> {
        match self {
            Self::Local(store) => {
                Ok(BoxedQueries(store).list_runs(&parameters.to_filter()?).await?)
            }
            Self::Remote(client) => client.get_json(&format_target("/api/runs", parameters)?).await,
        }
    }

    pub async fn get_run(&self, selector: &str) -> anyhow::Result<Run> {
        match self {
            Self::Local(store) => Ok(BoxedQueries(store).load_run(selector).await?),
            Self::Remote(client) => {
                let path = format!("/api/runs/{}", utf8_percent_encode(selector, NON_ALPHANUMERIC));
                client.get_json(&path).await
            }
        }
    }

    pub async fn query_costs(&self, parameters: &CostParameters) -> anyhow::Result<Vec<CostRow>> {
        match self {
            Self::Local(store) => {
                let (group_by, filter) =
                    (parameters.parse_group()?, parameters.totals.to_filter()?);
                Ok(BoxedQueries(store).query_costs(&group_by, &filter).await?)
            }
            Self::Remote(client) => {
                client.get_json(&format_target("/api/costs", parameters)?).await
            }
        }
    }

    pub async fn list_findings(
        &self,
        parameters: &FindingParameters,
    ) -> anyhow::Result<Vec<FindingGroup>> {
        match self {
            Self::Local(store) => {
                Ok(BoxedQueries(store).list_findings(&parameters.to_filter()?).await?)
            }
            Self::Remote(client) => {
                client.get_json(&format_target("/api/findings", parameters)?).await
            }
        }
    }

    pub async fn query_totals(&self, parameters: &TotalsParameters) -> anyhow::Result<CostTotals> {
        match self {
            Self::Local(store) => {
                Ok(BoxedQueries(store).query_totals(&parameters.to_filter()?).await?)
            }
            Self::Remote(client) => {
                client.get_json(&format_target("/api/totals", parameters)?).await
            }
        }
    }
}

/// Runs `report`, then prints a notice if its data is incomplete. The notice is also printed after
/// a failure, since a run that was not found may be in the backlog.
pub async fn run_with_notices(
    settings: &Settings,
    format: OutputFormat,
    report: impl Future<Output = anyhow::Result<()>>,
) -> anyhow::Result<()> {
    let (completeness, result) = match ReportSource::new(settings)? {
        ReportSource::Local(store) => {
            let check = CompletenessCheck::start(&store, &settings.data_dir).await;
            let result = report.await;
            // After a failure, the query could only repeat the error or the timeout.
            let store_state = match result {
                Ok(()) => StoreState::query(&store).await,
                Err(_) => Ok(StoreState::default()),
            };
            (check.finish(store_state), result)
        }
        ReportSource::Remote(client) => (fetch_completeness(client).await?, report.await),
    };
    print::print_notices(&completeness, result.is_ok() && format.is_human_readable());
    result
}

async fn fetch_completeness(client: &ApiClient) -> anyhow::Result<Completeness> {
    #[derive(serde::Deserialize)]
    struct StatusResponse {
        /// Absent from the response of a format 1 dashboard.
        #[serde(default)]
        completeness: Completeness,
    }
    Ok(client.get_json::<StatusResponse>("/api/status").await?.completeness)
}

/// Formats `path` with `parameters` as its query string. Sets a missing `tz` to this machine's time
/// zone, because a remote dashboard would default to its own.
fn format_target<P>(path: &str, parameters: &P) -> anyhow::Result<String>
where
    P: Clone + Serialize + AsMut<CommonParameters>,
{
    let mut parameters = parameters.clone();
    if !parameters.as_mut().has_time_zone() {
        parameters.as_mut().set_time_zone(format_system_zone()?);
    }
    Ok(format!("{path}?{}", format_query_string(&parameters)?))
}
