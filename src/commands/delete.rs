//! `blackreel delete`.

use std::io::{self, IsTerminal};

use anyhow::ensure;
use blackreel_collector::retention;
use blackreel_schemas::Tag;
use blackreel_store::{self as store, DeletionSelection};

use crate::settings::Settings;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("selection").required(true))]
pub struct DeleteArgs {
    /// A run or a launch, `last` or `last-failed`
    #[arg(group = "selection")]
    run: Option<String>,
    /// Every run with this tag (repeatable: all tags must match)
    #[arg(long = "tag", value_name = "KEY=VALUE", group = "selection")]
    tags: Vec<Tag>,
    /// Only print how many exchanges would be deleted
    #[arg(long)]
    dry_run: bool,
    /// Do not prompt for confirmation
    #[arg(long, short)]
    yes: bool,
}

pub async fn run_command(args: DeleteArgs, settings: &Settings) -> anyhow::Result<()> {
    settings.reject_server_flag("delete")?;
    ensure!(
        settings.clickhouse.as_ref().is_none_or(|address| address.get_cluster_name().is_none()),
        "`delete` works on one shard: run it with each shard's URL, without `cluster`"
    );
    let (store, data_dir) = (settings.get_store()?, &settings.data_dir);
    store.open().await?;
    let corrupt_tables = store.list_corrupt_tables().await?;
    ensure!(
        corrupt_tables.is_empty(),
        "cannot delete: corrupt tables ({}) may omit exchanges; run `blackreel reindex` first",
        corrupt_tables.join(", ")
    );
    // Part of a run may still be in the spool of a running or an exited sidecar.
    ensure!(
        settings.stop_collector(settings.start_collector()?).await,
        "cannot delete: the spool has unstored recordings; see the log for the cause"
    );
    retention::wait_for_spool(&store, data_dir).await?;
    // The interrupted deletion may have had the same selection. Its run no longer exists, so `last`
    // would now select another run.
    if !args.dry_run && retention::finish_deletion(&store, data_dir).await? {
        anyhow::bail!(
            "an interrupted deletion has been finished instead; to delete a different selection, run the command again"
        );
    }

    let (selection, description) = match &args.run {
        Some(run) => {
            let target = store.resolve_selector(run).await?;
            (DeletionSelection::Target(target), format!("of {target}"))
        }
        None => (
            DeletionSelection::Tags(args.tags.into_iter().map(Tag::into).collect()),
            "with that tag".to_owned(),
        ),
    };
    let (run_count, exchange_count) = store.count_selection(&selection).await?;
    if exchange_count == 0 {
        return Err(
            store::StoreError::NotFound(format!("there are no exchanges {description}")).into()
        );
    }
    let summary = match selection {
        DeletionSelection::Target(store::RunTarget::Run(_)) => {
            format!("the {exchange_count} exchanges {description}")
        }
        _ => format!("{exchange_count} exchanges in {run_count} runs {description}"),
    };
    if args.dry_run {
        println!("Would delete {summary}.");
        return Ok(());
    }
    let needs_confirmation = !args.yes && io::stdin().is_terminal() && io::stderr().is_terminal();
    ensure!(
        !needs_confirmation
            || crate::print::prompt_for_confirmation(&format!("Delete {summary} permanently?"))?,
        "deletion cancelled: the prompt was not confirmed"
    );
    retention::delete_selection(&store, data_dir, &selection).await?;
    println!("Deleted {summary}.");
    let quarantine_directory = data_dir.join("spool/aside");
    if quarantine_directory.read_dir().is_ok_and(|mut segments| segments.next().is_some()) {
        println!(
            "Segments that could not be stored may contain more data; see {}.",
            quarantine_directory.display()
        );
    }
    for path in store.list_detached_paths().await? {
        println!("A corrupt part that ClickHouse no longer reads may contain more data: {path}");
    }
    if settings.clickhouse.is_some() {
        println!(
            "ClickHouse removes the deleted rows' files after its old_parts_lifetime, 8 minutes by default."
        );
    }
    Ok(())
}
