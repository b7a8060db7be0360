//! Checks that can reject a routed request before it is sent to its upstream.
//!
//! A rejected request is neither sent nor recorded. Policies apply to requests that a fork
//! forwards, but not to requests that a replay serves from its cassette.

use http::request::Parts;
use http::{StatusCode, header};

use crate::connection::AppConnection;
use crate::{ProxyError, Route, Upstream};

/// A request for a configured upstream, before it is rewritten. Its body has not been read.
pub struct RoutedRequest<'a> {
    pub route: &'a Route,
    pub head: &'a Parts,
    pub upstream: &'a Upstream,
}

pub trait Policy: Send + Sync {
    /// Checks `request`. On failure, the app receives the error instead of the upstream's response.
    /// This method runs on the proxy's only thread, so it must not block.
    fn check_request(&self, request: &RoutedRequest<'_>) -> Result<(), ProxyError>;
}

/// Rejects a request whose upstream is the proxy itself.
pub(crate) struct ForwardingLoopPolicy;

impl Policy for ForwardingLoopPolicy {
    fn check_request(&self, request: &RoutedRequest<'_>) -> Result<(), ProxyError> {
        let local_address = request.head.extensions.get().and_then(AppConnection::local_address);
        if local_address.is_some_and(|address| request.upstream.points_to(address)) {
            let name = &request.route.upstream;
            let message = format!(
                "upstream `{name}` is this proxy, which would cause a forwarding loop; set the upstream's URL to the provider's URL"
            );
            return Err(ProxyError::new(StatusCode::LOOP_DETECTED, message));
        }
        Ok(())
    }
}

/// Rejects a request with an AWS SigV4 signature, which covers the `Host` header.
pub(crate) struct SigV4Policy;

impl Policy for SigV4Policy {
    fn check_request(&self, request: &RoutedRequest<'_>) -> Result<(), ProxyError> {
        let authorization = request.head.headers.get(header::AUTHORIZATION);
        if authorization.is_some_and(|value| value.as_bytes().starts_with(b"AWS4-")) {
            return Err(ProxyError::bad_request(
                "this request is signed with AWS SigV4 for the proxy's address, so AWS would \
                 reject the signature; use a Bedrock API key (AWS_BEARER_TOKEN_BEDROCK) instead",
            ));
        }
        Ok(())
    }
}
