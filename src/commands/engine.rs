//! `blackreel engine`: hidden subcommands for the embedded ClickHouse.

use std::path::PathBuf;

use blackreel_store::engine;

#[derive(clap::Args)]
pub struct EngineArgs {
    #[command(subcommand)]
    action: EngineAction,
}

#[derive(clap::Subcommand)]
enum EngineAction {
    /// Fetch the engine's library unless it is cached, and print its path
    Fetch,
    /// Serve a data directory's ClickHouse until its last client disconnects
    Serve {
        #[arg(id = "directory")]
        data_dir: PathBuf,
        library: PathBuf,
    },
}

pub fn run_command(args: EngineArgs) -> anyhow::Result<()> {
    match args.action {
        EngineAction::Fetch => println!("{}", engine::resolve_library_path(None)?.display()),
        EngineAction::Serve { data_dir, library } => engine::run_engine(&data_dir, &library)?,
    }
    Ok(())
}
