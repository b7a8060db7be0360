//! The diagnostic that a launch prints for each of the app's base URLs.

use std::fmt;

use blackreel_proxy::{InvalidUpstream, Upstream};

use crate::launch::app_environment::VariableSource;

#[derive(Debug, PartialEq, Eq)]
pub struct RedirectDiagnostic {
    pub variable: &'static str,
    pub source: VariableSource,
    /// The upstream that was created for the URL, or the reason that the URL was skipped.
    pub result: Result<Upstream, SkipReason>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum SkipReason {
    /// A second proxy would count each call twice.
    AlreadyRecorded,
    InvalidUrl(InvalidUpstream),
    UnresolvedReference,
    AncestorEnvFile,
    SignedRequests,
    UnknownUrl,
    Gateway,
}

impl fmt::Display for RedirectDiagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { variable, source, result } = self;
        let reason = match result {
            Ok(upstream) => return write!(f, "{variable} in {source}: forwarding to {upstream}"),
            Err(SkipReason::AlreadyRecorded) => {
                "the URL points to another Blackreel proxy, which records the traffic"
            }
            Err(SkipReason::InvalidUrl(error)) => &error.to_string(),
            Err(SkipReason::UnresolvedReference) => "the URL references a variable that is not set",
            Err(SkipReason::AncestorEnvFile) => {
                "only some apps load a .env from a parent directory; if the app does, export the variable"
            }
            Err(SkipReason::UnknownUrl) => {
                "the URL cannot be determined; log in, and set the provider in config.toml instead of a flag"
            }
            Err(SkipReason::Gateway) => {
                "set the gateway's URLs in ANTHROPIC_BASE_URL and OPENAI_API_BASE"
            }
            Err(SkipReason::SignedRequests) => {
                "proxying invalidates SigV4 signatures; set AWS_BEARER_TOKEN_BEDROCK"
            }
        };
        write!(f, "{variable} in {source} is not forwarded: {reason}")
    }
}
