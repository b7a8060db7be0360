//! Formats a replay's report for the terminal.

use std::collections::BTreeSet;
use std::fmt::Write;

use blackreel_proxy::replay::{ReplayError, ReplayReport};

use crate::print;

/// Under `--lenient`, one difference recurs in the history of every later step. It is shown once.
pub fn format_problems(problems: &[ReplayError], start_index: usize) -> String {
    let mut text = String::new();
    for (index, problem) in problems.iter().enumerate().skip(start_index) {
        if index > 0 && is_same_change(&problems[index - 1], problem) {
            continue;
        }
        let _ = writeln!(text, "{}", print::sanitize_line(&problem.to_string()));
        text += &print::format_diff(&problem.to_diff_lines(), &std::io::stderr());
    }
    text
}

pub fn format_summary(report: &ReplayReport) -> String {
    let mut text = String::new();
    for group in report.equivalent.chunk_by(|a, b| a.allowances == b.allowances) {
        let reasons: Vec<_> = group[0].allowances.iter().map(|element| element.name()).collect();
        let steps = format_step_ranges(group.iter().map(|element| element.step).collect());
        let _ = writeln!(text, "equivalent: {steps}: {}", reasons.join(", "));
    }
    if !report.unused.is_empty() {
        let _ = writeln!(text, "unused: {}", format_step_ranges(report.unused.clone()));
    }
    let live = if report.live > 0 { format!(", {} live", report.live) } else { String::new() };
    let _ = writeln!(
        text,
        "Replay: {} exact, {} equivalent, {} diverged, {} unused{live}",
        report.exact,
        report.equivalent.len(),
        report.count_diverged(),
        report.unused.len(),
    );
    text
}

/// Formats a `--run-tools` flag with every tool of the run, so that the next replay needs no
/// further consent.
pub fn format_consent_hint(
    report: &ReplayReport,
    allowed_tools: &[String],
    remaining_tools: Vec<String>,
) -> String {
    let Some(ReplayError::NoConsent { tools, .. }) = report.problems.last() else {
        return String::new();
    };
    let all_tools: BTreeSet<&str> =
        allowed_tools.iter().chain(tools).chain(&remaining_tools).map(String::as_str).collect();
    if all_tools.len() == tools.len() {
        return String::new();
    }
    let names = print::sanitize_line(&Vec::from_iter(all_tools).join(","));
    format!("To allow all unwrapped tools of the run: --run-tools {names}\n")
}

fn is_same_change(a: &ReplayError, b: &ReplayError) -> bool {
    match (a, b) {
        (
            ReplayError::Diverged { difference: a, .. },
            ReplayError::Diverged { difference: b, .. },
        ) => a == b,
        _ => false,
    }
}

/// Formats `steps` as ranges, such as "steps 1-3, 7".
fn format_step_ranges(mut steps: Vec<usize>) -> String {
    steps.sort_unstable();
    let ranges = steps.chunk_by(|a, b| a + 1 == *b).map(|range| match range {
        [first, .., last] => format!("{first}-{last}"),
        _ => range[0].to_string(),
    });
    let noun = if steps.len() == 1 { "step" } else { "steps" };
    format!("{noun} {}", ranges.collect::<Vec<_>>().join(", "))
}
