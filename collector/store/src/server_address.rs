//! The URL of a ClickHouse server. It may contain a password, so only its origin is ever printed.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use clickhouse::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use url::Url;

use crate::tables::DEFAULT_DATABASE;
use crate::{StoreError, StoreIdentity, StoreKey, https};

const EXPECTED_FORMAT: &str =
    "expected a ClickHouse URL such as http://user:password@host:8123/database";
const PARAMETERS: [&str; 4] = ["user", "password", "database", "cluster"];
/// The idle timeout of pooled connections. Shorter than the default `keep_alive_timeout` of every
/// ClickHouse version.
const POOL_IDLE_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct ServerAddress(Url);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidServerAddress {
    #[error("percent-encode a password's `/`, `?` and `#` as %2F, %3F and %23; {EXPECTED_FORMAT}")]
    UnescapedPassword,
    #[error("unknown query parameter in the ClickHouse URL; expected one of {}", PARAMETERS.join(", "))]
    UnknownParameter,
    #[error("only HTTP and HTTPS are supported; {EXPECTED_FORMAT}")]
    UnsupportedScheme,
    #[error("{0}; {EXPECTED_FORMAT}")]
    Syntax(url::ParseError),
}

impl ServerAddress {
    pub(super) fn build_client(&self) -> Result<Client, StoreError> {
        let url = &self.0;
        let mut client = self
            .build_http_client()?
            .with_url(self.to_string())
            .with_database(self.get_database())
            .with_user(
                self.get_url_component(url.username(), "user").as_deref().unwrap_or("default"),
            );
        if let Some(password) =
            self.get_url_component(url.password().unwrap_or_default(), "password")
        {
            client = client.with_password(password);
        }
        Ok(client)
    }

    pub(super) fn to_identity(&self) -> StoreIdentity {
        const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'_').remove(b'-');
        let database = self.get_database();
        StoreIdentity::Server(format!("{self}/{}", utf8_percent_encode(&database, ESCAPED)))
    }

    fn get_database(&self) -> String {
        let database = self.get_url_component(self.0.path().trim_matches('/'), "database");
        database.unwrap_or_else(|| DEFAULT_DATABASE.to_owned())
    }

    /// The name of the cluster in which the server is a shard.
    pub fn get_cluster_name(&self) -> Option<String> {
        self.get_url_component("", "cluster")
    }

    fn get_url_component(&self, encoded_component: &str, parameter: &str) -> Option<String> {
        let query_value = self.0.query_pairs().find(|(name, _)| name == parameter);
        let query_value = query_value.map(|(_, value)| value);
        let value = query_value
            .unwrap_or_else(|| percent_decode_str(encoded_component).decode_utf8_lossy());
        Some(value.into_owned()).filter(|value| !value.is_empty())
    }

    /// The client's default connector panics on a machine without root certificates, even for plain
    /// HTTP.
    fn build_http_client(&self) -> Result<Client, StoreError> {
        let mut http = hyper_util::client::legacy::Client::builder(TokioExecutor::new());
        http.pool_idle_timeout(POOL_IDLE_TIMEOUT);
        if self.0.scheme() == "https" {
            let tls = https::build_connector()
                .map_err(|error| StoreError::Unreachable(error.to_string()))?;
            return Ok(Client::with_http_client(http.build(tls)));
        }
        let mut tcp = HttpConnector::new();
        tcp.set_nodelay(true);
        Ok(Client::with_http_client(http.build(tcp)))
    }
}

impl FromStr for ServerAddress {
    type Err = InvalidServerAddress;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match Url::parse(text) {
            // Otherwise the start of the password would be parsed as the port, and printed.
            Ok(url) if url.has_host() && has_unescaped_password(&url) => {
                Err(InvalidServerAddress::UnescapedPassword)
            }
            Ok(url) if url.query_pairs().any(|(name, _)| !PARAMETERS.contains(&&*name)) => {
                Err(InvalidServerAddress::UnknownParameter)
            }
            Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(Self(url)),
            Ok(_) => Err(InvalidServerAddress::UnsupportedScheme),
            Err(error) => Err(InvalidServerAddress::Syntax(error)),
        }
    }
}

impl FromStr for StoreKey {
    type Err = InvalidServerAddress;

    /// Accepts a key or a server's URL.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Self::parse_literal(text)
            .map_or_else(|| Ok(text.parse::<ServerAddress>()?.to_identity().to_key()), Ok)
    }
}

fn has_unescaped_password(url: &Url) -> bool {
    url.path().contains('@')
        || url.fragment().is_some()
        || url.query_pairs().any(|(name, _)| name.contains('@'))
}

impl fmt::Display for ServerAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.origin().ascii_serialization())
    }
}
