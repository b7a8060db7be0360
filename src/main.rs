//! The `blackreel` command.

// The `println!` and `eprintln!` of `anstream` ignore a closed pipe, and emit colour only on
// terminals.
#[macro_use]
extern crate anstream;

mod api_client;
mod cassettes;
mod commands;
mod dashboard;
mod demo;
mod help;
mod launch;
mod logs;
mod metrics;
mod print;
mod probes;
mod replay_service;
mod replay_source;
mod reports;
mod settings;
mod sidecar;
mod time_zone;

use std::io;
use std::process::ExitCode;

use clap::builder::styling::{AnsiColor, Style};
use clap::{CommandFactory, FromArgMatches, Parser};

use crate::commands::CliCommand;
use crate::settings::{Settings, SettingsFlags};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A flight recorder for LLM agents: records every model call, bills each tool, replays any run.
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(subcommand)]
    command: CliCommand,
    #[command(flatten)]
    flags: SettingsFlags,
}

const ERROR_STYLE: Style = AnsiColor::Red.on_default().bold();

fn main() -> ExitCode {
    let cli = Cli::from_arg_matches(&help::add_examples(Cli::command()).get_matches());
    run_cli(cli.unwrap_or_else(|error| error.exit())).unwrap_or_else(|error| {
        let kind = error.downcast_ref::<io::Error>().map(io::Error::kind);
        if kind == Some(io::ErrorKind::BrokenPipe) {
            return ExitCode::SUCCESS;
        }
        eprintln!(
            "{ERROR_STYLE}blackreel:{ERROR_STYLE:#} {}",
            print::sanitize_lines(&format!("{error:#}"))
        );
        ExitCode::FAILURE
    })
}

fn run_cli(Cli { command, flags }: Cli) -> anyhow::Result<ExitCode> {
    // The engine's process has neither settings nor a runtime.
    if let CliCommand::Engine(args) = command {
        return commands::engine::run_command(args).map(|()| ExitCode::SUCCESS);
    }
    let runtime = tokio::runtime::Runtime::new()?;
    let code = match command {
        // Invalid settings must not prevent an agent's MCP server from starting.
        CliCommand::Mcp(args) => {
            logs::init_logging(Default::default(), Default::default());
            runtime.block_on(commands::mcp::run_command(args))
        }
        command => {
            let settings = Settings::load(flags)?;
            logs::init_logging(settings.log_format, settings.log_level);
            runtime.block_on(command.run(settings, Cli::command))
        }
    };
    // A read of standard input must not keep the process alive.
    runtime.shutdown_background();
    code
}
