//! Settings, in order of precedence: the flag, `BLACKREEL_<NAME>`, the entry in `blackreel.toml`.

mod file;
mod flags;
mod privacy;
mod source;
mod token;

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::OnceLock;

use anyhow::{Context, anyhow, ensure};
use blackreel_analysis::prices::Prices;
use blackreel_collector::retention::Retention;
use blackreel_collector::telemetry::{Metrics, OtlpConfig, Telemetry, Tracer};
use blackreel_collector::{Collector, CollectorOptions, list_unclaimed_spools};
use blackreel_protocol::redaction::privacy::Privacy;
use blackreel_proxy::Upstreams;
use blackreel_store::engine::{self, Engine};
use blackreel_store::{ServerAddress, Store};
use directories::ProjectDirs;

pub use self::flags::SettingsFlags;
use self::source::SettingsSource;
use crate::api_client::ApiClient;
use crate::logs::{LogFormat, LogLevel};

pub struct Settings {
    pub listen: SocketAddr,
    pub ui_listen: SocketAddr,
    pub health_listen: Option<SocketAddr>,
    pub log_format: LogFormat,
    pub log_level: LogLevel,
    pub otlp: Option<OtlpConfig>,
    pub upstreams: Upstreams,
    pub data_dir: PathBuf,
    pub prices: Prices,
    pub privacy: Privacy,
    pub retention: Retention,
    pub clickhouse: Option<ServerAddress>,
    source: SettingsSource,
    engine: Option<PathBuf>,
    token: Option<String>,
    api_client: Option<ApiClient>,
    spool_mib: u64,
    capture_mib: Option<usize>,
    store: OnceLock<Store>,
}

impl Settings {
    pub fn load(flags: SettingsFlags) -> anyhow::Result<Self> {
        let platform = ProjectDirs::from("", "", "blackreel");
        let mut source = SettingsSource::new(&flags, platform.as_ref());
        let file = source.read()?;

        let mut upstreams = Upstreams::default();
        for (name, upstream) in file.upstreams {
            upstreams.insert(&name.0, upstream)?;
        }
        for flag in &flags.upstream {
            let (name, url) =
                flag.split_once('=').context("--upstream must have the form NAME=URL")?;
            url.parse()
                .and_then(|upstream| upstreams.insert(name, upstream))
                .context("invalid --upstream")?;
        }

        let resolve_setting = |flag: Option<String>, entry: Option<String>| {
            flag.or(entry).filter(|text| !text.is_empty())
        };
        let clickhouse = resolve_setting(flags.clickhouse, file.clickhouse.map(|url| url.0))
            .map(|url| url.parse::<ServerAddress>())
            .transpose();
        let token = resolve_setting(flags.token, file.token);
        let api_client = resolve_setting(flags.server, file.server)
            .map(|url| ApiClient::new(&url, token.clone()));
        let data_dir =
            flags.data_dir.or(file.data_dir).or(platform.map(|dirs| dirs.data_dir().to_owned()));
        let otlp = OtlpConfig::new(
            resolve_setting(flags.otlp_endpoint, file.otlp_endpoint).as_deref(),
            flags.otlp_content.unwrap_or(file.otlp_content),
        );
        let patterns = file.secret_pattern.into_iter().map(|pattern| pattern.0);
        let loopback = |port| SocketAddr::from((Ipv4Addr::LOCALHOST, port));
        Ok(Self {
            listen: flags.listen.or(file.listen).unwrap_or(loopback(7411)),
            ui_listen: flags.ui_listen.or(file.ui_listen).unwrap_or(loopback(7412)),
            health_listen: flags.health_listen.or(file.health_listen),
            log_format: flags.log_format.unwrap_or(file.log_format),
            log_level: flags.log_level.unwrap_or(file.log_level),
            otlp: otlp.context("invalid --otlp-endpoint")?,
            upstreams,
            data_dir: std::path::absolute(
                data_dir.context("cannot determine the home directory; specify --data-dir")?,
            )?,
            prices: Prices::load(file.prices)?,
            privacy: Privacy {
                redaction: privacy::build_redaction(patterns.chain(flags.secret_pattern))?,
                numbers_only: flags.numbers_only.or(file.numbers_only).unwrap_or(false),
            },
            retention: Retention {
                bodies: flags.keep_bodies_days.or(file.keep_bodies_days),
                metrics: flags.keep_numbers_days.or(file.keep_numbers_days),
                failed_runs: flags.keep_failed_days.or(file.keep_failed_days),
            },
            clickhouse: clickhouse.map_err(|cause| anyhow!("invalid --clickhouse: {cause}"))?,
            source,
            engine: flags.engine.or(file.engine),
            token,
            api_client: api_client.transpose()?,
            spool_mib: flags.spool_mib.or(file.spool_mib).unwrap_or(10 << 10),
            capture_mib: flags.capture_mib.or(file.capture_mib),
            store: OnceLock::new(),
        })
    }

    /// Downloads the embedded engine on first use, so that download progress is shown immediately.
    pub fn get_store(&self) -> anyhow::Result<Store> {
        if let Some(store) = self.store.get() {
            return Ok(store.clone());
        }
        let store = match &self.clickhouse {
            Some(address) => Store::from_server_address(address)?,
            None => Store::from_engine(Engine::new(
                &self.data_dir,
                Some(engine::resolve_library_path(self.engine.as_deref())?),
            )),
        };
        Ok(self.store.get_or_init(|| store).clone())
    }

    /// The client for the dashboard in `--server`.
    pub fn api_client(&self) -> Option<&ApiClient> {
        self.api_client.as_ref()
    }

    /// Fails if `--server` is set, for a `command` that needs direct access to the store.
    pub fn reject_server_flag(&self, command: &str) -> anyhow::Result<()> {
        ensure!(
            self.api_client.is_none(),
            "`{command}` does not support --server; use --clickhouse"
        );
        Ok(())
    }

    pub fn resolve_token(&self) -> anyhow::Result<String> {
        self.token.clone().map_or_else(|| token::load_or_create_token(&self.data_dir), Ok)
    }

    pub fn get_max_spool_bytes(&self) -> u64 {
        self.spool_mib.saturating_mul(1 << 20)
    }

    pub fn start_collector(&self) -> anyhow::Result<Collector> {
        self.start_collector_with_metrics(None)
    }

    pub fn start_collector_with_metrics(
        &self,
        metrics: Option<Metrics>,
    ) -> anyhow::Result<Collector> {
        // Invalid tracing variables must not prevent the proxy from starting.
        let tracer = self.otlp.as_ref().and_then(|otlp| {
            Tracer::start(otlp)
                .inspect_err(|error| tracing::warn!("span export is disabled: {error}"))
                .ok()
        });
        if let Some(mib) = self.capture_mib {
            blackreel_proxy::CAPTURE_MEMORY_LIMIT.set_max_bytes(mib.saturating_mul(1 << 20));
        }
        let mut source = self.source.clone();
        let options = CollectorOptions {
            data_dir: self.data_dir.clone(),
            prices: self.prices.clone(),
            newer_prices: Box::new(move || source.reload_prices_if_changed()),
            max_spool_bytes: self.get_max_spool_bytes(),
            privacy: self.privacy.clone(),
            telemetry: Telemetry { metrics, tracer },
        };
        let store = self.get_store()?;
        for spool in list_unclaimed_spools(&store, &self.data_dir) {
            tracing::warn!("{}", spool.format_notice());
        }
        Ok(Collector::start(store, options)?)
    }

    /// Stops `collector`. Logs a warning and returns false if recordings remain in the spool.
    pub async fn stop_collector(&self, collector: Collector) -> bool {
        let monitor = collector.monitor();
        let is_stored = tokio::select! {
            is_stored = collector.finish() => is_stored,
            _ = tokio::signal::ctrl_c() => false,
        };
        if let Some(tracer) = &monitor.telemetry.tracer {
            tracer.close().await;
        }
        if !is_stored {
            let spool = self.data_dir.join("spool");
            tracing::warn!(
                "recordings remain in {}; run `serve`, `run` or `adopt` with the same store to insert them",
                spool.display()
            );
        }
        is_stored
    }
}
