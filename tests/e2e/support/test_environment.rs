//! An isolated user environment in a temporary directory: home, working and data directories.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};

use blackreel_store::engine;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

use super::process::TestCommand;
use super::{ExpectJson, MockProvider, TestAgent, TestSidecar, wait_until};

pub const BLACKREEL: &str = env!("CARGO_BIN_EXE_blackreel");
/// The default API key of agents.
const API_KEY: &str = "key-for-the-mock-provider";
const UPSTREAMS: [&str; 5] = ["anthropic", "openai", "gemini", "vercel", "openrouter"];

pub static ENGINE_LIBRARY: LazyLock<PathBuf> = LazyLock::new(|| {
    let configured_path = std::env::var_os("BLACKREEL_ENGINE").map(PathBuf::from);
    engine::resolve_library_path(configured_path.as_deref())
        .unwrap_or_else(|error| panic!("cannot locate the engine library: {error}"))
});

/// A tar archive of a data directory with an empty, migrated database. Unpacking it is much
/// cheaper than running the migrations in every test, and each test still has a private engine.
static MIGRATED_DATA_DIRECTORY: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let env = TestEnvironment::without_data_directory(&MockProvider::start_unscripted());
    env.build_command(&["runs"]).expect_success();
    env.wait_for_engine_exit();
    let mut archive = tar::Builder::new(Vec::new());
    archive.follow_symlinks(false);
    archive.append_dir_all(".", env.get_data_directory()).unwrap();
    archive.into_inner().unwrap()
});

pub struct TestEnvironment {
    root: TempDir,
    provider_url: String,
    command_count: AtomicU32,
    /// Keeps the engine from exiting, and restarting, between a test's commands.
    engine_client_lock: Option<File>,
}

/// The address of a running engine, as read from its private endpoint file.
#[derive(Debug, PartialEq, serde::Deserialize)]
pub struct TestEngineAddress {
    pub pid: i32,
    pub port: u16,
    pub key: String,
}

impl TestEnvironment {
    /// Creates an environment with an empty database, in which every default upstream points to
    /// `provider`.
    pub fn new(provider: &MockProvider) -> Self {
        let mut env = Self::without_data_directory(provider);
        tar::Archive::new(&MIGRATED_DATA_DIRECTORY[..]).unpack(env.get_data_directory()).unwrap();
        let client_lock = File::open(env.get_data_directory().join("engine/users.lock")).unwrap();
        client_lock.lock_shared().unwrap();
        env.engine_client_lock = Some(client_lock);
        env
    }

    /// The same as [`Self::new`], but as on a machine where Blackreel has never run.
    pub fn without_data_directory(provider: &MockProvider) -> Self {
        let root = tempfile::Builder::new().prefix("blackreel-test-").tempdir().unwrap();
        for directory in ["home", "work", "output"] {
            fs::create_dir(root.path().join(directory)).unwrap();
        }
        Self {
            root,
            provider_url: provider.url().to_owned(),
            command_count: AtomicU32::new(0),
            engine_client_lock: None,
        }
    }

    /// Resolves `name` against the commands' working directory.
    pub fn resolve_path(&self, name: &str) -> PathBuf {
        self.root.path().join("work").join(name)
    }

    /// Returns the data directory, whose name contains metacharacters of shells, URLs, XML, SQL and
    /// globs.
    pub fn get_data_directory(&self) -> PathBuf {
        self.root.path().join("dätä 'x' <&> {a,b}*?%20")
    }

    /// Lists every file in the environment, including the output files of all commands so far.
    pub fn list_files(&self) -> Vec<PathBuf> {
        fn list_recursively(path: &Path) -> Vec<PathBuf> {
            match fs::read_dir(path) {
                Ok(_) if path.is_symlink() => Vec::new(),
                Ok(entries) => {
                    entries.flatten().flat_map(|entry| list_recursively(&entry.path())).collect()
                }
                Err(_) => vec![path.to_owned()],
            }
        }
        list_recursively(self.root.path())
    }

    /// Builds a command for `program`. It inherits no environment variable except `PATH`.
    pub fn build_program_command(&self, program: impl AsRef<OsStr>) -> TestCommand {
        let command_index = self.command_count.fetch_add(1, Ordering::Relaxed);
        TestCommand::new(program, self.root.path().join("output").join(command_index.to_string()))
            .current_dir(&self.resolve_path(""))
            .env("PATH", std::env::var_os("PATH").unwrap())
            .env("HOME", self.root.path().join("home"))
            .env("PYTHONDONTWRITEBYTECODE", "1")
            .env("PYTHONUTF8", "1")
            .env("ANTHROPIC_API_KEY", API_KEY)
            .env("OPENAI_API_KEY", API_KEY)
            .env("BLACKREEL_DATA_DIR", self.get_data_directory())
            .env("BLACKREEL_ENGINE", &*ENGINE_LIBRARY)
            .env("BLACKREEL_LISTEN", "127.0.0.1:0")
            .env("BLACKREEL_UI_LISTEN", "127.0.0.1:0")
    }

    /// Builds a `blackreel` command with `args`. A forwarding subcommand uses the mock for each
    /// upstream that is not configured in `args` or the settings file.
    pub fn build_command(&self, args: &[&str]) -> TestCommand {
        let (subcommand, remaining_args) = args.split_at(args.len().min(1));
        let is_forwarding = matches!(subcommand, ["serve" | "run" | "replay"]);
        let settings = fs::read_to_string(self.resolve_path("blackreel.toml")).unwrap_or_default();
        let is_configured = |name| {
            remaining_args.iter().any(|arg| arg.starts_with(&format!("{name}=")))
                || settings.contains(&format!("[upstreams.{name}]"))
        };
        let upstreams = UPSTREAMS.iter().filter(|name| is_forwarding && !is_configured(**name));
        let flags = upstreams.map(|name| format!("--upstream={name}={}", self.provider_url));
        self.build_program_command(BLACKREEL).args(subcommand).args(flags).args(remaining_args)
    }

    /// Runs `blackreel` with `args` and `--json`, and parses its output.
    #[track_caller]
    pub fn run_json_command(&self, args: &[&str]) -> Value {
        self.build_command(args).args(["--json"]).expect_success().parse_json()
    }

    /// Builds a command that runs `agent` directly against the provider, without Blackreel.
    pub fn build_direct_command(&self, agent: &TestAgent) -> TestCommand {
        let argv = agent.build_argv();
        self.build_program_command(&argv[0])
            .args(&argv[1..])
            .env("ANTHROPIC_BASE_URL", &self.provider_url)
            .env("OPENAI_BASE_URL", format!("{}/v1", self.provider_url))
    }

    /// Builds a command that runs `agent` under `blackreel run`.
    pub fn build_run_command(&self, agent: &TestAgent) -> TestCommand {
        self.build_command(&["run", "--"]).args(agent.build_argv())
    }

    /// Builds a command that runs `agent` under `blackreel replay`, with all tools allowed.
    pub fn build_replay_command(&self, run: &str, agent: &TestAgent) -> TestCommand {
        self.build_command(&["replay", run, "--run-tools", "all", "--"]).args(agent.build_argv())
    }

    #[track_caller]
    pub fn start_sidecar(&self) -> TestSidecar {
        TestSidecar::start(self.build_command(&["serve"]))
    }

    /// The ids of all runs, newest first.
    #[track_caller]
    pub fn list_run_ids(&self) -> Vec<String> {
        self.run_json_command(&["runs"])
            .expect_array()
            .iter()
            .map(|run| run["id"].expect_str().to_owned())
            .collect()
    }

    /// Asserts that there is exactly one run and that its bill is consistent. Returns its `show`
    /// output.
    #[track_caller]
    pub fn get_single_run(&self) -> Value {
        let runs = self.list_run_ids();
        assert_eq!(runs.len(), 1, "expected one run: {runs:?}");
        self.assert_bill_matches_cost(&runs[0])
    }

    /// Returns the address of the engine that is running on the data directory, if any.
    pub fn find_engine(&self) -> Option<TestEngineAddress> {
        let file = File::open(self.get_data_directory().join("engine/endpoint")).ok()?;
        file.try_lock_shared().is_err().then(|| serde_json::from_reader(file).unwrap())
    }

    /// Releases `engine_client_lock`, and waits until the engine has exited for lack of clients.
    pub fn wait_for_engine_exit(&self) {
        if let Some(client_lock) = &self.engine_client_lock {
            client_lock.unlock().unwrap();
        }
        let engine_lock = File::open(self.get_data_directory().join("engine/engine.lock")).unwrap();
        wait_until("the engine to exit", || engine_lock.try_lock().ok());
    }

    pub fn kill_engine(&self) {
        if let Some(engine) = self.find_engine() {
            let _ = kill_process(Pid::from_raw(engine.pid).unwrap(), Signal::KILL);
            wait_until("the engine to exit", || {
                (self.find_engine().as_ref() != Some(&engine)).then_some(())
            });
        }
    }
}

impl Drop for TestEnvironment {
    fn drop(&mut self) {
        // Otherwise the engine would keep running and write to the directory during its removal.
        self.kill_engine();
    }
}
