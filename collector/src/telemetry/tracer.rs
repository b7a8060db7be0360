//! Exports spans from a separate task. If the endpoint is slow or unavailable, spans are counted
//! and dropped, so export never blocks storage.

use std::sync::Arc;
use std::time::Duration;

use blackreel_analysis::AnalyzedExchange;
use opentelemetry_otlp::SpanExporter;
use opentelemetry_sdk::trace::{SpanData, SpanExporter as _};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::registry::Registry;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};
use tokio::time::{Instant, timeout};

use super::exporter::{OtlpConfig, OtlpConfigError};
use super::root_spans::{RootSpanUpdate, RootSpans};
use super::spans::{self, SpanBuilder};

const MAX_QUEUED_BYTES: usize = 64 << 20;
/// The target size of an export request. One maximum-size span more stays below gRPC's default
/// limit of 4 MiB.
const MAX_REQUEST_BYTES: usize = 1 << 20;
const MAX_MESSAGES: usize = 512;
const IDLE_CHECK_INTERVAL: Duration = Duration::from_secs(5);
/// The timeout for exporting the remaining spans at shutdown.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(3);

pub struct Tracer {
    queue: mpsc::UnboundedSender<TracerMessage>,
    queue_capacity: Arc<Semaphore>,
    counts: SpanCounters,
    with_content: bool,
}

enum TracerMessage {
    Exchange {
        spans: Vec<SpanData>,
        root_update: Option<Box<RootSpanUpdate>>,
        _permit: OwnedSemaphorePermit,
    },
    Close(oneshot::Sender<()>),
}

#[derive(Clone, Default)]
struct SpanCounters {
    exported: Counter,
    dropped: Counter,
}

struct SpanSender {
    exporter: SpanExporter,
    counts: SpanCounters,
    is_failing: bool,
}

impl Tracer {
    /// Requires a Tokio runtime.
    pub fn start(otlp: &OtlpConfig) -> Result<Self, OtlpConfigError> {
        let (queue, messages) = mpsc::unbounded_channel();
        let counts = SpanCounters::default();
        let sender = SpanSender {
            exporter: otlp.build_exporter()?,
            counts: counts.clone(),
            is_failing: false,
        };
        tokio::spawn(sender.run(messages));
        let queue_capacity = Arc::new(Semaphore::new(MAX_QUEUED_BYTES));
        Ok(Self { queue, queue_capacity, counts, with_content: otlp.with_content })
    }

    pub fn register_metrics(&self, registry: &mut Registry) {
        let SpanCounters { exported, dropped } = self.counts.clone();
        registry.register("spans_exported", "Spans that the OTLP endpoint accepted", exported);
        registry.register(
            "spans_dropped",
            "Spans dropped because the OTLP endpoint failed or was too slow",
            dropped,
        );
    }

    /// Ends the open root spans and exports all queued spans, within `CLOSE_TIMEOUT`.
    pub async fn close(&self) {
        let (done, closed) = oneshot::channel();
        self.queue.send(TracerMessage::Close(done)).ok();
        if timeout(CLOSE_TIMEOUT, closed).await.is_err() {
            tracing::warn!(
                "exporting the remaining spans at shutdown timed out after {CLOSE_TIMEOUT:?}"
            );
        }
    }

    pub(super) fn export_exchange(&self, analysis: &AnalyzedExchange) {
        let Some(builder) = SpanBuilder::from_analysis(analysis) else { return };
        let spans =
            builder.build_spans(self.with_content && !analysis.exchange.recording.numbers_only);
        let bytes = spans
            .iter()
            .map(spans::estimate_span_size)
            .sum::<usize>()
            .try_into()
            .unwrap_or(u32::MAX);
        match self.queue_capacity.clone().try_acquire_many_owned(bytes) {
            Ok(_permit) => {
                let root_update = builder.build_root_update().map(Box::new);
                self.queue.send(TracerMessage::Exchange { spans, root_update, _permit }).ok();
            }
            Err(_) => _ = self.counts.dropped.inc_by(spans.len() as u64),
        }
    }
}

impl SpanSender {
    async fn run(mut self, mut queue: mpsc::UnboundedReceiver<TracerMessage>) {
        let mut roots = RootSpans::default();
        loop {
            let (mut messages, mut ready_spans, mut close_sender) = (Vec::new(), Vec::new(), None);
            let receive_future = queue.recv_many(&mut messages, MAX_MESSAGES);
            if timeout(IDLE_CHECK_INTERVAL, receive_future).await == Ok(0) {
                return;
            }
            let now = Instant::now();
            for message in &mut messages {
                if let TracerMessage::Exchange { spans, root_update, .. } = message {
                    ready_spans.append(spans);
                    ready_spans.extend(
                        root_update
                            .take()
                            .and_then(|root_update| roots.apply_update(*root_update, now)),
                    );
                }
            }
            if let Some(TracerMessage::Close(done)) =
                messages.pop_if(|last| matches!(last, TracerMessage::Close(_)))
            {
                ready_spans.extend(roots.end_all_spans());
                close_sender = Some(done);
            }
            ready_spans.extend(roots.end_idle_spans(now));
            self.export_spans(ready_spans).await;
            if let Some(done) = close_sender {
                done.send(()).ok();
            }
        }
    }

    async fn export_spans(&mut self, mut spans: Vec<SpanData>) {
        while !spans.is_empty() {
            let mut bytes = 0;
            let spans_within_limit = spans.iter().take_while(|span| {
                let has_capacity = bytes < MAX_REQUEST_BYTES;
                bytes += spans::estimate_span_size(span);
                has_capacity
            });
            let count = spans_within_limit.count();
            let result = self.exporter.export(spans.drain(..count).collect()).await;
            match (&result, self.is_failing) {
                (Err(error), false) => {
                    tracing::warn!("OTLP export failed; dropping spans: {error}")
                }
                (Ok(()), true) => tracing::info!("the OTLP endpoint is available again"),
                _ => {}
            }
            self.is_failing = result.is_err();
            let SpanCounters { exported, dropped } = &self.counts;
            if self.is_failing { dropped } else { exported }.inc_by(count as u64);
        }
    }
}
