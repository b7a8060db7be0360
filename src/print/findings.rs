//! Prints findings: a ranking table, and each finding's evidence and fix.

use std::io::{self, Write};

use blackreel_schemas::Usd;
use blackreel_schemas::duration::format_millis;
use blackreel_schemas::report::{Finding, FindingGroup};

use super::{ReportTable, TableCell, sanitize_line};

pub fn build_table(groups: &[FindingGroup]) -> ReportTable {
    let mut table = ReportTable::new([
        "kind",
        "cause",
        "steps",
        "lost",
        "time_lost",
        "run",
        "step",
        "message",
        "evidence",
        "fix",
    ]);
    for group in groups {
        let example = group.example.as_ref();
        let evidence = example.and_then(|example| example.evidence.as_deref());
        let ranking = [
            TableCell::from_text(group.kind),
            TableCell::from_truncated_text(&group.cause, 48),
            TableCell::from_number(group.count),
            group.lost_usd.map_or_else(TableCell::empty, |lost| TableCell::from_cost(Some(lost))),
            TableCell::from_millis(group.lost_ms),
        ];
        let details = [
            example.map_or_else(TableCell::empty, |example| TableCell::from_text(example.run)),
            example.map_or_else(TableCell::empty, |example| TableCell::from_number(example.step)),
            TableCell::from_text(&group.message),
            TableCell::from_text(evidence.unwrap_or_default()),
            TableCell::from_text(&group.fix),
        ];
        table.add_row(ranking.into_iter().chain(details.map(|cell| cell.hide_if(true))));
    }
    table
}

pub fn write_groups(out: &mut impl Write, groups: &[FindingGroup]) -> io::Result<()> {
    for group in groups {
        let example = group.example.as_ref();
        let location =
            example.map(|finding| format!(", as in step {} of run {}", finding.step, finding.run));
        let loss = format_loss(group.lost_usd, group.lost_ms, group.count);
        writeln!(out, "\n{}{}{loss}", group.kind, location.unwrap_or_default())?;
        let evidence = example.and_then(|example| example.evidence.as_deref());
        write_details(out, &group.message, evidence, &group.fix)?;
    }
    Ok(())
}

pub fn write_run_findings(out: &mut impl Write, findings: &[Finding]) -> io::Result<()> {
    for finding in findings {
        let loss = format_loss(finding.lost_usd, finding.lost_ms, finding.count);
        writeln!(out, "\n{} at step {}{loss}", finding.kind, finding.step)?;
        write_details(out, &finding.message, finding.evidence.as_deref(), &finding.fix)?;
    }
    Ok(())
}

fn write_details(
    out: &mut impl Write,
    message: &str,
    evidence: Option<&str>,
    fix: &str,
) -> io::Result<()> {
    writeln!(out, "  {}", sanitize_line(message))?;
    for text in evidence.unwrap_or_default().lines() {
        writeln!(out, "  | {}", sanitize_line(text))?;
    }
    writeln!(out, "  Fix: {}", sanitize_line(fix))
}

fn format_loss(usd: Option<Usd>, millis: Option<f64>, steps: i64) -> String {
    let amounts = usd.map(|usd| usd.to_string()).into_iter().chain(millis.map(format_millis));
    match (amounts.collect::<Vec<_>>().join(" and "), steps) {
        (amounts, _) if amounts.is_empty() => amounts,
        (amounts, 1) => format!(": {amounts} lost"),
        (amounts, _) => format!(": {amounts} lost over {steps} steps"),
    }
}
