//! The input and the result of building a launch's environment.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::net::SocketAddr;

use blackreel_proxy::Upstreams;
use blackreel_schemas::Recording;

use super::diagnostic::RedirectDiagnostic;

/// Holds the proxy's base URL, for `/outcome`, the MCP shim and nested launches.
pub const PROXY_VARIABLE: &str = "BLACKREEL_PROXY";
/// Holds the URL from which a wrapped tool requests its result.
pub const REPLAY_VARIABLE: &str = "BLACKREEL_REPLAY_URL";

pub struct LaunchConfig<'a> {
    pub command: &'a [OsString],
    /// The base URL of this launch's proxy, without a trailing slash.
    pub proxy_url: &'a str,
    pub configured_upstreams: &'a Upstreams,
    /// The listen address of a `serve` process with these settings.
    pub sidecar: SocketAddr,
    pub replay: Option<LaunchReplayConfig<'a>>,
}

#[derive(Clone, Copy)]
pub struct LaunchReplayConfig<'a> {
    pub recordings: &'a [Recording],
    /// Some requests may be forwarded, so the app's API keys are not replaced.
    pub allows_live_requests: bool,
}

pub struct LaunchEnvironment {
    /// The launch's command, with a flag added for a program that reads no base URL variable.
    pub command: Vec<OsString>,
    /// Never taken from a cassette, whose author could otherwise redirect the user's API keys.
    pub upstreams: Upstreams,
    /// The variables to set for the command, in addition to the inherited ones.
    pub variables: BTreeMap<&'static str, String>,
    /// One diagnostic to print for each base URL that the app had.
    pub diagnostics: Vec<RedirectDiagnostic>,
    /// Instructions for providers that the app appears to use, but that no variable redirects.
    pub(super) hints: Vec<String>,
}
