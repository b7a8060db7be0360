//! `blackreel verify`.

use anyhow::ensure;
use blackreel_collector::maintenance;
use indicatif::ProgressBar;

use crate::settings::Settings;

pub async fn run_command(settings: &Settings) -> anyhow::Result<()> {
    settings.reject_server_flag("verify")?;
    let store = settings.get_store()?;
    store.open().await?;
    // A killed sidecar may have left a batch partially stored, which must not be reported as
    // corruption.
    settings.stop_collector(settings.start_collector()?).await;
    let bar = ProgressBar::new(store.count_recordings().await?);
    let corrupt_tables = maintenance::verify_derived_tables(&store).await?;
    for (table, problem) in &corrupt_tables {
        bar.suspend(|| println!("Table {table} is corrupt: {problem}."));
    }
    let corrupt_exchanges = store.verify_recordings(|increment| bar.inc(increment)).await?;
    // Read the position before `finish_and_clear` sets it to the length, which counts a repeated
    // insert twice.
    let recording_count = bar.position();
    bar.finish_and_clear();
    for (exchange, run) in &corrupt_exchanges {
        let run_suffix = run.to_option().map_or_default(|run| format!(" of run {run}"));
        println!("Exchange {exchange}{run_suffix} is corrupt.");
    }
    ensure!(
        corrupt_exchanges.is_empty(),
        "{} recordings are missing or altered; restore a backup, or `blackreel delete` their runs",
        corrupt_exchanges.len()
    );
    println!("All {recording_count} recordings match their hashes.");
    ensure!(corrupt_tables.is_empty(), "derived tables are corrupt; run `blackreel reindex`");
    println!("The exchange rows, rollups and indexes match the recordings.");
    Ok(())
}
