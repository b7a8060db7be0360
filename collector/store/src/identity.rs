//! Identifies the store to which a spool directory belongs.

use std::fmt;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

const EMBEDDED: &str = "embedded";
const SERVER_KEY_PREFIX: &str = "server-";

/// Identifies a store, without its credentials.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StoreIdentity {
    /// The engine of the data directory that contains the spool, wherever that directory is.
    Embedded,
    /// A URL with scheme, host, port and database only.
    Server(String),
}

/// A filename-safe encoding of a [`StoreIdentity`].
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct StoreKey(String);

impl StoreIdentity {
    pub fn to_key(&self) -> StoreKey {
        StoreKey(match self {
            Self::Embedded => EMBEDDED.to_owned(),
            Self::Server(url) => format!("{SERVER_KEY_PREFIX}{:016x}", xxh3_64(url.as_bytes())),
        })
    }
}

impl fmt::Display for StoreIdentity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Embedded => EMBEDDED,
            Self::Server(url) => url,
        })
    }
}

impl StoreKey {
    /// Accepts only a literal key, unlike `from_str`, which also accepts a URL.
    pub fn parse_literal(text: &str) -> Option<Self> {
        let is_hash = |hash: &str| hash.len() == 16 && hash.bytes().all(|b| b.is_ascii_hexdigit());
        let is_key = text == EMBEDDED || text.strip_prefix(SERVER_KEY_PREFIX).is_some_and(is_hash);
        is_key.then(|| Self(text.to_owned()))
    }
}

impl fmt::Display for StoreKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ServerAddress;

    fn parse_identity(url: &str) -> StoreIdentity {
        url.parse::<ServerAddress>().unwrap().to_identity()
    }

    #[test]
    fn identity_is_scheme_host_port_and_database() {
        let expected = StoreIdentity::Server("http://db:8123/blackreel".to_owned());
        for equivalent_url in [
            "http://db:8123",
            "http://ann:secret@DB:8123/blackreel/",
            "http://db:8123/?user=bob&password=other&database=blackreel&cluster=fleet",
        ] {
            assert_eq!(parse_identity(equivalent_url), expected, "{equivalent_url}");
        }
        for different_url in
            ["https://db:8123", "http://db2:8123", "http://db:8124", "http://db:8123/b"]
        {
            assert_ne!(
                parse_identity(different_url).to_key(),
                expected.to_key(),
                "{different_url}"
            );
        }
    }

    #[test]
    fn displayed_identity_and_key_parse_to_the_same_key() {
        for identity in [StoreIdentity::Embedded, parse_identity("http://db/?database=a/b @'%")] {
            let key = identity.to_key();
            assert_eq!(identity.to_string().parse(), Ok(key.clone()));
            assert_eq!(key.to_string().parse(), Ok(key));
        }
    }

    /// The names of existing spool directories contain this key, so it must not change.
    #[test]
    fn key_is_stable() {
        assert_eq!(
            parse_identity("http://db:8123").to_key().to_string(),
            "server-d8288a320eb4c9b3"
        );
    }
}
