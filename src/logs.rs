//! Logging to standard error, as text lines or as JSON.

use std::io::{self, IsTerminal};

use serde::Deserialize;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

#[derive(Clone, Copy, Default, PartialEq, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}

#[derive(Clone, Copy, Default, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum LogLevel {
    Error,
    Warn,
    #[default]
    Info,
    Debug,
}

pub fn init_logging(format: LogFormat, level: LogLevel) {
    let level = match level {
        LogLevel::Error => Level::ERROR,
        LogLevel::Warn => Level::WARN,
        LogLevel::Info => Level::INFO,
        LogLevel::Debug => Level::DEBUG,
    };
    // Verbose log messages from libraries may contain headers and URLs.
    let target_filter =
        Targets::new().with_default(level.min(Level::WARN)).with_target("blackreel", level);
    let format_layer = tracing_subscriber::fmt::layer().with_writer(io::stderr).with_target(false);
    let format_layer = match format {
        LogFormat::Json => format_layer.json().flatten_event(true).boxed(),
        LogFormat::Text if io::stderr().is_terminal() => format_layer.without_time().boxed(),
        LogFormat::Text => format_layer.boxed(),
    };
    tracing_subscriber::registry().with(format_layer).with(target_filter).init();
}
