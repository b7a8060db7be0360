//! `blackreel import`: stores a cassette's exchanges, skipping those that are already stored.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{bail, ensure};
use blackreel_collector::CollectorMonitor;

use crate::cassettes;
use crate::settings::Settings;

/// The number of bytes to submit before waiting for the collector. A long run is far larger as
/// complete requests than as a cassette, and could overflow the spool.
const BURST_BYTES: usize = 64 << 20;

#[derive(clap::Args)]
pub struct ImportArgs {
    file: PathBuf,
}

pub async fn run_command(args: ImportArgs, settings: &Settings) -> anyhow::Result<()> {
    let cassette = cassettes::read_cassette(&args.file)?;
    settings.get_store()?.open().await?;
    let collector = settings.start_collector()?;
    let (sink, monitor) = (collector.get_sink(), collector.monitor());
    let mut burst_bytes = 0;
    for (index, entry) in cassette.iter_entries().enumerate() {
        if index < cassette.len() {
            if burst_bytes > BURST_BYTES {
                wait_until_processed(&monitor, index as u64).await?;
                burst_bytes = 0;
            }
            burst_bytes += cassette.get_request_length(index)
                + cassette.get_partial_recording(index).response.body.len();
        }
        sink.submit(entry);
    }
    let is_stored = settings.stop_collector(collector).await && monitor.get_status().dropped == 0;
    ensure!(
        is_stored,
        "import of {} is incomplete: exchanges were dropped or remain in the spool; retry the import",
        args.file.display()
    );
    eprintln!(
        "Import complete: the store contains all {} exchanges of {}.",
        cassette.len(),
        args.file.display()
    );
    println!("{}", cassette.get_partial_recording(0).id);
    Ok(())
}

async fn wait_until_processed(monitor: &CollectorMonitor, count: u64) -> anyhow::Result<()> {
    loop {
        let status = monitor.get_status();
        match status.store_error {
            _ if status.stored + status.dropped >= count => return Ok(()),
            Some(error) => {
                bail!("cannot import the cassette: {error}; fix the store error and retry")
            }
            None => tokio::time::sleep(Duration::from_millis(20)).await,
        }
    }
}
