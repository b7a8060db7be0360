//! `blackreel serve`.

use std::pin::pin;

use blackreel_dashboard::spawn_http_server;
use blackreel_schemas::recording::Origin;
use futures_util::future::OptionFuture;

use crate::dashboard;
use crate::logs::LogFormat;
use crate::probes::Probes;
use crate::settings::Settings;
use crate::sidecar::{
    Sidecar, bind_listener, check_store, format_base_url, listen_for_stop_signal,
};

const BASE_URLS: [(&str, &str); 3] = [
    ("ANTHROPIC_BASE_URL", "anthropic"),
    ("OPENAI_BASE_URL", "openai/v1"),
    ("GOOGLE_GEMINI_BASE_URL", "gemini"),
];

#[derive(clap::Args)]
#[group(multiple = false)]
pub struct ServeArgs {
    /// Only record, without serving the dashboard
    #[arg(long)]
    no_dashboard: bool,
    /// Only serve the dashboard, for data that other sidecars have stored
    #[arg(long)]
    dashboard_only: bool,
}

pub async fn run_command(args: ServeArgs, settings: &Settings) -> anyhow::Result<()> {
    let ui = (!args.no_dashboard).then(|| bind_listener(settings.ui_listen, "--ui-listen"));
    let ui = OptionFuture::from(ui).await.transpose()?;
    let health = settings.health_listen.map(|address| bind_listener(address, "--health-listen"));
    let health = OptionFuture::from(health).await.transpose()?;
    let mut stop_future = pin!(listen_for_stop_signal()?);
    let start = async {
        match args.dashboard_only {
            true => check_store(settings).await.map(|()| None),
            false => Sidecar::start(settings, Origin::Live).await.map(Some),
        }
    };
    let sidecar = tokio::select! {
        result = start => result?,
        () = &mut stop_future => return Ok(()),
    };

    let link = ui.map(|ui| dashboard::start_server(ui, settings, sidecar.as_ref())).transpose()?;
    let mut health_url = None;
    if let Some(listener) = health {
        health_url = Some(format_base_url(listener.local_addr()?));
        spawn_http_server(listener, Probes::new(sidecar.as_ref()).build_router());
    }
    let proxy_url = sidecar.as_ref().map(|sidecar| sidecar.proxy_url.as_str());
    print_startup_message(proxy_url, health_url.as_deref(), link.as_deref(), settings);

    if sidecar.is_some() {
        tokio::spawn(
            settings.retention.apply_hourly(settings.get_store()?, settings.data_dir.clone()),
        );
    }
    stop_future.await;
    match sidecar {
        Some(sidecar) => sidecar.stop(settings).await,
        None => Ok(()),
    }
}

fn print_startup_message(
    proxy: Option<&str>,
    health: Option<&str>,
    link: Option<&str>,
    settings: &Settings,
) {
    if settings.log_format == LogFormat::Json {
        // Cluster logs are widely readable, so the token is omitted.
        let dashboard = link.and_then(|link| link.split("/?").next());
        let version = env!("CARGO_PKG_VERSION");
        return tracing::info!(version, proxy, health, dashboard, "serving");
    }
    if let Some(proxy) = proxy {
        println!("Blackreel is recording. Set your agent's base URL:\n");
        for (variable, path) in BASE_URLS {
            println!("export {variable}={proxy}/{path}");
        }
        let names: Vec<&str> = settings.upstreams.iter().map(|(name, _)| name).collect();
        println!("\nUpstreams, each at {proxy}/NAME: {}", names.join(", "));
    }
    if let Some(health) = health {
        println!("Probes and metrics: {health}");
    }
    if let Some(link) = link {
        println!("Dashboard: {link}");
    }
}
