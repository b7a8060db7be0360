//! One replay: its cassette, its options and its progress.

use std::num::NonZeroUsize;
use std::sync::Arc;

use blackreel_protocol::cassette::Cassette;
use blackreel_protocol::compare::RequestComparator;
use blackreel_schemas::Recording;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;

use super::cassette_index::CassetteIndex;
use super::matcher::StepMatcher;
use super::sequencer::Sequencer;
use super::state::{ReplayDecision, ReplayState};
use super::{
    CassetteSource, Fork, InvalidReplayOptions, ReplayError, ReplayOptions, ReplayReport,
    ReplayTurn, TurnNotFound,
};
use crate::capture::Recorder;

pub struct Replay {
    pub(super) cassette: Arc<Cassette>,
    pub(super) options: ReplayOptions,
    state: Mutex<ReplayState>,
    pub(super) sequencer: Arc<Sequencer>,
    pub(super) fork: Option<Fork>,
    pub(super) source: Option<Box<dyn CassetteSource>>,
    request_handled: Notify,
}

impl Replay {
    pub fn new(
        cassette: Arc<Cassette>,
        options: ReplayOptions,
    ) -> Result<Self, InvalidReplayOptions> {
        let count = cassette.len();
        // `count + 1` is valid: forwarding starts where the recording ends.
        if let Some(requested) = options.live_from.map(NonZeroUsize::get).filter(|n| *n > count + 1)
        {
            return Err(InvalidReplayOptions::Step { requested, count });
        }
        let mut comparator = RequestComparator::default();
        options.masks.iter().try_for_each(|mask| comparator.add_mask(mask))?;
        if cassette.redaction().is_some() {
            // A redacted character that was escaped produces a longer placeholder than an unescaped
            // one.
            comparator.add_mask("xx+")?;
        }
        let mut index = CassetteIndex::new(cassette.clone());
        let first = match options.from_turn {
            Some(turn) => index.get_turn(turn.get())?.step - 1,
            None => 0,
        };
        let sequencer = Arc::new(Sequencer::new(&index, first));
        let mut matcher = StepMatcher::new(index, comparator, options.labels.directory.clone());
        matcher.used[..first].fill(true);
        Ok(Self {
            sequencer,
            state: Mutex::new(ReplayState::new(matcher, &options)),
            fork: None,
            source: None,
            request_handled: Notify::new(),
            cassette,
            options,
        })
    }

    pub fn with_fork(self, fork: Fork) -> Self {
        Self { fork: Some(fork), ..self }
    }

    /// Checks `source` before every request. A cassette loaded from a file has no source.
    pub fn with_source(self, source: Option<Box<dyn CassetteSource>>) -> Self {
        Self { source, ..self }
    }

    pub fn build_report(&self) -> ReplayReport {
        self.lock_state().build_report()
    }

    /// Lists the errors so far, which is cheaper than `build_report`.
    pub fn list_errors(&self) -> Vec<ReplayError> {
        self.lock_state().report.problems.clone()
    }

    /// The steps that were served or skipped, as indexes into the cassette.
    pub fn list_replayed_steps(&self) -> Vec<usize> {
        let state = self.lock_state();
        (0..self.count_replayable_steps()).filter(|&step| state.matcher.used[step]).collect()
    }

    /// The number of steps before `live_from`.
    fn count_replayable_steps(&self) -> usize {
        self.options.live_from.map_or(self.cassette.len(), |step| step.get() - 1)
    }

    /// Waits until a request has been handled since the previous call.
    pub async fn wait_for_request(&self) {
        self.request_handled.notified().await;
    }

    pub fn list_turns(&self) -> Vec<ReplayTurn> {
        self.lock_state().matcher.index.list_turns()
    }

    pub fn get_turn(&self, number: usize) -> Result<ReplayTurn, TurnNotFound> {
        self.lock_state().matcher.index.get_turn(number)
    }

    /// Returns the tools that the remaining steps call and that are not allowed to run. Tools of
    /// recorded MCP servers are assumed to need no permission.
    pub fn find_disallowed_tools(&self) -> Vec<String> {
        let state = self.lock_state();
        let steps = (0..self.count_replayable_steps()).filter(|&step| !state.matcher.used[step]);
        let index = &state.matcher.index;
        let calls = steps.flat_map(|step| {
            index
                .iter_client_calls(step)
                .filter(move |call| index.find_mcp_server(step, call).is_none())
        });
        state.tools.find_disallowed(calls)
    }

    pub fn allow_tools(&self, names: Vec<String>) {
        self.lock_state().tools.allow(names);
    }

    /// The fork's recorder, if there is a fork.
    pub(crate) fn get_recorder(&self) -> Option<&Recorder> {
        self.fork.as_ref().map(|fork| fork.proxy.recorder())
    }

    pub(crate) fn notify_request_handled(&self) {
        self.request_handled.notify_one();
    }

    pub(super) fn lock_state(&self) -> MutexGuard<'_, ReplayState> {
        self.state.lock()
    }

    pub(super) fn decide_request(&self, live: &Recording) -> ReplayDecision {
        let decision = self.lock_state().decide_request(live);
        if !matches!(decision, ReplayDecision::Serve(_)) {
            self.sequencer.disable_ordering();
        }
        decision
    }
}
