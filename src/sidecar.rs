//! The proxy and the collector, running together.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use blackreel_collector::Collector;
use blackreel_collector::telemetry::Metrics;
use blackreel_dashboard::{ProcessStatus, ReplayService};
use blackreel_proxy::replay::ReplayRegistry;
use blackreel_proxy::server::{self, Handler};
use blackreel_proxy::{Proxy, ProxyConfig};
use blackreel_schemas::recording::{ExchangeLabels, Origin};
use blackreel_store as store;
use prometheus_client::registry::Registry;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use crate::metrics::{self, SidecarMetrics};
use crate::replay_service::ProxyReplayService;
use crate::settings::Settings;

/// Timeouts for the store check at startup: for a server, and for the embedded engine.
const SERVER_CHECK_TIMEOUT: Duration = Duration::from_secs(2);
const ENGINE_CHECK_TIMEOUT: Duration = Duration::from_secs(15);

pub struct Sidecar {
    pub proxy_url: String,
    pub replays: Arc<dyn ReplayService>,
    pub status: Arc<dyn Fn() -> ProcessStatus + Send + Sync>,
    pub registry: Arc<Registry>,
    pub stop: CancellationToken,
    collector: Collector,
    proxy: JoinHandle<io::Result<()>>,
}

impl Sidecar {
    pub async fn start(settings: &Settings, origin: Origin) -> anyhow::Result<Self> {
        let listener = bind_listener(settings.listen, "--listen").await?;
        check_store(settings).await?;
        server::raise_file_limit();

        let mut registry = metrics::create_registry();
        let collector = settings.start_collector_with_metrics(Some(Metrics::new(&mut registry)))?;
        let config = ProxyConfig {
            upstreams: settings.upstreams.clone(),
            labels: ExchangeLabels::default(),
            origin,
        };
        let proxy = Proxy::new(config, collector.get_sink());
        let (stats, monitor) = (proxy.get_stats(), collector.monitor());
        if let Some(tracer) = &monitor.telemetry.tracer {
            tracer.register_metrics(&mut registry);
        }
        registry.register_collector(Box::new(SidecarMetrics {
            stats: stats.clone(),
            monitor: monitor.clone(),
            max_spool_bytes: settings.get_max_spool_bytes(),
        }));
        let status = Arc::new(move || ProcessStatus {
            collector: monitor.get_status(),
            seen: stats.exchange_count(),
            latencies: stats.compute_latencies(),
        });
        let (replay_registry, proxy_url) =
            (Arc::new(ReplayRegistry::default()), format_base_url(listener.local_addr()?));
        let replays = Arc::new(ProxyReplayService {
            registry: replay_registry.clone(),
            store: settings.get_store()?,
            url: proxy_url.clone(),
        });

        let stop = CancellationToken::new();
        let handler = Handler::Sidecar { proxy: proxy.into(), replays: replay_registry };
        let proxy = server::spawn(handler, listener, stop.clone(), server::GRACE_PERIOD)?;
        Ok(Self { proxy_url, replays, status, registry: registry.into(), stop, collector, proxy })
    }

    /// Returns the number of exchanges stored since startup.
    pub fn get_stored_count(&self) -> u64 {
        self.collector.monitor().get_status().stored
    }

    /// Waits for open streams to finish, and stores the remaining recordings.
    pub async fn stop(self, settings: &Settings) -> anyhow::Result<()> {
        self.stop.cancel();
        self.proxy.await??;
        settings.stop_collector(self.collector).await;
        Ok(())
    }
}

/// Fails only if the store is incompatible. An unavailable store must not prevent proxy startup.
pub async fn check_store(settings: &Settings) -> anyhow::Result<()> {
    let store = settings.get_store()?;
    let timeout =
        if settings.clickhouse.is_some() { SERVER_CHECK_TIMEOUT } else { ENGINE_CHECK_TIMEOUT };
    // A slow migration continues in the background: other shards' sidecars need this one's tables.
    let open_task = tokio::spawn(async move { store.open().await });
    match tokio::time::timeout(timeout, async { open_task.await.ok()?.err() }).await {
        Ok(Some(
            error @ (store::StoreError::UnsupportedFormat { .. }
            | store::StoreError::UnsupportedServerVersion { .. }),
        )) => {
            return Err(error.into());
        }
        Ok(Some(error)) => tracing::warn!("{error}; recordings will remain in the spool"),
        _ => {}
    }
    Ok(())
}

/// Registers handlers for Ctrl-C and SIGTERM immediately. The future completes on either signal.
pub fn listen_for_stop_signal() -> anyhow::Result<impl Future<Output = ()>> {
    let (mut interrupt, mut terminate) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

pub fn format_base_url(address: SocketAddr) -> String {
    match address.ip().is_unspecified() {
        true => format!("http://localhost:{}", address.port()),
        false => format!("http://{address}"),
    }
}

pub async fn bind_listener(address: SocketAddr, flag: &str) -> anyhow::Result<TcpListener> {
    let listener = TcpListener::bind(address).await;
    listener
        .with_context(|| format!("cannot listen on {address}; choose another address with {flag}"))
}
