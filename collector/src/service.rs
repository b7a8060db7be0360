//! The running collector: a spool, and a thread that moves it into the store.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use blackreel_analysis::prices::{PriceReloader, Prices};
use blackreel_protocol::redaction::privacy::Privacy;
use blackreel_schemas::spool_entry::EntrySink;
use blackreel_store::Store;
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::CollectorError;
use crate::pipeline::Pipeline;
use crate::spool::{self, LockedDirectory, Spool};
use crate::status::CollectorMonitor;
use crate::status::publisher::publish_backlog;
use crate::telemetry::Telemetry;

/// Shutdown timeouts for draining the spool: with a slow store, and with a failing store.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(40);
const DRAIN_TIMEOUT_ON_ERROR: Duration = Duration::from_secs(5);
/// Shutdown timeout for removing the published backlog entry, which otherwise expires.
const PUBLISHER_TIMEOUT: Duration = Duration::from_secs(2);

pub struct CollectorOptions {
    pub data_dir: PathBuf,
    pub prices: Prices,
    pub newer_prices: PriceReloader,
    /// Above this size, recordings are dropped and counted.
    pub max_spool_bytes: u64,
    pub telemetry: Telemetry,
    pub privacy: Privacy,
}

pub struct Collector {
    spool: Arc<Spool>,
    directory: LockedDirectory,
    monitor: Arc<CollectorMonitor>,
    publisher: JoinHandle<()>,
    stop: CancellationToken,
    result_receiver: oneshot::Receiver<Result<(), CollectorError>>,
}

impl Collector {
    /// Starts recording immediately, even if the store is unavailable. Requires a Tokio runtime.
    // Neither generic, async nor inlined, so that the pipeline's future is compiled in this crate.
    #[inline(never)]
    pub fn start(store: Store, options: CollectorOptions) -> Result<Self, CollectorError> {
        let root = spool::locate_root(&options.data_dir);
        let directory = LockedDirectory::create_in(&root, store.get_identity())
            .map_err(CollectorError::for_path(&root))?;
        let (spool, sealed_receiver) =
            Spool::start(&directory, options.max_spool_bytes, options.privacy)
                .map_err(CollectorError::for_path(&root))?;
        let monitor = Arc::new(CollectorMonitor::new(
            options.telemetry,
            spool.gauges().clone(),
            directory.path().to_owned(),
        ));
        let stop = CancellationToken::new();
        let publisher = tokio::spawn(publish_backlog(
            store.clone(),
            options.data_dir.clone(),
            directory.get_name(),
            stop.clone(),
        ));
        let pipeline = Pipeline::new(
            store,
            options.data_dir,
            options.prices,
            options.newer_prices,
            monitor.clone(),
        );

        // Analysis blocks for milliseconds at a time, so it must not run on the proxy's threads.
        let (result_sender, result_receiver) = oneshot::channel();
        let (runtime, pipeline_stop, pipeline_directory) =
            (Handle::current(), stop.clone(), directory.clone());
        let run_pipeline = move || {
            if let Some(result) = runtime.block_on(
                pipeline_stop
                    .run_until_cancelled(pipeline.run(pipeline_directory, sealed_receiver)),
            ) {
                result_sender.send(result).ok();
            }
        };
        std::thread::Builder::new()
            .name("collector".into())
            .spawn(run_pipeline)
            .map_err(CollectorError::for_path(&root))?;
        Ok(Self { spool: Arc::new(spool), directory, monitor, publisher, stop, result_receiver })
    }

    pub fn get_sink(&self) -> Arc<dyn EntrySink> {
        self.spool.clone()
    }

    pub fn monitor(&self) -> Arc<CollectorMonitor> {
        self.monitor.clone()
    }

    /// Closes the spool and stores its remaining segments while the store makes progress. Returns
    /// false if segments remain for the next start.
    pub async fn finish(mut self) -> bool {
        let is_stored = self.drain_spool().await;
        if !is_stored {
            // The segment that was being stored is lost too, if its file has been removed.
            self.directory.get_inventory().set_in_progress(None);
            self.monitor.spool.repair_directory(&self.directory);
        }
        self.stop.cancel();
        timeout(PUBLISHER_TIMEOUT, self.publisher).await.ok();
        is_stored
    }

    async fn drain_spool(&mut self) -> bool {
        let spool = self.spool.clone();
        tokio::task::spawn_blocking(move || spool.close()).await.ok();
        let mut time_without_progress = Duration::ZERO;
        loop {
            let previous_count = self.monitor.processed_segment_count.load(Relaxed);
            time_without_progress += DRAIN_TIMEOUT_ON_ERROR;
            match timeout(DRAIN_TIMEOUT_ON_ERROR, &mut self.result_receiver).await {
                Ok(Ok(Err(error))) => tracing::warn!("cannot drain the spool: {error}"),
                Ok(result) => return result.is_ok(),
                Err(_) if self.monitor.processed_segment_count.load(Relaxed) > previous_count => {
                    time_without_progress = Duration::ZERO;
                    continue;
                }
                Err(_)
                    if time_without_progress < DRAIN_TIMEOUT
                        && self.monitor.get_status().store_error.is_none() =>
                {
                    continue;
                }
                Err(_) => {
                    self.stop.cancel();
                    (&mut self.result_receiver).await.ok();
                }
            }
            return false;
        }
    }
}
