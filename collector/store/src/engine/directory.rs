//! The engine's private directory, and the file locks that coordinate the engine and its clients.

use std::fs::{self, File, Permissions, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::thread::sleep;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::error::EngineError;
use crate::fs_util::replace_file;

/// The HTTP header that contains [`EndpointAddress::key`].
pub const KEY_HEADER: &str = "x-blackreel-engine-key";
/// The suffix of the first line that each engine writes to the log.
pub const BANNER: &str = "starting ClickHouse";

const ENDPOINT_FILE: &str = "endpoint";
const ENGINE_LOCK_FILE: &str = "engine.lock";
const CLIENT_LOCK_FILE: &str = "users.lock";
const LOG_FILE: &str = "engine.log";
const MAX_LOG_BYTES: u64 = 1 << 20;
const TAIL_LINES: usize = 8;
/// How long an engine without clients keeps running, so that consecutive commands reuse it.
const IDLE_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct EngineDirectory {
    data_dir: PathBuf,
}

#[derive(Serialize, Deserialize)]
pub struct EndpointAddress {
    pub pid: u32,
    pub port: u16,
    pub key: String,
}

/// An engine's address, and the file that the engine keeps locked while it is running.
pub struct EngineEndpoint {
    pub address: EndpointAddress,
    file: File,
}

impl EngineEndpoint {
    pub fn is_live(&self) -> bool {
        matches!(self.file.try_lock_shared(), Err(TryLockError::WouldBlock))
    }
}

/// The engine's handle to `users.lock`, on which each client holds a shared lock.
pub struct ClientLock(File);

impl ClientLock {
    /// Blocks until the engine has had no client for `IDLE_TIMEOUT`. New clients then block until
    /// `self` is dropped.
    pub fn wait_until_idle(&self) -> io::Result<()> {
        let read_mtime = || self.0.metadata()?.modified();
        loop {
            self.0.lock()?;
            let previous_mtime = read_mtime()?;
            self.0.unlock()?;
            sleep(IDLE_TIMEOUT);
            if read_mtime()? == previous_mtime && self.0.try_lock().is_ok() {
                return Ok(());
            }
        }
    }
}

impl EngineDirectory {
    pub fn new(data_dir: &Path) -> Self {
        Self { data_dir: data_dir.to_owned() }
    }

    pub fn data_dir(&self) -> &Path {
        &self.data_dir
    }

    pub fn path(&self) -> PathBuf {
        self.data_dir.join("engine")
    }

    pub fn log_path(&self) -> PathBuf {
        self.path().join(LOG_FILE)
    }

    pub fn wrap_io_error(&self, error: io::Error) -> EngineError {
        EngineError::Directory { path: self.path(), error }
    }

    /// Registers the caller as a client until the returned file is closed. Blocks while an engine
    /// is shutting down.
    pub fn register_client(&self) -> Result<File, EngineError> {
        let file = self.open_file(CLIENT_LOCK_FILE)?;
        let result = file.lock_shared().and_then(|()| file.set_modified(SystemTime::now()));
        result.map(|()| file).map_err(|error| self.wrap_io_error(error))
    }

    pub fn open_client_lock(&self) -> Result<ClientLock, EngineError> {
        self.open_file(CLIENT_LOCK_FILE).map(ClientLock)
    }

    /// Acquires `engine.lock` until the returned file is closed. `None` if another engine holds it.
    pub fn try_lock_engine(&self) -> Result<Option<File>, EngineError> {
        let file = self.open_file(ENGINE_LOCK_FILE)?;
        match file.try_lock() {
            Ok(()) => Ok(Some(file)),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(self.wrap_io_error(error)),
        }
    }

    /// Writes `address` to the endpoint file, which is valid until the returned file is closed. The
    /// file is locked before it is visible, and is not synced, because a crash invalidates
    /// `address`.
    pub fn publish_address(&self, address: &EndpointAddress) -> io::Result<File> {
        replace_file(&self.path().join(ENDPOINT_FILE), &self.path(), |mut file| {
            file.write_all(&serde_json::to_vec(address)?)?;
            file.lock()
        })
    }

    pub fn find_live_endpoint(&self) -> Option<EngineEndpoint> {
        let file = File::open(self.path().join(ENDPOINT_FILE)).ok()?;
        let address = serde_json::from_reader(io::BufReader::new(&file)).ok()?;
        Some(EngineEndpoint { address, file }).filter(EngineEndpoint::is_live)
    }

    pub fn open_log(&self) -> Result<File, EngineError> {
        let log = self.open_file(LOG_FILE)?;
        if log.metadata().is_ok_and(|metadata| metadata.len() > MAX_LOG_BYTES) {
            log.set_len(0).map_err(|error| self.wrap_io_error(error))?;
        }
        Ok(log)
    }

    /// The last `TAIL_LINES` log lines of the most recently started engine.
    pub fn read_log_tail(&self) -> Option<String> {
        let log = fs::read(self.log_path()).ok()?;
        let log = String::from_utf8_lossy(&log);
        let latest_lines = log.lines().rev().take_while(|line| !line.ends_with(BANNER));
        let mut lines: Vec<&str> = latest_lines.take(TAIL_LINES).collect();
        lines.reverse();
        (!lines.is_empty()).then(|| lines.join("\n"))
    }

    fn open_file(&self, name: &str) -> Result<File, EngineError> {
        let open = || {
            let path = self.path();
            fs::DirBuilder::new().recursive(true).mode(0o700).create(&path)?;
            // A directory that was restored from a backup may have lost its permissions.
            fs::set_permissions(&path, Permissions::from_mode(0o700))?;
            File::options().create(true).read(true).append(true).mode(0o600).open(path.join(name))
        };
        open().map_err(|error| self.wrap_io_error(error))
    }
}
