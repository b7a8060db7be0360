//! The requests that a replay has served and rejected. Step numbers are one-based.

use std::collections::BTreeSet;

use blackreel_protocol::compare::{DiffLine, RequestDifference, ToleratedDifference};
use serde::Serialize;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct ReplayReport {
    pub exact: usize,
    pub equivalent: Vec<EquivalentStep>,
    pub problems: Vec<ReplayError>,
    /// The number of requests forwarded to the real provider.
    pub live: usize,
    pub refused: usize,
    /// The step numbers of the model exchanges that were never served.
    pub unused: Vec<usize>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct EquivalentStep {
    pub step: usize,
    pub allowances: BTreeSet<ToleratedDifference>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, thiserror::Error)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum ReplayError {
    #[error("step {step} diverged: {}", difference.summary)]
    Diverged { step: usize, difference: RequestDifference },
    #[error("the request of step {step} was sent more often than in the recording")]
    Repeated { step: usize },
    #[error("{method} {path} was sent, and the recording has no matching unused exchange")]
    Unrecorded { method: String, path: String },
    #[error(
        "step {step} calls {}, which would be executed again; allow execution with --run-tools {}, or \
         wrap the tool so that it returns its recorded result",
        format_tool_names(tools),
        tools.join(",")
    )]
    NoConsent { step: usize, tools: Vec<String> },
    #[error(
        "step {step} calls {}, which would be executed again, because the app does not connect to \
         its MCP server through the replay; start a stdio server with `blackreel mcp --` and set \
         its BLACKREEL_REPLAY_URL, or connect to an HTTP server through $BLACKREEL_PROXY",
        format_tool_names(tools)
    )]
    NotConnected { step: usize, tools: Vec<String> },
    #[error("the MCP call to `{tool}` with {arguments} is not in the recording")]
    UnrecordedCall { tool: String, arguments: String },
    #[error("no result was recorded for the tool `{tool}` with the arguments {arguments}")]
    NoResult { tool: String, arguments: String },
    #[error("a WebSocket cannot be replayed; record and replay the app over HTTP")]
    WebSocket,
}

impl ReplayReport {
    /// Counts the requests that differed from the recording, whether or not they were rejected.
    pub fn count_diverged(&self) -> usize {
        let is_tool_error = |error: &&ReplayError| {
            matches!(
                error,
                ReplayError::NoConsent { .. }
                    | ReplayError::NotConnected { .. }
                    | ReplayError::NoResult { .. }
            )
        };
        self.problems.len() - self.problems.iter().filter(is_tool_error).count()
    }
}

impl ReplayError {
    /// The diff from the recorded request (removed lines) to the live one (added lines).
    pub fn to_diff_lines(&self) -> Vec<DiffLine> {
        match self {
            Self::Diverged { difference, .. } => difference.diff_lines(),
            _ => Vec::new(),
        }
    }
}

fn format_tool_names(tools: &[String]) -> String {
    tools.iter().map(|tool| format!("`{tool}`")).collect::<Vec<_>>().join(" and ")
}
