//! Runs CPU-bound work outside the async worker threads.

/// Runs `task` on the blocking pool, because decoding megabytes would delay other requests.
pub async fn run_blocking<T: Send + 'static>(task: impl FnOnce() -> T + Send + 'static) -> T {
    let result = tokio::task::spawn_blocking(task).await;
    result.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
}
