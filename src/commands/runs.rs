//! `blackreel runs`.

use blackreel_schemas::report::parameters::RunParameters;

use crate::print::{self, OutputFormat};
use crate::reports::{ReportSource, run_with_notices};
use crate::settings::Settings;

#[derive(clap::Args)]
pub struct RunsArgs {
    #[command(flatten)]
    format: OutputFormat,
    #[command(flatten)]
    parameters: RunParameters,
}

pub async fn run_command(args: RunsArgs, settings: &Settings) -> anyhow::Result<()> {
    run_with_notices(settings, args.format, print_report(args, settings)).await
}

async fn print_report(args: RunsArgs, settings: &Settings) -> anyhow::Result<()> {
    let runs = ReportSource::new(settings)?.list_runs(&args.parameters).await?;
    let zone = args.parameters.common.parse_time_zone()?;
    Ok(args.format.print(&runs, &print::runs::build_table(&runs, &zone))?)
}
