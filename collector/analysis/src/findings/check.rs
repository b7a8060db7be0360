//! The interface of a check.

use blackreel_schemas::FindingKind;
use blackreel_schemas::rows::FindingRow;

use super::step::{Impact, StepContext};

/// `Facts` is the check's precomputed input in addition to the step. Several checks may share it.
pub(super) trait Check<Facts: ?Sized> {
    const KIND: FindingKind;

    fn find_violations(
        step: &StepContext<'_>,
        facts: &Facts,
    ) -> impl IntoIterator<Item = Violation>;

    fn append_findings(step: &StepContext<'_>, facts: &Facts, findings: &mut Vec<FindingRow>) {
        findings.extend(Self::find_violations(step, facts).into_iter().map(|violation| {
            FindingRow {
                kind: Self::KIND,
                cause: violation.cause,
                message: violation.message,
                evidence: violation.evidence,
                fix: violation.fix.to_owned(),
                lost: violation.impact.dollars,
                lost_micros: violation.impact.micros,
            }
        }));
    }
}

pub(super) struct Violation {
    pub cause: String,
    pub message: String,
    pub evidence: String,
    pub fix: &'static str,
    pub impact: Impact,
}
