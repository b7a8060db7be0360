//! `blackreel export`: a run or a launch as a cassette.

use std::io::Write;
use std::path::PathBuf;

use anyhow::Context;
use blackreel_protocol::cassette::Redaction;

use crate::cassettes;
use crate::settings::Settings;

#[derive(clap::Args)]
pub struct ExportArgs {
    /// A run or a launch, `last`, `last-failed`, or a cassette's path
    run: String,
    /// Write to this file instead of standard output
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Redact e-mail addresses, phone numbers and card numbers
    #[arg(long)]
    redact: bool,
    /// Like --redact, and also redact matches of this regular expression (repeatable)
    #[arg(long, value_name = "REGEX")]
    redact_pattern: Vec<String>,
}

pub async fn run_command(args: ExportArgs, settings: &Settings) -> anyhow::Result<()> {
    let mut cassette = cassettes::load_cassette(&args.run, settings).await?;
    if args.redact || !args.redact_pattern.is_empty() {
        let mut redaction = Redaction::default();
        for pattern in &args.redact_pattern {
            redaction
                .add_pattern(pattern)
                .context("a --redact-pattern value is not a valid regular expression")?;
        }
        cassette.redact(redaction);
    }
    match &args.output {
        Some(path) => {
            cassettes::save_cassette(&cassette, path)?;
            eprintln!("Wrote {} exchanges to {}.", cassette.len(), path.display());
        }
        None => std::io::stdout().write_all(cassette.to_string().as_bytes())?,
    }
    Ok(())
}
