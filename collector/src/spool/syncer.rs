//! The thread that syncs segments, so that a slow `fsync` does not block the writer.

use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use super::{Segment, SpoolGauges};

/// A segment that is stored within this delay is never synced.
const SYNC_DELAY: Duration = Duration::from_millis(900);

/// A request to sync `segment`. It covers all writes before its deadline.
#[derive(Clone, Copy)]
pub(super) struct SyncRequest {
    segment: u64,
    due_at: Instant,
}

impl SyncRequest {
    pub fn new(segment: u64) -> Self {
        Self { segment, due_at: Instant::now() + SYNC_DELAY }
    }

    pub fn new_immediate(segment: u64) -> Self {
        Self { segment, due_at: Instant::now() }
    }

    pub fn covers_segment(&self, segment: u64) -> bool {
        self.segment == segment && Instant::now() < self.due_at
    }
}

/// Executes each `SyncRequest` when it is due, and all pending requests when the writer
/// disconnects.
pub(super) fn run_sync_loop(
    directory: &Path,
    requests: &Receiver<SyncRequest>,
    gauges: &SpoolGauges,
) {
    let mut pending_requests = VecDeque::<SyncRequest>::new();
    loop {
        let timeout = pending_requests
            .front()
            .map(|request| request.due_at.saturating_duration_since(Instant::now()));
        match requests.recv_timeout(timeout.unwrap_or(Duration::MAX)) {
            Ok(request) => pending_requests.insert(
                pending_requests.partition_point(|pending| pending.due_at <= request.due_at),
                request,
            ),
            Err(RecvTimeoutError::Disconnected) if pending_requests.is_empty() => return,
            Err(_) => match pending_requests.pop_front() {
                Some(SyncRequest { segment, .. })
                    if segment > gauges.last_stored_segment.load(Relaxed) =>
                {
                    sync_segment(directory, segment, gauges.is_in_backlog(segment));
                }
                _ => {}
            },
        }
    }
}

fn sync_segment(directory: &Path, segment: u64, is_in_backlog: bool) {
    let path = Segment::build_path(directory, segment);
    let sync = || {
        let file = File::open(&path)?;
        file.sync_all()?;
        // A backlog must not evict the app's files from the page cache.
        if is_in_backlog {
            #[cfg(target_os = "linux")]
            rustix::fs::fadvise(&file, 0, None, rustix::fs::Advice::DontNeed).ok();
        }
        // The parent directories' entries must be durable too.
        directory.ancestors().take(2).try_for_each(|path| File::open(path)?.sync_all())
    };
    match sync() {
        Err(error) if error.kind() != io::ErrorKind::NotFound => {
            tracing::warn!("cannot sync {}: {error}", path.display());
        }
        _ => {}
    }
}
