//! Embedded stylesheets and scripts.

use axum::Router;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE};
use axum::routing::get;

use crate::Dashboard;

pub(crate) const STYLESHEET: &str = concat!(
    include_str!("../assets/base.css"),
    include_str!("../assets/components.css"),
    include_str!("../assets/run.css"),
);

/// Builds the asset routes. Assets contain no recorded data, so they require no token.
pub(crate) fn build_router() -> Router<Dashboard> {
    let assets = [
        ("style.css", "text/css; charset=utf-8", STYLESHEET),
        ("pages.js", "text/javascript", include_str!("../assets/pages.js")),
        ("playback.js", "text/javascript", include_str!("../assets/playback.js")),
        ("icon.svg", "image/svg+xml", include_str!("../assets/icon.svg")),
    ];
    assets.into_iter().fold(Router::new(), |router, (name, content_type, text)| {
        let headers = [(CONTENT_TYPE, content_type), (CACHE_CONTROL, "max-age=60")];
        router.route(&format!("/assets/{name}"), get((headers, text)))
    })
}
