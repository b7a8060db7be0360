//! `blackreel mcp`: wraps a stdio MCP server. It reads no settings and opens no store.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode};

use anyhow::Context;
use blackreel_proxy::mcp_shim::{McpShim, Pipes, ServerIdentity, ShimMode};
use xxhash_rust::xxh3::xxh3_64;

use crate::launch::child::{self, SpawnError};
use crate::launch::parent_proxy::ParentProxy;

/// Launcher commands, without version suffixes. They are never the server's name.
const LAUNCHERS: &[&str] = &[
    "bash", "bun", "bunx", "deno", "dlx", "docker", "dotnet", "env", "exec", "go", "java", "node",
    "npm", "npx", "pipx", "pnpm", "podman", "poetry", "python", "run", "sh", "tsx", "uv", "uvx",
];
/// Launcher options that take a value, which is not the server's name either.
const OPTIONS_WITH_VALUE: &[&str] = &[
    "-e",
    "--env",
    "--env-file",
    "-v",
    "--mount",
    "--directory",
    "--project",
    "--python",
    "--with",
];

#[derive(clap::Args)]
pub struct McpArgs {
    /// The server's name in reports and recordings [default: the name that the server reports]
    #[arg(long)]
    name: Option<String>,
    /// The server's command and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "SERVER")]
    command: Vec<OsString>,
}

pub async fn run_command(McpArgs { name, command }: McpArgs) -> anyhow::Result<ExitCode> {
    let Some(ParentProxy { url, is_replay }) = ParentProxy::find() else {
        let error = Command::new(&command[0]).args(&command[1..]).exec();
        return Ok(report_spawn_error(&SpawnError::from_io_error(&command[0], error)));
    };
    let proxy =
        url.parse().context("BLACKREEL_PROXY or BLACKREEL_REPLAY_URL is not a valid base URL")?;
    let shim = McpShim::new(proxy, build_identity(name, &command));
    let mode = match shim.query_mode().await {
        Err(error) if is_replay => {
            return Err(error)
                .context("cannot query the replay proxy; not starting the MCP server");
        }
        // Default to recording, since the sidecar may start after the shim.
        mode => mode.unwrap_or(ShimMode::Record),
    };
    let client =
        Pipes { reader: Box::new(tokio::io::stdin()), writer: Box::new(tokio::io::stdout()) };
    if mode == ShimMode::Replay {
        shim.relay_messages(mode, client, None).await?;
        return Ok(ExitCode::SUCCESS);
    }
    let relay = async |input, output| {
        let server = Pipes { reader: Box::new(output), writer: Box::new(input) };
        if let Err(error) = shim.relay_messages(mode, client, Some(server)).await {
            tracing::warn!("cannot relay MCP messages: {error}");
        }
    };
    Ok(child::run_piped_child(&command, relay)
        .await
        .map_or_else(|error| report_spawn_error(&error), |exit| exit.code.into()))
}

fn report_spawn_error(error: &SpawnError) -> ExitCode {
    eprintln!("blackreel: {error}");
    error.to_exit_code().into()
}

/// `command` may contain secrets, so the identity has only the server's name and a short hash.
fn build_identity(name: Option<String>, command: &[OsString]) -> ServerIdentity {
    let key = name.clone().or_else(|| find_program_name(command)).filter(|key| !key.is_empty());
    let is_allowed_char = |c: char| c.is_ascii_alphanumeric() || c == '_';
    let hash = xxh3_64(command.join("\0".as_ref()).as_encoded_bytes()) as u16;
    ServerIdentity {
        key: key.map_or("server".to_owned(), |key| key.replace(|c| !is_allowed_char(c), "-")),
        name,
        session: format!("{hash:04x}"),
    }
}

/// Finds the program, script or package in `command`, without directory, version or extension.
fn find_program_name(command: &[OsString]) -> Option<String> {
    let mut words = command.iter().map(|word| word.to_string_lossy());
    while let Some(word) = words.next() {
        let file = Path::new(word.split_whitespace().next()?).file_name().unwrap_or_default();
        let name = file.to_str()?.split(['@', '.', ':']).next()?;
        let is_launcher = LAUNCHERS.contains(&name.trim_end_matches(|c: char| c.is_ascii_digit()));
        if OPTIONS_WITH_VALUE.contains(&&*word) {
            words.next();
        } else if !(is_launcher || word.starts_with('-') || word.contains('=')) {
            return Some(name.to_owned());
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn server_key_is_machine_independent() {
        for (command, key) in [
            ("/srv/app/.venv/bin/python3.12 -u /srv/app/shop.py", "shop"),
            ("npx -y @modelcontextprotocol/server-filesystem@1.2 /home/ann", "server-filesystem"),
            ("uv --directory /home/ann/checkout run weather.py", "weather"),
            ("docker run -i --rm -e TOKEN ghcr.io/acme/tickets:2", "tickets"),
            ("env TOKEN=hush ./tickets --token hush", "tickets"),
            ("node .", "server"),
        ] {
            let words: Vec<_> = command.split(' ').map(OsString::from).collect();
            assert_eq!(build_identity(None, &words).key, key);
        }
        assert_eq!(build_identity(Some("../my shop".into()), &[]).key, "---my-shop");
    }
}
