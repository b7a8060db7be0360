//! The embedded ClickHouse: chDB in a separate process, shared by all clients of a data directory.
//!
//! File locks enforce every invariant, because the kernel releases them however a process exits:
//!
//! - **One engine per directory.** It holds `engine.lock`; any other engine exits immediately.
//! - **A terminated engine is never contacted.** Each engine keeps a new `endpoint` file locked.
//! - **No engine outlives its clients.** They hold `users.lock` shared.
//! - **Only the directory's owner has access.** The engine rejects requests without its key.
//!
//! A client therefore checks liveness with one system call. The engine locks `users.lock`
//! exclusively before it exits, so a client that starts at that moment blocks, and then starts a
//! new engine.

mod deduplication_log;
mod directory;
mod error;
mod library;
mod process;

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use clickhouse::{Client, Compression};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use tokio::process::{Child, Command};
use tokio::sync::{Mutex, oneshot};
use tokio::time::{sleep, timeout};

use self::directory::{EngineDirectory, EngineEndpoint, KEY_HEADER};
pub use self::error::EngineError;
use self::error::START_TIMEOUT;
pub use self::library::{LibraryError, resolve_library_path};
pub use self::process::run_engine;

const START_POLL_INTERVAL: Duration = Duration::from_millis(10);
/// Another process can bind the engine's port after it is selected and before the engine binds it.
const MAX_START_ATTEMPTS: u32 = 3;
const PROBE_TIMEOUT: Duration = Duration::from_secs(2);
/// The idle timeout of pooled connections. Shorter than the engine's `keep_alive_timeout`, so that
/// no query is sent on a closing connection.
const POOL_IDLE_TIMEOUT: Duration = Duration::from_secs(20);

/// A client handle for a data directory's engine. It keeps the engine running from the first call
/// of [`Engine::get_client`] until it is dropped.
pub struct Engine {
    directory: EngineDirectory,
    library: Option<PathBuf>,
    program: PathBuf,
    state: Mutex<ConnectionState>,
}

#[derive(Default)]
struct ConnectionState {
    client_lock: Option<File>,
    connection: Option<(EngineEndpoint, Client)>,
}

impl Engine {
    /// `library` is the path of a `libchdb`. If it is `None`, the library is downloaded on first
    /// use.
    pub fn new(data_dir: &Path, library: Option<PathBuf>) -> Self {
        // Resolved now, because `current_exe` fails after an upgrade replaces the binary.
        let program = std::env::current_exe().unwrap_or_else(|_| "blackreel".into());
        Self {
            directory: EngineDirectory::new(data_dir),
            library,
            program,
            state: Mutex::default(),
        }
    }

    /// Sets the path of the `blackreel` binary that runs the engine, for callers in another
    /// executable.
    pub fn with_program(self, program: PathBuf) -> Self {
        Self { program, ..self }
    }

    /// Returns a client for the engine, starting the engine if necessary. Call `get_client` before
    /// each query: while the engine is running, the cost is one system call.
    pub async fn get_client(&self) -> Result<Client, EngineError> {
        let mut state = self.state.lock().await;
        if let Some((endpoint, client)) = &state.connection
            && endpoint.is_live()
        {
            return Ok(client.clone());
        }
        if state.client_lock.is_none() {
            let directory = self.directory.clone();
            state.client_lock =
                Some(run_on_detached_thread(move || directory.register_client()).await?);
        }
        let library = match self.directory.find_live_endpoint() {
            Some(_) => None,
            None => Some(self.resolve_library().await?),
        };
        let connection = timeout(START_TIMEOUT, self.find_or_start_engine(library)).await;
        let connection = connection
            .map_err(|_| EngineError::StartTimeout { log: self.directory.log_path() })??;
        Ok(state.connection.insert(connection).1.clone())
    }

    async fn resolve_library(&self) -> Result<PathBuf, LibraryError> {
        let configured_path = self.library.clone();
        run_on_detached_thread(move || resolve_library_path(configured_path.as_deref())).await
    }

    async fn find_or_start_engine(
        &self,
        mut library: Option<PathBuf>,
    ) -> Result<(EngineEndpoint, Client), EngineError> {
        let mut child_process: Option<Child> = None;
        let mut failure_count = 0;
        loop {
            if let Some(endpoint) = self.directory.find_live_endpoint() {
                let client = build_client(&endpoint);
                if is_responsive(&client).await {
                    if let Some(mut child) = child_process {
                        // Reaps the child if it exits before this process.
                        tokio::spawn(async move { child.wait().await });
                    }
                    return Ok((endpoint, client));
                }
            } else if let Some(child) = &mut child_process {
                if let Some(status) = child.try_wait().map_err(EngineError::Spawn)? {
                    child_process = None;
                    // An engine exits with status 0 if another one holds `engine.lock`.
                    failure_count += u32::from(!status.success());
                    if failure_count == MAX_START_ATTEMPTS {
                        let tail =
                            self.directory.read_log_tail().unwrap_or_else(|| status.to_string());
                        return Err(EngineError::StartFailed {
                            log: self.directory.log_path(),
                            tail,
                        });
                    }
                }
            } else {
                let path = match library.take() {
                    Some(path) => path,
                    None => self.resolve_library().await?,
                };
                child_process = Some(self.spawn_process(library.insert(path))?);
            }
            sleep(START_POLL_INTERVAL).await;
        }
    }

    fn spawn_process(&self, library: &Path) -> Result<Child, EngineError> {
        let log = self.directory.open_log()?;
        Command::new(&self.program)
            .args(["engine", "serve", "--"])
            .args([self.directory.data_dir(), library])
            // The engine outlives this process and SQL can read its environment, so it must not
            // inherit API keys.
            .env_clear()
            .env("TZ", "UTC")
            .envs(std::env::vars_os().filter(|(name, _)| name == "LD_LIBRARY_PATH"))
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(log)
            // A separate process group does not receive Ctrl-C, after which rows must still be
            // stored.
            .process_group(0)
            .spawn()
            .map_err(EngineError::Spawn)
    }
}

/// Builds a client without TLS or compression, which only add latency on loopback.
fn build_client(endpoint: &EngineEndpoint) -> Client {
    let mut connector = HttpConnector::new();
    connector.set_nodelay(true);
    let mut http = hyper_util::client::legacy::Client::builder(TokioExecutor::new());
    Client::with_http_client(http.pool_idle_timeout(POOL_IDLE_TIMEOUT).build(connector))
        .with_url(format!("http://127.0.0.1:{}", endpoint.address.port))
        .with_header(KEY_HEADER, &endpoint.address.key)
        .with_compression(Compression::None)
        // Each new engine would JIT-compile the same queries, delaying a page by 100 ms with no
        // benefit.
        .with_setting("compile_expressions", "0")
        .with_setting("compile_aggregate_expressions", "0")
        .with_setting("compile_sort_description", "0")
}

async fn is_responsive(client: &Client) -> bool {
    matches!(timeout(PROBE_TIMEOUT, client.query("SELECT 1").fetch_one::<u8>()).await, Ok(Ok(1)))
}

/// Runs `task` on a detached thread. Unlike `spawn_blocking`, that thread does not block process
/// exit during a long download.
async fn run_on_detached_thread<T: Send + 'static>(task: impl FnOnce() -> T + Send + 'static) -> T {
    let (sender, receiver) = oneshot::channel();
    std::thread::spawn(move || sender.send(task()).is_ok());
    receiver.await.expect("the detached thread panicked before sending the task's result")
}
