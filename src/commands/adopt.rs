//! `blackreel adopt`: stores the recordings that exited processes left in the spool.

use anyhow::{anyhow, ensure};
use blackreel_collector::{reassign_spools, retention};
use blackreel_store::StoreKey;

use crate::settings::Settings;

#[derive(clap::Args)]
pub struct AdoptArgs {
    /// Also adopt the spool of this other store: its URL, or `embedded`
    // Parsed later, since clap would quote a URL's password in its error.
    #[arg(long, value_name = "STORE")]
    from: Option<String>,
}

pub async fn run_command(args: AdoptArgs, settings: &Settings) -> anyhow::Result<()> {
    settings.reject_server_flag("adopt")?;
    let old_key = args.from.map(|store| store.parse::<StoreKey>()).transpose();
    let old_key = old_key.map_err(|cause| anyhow!("invalid --from: {cause}"))?;
    let (store, data_dir) = (settings.get_store()?, &settings.data_dir);
    store.open().await?;
    if let Some(old_key) = old_key {
        ensure!(
            reassign_spools(&store, data_dir, &old_key)? > 0,
            "{} has no unclaimed spool for the store in --from",
            data_dir.display()
        );
    }
    let collector = settings.start_collector()?;
    let monitor = collector.monitor();
    ensure!(
        settings.stop_collector(collector).await,
        "adoption is incomplete: recordings remain in the spool; see the log for the cause"
    );
    // A running sidecar may have adopted a directory first.
    retention::wait_for_spool(&store, data_dir).await?;
    let dropped_count = monitor.get_status().dropped;
    ensure!(dropped_count == 0, "{dropped_count} of the spool's recordings could not be stored");
    println!("The spool has no unstored recordings for this store.");
    Ok(())
}
