//! Parses, validates and merges `blackreel.toml` files.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::fs;
use std::marker::PhantomData;
use std::net::SocketAddr;
use std::num::NonZeroU16;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::{Context, anyhow};
use blackreel_analysis::prices::PriceSettings;
use blackreel_proxy::{InvalidUpstream, Upstream, Upstreams};
use blackreel_store::ServerAddress;
use serde::Deserialize;
use toml::{Table, Value};

use super::privacy::SecretPattern;
use crate::logs::{LogFormat, LogLevel};

pub const FILE_NAME: &str = "blackreel.toml";

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SettingsFile {
    pub listen: Option<SocketAddr>,
    pub ui_listen: Option<SocketAddr>,
    pub health_listen: Option<SocketAddr>,
    pub clickhouse: Option<ValidatedString<ServerAddress>>,
    pub data_dir: Option<PathBuf>,
    pub engine: Option<PathBuf>,
    pub otlp_endpoint: Option<String>,
    pub otlp_content: bool,
    pub log_format: LogFormat,
    pub log_level: LogLevel,
    pub token: Option<String>,
    pub server: Option<String>,
    pub spool_mib: Option<u64>,
    pub capture_mib: Option<usize>,
    pub secret_pattern: Vec<ValidatedString<SecretPattern>>,
    pub numbers_only: Option<bool>,
    pub keep_bodies_days: Option<NonZeroU16>,
    pub keep_numbers_days: Option<NonZeroU16>,
    pub keep_failed_days: Option<NonZeroU16>,
    pub upstreams: BTreeMap<UpstreamName, Upstream>,
    pub prices: PriceSettings,
}

#[derive(Deserialize, PartialEq, Eq, PartialOrd, Ord)]
#[serde(try_from = "String")]
pub struct UpstreamName(pub String);

impl TryFrom<String> for UpstreamName {
    type Error = InvalidUpstream;

    fn try_from(name: String) -> Result<Self, InvalidUpstream> {
        Upstreams::validate_name(&name).map(|()| Self(name))
    }
}

/// A string that is empty or parses as a `T`. Validating it here puts the line number in the error.
#[derive(Deserialize)]
#[serde(try_from = "String", bound = "T: FromStr<Err: Display>")]
pub struct ValidatedString<T>(pub String, PhantomData<T>);

impl<T: FromStr> TryFrom<String> for ValidatedString<T> {
    type Error = T::Err;

    fn try_from(text: String) -> Result<Self, T::Err> {
        match text.parse::<T>() {
            Err(cause) if !text.is_empty() => Err(cause),
            _ => Ok(Self(text, PhantomData)),
        }
    }
}

impl SettingsFile {
    /// Later `files` override earlier ones key by key, so a project file that only adds a price
    /// does not disable the user's secret patterns.
    pub fn from_layers(files: impl IntoIterator<Item = Table>) -> anyhow::Result<Self> {
        let mut merged_table = Table::new();
        files.into_iter().for_each(|file| merge_tables(&mut merged_table, file));
        Ok(merged_table.try_into()?)
    }
}

/// Reads and validates one settings file. Relative paths are resolved against its directory.
pub fn read_table(path: &Path) -> anyhow::Result<Table> {
    let text =
        fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
    // The parser's full message quotes the line, which may contain a password.
    let mut table: Table =
        toml::from_str::<SettingsFile>(&text).and_then(|_| text.parse()).map_err(|error| {
            let preceding_bytes = text.bytes().take(error.span().map_or(0, |span| span.start));
            let line = 1 + preceding_bytes.filter(|&byte| byte == b'\n').count();
            anyhow!("{}, line {line}: {}", path.display(), error.message())
        })?;
    let paths = table.iter_mut().filter_map(|(key, value)| match key.as_str() {
        "data_dir" | "engine" => Some(value),
        "prices" => value.get_mut("table"),
        _ => None,
    });
    for value in paths {
        if let Value::String(relative) = value {
            *relative = path.with_file_name("").join(&*relative).display().to_string();
        }
    }
    Ok(table)
}

fn merge_tables(base: &mut Table, overrides: Table) {
    for (key, value) in overrides {
        match (base.get_mut(&key), value) {
            (Some(Value::Table(base)), Value::Table(overrides)) => merge_tables(base, overrides),
            (Some(Value::Array(base)), Value::Array(overrides)) => base.extend(overrides),
            (_, value) => drop(base.insert(key, value)),
        }
    }
}
