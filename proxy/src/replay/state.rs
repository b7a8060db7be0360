//! A replay's mutable state, which decides whether each request is served from a recorded step,
//! forwarded or rejected.

use std::collections::BTreeSet;

use blackreel_protocol::compare::ToleratedDifference;
use blackreel_protocol::dialect::Operation;
use blackreel_protocol::mcp;
use blackreel_schemas::Recording;
use serde_json::Value;

use super::ReplayOptions;
use super::cassette_index::get_operation;
use super::matcher::{MatchResult, StepMatcher};
use super::report::{EquivalentStep, ReplayError, ReplayReport};
use super::tool_permissions::ToolPermissions;

pub(super) struct ReplayState {
    pub matcher: StepMatcher,
    pub tools: ToolPermissions,
    pub report: ReplayReport,
    /// The server and id of each pending request from a replayed MCP server to the app.
    pub server_requests: Vec<(String, Value)>,
    /// Why the replay stopped. Once it is set, all later requests are rejected, because an agent's
    /// modified retry of a rejected request must not match.
    stop_reason: Option<String>,
    lenient: bool,
    live_on_divergence: bool,
    /// The zero-based index of the first step that is forwarded to the provider.
    live_from: Option<usize>,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum ReplayDecision {
    Serve(usize),
    Forward,
    Reject(String),
}

impl ReplayState {
    pub fn new(matcher: StepMatcher, options: &ReplayOptions) -> Self {
        Self {
            matcher,
            tools: ToolPermissions::new(options.run_tools.clone()),
            report: ReplayReport::default(),
            server_requests: Vec::new(),
            stop_reason: None,
            lenient: options.lenient,
            live_on_divergence: options.live_on_divergence,
            live_from: options.live_from.map(|step| step.get() - 1),
        }
    }

    pub fn decide_request(&mut self, live: &Recording) -> ReplayDecision {
        let may_forward = self.live_from.is_some() || self.live_on_divergence;
        let replay_only_call = mcp::McpRequest::from_recording(live)
            .and_then(|request| self.tools.take_replay_only_call(&request));
        let decision = match (&self.stop_reason, replay_only_call.filter(|_| may_forward)) {
            (Some(reason), _) => {
                ReplayDecision::Reject(format!("the replay has stopped: {reason}"))
            }
            (None, Some((caller, tool))) => match self.matcher.find_match(live) {
                MatchResult::Matched(step, tolerated) => self.serve_matched_step(step, tolerated),
                _ => self.reject_request(
                    ReplayError::NoConsent { step: caller + 1, tools: vec![tool] },
                    true,
                ),
            },
            (None, None) if self.live_from == Some(0) => ReplayDecision::Forward,
            (None, None) => {
                let match_result = self.matcher.find_match(live);
                self.decide_from_match(live, match_result)
            }
        };
        match decision {
            ReplayDecision::Serve(_) => {}
            ReplayDecision::Forward => self.report.live += 1,
            ReplayDecision::Reject(_) => self.report.refused += 1,
        }
        decision
    }

    pub fn reject_websocket(&mut self) -> String {
        self.report.refused += 1;
        self.report.problems.push(ReplayError::WebSocket);
        ReplayError::WebSocket.to_string()
    }

    fn decide_from_match(&mut self, live: &Recording, match_result: MatchResult) -> ReplayDecision {
        let is_live = |step: usize| self.live_from.is_some_and(|first| step >= first);
        let has_forked = self.report.live > 0;
        let error = match match_result {
            MatchResult::Matched(step, _) | MatchResult::Diverged { step, .. } if is_live(step) => {
                self.matcher.used[step] = true;
                return ReplayDecision::Forward;
            }
            MatchResult::Matched(step, tolerated) => {
                return self.serve_matched_step(step, tolerated);
            }
            MatchResult::Diverged { located: false, .. } | MatchResult::Repeated(_)
                if has_forked =>
            {
                return ReplayDecision::Forward;
            }
            MatchResult::NotFound if self.live_from.is_some() => return ReplayDecision::Forward,
            MatchResult::Repeated(step) if is_repeatable(live) => {
                return ReplayDecision::Serve(step);
            }
            MatchResult::Diverged { step, difference, located } => {
                let error = ReplayError::Diverged { step: step + 1, difference };
                if self.lenient && located {
                    return self.serve_step(step, |report| report.problems.push(error));
                }
                error
            }
            MatchResult::Repeated(step) => ReplayError::Repeated { step: step + 1 },
            MatchResult::NotFound => build_unrecorded_error(live),
        };
        let is_auxiliary = get_operation(live) == Some(Operation::Side);
        if self.live_on_divergence {
            if !is_auxiliary {
                self.live_from = Some(0);
                self.report.problems.push(error);
            }
            return ReplayDecision::Forward;
        }
        self.reject_request(error, !self.lenient && !is_auxiliary)
    }

    fn serve_matched_step(
        &mut self,
        step: usize,
        tolerated: BTreeSet<ToleratedDifference>,
    ) -> ReplayDecision {
        self.serve_step(step, |report| match tolerated.is_empty() {
            true => report.exact += 1,
            false => {
                report.equivalent.push(EquivalentStep { step: step + 1, allowances: tolerated })
            }
        })
    }

    /// Serves `step` unless its reply would make the app run a tool without permission.
    fn serve_step(
        &mut self,
        step: usize,
        update_report: impl FnOnce(&mut ReplayReport),
    ) -> ReplayDecision {
        if let Err(error) = self.tools.authorize_calls(&self.matcher.index, step) {
            return self.reject_request(error, true);
        }
        self.matcher.used[step] = true;
        update_report(&mut self.report);
        ReplayDecision::Serve(step)
    }

    fn reject_request(&mut self, error: ReplayError, stop: bool) -> ReplayDecision {
        self.stop_reason = stop.then(|| error.to_string());
        let lines = error.to_diff_lines().into_iter().map(|line| format!("\n{line}"));
        let message = std::iter::once(error.to_string()).chain(lines).collect();
        self.report.problems.push(error);
        ReplayDecision::Reject(message)
    }

    pub fn build_report(&self) -> ReplayReport {
        let steps = self.matcher.index.cassette.iter_partial_recordings().zip(&self.matcher.used);
        let unused = (1..).zip(steps).filter(|(_, (recording, used))| {
            !**used
                && matches!(get_operation(recording), Some(Operation::Generate | Operation::Embed))
        });
        ReplayReport { unused: unused.map(|(step, _)| step).collect(), ..self.report.clone() }
    }
}

fn build_unrecorded_error(live: &Recording) -> ReplayError {
    let call = mcp::McpRequest::from_recording(live).and_then(|request| {
        let (tool, arguments) =
            (request.get_tool_name()?.to_owned(), request.canonicalize_arguments().to_string());
        Some(ReplayError::UnrecordedCall { tool, arguments })
    });
    call.unwrap_or_else(|| ReplayError::Unrecorded {
        method: live.method.clone(),
        path: live.path().to_owned(),
    })
}

/// Polls and lookups have no side effects, and their count depends on timing.
fn is_repeatable(live: &Recording) -> bool {
    matches!(&*live.method, "GET" | "HEAD")
        || get_operation(live) == Some(Operation::Side)
        || mcp::McpRequest::from_recording(live)
            .is_some_and(|request| request.kind == mcp::McpMessageKind::Read)
}
