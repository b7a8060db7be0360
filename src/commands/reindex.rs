//! `blackreel reindex`.

use blackreel_collector::maintenance::{self, ReindexReport};
use indicatif::{ProgressBar, ProgressStyle};

use crate::settings::Settings;

pub async fn run_command(settings: &Settings) -> anyhow::Result<()> {
    let store = settings.get_store()?;
    let style =
        ProgressStyle::with_template("{wide_bar} {human_pos}/{human_len} exchanges, {eta} left")?;
    let bar = ProgressBar::new(store.count_recordings().await?).with_style(style);
    bar.tick();
    let prices = settings.prices.clone();
    let ReindexReport { changed_count, restored_count, lost_count, repaired_tables } =
        maintenance::reindex_store(&store, &settings.data_dir, prices, |increment| {
            bar.inc(increment)
        })
        .await?;
    // Read the position before `finish_and_clear` sets it to the length, which counts a repeated
    // insert twice.
    let recording_count = bar.position();
    bar.finish_and_clear();
    println!("Analyzed {recording_count} exchanges again; {changed_count} changed.");
    if !repaired_tables.is_empty() {
        println!("Repaired {}.", repaired_tables.join(", "));
    }
    if restored_count > 0 {
        println!("Restored the rows of {restored_count} exchanges from their recordings.");
    }
    if lost_count > 0 {
        println!("{lost_count} corrupt rows had no recording; totals count them as dropped.");
    }
    Ok(())
}
