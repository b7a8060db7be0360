//! Serves the dashboard, with or without a sidecar.

use std::net::SocketAddr;
use std::sync::Arc;

use blackreel_collector::check_completeness;
use blackreel_dashboard::{AccessToken, CompletenessCache, Dashboard, ProcessStatus};
use tokio::net::TcpListener;
use url::form_urlencoded;

use crate::probes::Probes;
use crate::replay_service::DisabledReplayService;
use crate::settings::Settings;
use crate::sidecar::{Sidecar, format_base_url};

/// Returns the dashboard's link, with its token.
pub fn start_server(
    listener: TcpListener,
    settings: &Settings,
    sidecar: Option<&Sidecar>,
) -> anyhow::Result<String> {
    let secret = settings.resolve_token()?;
    let (store, token) = (settings.get_store()?, AccessToken::new(&secret));
    let completeness = CompletenessCache::new({
        let (store, data_dir) = (store.clone(), settings.data_dir.clone());
        move |query_timeout| check_completeness(store.clone(), data_dir.clone(), query_timeout)
    });
    let dashboard = match sidecar {
        Some(Sidecar { replays, status, proxy_url, .. }) => Dashboard {
            store,
            token,
            completeness,
            proxy_url: Some(proxy_url.clone()),
            replays: replays.clone(),
            status: status.clone(),
        },
        None => Dashboard {
            store,
            token,
            completeness,
            proxy_url: None,
            replays: Arc::new(DisabledReplayService),
            status: Arc::new(ProcessStatus::default),
        },
    };
    let link = format_link(listener.local_addr()?, &secret);
    let probes = Probes::new(sidecar);
    dashboard.spawn_server(
        listener,
        probes.build_readiness_router(),
        probes.build_metrics_router(),
    );
    Ok(link)
}

pub fn format_link(dashboard: SocketAddr, token: &str) -> String {
    let token: String = form_urlencoded::byte_serialize(token.as_bytes()).collect();
    format!("{}/?token={token}", format_base_url(dashboard))
}
