//! `blackreel costs`.

use std::io;

use blackreel_schemas::report::parameters::CostParameters;

use crate::print::{self, OutputFormat};
use crate::reports::{ReportSource, run_with_notices};
use crate::settings::Settings;

#[derive(clap::Args)]
pub struct CostsArgs {
    #[command(flatten)]
    format: OutputFormat,
    #[command(flatten)]
    parameters: CostParameters,
}

pub async fn run_command(args: CostsArgs, settings: &Settings) -> anyhow::Result<()> {
    run_with_notices(settings, args.format, print_report(args, settings)).await
}

async fn print_report(args: CostsArgs, settings: &Settings) -> anyhow::Result<()> {
    let reports = ReportSource::new(settings)?;
    let (rows, totals) = tokio::try_join!(
        reports.query_costs(&args.parameters),
        reports.query_totals(&args.parameters.totals)
    )?;
    args.format.print(&rows, &print::costs::build_table(&args.parameters.parse_group()?, &rows))?;
    if args.format.is_human_readable() {
        print::costs::write_totals(&mut io::stdout(), &totals, &rows)?;
    } else {
        // JSON and CSV output may be used for billing, so the caveats are still printed, to stderr.
        totals
            .format_caveats()
            .iter()
            .for_each(|caveat| eprintln!("blackreel: {}", print::sanitize_line(caveat)));
    }
    Ok(())
}
