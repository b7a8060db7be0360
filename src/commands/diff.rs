//! `blackreel diff`.

use std::io::{self, IsTerminal, Write};

use blackreel_reports::{DiffInput, DiffStep, DiffTotals, RunDiff, StepPair};
use blackreel_schemas::Usd;
use blackreel_schemas::duration::format_millis;

use crate::cassettes;
use crate::print::{self, OutputFormat, ReportTable, TableCell};
use crate::reports::{ReportSource, run_with_notices};
use crate::settings::Settings;

#[derive(clap::Args)]
pub struct DiffArgs {
    /// A run, or a cassette's path
    a: String,
    /// The second run, or a cassette's path
    b: String,
    #[command(flatten)]
    format: OutputFormat,
}

pub async fn run_command(args: DiffArgs, settings: &Settings) -> anyhow::Result<()> {
    // Comparing two cassettes needs no store.
    if cassettes::is_path(&args.a) && cassettes::is_path(&args.b) {
        return print_report(args, settings).await;
    }
    run_with_notices(settings, args.format, print_report(args, settings)).await
}

async fn print_report(args: DiffArgs, settings: &Settings) -> anyhow::Result<()> {
    let (a, b) =
        (load_diff_input(&args.a, settings).await?, load_diff_input(&args.b, settings).await?);
    let diff = RunDiff::new(&a, &b);
    args.format.print(&diff, &build_table(&diff))?;
    if args.format.is_human_readable() {
        write_summary(&mut io::stdout().lock(), &diff)?;
    }
    Ok(())
}

async fn load_diff_input(run: &str, settings: &Settings) -> anyhow::Result<DiffInput> {
    if cassettes::is_path(run) {
        return Ok(DiffInput::from_cassette(
            cassettes::read_cassette(run.as_ref())?,
            settings.prices.clone(),
        ));
    }
    let run = ReportSource::new(settings)?.get_run(run).await?;
    let cassette = cassettes::load_cassette(&run.summary.id.to_string(), settings).await?;
    Ok(DiffInput { exchanges: run.exchanges, cassette })
}

fn build_table(diff: &RunDiff) -> ReportTable {
    let mut table =
        ReportTable::new(["step_a", "step_b", "cost_a", "cost_b", "time_a", "time_b", "changes"]);
    for pair in &diff.steps {
        let build_cell_pair = |cell: fn(&DiffStep) -> TableCell| {
            [&pair.a, &pair.b].map(|step| step.as_ref().map_or_else(TableCell::empty, cell))
        };
        let numeric_cells = [
            build_cell_pair(|step| TableCell::from_number(step.step)),
            build_cell_pair(|step| TableCell::from_cost(step.cost_usd)),
            build_cell_pair(|step| TableCell::from_millis(Some(step.duration_ms))),
        ];
        let changes: Vec<&str> = pair.changes.iter().map(|change| &*change.summary).collect();
        table.add_row(
            numeric_cells
                .into_iter()
                .flatten()
                .chain([TableCell::from_truncated_text(&changes.join("; "), 80)]),
        );
    }
    table
}

fn write_summary(out: &mut (impl Write + IsTerminal), diff: &RunDiff) -> io::Result<()> {
    match diff.parts_at.map(|index| &diff.steps[index]) {
        None => writeln!(out, "\nThe runs do not diverge.")?,
        Some(pair) => {
            writeln!(out, "\nThe runs diverge at {}.", format_step_pair(pair))?;
            for change in &pair.changes {
                let lines = print::format_diff(&change.diff_lines(), out);
                write!(out, "{}\n{lines}", print::sanitize_line(&change.summary))?;
            }
        }
    }
    let cost = |run: &DiffTotals| run.cost_usd.map_or("unpriced".to_owned(), |usd| usd.to_string());
    let cost_change = diff.cost_change_usd.map_or_default(|change| {
        format!(" ({}{change})", if change > Usd::ZERO { "+" } else { "" })
    });
    let [a, b, change] =
        [diff.a.duration_ms, diff.b.duration_ms, diff.duration_change_ms.abs()].map(format_millis);
    let sign = if diff.duration_change_ms < 0.0 { '-' } else { '+' };
    writeln!(out, "\nCost: {} to {}{cost_change}", cost(&diff.a), cost(&diff.b))?;
    writeln!(out, "Time: {a} to {b} ({sign}{change})")
}

fn format_step_pair(pair: &StepPair) -> String {
    match [&pair.a, &pair.b].map(|side| side.as_ref().map(|step| step.step)) {
        [Some(a), Some(b)] if a == b => format!("step {a}"),
        [Some(a), Some(b)] => format!("step {a} of A and step {b} of B"),
        [Some(a), None] => format!("step {a} of A, which B lacks"),
        [None, b] => format!("step {} of B, which A lacks", b.unwrap_or_default()),
    }
}
