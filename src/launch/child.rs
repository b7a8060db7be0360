//! Runs the app's command transparently, as a child process.
//!
//! The child shares this process's terminal and process group, so input, Ctrl-C and job control
//! reach it directly. Signals sent to this process are forwarded. In both cases this process exits
//! after the child, to store its recordings.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use signal_hook::iterator::exfiltrator::WithOrigin;
use signal_hook::iterator::{Handle, SignalsInfo};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
use tokio::sync::mpsc;

/// The timeout for reading an interrupted command's output. Its children may keep the pipe open.
const OUTPUT_DRAIN_TIMEOUT: Duration = Duration::from_secs(1);
/// The proxy's grace period after the command has exited, when open streams have no reader.
pub const SHUTDOWN_GRACE_PERIOD: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ChildExit {
    /// The exit code, or 128 plus the signal.
    pub code: u8,
    /// The command was stopped by a signal from the user, which does not count as a failure.
    pub interrupted: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum SpawnError {
    #[error("no command was given; put it after `--`")]
    MissingCommand,
    #[error("command not found: {0:?}; check its spelling and PATH")]
    NotFound(OsString),
    #[error("cannot run {0:?}: {1}")]
    Failed(OsString, io::Error),
}

impl SpawnError {
    pub fn from_io_error(program: &OsStr, error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::NotFound => Self::NotFound(program.to_owned()),
            _ => Self::Failed(program.to_owned(), error),
        }
    }

    /// The code with which a shell would exit.
    pub fn to_exit_code(&self) -> u8 {
        if matches!(self, Self::Failed(..)) { 126 } else { 127 }
    }
}

/// A signal that reached this process.
struct ReceivedSignal {
    number: i32,
    /// The terminal sent the signal, so the command has received it too.
    is_from_terminal: bool,
}

/// Runs `command` with `variables` added to this process's environment.
///
/// Afterwards, the forwarded signals no longer terminate this process unless the caller handles
/// them.
pub async fn run_child(
    command: &[OsString],
    variables: &BTreeMap<&str, String>,
) -> Result<ChildExit, SpawnError> {
    let (program, arguments) = command.split_first().ok_or(SpawnError::MissingCommand)?;
    let run = async {
        let (child, _listener, signals) =
            spawn_child(Command::new(program).args(arguments).envs(variables))?;
        supervise_child(child, signals).await
    };
    run.await.map_err(|error| SpawnError::from_io_error(program, error))
}

/// Runs `command` with its standard input and output connected to `relay`.
pub async fn run_piped_child(
    command: &[OsString],
    relay: impl AsyncFnOnce(ChildStdin, ChildStdout),
) -> Result<ChildExit, SpawnError> {
    let (program, arguments) = command.split_first().ok_or(SpawnError::MissingCommand)?;
    let run = async {
        let mut command = Command::new(program);
        command.args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped());
        let (mut child, _listener, signals) = spawn_child(&mut command)?;
        let (input, output) = child
            .stdin
            .take()
            .zip(child.stdout.take())
            .expect("the child's stdin and stdout should be piped");
        let mut relay = std::pin::pin!(relay(input, output));
        let mut exit_future = std::pin::pin!(supervise_child(child, signals));
        tokio::select! {
            () = &mut relay => exit_future.await,
            exit_result = &mut exit_future => {
                match exit_result {
                    Ok(ChildExit { interrupted: false, .. }) => relay.await,
                    _ => tokio::time::timeout(OUTPUT_DRAIN_TIMEOUT, relay).await.unwrap_or_default(),
                }
                exit_result
            }
        }
    };
    run.await.map_err(|error| SpawnError::from_io_error(program, error))
}

fn spawn_child(
    command: &mut Command,
) -> io::Result<(Child, SignalListener, mpsc::UnboundedReceiver<ReceivedSignal>)> {
    let (listener, signals) = SignalListener::start()?;
    let child = command.spawn()?;
    // Handle SIGHUP and raise the file limit only after spawning, so that the command inherits
    // `nohup`'s ignored SIGHUP and the original limits.
    listener.0.add_signal(SIGHUP)?;
    blackreel_proxy::server::raise_file_limit();
    Ok((child, listener, signals))
}

async fn supervise_child(
    mut child: Child,
    mut signals: mpsc::UnboundedReceiver<ReceivedSignal>,
) -> io::Result<ChildExit> {
    let mut interrupted = false;
    loop {
        tokio::select! {
            biased;
            Some(ReceivedSignal { number, is_from_terminal }) = signals.recv() => {
                interrupted |= !matches!(number, SIGUSR1 | SIGUSR2);
                if !is_from_terminal {
                    forward_signal(number, &child);
                }
            }
            status = child.wait() => return Ok(build_child_exit(status?, interrupted)),
        }
    }
}

fn forward_signal(number: i32, child: &Child) {
    let pid = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
    if let Some((pid, signal)) = pid.zip(Signal::from_named_raw(number))
        && let Err(error) = kill_process(pid, signal)
    {
        tracing::warn!("cannot forward signal {number} to the command: {error}");
    }
}

fn build_child_exit(status: ExitStatus, interrupted: bool) -> ChildExit {
    let code = status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or_default());
    // A program in raw terminal mode handles Ctrl-C itself, and reports it with this exit code.
    ChildExit { code: code as u8, interrupted: interrupted || code == 128 + SIGINT }
}

/// Receives signals until dropped. Tokio's listener does not report a signal's sender.
struct SignalListener(Handle);

impl SignalListener {
    fn start() -> io::Result<(Self, mpsc::UnboundedReceiver<ReceivedSignal>)> {
        let mut signals =
            SignalsInfo::<WithOrigin>::new([SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2])?;
        let listener = Self(signals.handle());
        let (sender, receiver) = mpsc::unbounded_channel();
        std::thread::Builder::new().name("signals".to_owned()).spawn(move || {
            signals.forever().try_for_each(|origin| {
                let number = origin.signal;
                let is_from_terminal =
                    matches!(number, SIGINT | SIGQUIT) && origin.process.is_none();
                sender.send(ReceivedSignal { number, is_from_terminal })
            })
        })?;
        Ok((listener, receiver))
    }
}

impl Drop for SignalListener {
    fn drop(&mut self) {
        self.0.close();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn run_shell_script(script: &str) -> ChildExit {
        let command = ["/bin/sh", "-c", script].map(OsString::from);
        run_child(&command, &[("CODE", "7".to_owned())].into()).await.unwrap()
    }

    #[tokio::test]
    async fn exit_code_is_the_child_code_or_128_plus_signal() {
        assert_eq!(run_shell_script("exit $CODE").await, ChildExit { code: 7, interrupted: false });
        assert_eq!(
            run_shell_script("kill -KILL $$").await,
            ChildExit { code: 137, interrupted: false }
        );
        assert_eq!(
            run_shell_script("kill -INT $$").await,
            ChildExit { code: 130, interrupted: true }
        );
    }

    #[tokio::test]
    async fn spawn_error_has_shell_exit_code_and_program_name() {
        for (program, code) in [("blackreel-no-such-command", 127), ("/", 126)] {
            let error = run_child(&[program.into()], &BTreeMap::new()).await.unwrap_err();
            assert_eq!(error.to_exit_code(), code);
            assert!(error.to_string().contains(program));
        }
    }

    #[tokio::test]
    async fn signals_are_forwarded_unless_sent_by_the_terminal() {
        let (sender, signals) = mpsc::unbounded_channel();
        sender.send(ReceivedSignal { number: SIGINT, is_from_terminal: true }).unwrap();
        sender.send(ReceivedSignal { number: SIGTERM, is_from_terminal: false }).unwrap();
        let child = Command::new("sleep").arg("600").kill_on_drop(true).spawn().unwrap();
        let child_exit = supervise_child(child, signals).await.unwrap();
        assert_eq!(child_exit, ChildExit { code: 143, interrupted: true });
    }
}
