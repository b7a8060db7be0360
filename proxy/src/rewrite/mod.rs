//! The only changes that the proxy makes to forwarded traffic: hop-by-hop headers, credentials in
//! the upstream URL, [`usage_injection`], and the `/v1` prefix that the AI SDK omits.

pub(crate) mod usage_injection;

use http::header::{self, HeaderName};
use http::request::Parts;
use http::{HeaderMap, Request, Uri};

use crate::body::Body;
use crate::router::ANTHROPIC_UPSTREAM;
use crate::{ProxyError, Route, Upstream};

const HOP_BY_HOP_HEADERS: [&str; 9] = [
    "connection",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];

pub(crate) fn build_upstream_uri(
    route: &Route,
    headers: &HeaderMap,
    upstream: &Upstream,
) -> Result<Uri, ProxyError> {
    let uri = if is_missing_version_prefix(route, headers, upstream) {
        upstream.build_uri(&format!("/v1{}", route.target))
    } else {
        upstream.build_uri(&route.target)
    };
    uri.map_err(|error| ProxyError::bad_request(format!("invalid upstream URL: {error}")))
}

pub(crate) fn build_upstream_request(
    head: Parts,
    upstream: &Upstream,
    uri: Uri,
    body: Body,
) -> Request<Body> {
    let mut request = Request::new(body);
    *request.method_mut() = head.method;
    *request.uri_mut() = uri;
    *request.headers_mut() = head.headers;
    if let Some(credentials) = upstream.basic_auth() {
        request.headers_mut().insert(header::AUTHORIZATION, credentials.clone());
    }
    request
}

pub(crate) fn remove_hop_by_hop(headers: &mut HeaderMap) {
    // `Transfer-Encoding` overrides `Content-Length`.
    if headers.contains_key(header::TRANSFER_ENCODING) {
        headers.remove(header::CONTENT_LENGTH);
    }
    let lists = headers.get_all(header::CONNECTION).iter().filter_map(|list| list.to_str().ok());
    let connection_headers =
        lists.flat_map(|list| list.split(',')).filter_map(|name| name.trim().parse().ok());
    let standard_headers =
        headers.keys().filter(|name| HOP_BY_HOP_HEADERS.contains(&name.as_str())).cloned();
    for name in connection_headers.chain(standard_headers).collect::<Vec<HeaderName>>() {
        headers.remove(name);
    }
}

/// Anthropic's SDKs append `/v1/messages` to `ANTHROPIC_BASE_URL`; the AI SDK appends only
/// `/messages`. MCP servers also have a `/messages` path, which must not be rewritten.
fn is_missing_version_prefix(route: &Route, headers: &HeaderMap, upstream: &Upstream) -> bool {
    matches!(route.path(), "/messages" | "/messages/count_tokens")
        && (route.upstream == ANTHROPIC_UPSTREAM || headers.contains_key("anthropic-version"))
        && !upstream.base().ends_with("/v1")
}
