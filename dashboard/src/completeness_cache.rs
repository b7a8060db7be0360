//! Caches the check of whether the stored data is complete.

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use blackreel_schemas::report::Completeness;
use tokio::sync::Mutex;
use tokio::time::Instant;

pub(crate) const CACHE_TTL: Duration = Duration::from_secs(1);
/// The timeout of the check's store query. `/status` and `/api/status` must respond while
/// ClickHouse is unresponsive.
pub(crate) const QUERY_TIMEOUT: Duration = Duration::from_secs(3);

type CheckFuture = Pin<Box<dyn Future<Output = Completeness> + Send>>;

#[derive(Clone)]
pub struct CompletenessCache {
    run_check: Arc<dyn Fn(Duration) -> CheckFuture + Send + Sync>,
    latest: Arc<Mutex<Option<(Instant, Completeness)>>>,
}

impl CompletenessCache {
    /// `run_check` receives the timeout for its store query.
    pub fn new<F>(run_check: impl Fn(Duration) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Completeness> + Send + 'static,
    {
        let run_check = Arc::new(move |timeout| Box::pin(run_check(timeout)) as CheckFuture);
        Self { run_check, latest: Arc::default() }
    }

    pub(crate) async fn get(&self) -> Completeness {
        let mut latest = self.latest.lock().await;
        if let Some((_, cached)) = latest.as_ref().filter(|(time, _)| time.elapsed() < CACHE_TTL) {
            return cached.clone();
        }
        let completeness = (self.run_check)(QUERY_TIMEOUT).await;
        *latest = Some((Instant::now(), completeness.clone()));
        completeness
    }
}
