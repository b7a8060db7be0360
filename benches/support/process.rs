//! Starts a program under measurement, and reads its CPU and memory usage.

use std::fs;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::net::TcpStream;
use tokio::process::{Child, Command};

/// Linux reports CPU time in hundredths of a second.
const CLOCK_TICK: Duration = Duration::from_millis(10);

/// Builds a command without the user's keys or settings, with `directory` as its home and working
/// directory.
pub fn build_isolated_command(program: impl AsRef<Path>, directory: &Path) -> Command {
    let mut command = Command::new(program.as_ref());
    command.env_clear().env("HOME", directory).env("PATH", "/usr/sbin:/usr/bin:/bin");
    command.current_dir(directory).stdin(Stdio::null()).stdout(Stdio::null()).kill_on_drop(true);
    command
}

/// Starts `command`, and waits until it listens on `port`.
pub async fn spawn_and_wait_for_port(command: &mut Command, port: u16) -> Result<Child> {
    let mut process = command.spawn().with_context(|| format!("cannot start {command:?}"))?;
    while TcpStream::connect(("127.0.0.1", port)).await.is_err() {
        ensure!(process.try_wait()?.is_none(), "{command:?} exited before it was listening");
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
    Ok(process)
}

/// Returns the user and system CPU time of the process `pid`.
pub fn read_cpu_time(pid: u32) -> Result<Duration> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat"))?;
    let fields = stat.rsplit(") ").next().unwrap_or_default().split(' ');
    Ok(CLOCK_TICK * fields.skip(11).take(2).map(str::parse::<u32>).sum::<Result<u32, _>>()?)
}

/// Returns the bytes of `field_name`: `VmRSS` for current resident memory, or `VmHWM` for its peak.
pub fn read_memory_bytes(pid: u32, field_name: &str) -> Result<u64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
    let line = status
        .lines()
        .find_map(|line| line.strip_prefix(field_name))
        .with_context(|| format!("{field_name} is missing from /proc/{pid}/status"))?;
    Ok(line.trim_matches(|each: char| !each.is_ascii_digit()).parse::<u64>()? << 10)
}
