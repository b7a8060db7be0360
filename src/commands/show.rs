//! `blackreel show`.

use std::io::{self, Write};

use blackreel_schemas::report::GroupBy;
use blackreel_schemas::report::parameters::CostParameters;

use crate::cassettes;
use crate::print::{self, OutputFormat};
use crate::reports::{ReportSource, run_with_notices};
use crate::settings::Settings;

#[derive(clap::Args)]
pub struct ShowArgs {
    /// An id or id prefix, a name, a trace or request id, `last` or `last-failed`
    run: String,
    #[command(flatten)]
    format: OutputFormat,
}

pub async fn run_command(args: ShowArgs, settings: &Settings) -> anyhow::Result<()> {
    run_with_notices(settings, args.format, print_report(args, settings)).await
}

async fn print_report(args: ShowArgs, settings: &Settings) -> anyhow::Result<()> {
    let reports = ReportSource::new(settings)?;
    let run =
        reports.get_run(&args.run).await.map_err(|error| match cassettes::is_path(&args.run) {
            true => {
                error.context(format!("to show a cassette, first `blackreel import {}`", args.run))
            }
            false => error,
        })?;
    let steps = print::runs::build_steps_table(&run);
    if !args.format.is_human_readable() {
        return Ok(args.format.print(&run, &steps)?);
    }

    let parameters = CostParameters::from_run(run.summary.id.to_string());
    let (lines, totals) = tokio::try_join!(
        reports.query_costs(&parameters),
        reports.query_totals(&parameters.totals)
    )?;
    let out = &mut io::stdout().lock();
    print::runs::write_heading(out, &run.summary)?;
    steps.write(out)?;
    writeln!(out)?;
    print::costs::build_table(&GroupBy::Tool, &lines).write(out)?;
    print::costs::write_totals(out, &totals, &lines)?;
    Ok(print::findings::write_run_findings(out, &run.findings)?)
}
