//! The accept loop.
//!
//! - When the app disconnects, the handler's future or response body is dropped immediately.
//! - When a response body fails, the app receives all preceding bytes, then the connection closes.
//! - There are no timeouts.
//! - When [`serve`] returns, every future and body of the handler has been dropped.
//!
//! No public function is generic or `async`, so the loop and hyper's connection types are compiled
//! in this crate, at its optimization level.

pub(crate) mod dispatch;
mod socket;

use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::future::BoxFuture;
use http::Request;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::TcpListener;
use tokio::runtime;
use tokio::task::{JoinHandle, JoinSet};
use tokio_util::sync::CancellationToken;

pub use self::dispatch::Handler;
use self::socket::{AppSocket, FlushOnErrorBody};
use crate::body;

/// Time allowed for open exchanges to finish at shutdown. Kubernetes allows 30 seconds in total for
/// this period and for draining the spool.
pub const GRACE_PERIOD: Duration = Duration::from_secs(20);

/// The delay after `accept` fails. When file descriptors are exhausted, an immediate retry would
/// fail too.
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(50);

/// Maximum bytes buffered for a slow reader, and the maximum size of a request head.
const BUFFER_BYTES: usize = 128 << 10;

/// Raises the soft limit on open files, usually 1,024, because each open stream uses two
/// descriptors. Child processes started afterwards inherit the limit.
pub fn raise_file_limit() {
    let limit = getrlimit(Resource::Nofile);
    // macOS reports no hard limit, and rejects values above 10,240.
    let current = limit.maximum.or(limit.current.max(Some(10_240)));
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current, ..limit }) {
        tracing::warn!("cannot raise the limit on open files: {error}");
    }
}

/// Serves requests until `stop` is cancelled, then waits up to `grace_period` for open requests to
/// finish.
pub fn serve(
    handler: Handler,
    listener: TcpListener,
    stop: CancellationToken,
    grace_period: Duration,
) -> BoxFuture<'static, ()> {
    Box::pin(accept_connections(Arc::new(handler), listener, stop, grace_period))
}

async fn accept_connections(
    handler: Arc<Handler>,
    listener: TcpListener,
    stop: CancellationToken,
    grace_period: Duration,
) {
    let grace_expired = Arc::new(AtomicBool::new(false));
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            () = stop.cancelled() => break,
            Some(_) = connections.join_next() => {}
            accepted = listener.accept() => match accepted {
                Ok((stream, _)) => {
                    let socket = AppSocket::new(stream, grace_expired.clone());
                    connections.spawn(serve_connection(handler.clone(), socket, stop.child_token()));
                }
                Err(error) => {
                    tracing::warn!("the proxy cannot accept a connection: {error}");
                    tokio::time::sleep(ACCEPT_RETRY_DELAY).await;
                }
            },
        }
    }
    drop(listener);
    let all_finished = async { while connections.join_next().await.is_some() {} };
    if tokio::time::timeout(grace_period, all_finished).await.is_err() {
        grace_expired.store(true, Ordering::Release);
        connections.shutdown().await;
    }
}

/// Runs [`serve`] on a dedicated thread. One thread handles far more traffic than an app sends,
/// page rendering cannot block it, and an exchange's tasks alternate without cross-thread wake-ups.
pub fn spawn(
    handler: Handler,
    listener: TcpListener,
    stop: CancellationToken,
    grace_period: Duration,
) -> io::Result<JoinHandle<io::Result<()>>> {
    let listener = listener.into_std()?;
    Ok(tokio::task::spawn_blocking(move || {
        let runtime = runtime::Builder::new_current_thread().enable_all().build()?;
        let result = runtime.block_on(async {
            serve(handler, TcpListener::from_std(listener)?, stop, grace_period).await;
            Ok(())
        });
        // A pending DNS lookup must not delay shutdown.
        runtime.shutdown_background();
        result
    }))
}

async fn serve_connection(handler: Arc<Handler>, socket: AppSocket, stop: CancellationToken) {
    let connection = socket.connection.clone();
    let service = service_fn(|mut request: Request<hyper::body::Incoming>| {
        request.extensions_mut().insert(connection.clone());
        let (handler, connection) = (handler.clone(), connection.clone());
        async move {
            let response = handler.handle_request(request.map(body::into_boxed)).await;
            Ok::<_, !>(response.map(|body| FlushOnErrorBody { body, connection }))
        }
    });
    let http = http1::Builder::new()
        .auto_date_header(false)
        // Vectored writes are limited to 16 chunks.
        .writev(false)
        .max_buf_size(BUFFER_BYTES)
        .serve_connection(TokioIo::new(socket), service)
        .with_upgrades();
    let serve_http = async {
        let mut http = pin!(http);
        if let Some(result) = stop.run_until_cancelled(http.as_mut()).await {
            return result;
        }
        http.as_mut().graceful_shutdown();
        http.await
    };
    if let Err(error) = serve_http.await {
        tracing::debug!("an app's connection failed: {error}");
    }
    if let Some(upgrade_task) = connection.take_upgrade_task() {
        upgrade_task.await;
    }
}
