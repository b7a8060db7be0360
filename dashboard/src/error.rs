//! Errors returned by the dashboard's handlers.

use axum::Json;
use axum::extract::rejection::JsonRejection;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use blackreel_schemas::InvalidId;
use blackreel_schemas::report::parameters::InvalidQueryError;
use blackreel_store as store;
use serde_json::json;

use crate::StartReplayError;

pub(crate) type ApiResult<T> = Result<Json<T>, DashboardError>;

#[derive(Debug, thiserror::Error)]
pub(crate) enum DashboardError {
    #[error(
        "the access token is missing or invalid: run `blackreel open`, or send the token as `Authorization: Bearer`"
    )]
    Unauthorized,
    #[error(
        "cross-site request rejected: a state-changing request with cookie authentication must be same-origin"
    )]
    CrossSite,
    #[error("no route matches this path")]
    RouteNotFound,
    #[error("cannot render the page template: {0}")]
    Template(#[from] askama::Error),
    #[error("cannot write the CSV table: {0}")]
    Csv(#[from] csv::Error),
    #[error("{}", .0.body_text())]
    Json(#[from] JsonRejection),
    #[error(transparent)]
    Replay(#[from] StartReplayError),
    #[error(transparent)]
    Query(#[from] InvalidQueryError),
    #[error(transparent)]
    Id(#[from] InvalidId),
    #[error(transparent)]
    Store(#[from] store::StoreError),
}

impl DashboardError {
    pub fn status_code(&self) -> StatusCode {
        match self {
            Self::Unauthorized => StatusCode::UNAUTHORIZED,
            Self::CrossSite => StatusCode::FORBIDDEN,
            Self::RouteNotFound => StatusCode::NOT_FOUND,
            Self::Template(_) | Self::Csv(_) => StatusCode::INTERNAL_SERVER_ERROR,
            Self::Query(_)
            | Self::Json(_)
            | Self::Replay(_)
            | Self::Store(store::StoreError::AmbiguousPrefix { .. }) => StatusCode::BAD_REQUEST,
            Self::Id(_) | Self::Store(store::StoreError::NotFound(_)) => StatusCode::NOT_FOUND,
            Self::Store(
                store::StoreError::CorruptRecording(_) | store::StoreError::UndecodableContext(_),
            ) => StatusCode::INTERNAL_SERVER_ERROR,
            Self::Store(_) => StatusCode::SERVICE_UNAVAILABLE,
        }
    }
}

impl IntoResponse for DashboardError {
    fn into_response(self) -> Response {
        (self.status_code(), Json(json!({"error": self.to_string()}))).into_response()
    }
}
