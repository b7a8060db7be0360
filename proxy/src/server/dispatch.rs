//! Routes each request, live or replayed, and passes it to its [`Destination`].

use std::sync::Arc;

use http::request::Parts;
use http::{Method, Request, Response};

use crate::body::Body;
use crate::capture::Recorder;
use crate::mcp_shim::ingest;
use crate::replay::{Replay, ReplayRegistry};
use crate::{Destination, Proxy, ProxyError, Route, outcome, router};

/// The request handler of one listener.
pub enum Handler {
    /// Live traffic.
    Proxy(Arc<Proxy>),
    /// One replay, which may fork.
    Replay(Arc<Replay>),
    /// Live traffic, and each replay in `replays` under its own path prefix.
    Sidecar { proxy: Arc<Proxy>, replays: Arc<ReplayRegistry> },
}

impl Handler {
    pub(super) async fn handle_request(&self, request: Request<Body>) -> Response<Body> {
        let (head, body) = request.into_parts();
        let registered_replay;
        let backend = match self {
            Self::Sidecar { replays, .. } if router::is_replay_path(head.uri.path()) => {
                registered_replay = replays.find_replay(head.uri.path());
                match &registered_replay {
                    Ok(replay) => Backend::Replay(replay),
                    Err(error) => return error.to_response(&head),
                }
            }
            Self::Proxy(proxy) | Self::Sidecar { proxy, .. } => Backend::Live(proxy),
            Self::Replay(replay) => Backend::Replay(replay),
        };
        backend.handle_request(head, body).await
    }
}

/// The source of one request's response.
#[derive(Clone, Copy)]
pub(crate) enum Backend<'a> {
    Live(&'a Proxy),
    Replay(&'a Replay),
}

impl<'a> Backend<'a> {
    pub(crate) async fn handle_request(self, mut head: Parts, body: Body) -> Response<Body> {
        let response = match self.extract_route(&mut head) {
            Ok(route) => self.dispatch_request(route, head, body).await,
            Err(error) => error.to_response(&head),
        };
        if let Self::Replay(replay) = self {
            replay.notify_request_handled();
        }
        response
    }

    fn extract_route(self, head: &mut Parts) -> Result<Route, ProxyError> {
        match self {
            Self::Live(proxy) => Route::extract("", head, proxy.default_labels()),
            Self::Replay(replay) => replay.extract_route(head),
        }
    }

    /// Returns the recorder, or `None` for a replay without a fork, which records nothing.
    fn get_recorder(self) -> Option<&'a Recorder> {
        match self {
            Self::Live(proxy) => Some(proxy.recorder()),
            Self::Replay(replay) => replay.get_recorder(),
        }
    }

    async fn dispatch_request(self, route: Route, mut head: Parts, body: Body) -> Response<Body> {
        let result = match (route.destination, self) {
            (Destination::Outcome, _) => {
                let sink = self.get_recorder().map(|recorder| &*recorder.sink);
                outcome::handle_request(&route, &head, body, sink).await
            }
            (Destination::McpShim, Self::Live(proxy)) => {
                ingest::handle_request(route, &head.method, body, proxy.recorder()).await
            }
            (Destination::McpShim, Self::Replay(replay)) => {
                match (&head.method, self.get_recorder()) {
                    (&Method::OPTIONS, _) => Ok(replay.register_shim(&route).into_response()),
                    (&Method::PUT, Some(recorder)) => {
                        ingest::handle_request(route, &head.method, body, recorder).await
                    }
                    _ => replay.handle_request(route, &mut head, body).await,
                }
            }
            (Destination::ReplayControl, Self::Replay(replay)) => {
                replay.handle_control_request(&route, &mut head, body).await
            }
            (Destination::Upstream, Self::Replay(replay)) => {
                replay.handle_request(route, &mut head, body).await
            }
            // Live traffic has no control endpoints, so `/replay` is reported as an unknown upstream.
            (Destination::Upstream | Destination::ReplayControl, Self::Live(proxy)) => {
                return proxy.forward(route, head, body).await;
            }
        };
        result.unwrap_or_else(|error| error.to_response(&head))
    }
}
