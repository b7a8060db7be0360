//! Renders a page's template as a response.

use askama::Template;
use axum::response::Html;

use super::error::ErrorPage;
use crate::error::DashboardError;

pub(super) type PageResult = Result<Html<String>, ErrorPage>;

pub(super) fn render_template(page: &impl Template) -> PageResult {
    Ok(Html(page.render().map_err(DashboardError::from)?))
}
