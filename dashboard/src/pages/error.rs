//! Renders an error as an HTML page.

use askama::Template;
use axum::http::StatusCode;
use axum::response::{Html, IntoResponse, Response};

use crate::components::FormatText;
use crate::error::DashboardError;

#[derive(Template)]
#[template(path = "error.html")]
pub(super) struct ErrorPage {
    status: StatusCode,
    message: String,
}

impl ErrorPage {
    fn is_store_unavailable(&self) -> bool {
        self.status == StatusCode::SERVICE_UNAVAILABLE
    }

    fn get_heading(&self) -> &'static str {
        match self.status {
            StatusCode::SERVICE_UNAVAILABLE => "ClickHouse is unavailable",
            StatusCode::UNAUTHORIZED => "This dashboard requires its access token",
            StatusCode::NOT_FOUND => "Not found",
            StatusCode::BAD_REQUEST | StatusCode::FORBIDDEN => "The request was rejected",
            _ => "This page cannot be shown",
        }
    }
}

/// Responds with JSON if `path` is under `/api/`, otherwise with an HTML page.
pub(crate) fn build_error_response(error: DashboardError, path: &str) -> Response {
    match path.starts_with("/api/") {
        true => error.into_response(),
        false => ErrorPage::from(error).into_response(),
    }
}

impl<E: Into<DashboardError>> From<E> for ErrorPage {
    fn from(error: E) -> Self {
        let error = error.into();
        Self { status: error.status_code(), message: error.to_string() }
    }
}

impl IntoResponse for ErrorPage {
    fn into_response(self) -> Response {
        (self.status, Html(self.to_string())).into_response()
    }
}
