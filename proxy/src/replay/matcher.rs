//! Finds the recorded step that corresponds to a live request.
//!
//! An exact match has priority. Otherwise the request is located by the reply that it echoes and
//! then compared, so a changed request is compared with the step at the same position. Equal steps,
//! such as retries and identical conversations, are served in recorded order.

use std::collections::BTreeSet;

use blackreel_protocol::compare::{
    ComparisonResult, NormalizedRequest, RequestComparator, RequestContext, RequestDifference,
    ToleratedDifference,
};
use blackreel_protocol::{RecordingExt, mcp};
use blackreel_schemas::Recording;
use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::cassette_index::{CassetteIndex, get_operation};

/// The number of unused steps compared with a request that matches no position.
const LOOKAHEAD_STEPS: usize = 64;

pub(super) struct StepMatcher {
    pub index: CassetteIndex,
    pub used: Vec<bool>,
    pub comparator: RequestComparator,
    started_at: Timestamp,
    directory: String,
    zone: TimeZone,
}

#[derive(Debug)]
pub(super) enum MatchResult {
    /// The matching step and its tolerated differences, which are empty for an exact match.
    Matched(usize, BTreeSet<ToleratedDifference>),
    /// The request differs from `step`. `located` is false if `step` is only the most similar step,
    /// at another conversation position.
    Diverged {
        step: usize,
        difference: RequestDifference,
        located: bool,
    },
    /// The request equals a step that was already served.
    Repeated(usize),
    NotFound,
}

impl StepMatcher {
    pub fn new(index: CassetteIndex, comparator: RequestComparator, directory: String) -> Self {
        let used = vec![false; index.cassette.len()];
        Self {
            index,
            used,
            comparator,
            started_at: Timestamp::now(),
            directory,
            zone: TimeZone::system(),
        }
    }

    pub fn find_match(&mut self, live: &Recording) -> MatchResult {
        let request = self.index.normalizer.normalize(live);
        if let Some(step) = self.find_exact_match(live, &request, false) {
            return MatchResult::Matched(step, BTreeSet::new());
        }
        let live_context =
            self.build_request_context(self.started_at, live.id.to_timestamp(), &self.directory);
        let position = self.index.compute_position(&request);
        let mut nearest = NearestMatch::default();
        for step in self.find_unused_candidates(live) {
            let Some(recorded) = self.index.decode_request_at(step, position) else { continue };
            match self.compare_step(step, &recorded, &request, &live_context) {
                ComparisonResult::Exact => return MatchResult::Matched(step, BTreeSet::new()),
                ComparisonResult::Equivalent(tolerated) => {
                    return MatchResult::Matched(step, tolerated);
                }
                ComparisonResult::Diverged(difference) => {
                    nearest.add_candidate(request.count_common_items(&recorded), step, difference);
                }
            }
        }
        if let Some(step) = self.find_exact_match(live, &request, true) {
            return MatchResult::Repeated(step);
        }
        let located = nearest.0.is_some();
        for step in
            self.find_unused_candidates(live).take(if located { 0 } else { LOOKAHEAD_STEPS })
        {
            let recorded = self.index.decode_request(step);
            if let ComparisonResult::Diverged(difference) =
                self.compare_step(step, &recorded, &request, &live_context)
            {
                nearest.add_candidate(request.count_common_items(&recorded), step, difference);
            }
        }
        let to_diverged =
            |(_, step, difference)| MatchResult::Diverged { step, difference, located };
        nearest.0.map_or(MatchResult::NotFound, to_diverged)
    }

    /// Returns the first unused step that equals `request` or, if `used` is true, the last used
    /// step that does.
    fn find_exact_match(
        &mut self,
        live: &Recording,
        request: &NormalizedRequest,
        used: bool,
    ) -> Option<usize> {
        let Self { index, .. } = self;
        let mut steps = (0..self.used.len()).filter(|&step| self.used[step] == used);
        let is_same = |&step: &usize| {
            // An MCP request's id is excluded from comparison, and its length may differ.
            (index.cassette.get_request_length(step) == live.request.body.len()
                || (live.may_be_mcp() && index.mcp_requests[step].is_some()))
                && index.decode_request(step).is_identical_to(request)
        };
        if used { steps.rfind(is_same) } else { steps.find(is_same) }
    }

    /// Returns the unused steps with the same operation and MCP message kind as `live`.
    fn find_unused_candidates(&self, live: &Recording) -> impl Iterator<Item = usize> + use<> {
        let expected = (
            get_operation(live),
            mcp::McpRequest::from_recording(live).map(|request| request.kind),
        );
        let is_candidate = |&step: &usize| {
            let kind = self.index.mcp_requests[step].as_ref().map(|request| request.kind);
            !self.used[step]
                && (get_operation(self.index.cassette.get_partial_recording(step)), kind)
                    == expected
        };
        (0..self.used.len()).filter(is_candidate).collect::<Vec<_>>().into_iter()
    }

    fn compare_step(
        &mut self,
        step: usize,
        recorded: &NormalizedRequest,
        live: &NormalizedRequest,
        live_context: &RequestContext,
    ) -> ComparisonResult {
        let cassette = &self.index.cassette;
        let (first, current) =
            (cassette.get_partial_recording(0), cassette.get_partial_recording(step));
        let started_at = first.labels.launch.to_option().unwrap_or(first.id);
        let recorded_context = self.build_request_context(
            started_at.to_timestamp(),
            current.id.to_timestamp(),
            &current.labels.directory,
        );
        self.comparator.compare((recorded, &recorded_context), (live, live_context))
    }

    fn build_request_context(
        &self,
        started_at: Timestamp,
        sent_at: Timestamp,
        directory: &str,
    ) -> RequestContext {
        RequestContext {
            started_at,
            sent_at,
            offset: self.zone.to_offset(sent_at),
            directory: directory.to_owned(),
        }
    }
}

/// The earliest step among those with the greatest overlap with a request.
#[derive(Default)]
struct NearestMatch(Option<(usize, usize, RequestDifference)>);

impl NearestMatch {
    fn add_candidate(&mut self, overlap: usize, step: usize, difference: RequestDifference) {
        if self.0.as_ref().is_none_or(|(best, ..)| overlap > *best) {
            self.0 = Some((overlap, step, difference));
        }
    }
}
