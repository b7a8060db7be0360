//! The findings stage: diagnoses an exchange. Each kind of finding is one [`Check`].
//!
//! Checks read item summaries, token counts and the parent's [`CheckState`]. Content is read again
//! only to quote it as evidence for a finding.

mod arguments;
mod cache;
mod cache_rules;
mod check;
mod cross_run_cache;
pub(crate) mod evidence;
mod follow_up_request;
mod pairing;
mod prefix;
pub(crate) mod prefix_index;
mod results;
pub(crate) mod state;
pub(crate) mod step;
mod stream;

use blackreel_schemas::rows::FindingRow;

use self::check::Check;
use self::prefix_index::PromptPrefixIndex;
use self::state::CheckState;
use self::step::StepContext;

pub(crate) fn run_checks(
    step: &StepContext<'_>,
    prefix_index: &mut PromptPrefixIndex,
) -> (Vec<FindingRow>, CheckState) {
    let pairing_errors = pairing::PairingErrors::from_step(step);
    let calls = arguments::ValidatedCall::validate_calls(step);
    let prefix = prefix::PrefixComparison::from_step(step, prefix_index);
    let check_state = CheckState {
        cache: cache::compute_cache_state(step, &prefix),
        loop_state: results::compute_loop_state(step),
        oversized_results: results::find_oversized_results(step),
        thinking: follow_up_request::collect_signed_thinking(step),
    };

    let previous_first_request = prefix_index.record_first_request(step, check_state.cache);

    let mut findings = Vec::new();
    pairing::MissingToolResult::append_findings(step, &pairing_errors, &mut findings);
    pairing::OrphanToolResult::append_findings(step, &pairing_errors, &mut findings);
    pairing::ToolResultNotFirst::append_findings(step, &pairing_errors, &mut findings);
    follow_up_request::ThinkingAltered::append_findings(step, &(), &mut findings);
    follow_up_request::ToolsDropped::append_findings(step, &(), &mut findings);
    arguments::TruncatedArguments::append_findings(step, &calls[..], &mut findings);
    arguments::InvalidArguments::append_findings(step, &calls[..], &mut findings);
    arguments::UnknownTool::append_findings(step, &calls[..], &mut findings);
    results::ToolLoop::append_findings(step, &check_state.loop_state, &mut findings);
    stream::StreamFailed::append_findings(step, &(), &mut findings);
    cache::CacheMiss::append_findings(step, &prefix, &mut findings);
    cross_run_cache::CacheMissBetweenRuns::append_findings(
        step,
        &previous_first_request,
        &mut findings,
    );
    cache::CacheUnused::append_findings(step, &prefix, &mut findings);
    results::OversizedResult::append_findings(step, &check_state.oversized_results, &mut findings);
    arguments::WeakDefinition::append_findings(step, &calls[..], &mut findings);
    (findings, check_state)
}
