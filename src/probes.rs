//! Liveness, readiness and metrics endpoints. None queries the store: while it is unavailable the
//! spool buffers the recordings, and marking the sidecar unready would cause an outage of the app.

use std::sync::Arc;

use axum::Router;
use axum::routing::get;
use http::StatusCode;
use http::header::CONTENT_TYPE;
use prometheus_client::encoding::text::encode;
use prometheus_client::registry::Registry;
use tokio_util::sync::CancellationToken;

use crate::metrics;
use crate::sidecar::Sidecar;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub struct Probes {
    registry: Arc<Registry>,
    stop_token: CancellationToken,
}

impl Probes {
    pub fn new(sidecar: Option<&Sidecar>) -> Self {
        let registry = sidecar.map(|sidecar| sidecar.registry.clone());
        Self {
            registry: registry.unwrap_or_else(|| Arc::new(metrics::create_registry())),
            stop_token: sidecar.map_or_default(|sidecar| sidecar.stop.clone()),
        }
    }

    pub fn build_router(&self) -> Router {
        self.build_readiness_router()
            .merge(self.build_metrics_router())
            .route("/healthz", get("ok"))
    }

    pub fn build_readiness_router(&self) -> Router {
        let stop_token = self.stop_token.clone();
        let handler = async move || match stop_token.is_cancelled() {
            true => (StatusCode::SERVICE_UNAVAILABLE, "stopping"),
            false => (StatusCode::OK, "ok"),
        };
        Router::new().route("/readyz", get(handler))
    }

    pub fn build_metrics_router(&self) -> Router {
        let registry = self.registry.clone();
        let handler = async move || {
            let mut text = String::new();
            let encoded = encode(&mut text, &registry).or(Err(StatusCode::INTERNAL_SERVER_ERROR));
            encoded.map(|()| ([(CONTENT_TYPE, OPEN_METRICS)], text))
        };
        Router::new().route("/metrics", get(handler))
    }
}
