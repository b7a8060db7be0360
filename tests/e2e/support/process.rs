//! Child processes whose output is captured in files, and which are killed when the test ends.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, ExitStatus, Stdio};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use serde_json::Value;

use super::wait_until;

pub struct TestCommand {
    pub inner: std::process::Command,
    /// The path of the output files, without the extension.
    log_path: PathBuf,
}

impl TestCommand {
    /// Creates a command with an empty environment, no standard input and a new process group.
    pub fn new(program: impl AsRef<OsStr>, log_path: PathBuf) -> Self {
        let mut inner = std::process::Command::new(program);
        let create_file = |extension| File::create(log_path.with_extension(extension)).unwrap();
        inner.env_clear().process_group(0);
        inner.stdin(Stdio::null()).stdout(create_file("out")).stderr(create_file("err"));
        Self { inner, log_path }
    }

    pub fn args(mut self, args: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        self.inner.args(args);
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.inner.env(name, value);
        self
    }

    pub fn without_env(mut self, name: &str) -> Self {
        self.inner.env_remove(name);
        self
    }

    pub fn current_dir(mut self, directory: &Path) -> Self {
        self.inner.current_dir(directory);
        self
    }

    pub fn spawn(mut self) -> TestProcess {
        let name = format!("{:?}", self.inner.get_args().collect::<Vec<_>>());
        let child = self
            .inner
            .spawn()
            .unwrap_or_else(|error| panic!("cannot spawn {:?}: {error}", self.inner));
        TestProcess { child, name, log_path: self.log_path }
    }

    #[track_caller]
    pub fn run_to_completion(self) -> CommandOutput {
        self.spawn().wait()
    }

    /// Runs the command and asserts that it succeeds.
    #[track_caller]
    pub fn expect_success(self) -> CommandOutput {
        let output = self.run_to_completion();
        assert!(output.status.success(), "{output:#?}");
        output
    }

    /// Runs the command, asserts that it fails, and returns its standard error.
    #[track_caller]
    pub fn expect_failure(self) -> String {
        let output = self.run_to_completion();
        assert!(!output.status.success(), "{output:#?}");
        output.stderr
    }
}

#[derive(Debug)]
pub struct CommandOutput {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl CommandOutput {
    #[track_caller]
    pub fn parse_json(&self) -> Value {
        serde_json::from_str(&self.stdout)
            .unwrap_or_else(|error| panic!("stdout is not valid JSON: {error} in {self:#?}"))
    }
}

pub struct TestProcess {
    pub child: Child,
    name: String,
    log_path: PathBuf,
}

impl TestProcess {
    pub fn read_stdout(&self) -> String {
        self.read_log("out")
    }

    pub fn read_stderr(&self) -> String {
        self.read_log("err")
    }

    /// Waits for a line of standard output that starts with `prefix`, and returns the remainder.
    #[track_caller]
    pub fn wait_for_line(&mut self, prefix: &str) -> String {
        wait_until(&format!("the line `{prefix}`"), || {
            let exit_status = self.child.try_wait().unwrap();
            let stdout = self.read_stdout();
            let mut lines = stdout.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n'));
            let remainder = lines.find_map(|line| line.trim_start().strip_prefix(prefix));
            assert!(
                remainder.is_some() || exit_status.is_none(),
                "{} exited without printing `{prefix}`",
                self.name
            );
            remainder.map(str::to_owned)
        })
    }

    #[track_caller]
    pub fn wait(&mut self) -> CommandOutput {
        let status =
            wait_until(&format!("{} to exit", self.name), || self.child.try_wait().unwrap());
        CommandOutput { status, stdout: self.read_stdout(), stderr: self.read_stderr() }
    }

    /// Sends `signal` to this process only, and waits for it to exit.
    #[track_caller]
    pub fn stop(&mut self, signal: Signal) -> CommandOutput {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
        self.wait()
    }

    /// Sends SIGINT to the process group, as Ctrl-C in a terminal does, and waits for the process
    /// to exit.
    #[track_caller]
    pub fn interrupt_process_group(&mut self) -> CommandOutput {
        kill_process_group(Pid::from_child(&self.child), Signal::INT).unwrap();
        self.wait()
    }

    fn read_log(&self, extension: &str) -> String {
        let bytes = fs::read(self.log_path.with_extension(extension)).unwrap_or_default();
        String::from_utf8_lossy_owned(bytes)
    }
}

impl Drop for TestProcess {
    fn drop(&mut self) {
        // The id of a reaped process may have been reused.
        if let Ok(None) = self.child.try_wait() {
            let _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
            let _ = self.child.wait();
        }
        if std::thread::panicking() {
            eprintln!("--- output of {}:\n{}{}", self.name, self.read_stdout(), self.read_stderr());
        }
    }
}
