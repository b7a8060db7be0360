//! One file for each command.

mod adopt;
mod completions;
mod costs;
mod delete;
mod demo;
mod diff;
pub mod engine;
mod export;
mod findings;
mod import;
pub mod mcp;
mod open;
mod reindex;
mod replay;
mod run;
mod runs;
mod serve;
mod show;
mod sql;
mod verify;

use std::process::ExitCode;

use crate::settings::Settings;

#[derive(clap::Subcommand)]
pub enum CliCommand {
    /// Run the sidecar: proxy, collector and dashboard
    Serve(serve::ServeArgs),
    /// Run a command with its model calls recorded, and print its cost per tool
    Run(run::RunArgs),
    /// Run a demo with a scripted agent and model, without an API key
    Demo,
    /// List runs, newest first
    Runs(runs::RunsArgs),
    /// Show one run, step by step
    Show(show::ShowArgs),
    /// Show what each tool, model, run or customer has cost
    Costs(costs::CostsArgs),
    /// Compare two runs: their first divergence, and the difference in cost
    Diff(diff::DiffArgs),
    /// Rank failures and unnecessary costs, each with its fix
    Findings(findings::FindingsArgs),
    /// Run a command against a recording, or serve the recording
    Replay(replay::ReplayArgs),
    /// Wrap a stdio MCP server, to record or replay it
    Mcp(mcp::McpArgs),
    /// Write a run as a cassette
    Export(export::ExportArgs),
    /// Add a cassette's run to the store
    Import(import::ImportArgs),
    /// Run a read-only SQL query on ClickHouse
    Sql(sql::SqlArgs),
    /// Open the dashboard
    Open,
    /// Recompute runs, bills and findings from the recordings, with the current settings
    Reindex,
    /// Print a shell completion script
    Completions(completions::CompletionsArgs),
    /// Permanently delete a run, or all runs with a tag
    Delete(delete::DeleteArgs),
    /// Check every stored body against its hash
    Verify,
    /// Store the recordings that exited processes left in the spool
    Adopt(adopt::AdoptArgs),
    #[command(hide = true)]
    Engine(engine::EngineArgs),
}

impl CliCommand {
    /// `build_cli` returns the definition of the complete CLI, for shell completions.
    pub async fn run(
        self,
        settings: Settings,
        build_cli: fn() -> clap::Command,
    ) -> anyhow::Result<ExitCode> {
        match self {
            Self::Run(args) => return run::run_command(args, &settings).await,
            Self::Replay(args) => return replay::run_command(args, &settings).await,
            Self::Mcp(args) => return mcp::run_command(args).await,
            Self::Export(args) => export::run_command(args, &settings).await?,
            Self::Import(args) => import::run_command(args, &settings).await?,
            Self::Serve(args) => serve::run_command(args, &settings).await?,
            Self::Demo => demo::run_command(settings).await?,
            Self::Runs(args) => runs::run_command(args, &settings).await?,
            Self::Show(args) => show::run_command(args, &settings).await?,
            Self::Costs(args) => costs::run_command(args, &settings).await?,
            Self::Diff(args) => diff::run_command(args, &settings).await?,
            Self::Findings(args) => findings::run_command(args, &settings).await?,
            Self::Sql(args) => sql::run_command(args, &settings).await?,
            Self::Open => open::run_command(&settings).await?,
            Self::Delete(args) => delete::run_command(args, &settings).await?,
            Self::Adopt(args) => adopt::run_command(args, &settings).await?,
            Self::Verify => verify::run_command(&settings).await?,
            Self::Reindex => reindex::run_command(&settings).await?,
            Self::Completions(args) => completions::run_command(&args, build_cli())?,
            Self::Engine(args) => engine::run_command(args)?,
        }
        Ok(ExitCode::SUCCESS)
    }
}
