//! The access token, and the session cookie value that is derived from it.

use std::sync::Arc;

use axum::http::HeaderMap;
use axum::http::header::COOKIE;

/// The dashboard's access token, stored only as hashes that are compared in constant time.
#[derive(Clone)]
pub struct AccessToken(Arc<TokenHashes>);

struct TokenHashes {
    token: blake3::Hash,
    /// The cookie value. It differs from the token because browsers send cookies to every port of a
    /// host.
    session: blake3::Hash,
}

impl AccessToken {
    pub fn new(token: &str) -> Self {
        let session = blake3::derive_key("blackreel dashboard session", token.as_bytes()).into();
        Self(Arc::new(TokenHashes { token: blake3::hash(token.as_bytes()), session }))
    }

    pub(crate) fn session(&self) -> blake3::Hash {
        self.0.session
    }

    pub(crate) fn matches(&self, candidate: &str) -> bool {
        blake3::hash(candidate.as_bytes()) == self.0.token
    }

    pub(crate) fn has_session_cookie(&self, headers: &HeaderMap) -> bool {
        let cookies = headers.get_all(COOKIE).iter().filter_map(|header| header.to_str().ok());
        let values = cookies
            .flat_map(|header| header.split(';'))
            .filter_map(|cookie| cookie.split_once('='));
        values
            .filter_map(|(_, value)| blake3::Hash::from_hex(value).ok())
            .any(|value| value == self.0.session)
    }
}
