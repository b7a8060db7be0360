//! The hosts that the proxy may connect to. Their URLs can contain credentials, so a complete URL
//! is never printed.

use std::collections::BTreeMap;
use std::fmt;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::str::FromStr;

use base64::prelude::{BASE64_STANDARD, Engine};
use blackreel_schemas::recording;
use http::{HeaderValue, Uri};
use percent_encoding::percent_decode_str;
use serde::Deserialize;
use url::{Host, Position, Url};

use crate::router::{self, ANTHROPIC_UPSTREAM, VERCEL_UPSTREAM};

const OPENAI_HOST: &str = "api.openai.com";

const DEFAULT_UPSTREAMS: [(&str, &str); 5] = [
    (ANTHROPIC_UPSTREAM, "https://api.anthropic.com"),
    ("gemini", "https://generativelanguage.googleapis.com"),
    ("openai", "https://api.openai.com"),
    ("openrouter", "https://openrouter.ai/api"),
    (VERCEL_UPSTREAM, "https://ai-gateway.vercel.sh"),
];

/// An upstream's base URL and settings. `Display` omits the credentials and the query.
#[derive(Clone, PartialEq, Eq, Deserialize)]
#[serde(from = "UpstreamConfig")]
pub struct Upstream {
    /// Scheme, host, port and path, without a trailing slash.
    base: String,
    query: String,
    basic_auth: Option<HeaderValue>,
    /// The host's address and port, if it is a loopback address.
    loopback: Option<SocketAddr>,
    /// The provider whose prices apply, if it cannot be inferred from the host.
    pub provider: Option<String>,
    /// Whether the proxy sets `include_usage` on streamed Chat requests that lack it.
    pub ask_for_usage: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct UpstreamConfig {
    url: ParsedUpstreamUrl,
    provider: Option<String>,
    ask_for_usage: Option<bool>,
}

/// An upstream URL that is parsed during deserialization, so that an error reports its line.
#[derive(Deserialize)]
#[serde(try_from = "String")]
struct ParsedUpstreamUrl(Upstream);

/// Upstreams by name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Upstreams(BTreeMap<String, Upstream>);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidUpstream {
    #[error("an upstream's URL must start with http:// or https://")]
    Scheme,
    #[error("an upstream's URL is malformed: {0}")]
    Url(String),
    #[error("an upstream's URL cannot contain a fragment; in a password, encode `#` as %23")]
    Fragment,
    #[error("an upstream's name must contain only letters, digits, `-` and `_`, as in NAME=URL")]
    Name,
    #[error("`{0}` cannot name an upstream: the proxy reserves the path /{0}")]
    Reserved(String),
}

impl FromStr for Upstream {
    type Err = InvalidUpstream;

    fn from_str(text: &str) -> Result<Self, InvalidUpstream> {
        let url = match Url::parse(text) {
            Ok(url) if matches!(url.scheme(), "http" | "https") => url,
            Ok(_) | Err(url::ParseError::RelativeUrlWithoutBase) => Err(InvalidUpstream::Scheme)?,
            Err(error) => Err(InvalidUpstream::Url(error.to_string()))?,
        };
        if url.fragment().is_some() {
            return Err(InvalidUpstream::Fragment);
        }
        let host_and_path = url[Position::BeforeHost..Position::AfterPath].trim_end_matches('/');
        let upstream = Self {
            base: format!("{}://{host_and_path}", url.scheme()),
            query: url.query().unwrap_or_default().to_owned(),
            basic_auth: build_basic_auth_header(&url),
            loopback: parse_loopback_address(&url),
            provider: None,
            ask_for_usage: url.host_str() == Some(OPENAI_HOST),
        };
        upstream.build_uri("/").map_err(|error| InvalidUpstream::Url(error.to_string()))?;
        Ok(upstream)
    }
}

impl TryFrom<String> for ParsedUpstreamUrl {
    type Error = InvalidUpstream;

    fn try_from(url: String) -> Result<Self, InvalidUpstream> {
        url.parse().map(Self)
    }
}

impl From<UpstreamConfig> for Upstream {
    fn from(config: UpstreamConfig) -> Self {
        let ParsedUpstreamUrl(upstream) = config.url;
        let ask_for_usage = config.ask_for_usage.unwrap_or(upstream.ask_for_usage);
        Self { provider: config.provider, ask_for_usage, ..upstream }
    }
}

impl Upstream {
    /// The URL without credentials, query or trailing slash.
    pub fn base(&self) -> &str {
        &self.base
    }

    /// Removes `suffix`, such as `/v1`, from the URL's path. Returns false if `suffix` is absent.
    pub fn strip_suffix(&mut self, suffix: &str) -> bool {
        let stripped = self.base.strip_suffix(suffix).filter(|stripped| !stripped.ends_with(":/"));
        stripped.map(str::len).map(|length| self.base.truncate(length)).is_some()
    }

    /// Appends `suffix` to the URL's path unless the path already ends with `suffix`.
    pub fn ensure_suffix(&mut self, suffix: &str) {
        self.strip_suffix(suffix);
        self.base.push_str(suffix);
    }

    /// Whether the URL points to the local listener bound to `address`.
    pub fn points_to(&self, address: SocketAddr) -> bool {
        self.loopback.is_some_and(|loopback| {
            loopback == address
                || (loopback.port() == address.port() && address.ip().is_unspecified())
        })
    }

    /// The upstream as stored in a recording, under `name`.
    pub fn to_recorded(&self, name: &str) -> recording::RecordedUpstream {
        let provider = self.provider.clone().unwrap_or_default();
        recording::RecordedUpstream { name: name.to_owned(), url: self.base.clone(), provider }
    }

    pub(super) fn is_loopback(&self) -> bool {
        self.loopback.is_some()
    }

    pub(crate) fn basic_auth(&self) -> Option<&HeaderValue> {
        self.basic_auth.as_ref()
    }

    /// Builds the upstream URI for a [`Route`](crate::Route)'s `target`, which is empty or starts
    /// with `/` or `?` and so cannot change the host.
    pub fn build_uri(&self, target: &str) -> Result<Uri, http::uri::InvalidUri> {
        let separator = match (self.query.is_empty(), target.contains('?')) {
            (true, _) => "",
            (false, true) => "&",
            (false, false) => "?",
        };
        [&self.base, target, separator, &self.query].concat().try_into()
    }
}

impl fmt::Display for Upstream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.base)
    }
}

impl fmt::Debug for Upstream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

fn build_basic_auth_header(url: &Url) -> Option<HeaderValue> {
    if url.username().is_empty() && url.password().is_none() {
        return None;
    }
    let pair = format!("{}:{}", url.username(), url.password().unwrap_or_default());
    let encoded = BASE64_STANDARD.encode(percent_decode_str(&pair).collect::<Vec<u8>>());
    let mut value = HeaderValue::try_from(format!("Basic {encoded}")).ok()?;
    value.set_sensitive(true);
    Some(value)
}

fn parse_loopback_address(url: &Url) -> Option<SocketAddr> {
    let ip: IpAddr = match url.host()? {
        Host::Domain("localhost") | Host::Ipv4(Ipv4Addr::UNSPECIFIED) => Ipv4Addr::LOCALHOST.into(),
        Host::Domain(_) => return None,
        Host::Ipv4(ip) => ip.into(),
        Host::Ipv6(ip) => ip.into(),
    };
    ip.is_loopback().then_some(SocketAddr::new(ip, url.port_or_known_default()?))
}

impl Upstreams {
    /// An empty set, without the default upstreams.
    pub fn empty() -> Self {
        Self(BTreeMap::new())
    }

    /// Adds `upstream` under `name`, replacing any upstream with that name.
    pub fn insert(&mut self, name: &str, upstream: Upstream) -> Result<(), InvalidUpstream> {
        Self::validate_name(name)?;
        self.0.insert(name.to_owned(), upstream);
        Ok(())
    }

    pub fn validate_name(name: &str) -> Result<(), InvalidUpstream> {
        let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
        if name.is_empty() || !name.bytes().all(is_allowed) {
            return Err(InvalidUpstream::Name);
        }
        if router::is_reserved_segment(name) {
            return Err(InvalidUpstream::Reserved(name.to_owned()));
        }
        Ok(())
    }

    pub fn remove(&mut self, name: &str) {
        self.0.remove(name);
    }

    pub fn get(&self, name: &str) -> Option<&Upstream> {
        self.0.get(name)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &Upstream)> {
        self.0.iter().map(|(name, upstream)| (name.as_str(), upstream))
    }
}

impl Default for Upstreams {
    /// The well-known providers.
    fn default() -> Self {
        let parse = |url: &str| url.parse().expect("every URL in DEFAULT_UPSTREAMS must parse");
        Self(DEFAULT_UPSTREAMS.map(|(name, url)| (name.to_owned(), parse(url))).into())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn errors_and_display_omit_credentials() {
        let invalid_urls = ["me:hunter2@host", "ftp://me:hunter2@host", "http://me:hunter2/x@host"];
        for url in invalid_urls.into_iter().chain(["http://me:1#hunter2@host", "host/?key=hunter2"])
        {
            let error = url.parse::<Upstream>().unwrap_err();
            assert!(!format!("{error} {error:?}").contains("hunter2"), "{url}");
        }
        let upstream: Upstream = "https://me:hunter2@host:8443/a/?key=hunter2".parse().unwrap();
        assert_eq!(format!("{upstream} {upstream:?}"), "https://host:8443/a https://host:8443/a");
    }

    #[test]
    fn usage_injection_defaults_to_openai_host_and_is_configurable() {
        let injects_usage = |config| Upstream::deserialize(config).unwrap().ask_for_usage;
        assert!(injects_usage(json!({"url": "https://api.openai.com/v1"})));
        assert!(!injects_usage(json!({"url": "https://api.openai.com", "ask_for_usage": false})));
        assert!(!injects_usage(json!({"url": "https://api.openai.com.example"})));
        assert!(injects_usage(json!({"url": "http://localhost:8000", "ask_for_usage": true})));
        assert!(Upstream::deserialize(json!({"url": "http://a", "provder": "b"})).is_err());
    }

    #[test]
    fn name_must_be_one_unreserved_path_segment() {
        let insert = |name| Upstreams::empty().insert(name, "http://a".parse().unwrap());
        assert_eq!(insert("my_gateway-2"), Ok(()));
        assert_eq!(insert("run"), Err(InvalidUpstream::Reserved("run".into())));
        for name in ["", "a/b", "..", "https://me:hunter2@host/?key"] {
            assert_eq!(insert(name), Err(InvalidUpstream::Name));
        }
    }

    #[test]
    fn suffix_is_stripped_from_path_but_not_host() {
        for (url, expected) in [("http://a/b/v1/", "http://a/b"), ("http://v1", "http://v1")] {
            let mut upstream: Upstream = url.parse().unwrap();
            upstream.strip_suffix("/v1");
            assert_eq!(upstream.base(), expected);
        }
    }
}
