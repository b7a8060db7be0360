//! The root span of a run whose app sends no trace context.
//!
//! A run has no explicit end, and a span can be exported only once. The process that recorded the
//! run's first exchange therefore exports the root, at the agent's first final reply or after an
//! idle timeout.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::time::{Duration, SystemTime};

use blackreel_analysis::CALL_TIMEOUT_MICROS;
use blackreel_schemas::Id;
use opentelemetry::trace::Status;
use opentelemetry_sdk::trace::SpanData;
use tokio::time::Instant;

const IDLE_TIMEOUT: Duration = Duration::from_micros(CALL_TIMEOUT_MICROS.unsigned_abs());
const MAX_OPEN_SPANS: usize = 20_000;

/// The changes that an exchange makes to its run's root span.
pub(super) struct RootSpanUpdate {
    pub run: Id,
    /// The root span, if this exchange is the first of its run.
    pub root: Option<SpanData>,
    pub ended_at: SystemTime,
    pub status: Status,
    pub is_final_reply: bool,
}

/// The open root spans, each with the time of its run's last activity.
#[derive(Default)]
pub(super) struct RootSpans(HashMap<Id, (SpanData, Instant)>);

impl RootSpans {
    /// Returns the run's root span if `update` ends it.
    pub fn apply_update(&mut self, update: RootSpanUpdate, now: Instant) -> Option<SpanData> {
        let is_full = self.0.len() >= MAX_OPEN_SPANS;
        let mut entry = match self.0.entry(update.run) {
            Entry::Occupied(entry) => entry,
            Entry::Vacant(entry) => entry.insert_entry((update.root?, now)),
        };
        let (root, last_activity_at) = entry.get_mut();
        *last_activity_at = now;
        root.end_time = root.end_time.max(update.ended_at);
        root.status = update.status;
        (update.is_final_reply || is_full).then(|| entry.remove().0)
    }

    pub fn end_idle_spans(&mut self, now: Instant) -> impl Iterator<Item = SpanData> {
        let idle_spans = self
            .0
            .extract_if(move |_, (_, last_activity_at)| now - *last_activity_at >= IDLE_TIMEOUT);
        idle_spans.map(|(_, (root, _))| root)
    }

    pub fn end_all_spans(&mut self) -> impl Iterator<Item = SpanData> {
        self.0.drain().map(|(_, (root, _))| root)
    }
}

#[cfg(test)]
mod tests {
    use opentelemetry::trace::{SpanContext, SpanId, SpanKind};

    use super::*;

    fn build_initial_update(run: u128, ended_at: SystemTime) -> RootSpanUpdate {
        let root = SpanData {
            span_context: SpanContext::empty_context(),
            parent_span_id: SpanId::INVALID,
            parent_span_is_remote: false,
            span_kind: SpanKind::Internal,
            name: run.to_string().into(),
            start_time: SystemTime::UNIX_EPOCH,
            end_time: ended_at,
            attributes: Vec::new(),
            dropped_attributes_count: 0,
            events: Default::default(),
            links: Default::default(),
            status: Status::Unset,
            instrumentation_scope: Default::default(),
        };
        let (run, root) = (run.into(), Some(root));
        RootSpanUpdate { run, root, ended_at, status: Status::Unset, is_final_reply: false }
    }

    #[test]
    fn root_span_is_exported_once_after_idle_timeout_with_last_end_time() {
        let (mut roots, start) = (RootSpans::default(), Instant::now());
        let now = |seconds| start + Duration::from_secs(seconds);
        let time = |seconds| SystemTime::UNIX_EPOCH + Duration::from_secs(seconds);
        let build_next_update = |run, seconds| RootSpanUpdate {
            root: None,
            ..build_initial_update(run, time(seconds))
        };
        assert_eq!(roots.apply_update(build_initial_update(1, time(0)), now(0)), None);
        assert_eq!(roots.apply_update(build_initial_update(2, time(0)), now(0)), None);
        assert_eq!(roots.apply_update(build_next_update(2, 100), now(100)), None);

        let mut collect_ended_spans = |seconds| -> Vec<_> {
            roots.end_idle_spans(now(seconds)).map(|root| (root.name, root.end_time)).collect()
        };
        assert_eq!(collect_ended_spans(299), []);
        assert_eq!(collect_ended_spans(300), [("1".into(), time(0))]);
        assert_eq!(collect_ended_spans(399), []);
        assert_eq!(collect_ended_spans(400), [("2".into(), time(100))]);

        let final_update = RootSpanUpdate { is_final_reply: true, ..build_next_update(1, 500) };
        assert_eq!(roots.apply_update(final_update, now(500)), None);
        assert_eq!(roots.end_all_spans().count(), 0);
    }
}
