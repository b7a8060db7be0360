//! Checks a routed request against the policies, rewrites it, sends it to its upstream and relays
//! the response.
//!
//! Apart from the changes in [`rewrite`], the method, path, query, headers and body are forwarded
//! unchanged, each chunk as it arrives.

use std::sync::Arc;

use blackreel_schemas::recording::{ExchangeLabels, Origin, Termination};
use blackreel_schemas::spool_entry::EntrySink;
use http::request::Parts;
use http::{Request, Response, StatusCode, Uri, Version, header};

use crate::body::{self, Body, BoxError};
use crate::capture::{Capture, Recorder};
use crate::policy::{ForwardingLoopPolicy, Policy, RoutedRequest, SigV4Policy};
use crate::rewrite::{self, usage_injection};
use crate::websocket::Handshake;
use crate::{ProxyError, ProxyStats, Route, Upstream, UpstreamClient, Upstreams};

#[derive(Clone, Debug)]
pub struct ProxyConfig {
    pub upstreams: Upstreams,
    /// Default labels for every exchange. A request's labels override them.
    pub labels: ExchangeLabels,
    pub origin: Origin,
}

/// The recording proxy.
pub struct Proxy {
    upstreams: Upstreams,
    labels: ExchangeLabels,
    policies: Vec<Box<dyn Policy>>,
    recorder: Recorder,
    client: UpstreamClient,
}

impl Proxy {
    pub fn new(config: ProxyConfig, sink: Arc<dyn EntrySink>) -> Self {
        let ProxyConfig { upstreams, labels, origin } = config;
        let recorder = Recorder { sink, stats: ProxyStats::default(), origin };
        Self {
            upstreams,
            labels,
            policies: Vec::new(),
            recorder,
            client: UpstreamClient::from_env(),
        }
        .with_policy(Box::new(ForwardingLoopPolicy))
        .with_policy(Box::new(SigV4Policy))
    }

    /// Adds `policy`, which checks the requests that all earlier policies have accepted.
    pub fn with_policy(mut self, policy: Box<dyn Policy>) -> Self {
        self.policies.push(policy);
        self
    }

    pub fn get_stats(&self) -> ProxyStats {
        self.recorder.stats.clone()
    }

    pub(crate) fn recorder(&self) -> &Recorder {
        &self.recorder
    }

    pub(crate) fn default_labels(&self) -> &ExchangeLabels {
        &self.labels
    }

    /// Forwards and records a request, unless a policy rejects it.
    pub(crate) async fn forward(
        &self,
        route: Route,
        mut head: Parts,
        body: Body,
    ) -> Response<Body> {
        let (upstream, uri, handshake) = match self.validate_request(&route, &mut head) {
            Ok(validated) => validated,
            Err(rejection) => return rejection.to_response_for(head.method.as_str(), route.path()),
        };
        let may_inject_usage = upstream.ask_for_usage
            && usage_injection::is_chat_completion(&head.method, route.path());
        let recorded_upstream = upstream.to_recorded(&route.upstream);
        rewrite::remove_hop_by_hop(&mut head.headers);
        head.headers.remove(header::HOST);

        let mut capture = self.recorder.start_capture(route, &head, recorded_upstream);
        let mut request =
            rewrite::build_upstream_request(head, upstream, uri, capture.wrap_request_body(body));
        if handshake.is_some() {
            Handshake::add_headers(request.headers_mut());
        }
        match self.send_upstream(upstream, request, may_inject_usage, &mut capture).await {
            Ok(response) => relay_response(response, handshake, capture),
            Err(error) => handle_upstream_error(&error, capture).await,
        }
    }

    fn validate_request(
        &self,
        route: &Route,
        head: &mut Parts,
    ) -> Result<(&Upstream, Uri, Option<Handshake>), ProxyError> {
        let name = &route.upstream;
        let upstream =
            self.upstreams.get(name).ok_or_else(|| self.build_unknown_upstream_error(name))?;
        let request = RoutedRequest { route, head, upstream };
        self.policies.iter().try_for_each(|policy| policy.check_request(&request))?;
        let uri = rewrite::build_upstream_uri(route, &head.headers, upstream)?;
        Ok((upstream, uri, Handshake::from_request(route, head)?))
    }

    fn build_unknown_upstream_error(&self, name: &str) -> ProxyError {
        let known_names =
            self.upstreams.iter().map(|(name, _)| name).collect::<Vec<_>>().join(", ");
        let message = format!(
            "no upstream is named `{name}`; start the path with a configured upstream: {known_names}; \
             or add an upstream with --upstream NAME=URL"
        );
        ProxyError::new(StatusCode::NOT_FOUND, message)
    }

    async fn send_upstream(
        &self,
        upstream: &Upstream,
        mut request: Request<Body>,
        may_inject_usage: bool,
        capture: &mut Capture,
    ) -> Result<Response<Body>, BoxError> {
        if may_inject_usage {
            capture.recording.is_usage_injected =
                usage_injection::inject_include_usage(&mut request).await?;
        }
        capture.record_overhead();
        self.client.send(upstream, request).await
    }
}

fn relay_response(
    mut response: Response<Body>,
    handshake: Option<Handshake>,
    capture: Capture,
) -> Response<Body> {
    rewrite::remove_hop_by_hop(response.headers_mut());
    // An HTTP/1.0 body has no terminator, so the app could not detect truncation.
    *response.version_mut() = Version::HTTP_11;
    match handshake {
        Some(handshake) if response.status() == StatusCode::SWITCHING_PROTOCOLS => {
            handshake.complete(response, capture)
        }
        _ if capture.recording.is_usage_injected => {
            usage_injection::strip_usage_chunk(capture.wrap_response(response))
        }
        _ => capture.wrap_response(response),
    }
}

/// Builds and records the error response for a request that the upstream did not respond to.
async fn handle_upstream_error(error: &BoxError, mut capture: Capture) -> Response<Body> {
    if !capture.drain_request().await {
        let failure = "the app aborted its request";
        capture.set_failure(Termination::ClientDisconnected, failure);
        let recording = &capture.recording;
        return ProxyError::bad_request(failure)
            .to_response_for(&recording.method, recording.path());
    }
    let recording = &capture.recording;
    let (upstream, cause) = (&recording.upstream, body::format_error_chain(&**error));
    let failure = format!("no response from `{}` at {}: {cause}", upstream.name, upstream.url);
    let rejection = ProxyError::new(StatusCode::BAD_GATEWAY, failure);
    let response = rejection.to_response_for(&recording.method, recording.path());
    capture.set_failure(Termination::UpstreamUnreachable, rejection.message);
    capture.wrap_response(response)
}
