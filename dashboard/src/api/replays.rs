//! The API's routes for cassettes and replays.

use axum::Json;
use axum::extract::State;
use axum::extract::rejection::JsonRejection;
use blackreel_schemas::report::parameters::CassetteParameters;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::query::ApiQuery;
use crate::Dashboard;
use crate::error::DashboardError;

/// A request to replay `run`, with the optional members `run_tools`, `masks`, `from_turn`,
/// `lenient` and `pace`.
#[derive(Deserialize, JsonSchema)]
pub(super) struct ReplayRequest {
    run: String,
    #[serde(flatten)]
    options: Map<String, Value>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct ReplayResponse {
    /// The replay's base URL, which the app uses instead of the proxy's base URL.
    base_url: String,
    steps: usize,
}

pub(super) async fn get_cassette(
    State(dashboard): State<Dashboard>,
    ApiQuery(parameters): ApiQuery<CassetteParameters>,
) -> Result<String, DashboardError> {
    Ok(dashboard.store.load_cassette(&parameters.parse_selector()?).await?.to_string())
}

pub(super) async fn start_replay(
    State(dashboard): State<Dashboard>,
    body: Result<Json<ReplayRequest>, JsonRejection>,
) -> Result<Json<ReplayResponse>, DashboardError> {
    let Json(request) = body?;
    let cassette = dashboard.store.load_cassette(&request.run).await?;
    let steps = cassette.len();
    let base_url = dashboard.replays.start_replay(cassette, request.options.into())?;
    Ok(Json(ReplayResponse { base_url, steps }))
}
