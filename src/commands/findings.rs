//! `blackreel findings`.

use std::io;

use blackreel_schemas::report::parameters::FindingParameters;

use crate::print::{self, OutputFormat};
use crate::reports::{ReportSource, run_with_notices};
use crate::settings::Settings;

#[derive(clap::Args)]
pub struct FindingsArgs {
    #[command(flatten)]
    format: OutputFormat,
    #[command(flatten)]
    parameters: FindingParameters,
}

pub async fn run_command(args: FindingsArgs, settings: &Settings) -> anyhow::Result<()> {
    run_with_notices(settings, args.format, print_report(args, settings)).await
}

async fn print_report(args: FindingsArgs, settings: &Settings) -> anyhow::Result<()> {
    let groups = ReportSource::new(settings)?.list_findings(&args.parameters).await?;
    args.format.print(&groups, &print::findings::build_table(&groups))?;
    if args.format.is_human_readable() {
        print::findings::write_groups(&mut io::stdout().lock(), &groups)?;
    }
    Ok(())
}
