//! `blackreel completions`.

use std::io::{self, Write};

use clap_complete::Shell;

#[derive(clap::Args)]
pub struct CompletionsArgs {
    shell: Shell,
}

pub fn run_command(args: &CompletionsArgs, mut cli: clap::Command) -> io::Result<()> {
    // The generator panics when a write fails.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut cli, "blackreel", &mut script);
    io::stdout().write_all(&script)
}
