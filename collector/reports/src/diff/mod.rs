//! Compares two runs step by step.
//!
//! Model exchanges are sorted in tree order, so that the timing of concurrent sub-agents has no
//! effect, and aligned by the tools that they call. A change is listed only at the first step that
//! contains it, although every later request contains it too.

mod changes;
mod input;

use blackreel_protocol::compare::{RequestNormalizer, align_keys};
use blackreel_schemas::Usd;
use jiff::tz::TimeZone;
use schemars::JsonSchema;
use serde::Serialize;

use self::changes::ChangeTracker;
pub use self::changes::{ChangeSubject, StepChange};
pub use self::input::{DiffInput, DiffStep, DiffTotals};

/// Each change in cost or duration is B's value minus A's.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct RunDiff {
    pub a: DiffTotals,
    pub b: DiffTotals,
    pub cost_change_usd: Option<Usd>,
    pub duration_change_ms: f64,
    /// The index in `steps` of the first difference. `None` if the runs do not differ.
    pub parts_at: Option<usize>,
    pub steps: Vec<StepPair>,
}

/// Two aligned steps, or a step that only one run has.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct StepPair {
    pub a: Option<DiffStep>,
    pub b: Option<DiffStep>,
    pub changes: Vec<StepChange>,
}

impl RunDiff {
    pub fn new(a: &DiffInput, b: &DiffInput) -> Self {
        let (runs, zone) = ([a, b], TimeZone::system());
        let orders: [Vec<_>; 2] = runs.map(|run| {
            run.list_in_tree_order().into_iter().map(|index| run.build_step(index)).collect()
        });
        let signatures = [0, 1].map(|side| {
            let has_failed = |step: &DiffStep| runs[side].exchanges[step.step - 1].error.is_some();
            orders[side].iter().map(|step| (&step.calls, has_failed(step))).collect()
        });
        let redaction = runs.iter().find_map(|run| run.cassette.redaction());
        let (mut normalizer, mut tracker) =
            (RequestNormalizer::new(redaction.cloned()), ChangeTracker::default());
        let build_pair = |indexes: [Option<usize>; 2]| {
            let steps =
                [0, 1].map(|side| indexes[side].map(|position| orders[side][position].clone()));
            let exchanges = [0, 1]
                .map(|side| runs[side].normalize_step(steps[side].as_ref()?, &mut normalizer));
            let contexts =
                [0, 1].map(|side| runs[side].build_request_context(steps[side].as_ref(), &zone));
            let [a, b] = steps;
            StepPair { a, b, changes: tracker.find_changes(exchanges, contexts.each_ref()) }
        };
        let steps: Vec<StepPair> =
            align_keys(&signatures, true).into_iter().map(build_pair).collect();
        let [a, b] = runs.map(DiffInput::compute_totals);
        Self {
            cost_change_usd: b.cost_usd.zip(a.cost_usd).map(|(b, a)| b - a),
            duration_change_ms: b.duration_ms - a.duration_ms,
            parts_at: steps.iter().position(StepPair::has_differences),
            a,
            b,
            steps,
        }
    }
}

impl StepPair {
    pub fn has_differences(&self) -> bool {
        self.a.is_none() || self.b.is_none() || !self.changes.is_empty()
    }
}
