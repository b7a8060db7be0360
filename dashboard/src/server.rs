//! Assembles the router and serves it. The functions are not generic, so that axum's server is
//! compiled only in this crate.

use axum::Router;
use axum::http::Uri;
use axum::middleware::{from_fn_with_state, map_response};
use axum::routing::get;
use tokio::net::TcpListener;

use crate::error::DashboardError;
use crate::middleware::{add_security_headers, insert_completeness_notice, require_token};
use crate::pages::build_error_response;
use crate::{Dashboard, api, assets, pages};

impl Dashboard {
    /// Serves the dashboard on `listener` in a new task, together with `public_routes`, which
    /// require no token, and `protected_routes`, which do.
    pub fn spawn_server(
        self,
        listener: TcpListener,
        public_routes: Router,
        protected_routes: Router,
    ) {
        let authentication = from_fn_with_state(self.token.clone(), require_token);
        let notice = from_fn_with_state(self.completeness.clone(), insert_completeness_notice);
        let router = api::build_router()
            .merge(pages::build_router().route_layer(notice))
            .fallback(async |uri: Uri| {
                build_error_response(DashboardError::RouteNotFound, uri.path())
            })
            .layer(authentication.clone())
            .route("/healthz", get("ok"))
            .merge(assets::build_router())
            .layer(map_response(add_security_headers))
            .with_state(self)
            .merge(public_routes)
            .merge(protected_routes.route_layer(authentication));
        spawn_http_server(listener, router);
    }
}

/// Serves `router` on `listener` in a new task, until the runtime stops.
pub fn spawn_http_server(listener: TcpListener, router: Router) {
    tokio::spawn(axum::serve(listener, router).into_future());
}
