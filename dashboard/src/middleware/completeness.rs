//! Inserts the completeness notice into every page.

use axum::body::{Body, to_bytes};
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_LENGTH, CONTENT_TYPE};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use tokio::time::Instant;

use crate::completeness_cache::{CACHE_TTL, CompletenessCache, QUERY_TIMEOUT};
use crate::components::CompletenessNotice;

/// The element in `base.html` that the notice replaces.
const PLACEHOLDER: &str = r#"<div id="completeness" hidden></div>"#;

/// Runs the completeness check concurrently with the page's queries, and inserts the notice into
/// the page.
pub(crate) async fn insert_completeness_notice(
    State(cache): State<CompletenessCache>,
    request: Request,
    next: Next,
) -> Response {
    let started_at = Instant::now();
    let (mut completeness, response) = tokio::join!(cache.get(), next.run(request));
    // The check may have timed out during a slow engine start that the page waited for.
    if started_at.elapsed() > QUERY_TIMEOUT + CACHE_TTL && response.status().is_success() {
        completeness = cache.get().await;
    }
    let (lines, headers) = (completeness.format_notices(), response.headers());
    let is_html =
        headers.get(CONTENT_TYPE).is_some_and(|it| it.as_bytes().starts_with(b"text/html"));
    // A downloaded page gets no notice: the backlog is temporary, and the notice contains local
    // paths.
    if lines.is_empty() || !is_html || headers.contains_key(CONTENT_DISPOSITION) {
        return response;
    }
    let (mut head, body) = response.into_parts();
    let Ok(page) = to_bytes(body, usize::MAX).await else {
        return StatusCode::INTERNAL_SERVER_ERROR.into_response();
    };
    let page = String::from_utf8_lossy(&page).replacen(
        PLACEHOLDER,
        &CompletenessNotice { lines }.to_string(),
        1,
    );
    head.headers.remove(CONTENT_LENGTH);
    Response::from_parts(head, Body::from(page))
}
