//! Checks for a response that fails after a successful status.

use blackreel_schemas::FindingKind;
use blackreel_schemas::rows::{ExchangeOutcome, ExchangeRow};

use super::check::{Check, Violation};
use super::evidence;
use super::step::StepContext;

/// A 2xx response that contains an error or lacks its terminal event.
pub(super) struct StreamFailed;

impl Check<()> for StreamFailed {
    const KIND: FindingKind = FindingKind::StreamFailed;

    fn find_violations(step: &StepContext<'_>, (): &()) -> impl IntoIterator<Item = Violation> {
        let ExchangeRow { outcome, status, model, error, .. } = step.row;
        (*outcome == ExchangeOutcome::Failed && (200..300).contains(status)).then(|| Violation {
            cause: model.clone(),
            message: match step.payload.reply.error {
                Some(_) => format!("The response had status {status}, but contained an error."),
                None => "The response stopped before its final event.".to_owned(),
            },
            evidence: evidence::truncate_to_prefix(error),
            fix: "Treat a reply as complete only after its final event, and retry the request otherwise.",
            impact: step.divide_impact(1),
        })
    }
}
