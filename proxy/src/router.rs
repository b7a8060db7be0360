//! Parses a request's URL, `[/run/<name>]/<upstream>/<rest>`, and its `x-blackreel-` headers, for
//! live and replayed traffic. Only this module interprets the reserved path segments.

use blackreel_protocol::mcp::STDIO;
use blackreel_schemas::Tag;
use blackreel_schemas::recording::ExchangeLabels;
use http::request::Parts;
use http::{HeaderMap, HeaderName, Method, StatusCode};
use percent_encoding::percent_decode_str;

use crate::ProxyError;

const BLACKREEL_HEADER_PREFIX: &str = "x-blackreel-";

/// The first path segment of a replay's control endpoints, and of a sidecar's replays.
pub const REPLAY_SEGMENT: &str = "replay";
const OUTCOME_SEGMENT: &str = "outcome";
const RUN_SEGMENT: &str = "run";

/// The default upstreams whose SDKs build a path that the proxy has to correct.
pub(crate) const ANTHROPIC_UPSTREAM: &str = "anthropic";
pub(crate) const VERCEL_UPSTREAM: &str = "vercel";

/// The component that handles a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Destination {
    /// The upstream that [`Route::upstream`] names, or its recorded exchanges in a replay.
    Upstream,
    /// `/outcome`, which accepts outcome overrides.
    Outcome,
    /// `/stdio`, which accepts an MCP shim's recordings and, in a replay, its messages.
    McpShim,
    /// `/replay`, a replay's control endpoints.
    ReplayControl,
}

impl Destination {
    pub(crate) fn from_segment(segment: &str) -> Self {
        match segment {
            OUTCOME_SEGMENT => Self::Outcome,
            STDIO => Self::McpShim,
            REPLAY_SEGMENT => Self::ReplayControl,
            _ => Self::Upstream,
        }
    }
}

/// A request's destination and labels.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Route {
    pub destination: Destination,
    /// The path segment that selected `destination`. It may be an unknown name.
    pub upstream: String,
    /// The rest of the path and the query, as sent. Empty, or starts with `/` or `?`.
    pub target: String,
    pub labels: ExchangeLabels,
}

impl Route {
    /// Parses the route of `request`, and removes its `x-blackreel-` headers. The path must start
    /// with `prefix`, which no error message reveals.
    pub fn extract(
        prefix: &str,
        request: &mut Parts,
        defaults: &ExchangeLabels,
    ) -> Result<Self, ProxyError> {
        if request.method == Method::CONNECT || request.uri.authority().is_some() {
            return Err(ProxyError::bad_request(
                "Blackreel is not an HTTP_PROXY and rejects CONNECT and absolute URLs; set the SDK's base URL to this address plus /<upstream>",
            ));
        }
        let path_and_query =
            request.uri.path_and_query().map_or("", |path_and_query| path_and_query.as_str());
        let Some(rest) = path_and_query.strip_prefix(prefix).filter(|rest| rest.starts_with('/'))
        else {
            return Err(ProxyError::new(
                StatusCode::NOT_FOUND,
                "no route matches the request path",
            ));
        };
        if has_parent_segment(request.uri.path()) {
            return Err(ProxyError::bad_request(
                "the request path must not contain a `..` segment",
            ));
        }

        let mut labels = defaults.clone();
        let (mut upstream, mut target) = split_first_segment(rest);
        if upstream == RUN_SEGMENT {
            let (name, rest) = split_first_segment(target);
            labels.run_name = percent_decode_str(name).decode_utf8_lossy().into_owned();
            (upstream, target) = split_first_segment(rest);
        }
        // The AI SDK requests credits and costs from the base URL's origin, without its path.
        if upstream == "v1" && request.headers.contains_key("ai-gateway-protocol-version") {
            (upstream, target) = (VERCEL_UPSTREAM, rest);
        }
        extract_labels(&mut request.headers, &mut labels);
        Ok(Self {
            destination: Destination::from_segment(upstream),
            upstream: upstream.to_owned(),
            target: target.to_owned(),
            labels,
        })
    }

    /// The target without its query.
    pub fn path(&self) -> &str {
        self.target.split_once('?').map_or(&self.target, |(path, _)| path)
    }
}

/// Whether the proxy reserves the path `segment`, which therefore cannot name an upstream.
pub(crate) fn is_reserved_segment(segment: &str) -> bool {
    segment == RUN_SEGMENT || Destination::from_segment(segment) != Destination::Upstream
}

/// Whether `path` is under `/replay`, where a sidecar serves each replay under its own prefix.
pub(crate) fn is_replay_path(path: &str) -> bool {
    split_first_segment(path).0 == REPLAY_SEGMENT
}

fn split_first_segment(target: &str) -> (&str, &str) {
    let Some(rest) = target.strip_prefix('/') else { return ("", target) };
    rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()))
}

/// Whether any server could interpret `path` as containing `..`. Servers differ in decoding order,
/// and some treat `\` or `;` as a segment separator.
fn has_parent_segment(path: &str) -> bool {
    let decoded = percent_decode_str(path).decode_utf8_lossy();
    decoded.split(['/', '\\', ';']).any(|segment| segment == "..")
}

/// Moves label headers into `labels`. Values are decoded lossily, so a label never fails a request.
fn extract_labels(headers: &mut HeaderMap, labels: &mut ExchangeLabels) {
    for (name, value) in headers.iter() {
        let Some(label) = name.as_str().strip_prefix(BLACKREEL_HEADER_PREFIX) else { continue };
        match (label, String::from_utf8_lossy(value.as_bytes()).trim()) {
            (_, "") => {}
            ("run", name) => name.clone_into(&mut labels.run_name),
            ("app", app) => app.clone_into(&mut labels.app),
            ("tags", tags) => {
                let tags = tags.split(',').filter_map(Tag::from_header_element);
                labels.tags.extend(tags.map(<(String, String)>::from));
            }
            _ => {}
        }
    }
    let label_headers =
        headers.keys().filter(|name| name.as_str().starts_with(BLACKREEL_HEADER_PREFIX));
    for name in label_headers.cloned().collect::<Vec<HeaderName>>() {
        headers.remove(name);
    }
}

#[cfg(test)]
mod tests {
    use http::Request;

    use super::*;

    fn parse_route(prefix: &str, path: &str) -> Result<Route, ProxyError> {
        let (mut head, ()) = Request::post(path).body(()).unwrap().into_parts();
        Route::extract(prefix, &mut head, &ExchangeLabels::default())
    }

    #[test]
    fn destination_is_independent_of_replay_prefix_and_run_name() {
        for (path, destination, target) in [
            ("/openai/v1/models?a", Destination::Upstream, "/v1/models?a"),
            ("/outcomes", Destination::Upstream, ""),
            ("/outcome", Destination::Outcome, ""),
            ("/stdio/shop/mcp", Destination::McpShim, "/shop/mcp"),
            ("/replay/report", Destination::ReplayControl, "/report"),
        ] {
            for prefix in ["", "/replay/secret"] {
                for run in ["", "/run/outcome"] {
                    let route = parse_route(prefix, &format!("{prefix}{run}{path}")).unwrap();
                    assert_eq!((route.destination, &*route.target), (destination, target));
                }
            }
        }
    }

    #[test]
    fn path_outside_prefix_is_not_found() {
        for path in ["/openai/v1", "/replay/secret", "/replay/secret2/openai"] {
            let error = parse_route("/replay/secret", path).unwrap_err();
            assert_eq!(error.status, StatusCode::NOT_FOUND, "{path}");
        }
    }
}
