//! The API's routes for one exchange.

use axum::Json;
use axum::extract::{Path, State};
use axum::response::Response;
use blackreel_schemas::report::Exchange;

use crate::Dashboard;
use crate::error::{ApiResult, DashboardError};
use crate::response::build_plain_text_response;

pub(super) async fn get_exchange(
    State(dashboard): State<Dashboard>,
    Path(id): Path<String>,
) -> ApiResult<Exchange> {
    Ok(Json(dashboard.store.get_exchange(id.parse()?).await?))
}

pub(super) async fn get_request_body(
    State(dashboard): State<Dashboard>,
    Path(id): Path<String>,
) -> Result<Response, DashboardError> {
    Ok(build_plain_text_response(dashboard.store.get_recording(id.parse()?).await?.request.body))
}

pub(super) async fn get_response_body(
    State(dashboard): State<Dashboard>,
    Path(id): Path<String>,
) -> Result<Response, DashboardError> {
    Ok(build_plain_text_response(dashboard.store.get_recording(id.parse()?).await?.response.body))
}
