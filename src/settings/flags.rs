//! The settings as flags and environment variables. Values that may contain a secret are parsed in
//! `Settings::load`, since clap quotes an invalid value in its error.

use std::net::SocketAddr;
use std::num::NonZeroU16;
use std::path::PathBuf;

use crate::logs::{LogFormat, LogLevel};

#[derive(clap::Args)]
#[command(next_help_heading = "Settings")]
pub struct SettingsFlags {
    /// Settings file that overrides the one in your config directory [default: ./blackreel.toml]
    #[arg(long, global = true, env = "BLACKREEL_CONFIG", value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// The proxy's address [default: 127.0.0.1:7411]
    #[arg(long, global = true, env = "BLACKREEL_LISTEN", value_name = "ADDRESS")]
    pub listen: Option<SocketAddr>,
    /// The dashboard's address [default: 127.0.0.1:7412]
    #[arg(long, global = true, env = "BLACKREEL_UI_LISTEN", value_name = "ADDRESS")]
    pub ui_listen: Option<SocketAddr>,
    /// An address that serves only probes and /metrics, without a token [default: off]
    #[arg(long, global = true, env = "BLACKREEL_HEALTH_LISTEN", value_name = "ADDRESS")]
    pub health_listen: Option<SocketAddr>,
    /// Add or replace an upstream (repeatable)
    #[arg(long, global = true, env = "BLACKREEL_UPSTREAM", hide_env_values = true)]
    #[arg(value_name = "NAME=URL", value_delimiter = ',')]
    pub upstream: Vec<String>,
    /// A ClickHouse server to store into [default: the embedded engine]
    #[arg(
        long,
        global = true,
        env = "BLACKREEL_CLICKHOUSE",
        hide_env_values = true,
        value_name = "URL"
    )]
    pub clickhouse: Option<String>,
    /// Directory for the spool, embedded data and token [default: the platform's data directory]
    #[arg(long, global = true, env = "BLACKREEL_DATA_DIR", value_name = "DIRECTORY")]
    pub data_dir: Option<PathBuf>,
    /// Path of chDB's libchdb [default: downloaded on first use]
    #[arg(long, global = true, env = "BLACKREEL_ENGINE", value_name = "PATH")]
    pub engine: Option<PathBuf>,
    /// Endpoint for span export [default: from the OTEL_EXPORTER_OTLP_* variables, else disabled]
    #[arg(long, global = true, env = "BLACKREEL_OTLP_ENDPOINT", hide_env_values = true)]
    #[arg(value_name = "URL")]
    pub otlp_endpoint: Option<String>,
    /// Include prompts, replies, arguments and results in spans
    #[arg(long, global = true, env = "BLACKREEL_OTLP_CONTENT", value_name = "BOOL")]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    pub otlp_content: Option<bool>,
    /// Log format [default: text]
    #[arg(long, global = true, env = "BLACKREEL_LOG_FORMAT", value_name = "FORMAT")]
    pub log_format: Option<LogFormat>,
    /// Log level; debug logs each exchange [default: info]
    #[arg(long, global = true, env = "BLACKREEL_LOG_LEVEL", value_name = "LEVEL")]
    pub log_level: Option<LogLevel>,
    /// The dashboard's token [default: generated and saved]
    #[arg(long, global = true, env = "BLACKREEL_TOKEN", hide_env_values = true)]
    pub token: Option<String>,
    /// Read runs from this dashboard instead of the store
    #[arg(
        long,
        global = true,
        env = "BLACKREEL_SERVER",
        hide_env_values = true,
        value_name = "URL"
    )]
    pub server: Option<String>,
    /// Maximum spool size while ClickHouse is unavailable [default: 10240]
    #[arg(long, global = true, env = "BLACKREEL_SPOOL_MIB", value_name = "MIB")]
    pub spool_mib: Option<u64>,
    /// Maximum memory for captured bodies that are not yet in the spool [default: 1024]
    #[arg(long, global = true, env = "BLACKREEL_CAPTURE_MIB", value_name = "MIB")]
    pub capture_mib: Option<usize>,
    /// Never store text that matches this regular expression (repeatable)
    #[arg(long, global = true, env = "BLACKREEL_SECRET_PATTERN", hide_env_values = true)]
    #[arg(value_name = "REGEX")]
    pub secret_pattern: Vec<String>,
    /// Store only counts, times and costs, without content
    #[arg(long, global = true, env = "BLACKREEL_NUMBERS_ONLY", value_name = "BOOL")]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    #[arg(value_parser = clap::builder::BoolishValueParser::new(), hide_possible_values = true)]
    pub numbers_only: Option<bool>,
    /// Delete content after this many days [default: never]
    #[arg(long, global = true, env = "BLACKREEL_KEEP_BODIES_DAYS", value_name = "DAYS")]
    pub keep_bodies_days: Option<NonZeroU16>,
    /// Delete runs and their costs after this many days [default: never]
    #[arg(long, global = true, env = "BLACKREEL_KEEP_NUMBERS_DAYS", value_name = "DAYS")]
    pub keep_numbers_days: Option<NonZeroU16>,
    /// Retain failed runs, including their content, for at least this many days
    #[arg(long, global = true, env = "BLACKREEL_KEEP_FAILED_DAYS", value_name = "DAYS")]
    pub keep_failed_days: Option<NonZeroU16>,
}
