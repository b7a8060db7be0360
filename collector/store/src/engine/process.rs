//! The engine process, which loads chDB and serves ClickHouse's HTTP interface.

use std::error::Error;
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::io::{self, PipeWriter};
use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::AsRawFd;
use std::path::Path;
use std::sync::mpsc;
use std::time::Duration;
use std::{env, fs, mem, process, ptr, thread};

use libloading::Library;

use super::deduplication_log;
use super::directory::{BANNER, ClientLock, EndpointAddress, EngineDirectory, KEY_HEADER};
use super::error::EngineError;

const CONFIG: &str = include_str!("config.xml");
/// The shutdown timeout, after which the engine is killed. Stored rows are already on disk.
const STOP_TIMEOUT: Duration = Duration::from_secs(10);

/// Runs the engine for `data_dir` in this process until it has no clients. Returns immediately if
/// another engine is running there. The caller must exit afterwards, which releases the locks.
pub fn run_engine(data_dir: &Path, library: &Path) -> Result<(), EngineError> {
    let data_dir = std::path::absolute(data_dir).map_err(EngineError::Spawn)?;
    let directory = EngineDirectory::new(&data_dir);
    let Some(engine_lock) = directory.try_lock_engine()? else { return Ok(()) };
    eprintln!("{:.3} {BANNER}", jiff::Timestamp::now());
    let chdb = Chdb::load(library)?;
    deduplication_log::remove_orphan_tokens(&directory.path())
        .map_err(|error| directory.wrap_io_error(error))?;

    let address = EndpointAddress {
        pid: process::id(),
        port: find_free_port().map_err(EngineError::Spawn)?,
        key: format!("{:032x}", rand::random::<u128>()),
    };
    let endpoint = write_config(&directory, &address)
        .and_then(|()| directory.publish_address(&address))
        .map_err(|error| directory.wrap_io_error(error))?;

    // ClickHouse serves until its last query finishes, and that query reads this pipe until EOF.
    let (pipe_reader, pipe_writer) = io::pipe().map_err(EngineError::Spawn)?;
    let query = format!(
        "--query=SYSTEM START LISTEN HTTP; SELECT count() FROM file('/dev/fd/{}', LineAsString)",
        pipe_reader.as_raw_fd()
    );
    let client_lock = directory.open_client_lock()?;
    let (stop_sender, stop_receiver) = mpsc::channel();
    thread::spawn(move || {
        stop_engine_when_idle(&client_lock, &stop_sender, (endpoint, pipe_writer))
    });
    // The lock is held until the process exits, because ClickHouse's files are in use until then.
    mem::forget(engine_lock);
    // ClickHouse applies a relative path twice when it syncs a directory, so only `.` works.
    chdb.run_local(&["clickhouse", "--path=.", "--config-file=config.xml", &query])
        .map_err(EngineError::Stopped)?;
    // `run_local` can return `Ok` after a failed start, so check that a shutdown was requested.
    stop_receiver
        .try_recv()
        .map_err(|_| EngineError::Stopped("no shutdown was requested".to_owned()))
}

fn stop_engine_when_idle(
    client_lock: &ClientLock,
    stop_sender: &mpsc::Sender<()>,
    server_handles: (fs::File, PipeWriter),
) {
    if let Err(error) = client_lock.wait_until_idle() {
        eprintln!("cannot determine whether the engine has clients: {error}");
    }
    let _ = stop_sender.send(());
    drop(server_handles);
    thread::sleep(STOP_TIMEOUT);
    eprintln!("shutdown timeout: ClickHouse did not stop in {STOP_TIMEOUT:?}; killing the process");
    // `exit` would run the library's destructors, which would block on the hung threads.
    let _ = rustix::process::kill_process(rustix::process::getpid(), rustix::process::Signal::KILL);
}

fn find_free_port() -> io::Result<u16> {
    Ok(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port())
}

/// Writes `config.xml`. `address.key` is passed in a file, because other users can read process
/// arguments. Paths are relative, so that the path of `directory` needs no escaping.
fn write_config(directory: &EngineDirectory, address: &EndpointAddress) -> io::Result<()> {
    env::set_current_dir(directory.path())?;
    let config = CONFIG
        .replace("{port}", &address.port.to_string())
        .replace("{header}", KEY_HEADER)
        .replace("{key}", &address.key);
    fs::write("config.xml", config)
}

type QueryCmdline = unsafe extern "C" fn(c_int, *mut *mut c_char) -> *mut c_void;
type ResultError = unsafe extern "C" fn(*mut c_void) -> *const c_char;

/// The two functions of `chdb.h` that the engine calls.
struct Chdb {
    query_cmdline: QueryCmdline,
    result_error: ResultError,
}

#[allow(unsafe_code)]
impl Chdb {
    fn load(path: &Path) -> Result<Self, EngineError> {
        let to_load_error = |error: libloading::Error| EngineError::Load {
            path: path.to_owned(),
            cause: error.source().map_or_else(|| error.to_string(), ToString::to_string),
        };
        // SAFETY: the library is the downloaded one or the one that the user configured, the types
        // match its header, and it is never unloaded, so the function pointers stay valid.
        unsafe {
            let library = mem::ManuallyDrop::new(Library::new(path).map_err(to_load_error)?);
            Ok(Self {
                query_cmdline: *library.get("chdb_query_cmdline").map_err(to_load_error)?,
                result_error: *library.get("chdb_result_error").map_err(to_load_error)?,
            })
        }
    }

    /// Runs `clickhouse local`. The arguments and the result are leaked, because the process exits
    /// next.
    fn run_local(&self, arguments: &[&str]) -> Result<(), String> {
        let mut argv = Vec::new();
        for &argument in arguments {
            argv.push(CString::new(argument).map_err(|error| error.to_string())?.into_raw());
        }
        argv.push(ptr::null_mut());
        // SAFETY: `argv` holds `arguments.len()` C strings and a null pointer, as for `main`.
        // `error` is null or a C string that is valid as long as `result`.
        unsafe {
            let result = (self.query_cmdline)(arguments.len() as c_int, argv.leak().as_mut_ptr());
            let error = if result.is_null() { ptr::null() } else { (self.result_error)(result) };
            if error.is_null() {
                return Ok(());
            }
            // A stack trace would displace the cause from the log's last lines.
            let error = CStr::from_ptr(error).to_string_lossy();
            Err(error.split(", Stack trace").next().unwrap_or_default().to_owned())
        }
    }
}
