//! The state of an app's connection that outlives one request.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use futures_util::future::BoxFuture;
use parking_lot::Mutex;

/// An app's connection, stored in the extensions of each of its requests.
#[derive(Clone)]
pub(crate) struct AppConnection(Arc<AppConnectionState>);

struct AppConnectionState {
    local_address: Option<SocketAddr>,
    is_aborted: AtomicBool,
    defer_next_write: AtomicBool,
    grace_expired: Arc<AtomicBool>,
    upgrade_task: Mutex<Option<BoxFuture<'static, ()>>>,
}

impl AppConnection {
    pub(crate) fn new(local_address: Option<SocketAddr>, grace_expired: Arc<AtomicBool>) -> Self {
        Self(Arc::new(AppConnectionState {
            local_address,
            is_aborted: false.into(),
            defer_next_write: false.into(),
            grace_expired,
            upgrade_task: None.into(),
        }))
    }

    /// The address that the app connected to.
    pub(crate) fn local_address(&self) -> Option<SocketAddr> {
        self.0.local_address
    }

    /// Whether the shutdown grace period has expired.
    pub(crate) fn is_grace_expired(&self) -> bool {
        self.0.grace_expired.load(Ordering::Acquire)
    }

    /// Whether a response body has failed.
    pub(crate) fn is_aborted(&self) -> bool {
        self.0.is_aborted.load(Ordering::Relaxed)
    }

    pub(crate) fn mark_aborted(&self) {
        self.0.is_aborted.store(true, Ordering::Relaxed);
    }

    /// `defer` is true when a chunk was just produced, and more may be ready.
    pub(crate) fn set_defer_next_write(&self, defer: bool) {
        self.0.defer_next_write.store(defer, Ordering::Relaxed);
    }

    pub(crate) fn take_defer_next_write(&self) -> bool {
        self.0.defer_next_write.swap(false, Ordering::Relaxed)
    }

    /// Schedules `task` to run after the protocol upgrade. The shutdown grace period applies to
    /// `task`.
    pub(crate) fn set_upgrade_task(&self, task: impl Future<Output = ()> + Send + 'static) {
        *self.0.upgrade_task.lock() = Some(Box::pin(task));
    }

    pub(crate) fn take_upgrade_task(&self) -> Option<BoxFuture<'static, ()>> {
        self.0.upgrade_task.lock().take()
    }
}
