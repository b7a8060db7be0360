//! Keeps concurrent model exchanges and MCP calls in their recorded order.
//!
//! Data recorded at time T is delayed until every request that arrived before T has arrived again,
//! and every response that ended before T has ended again. An awaited event cannot depend on
//! delayed data, so an app that repeats its recorded behavior never deadlocks. Otherwise, the first
//! timeout disables ordering.

use std::collections::BTreeSet;
use std::time::Duration;

use blackreel_protocol::dialect::Operation;
use blackreel_protocol::mcp::McpMessageKind;
use blackreel_schemas::Recording;
use blackreel_schemas::recording::Termination;
use tokio::sync::watch;

use super::cassette_index::{CassetteIndex, get_operation};

const ORDERING_TIMEOUT: Duration = Duration::from_secs(3);
/// The minimum and maximum time for the app to process one response's end before a concurrent
/// response continues. The recorded gap is clamped to this range.
const GAP_BOUNDS_MICROS: (i64, i64) = (5_000, 25_000);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum ExchangeEvent {
    Arrival,
    End,
}

#[derive(Default)]
pub(super) struct Sequencer {
    /// Events not yet replayed, ordered by recorded time in microseconds.
    pending: watch::Sender<BTreeSet<(i64, ExchangeEvent, usize)>>,
    end_times: BTreeSet<i64>,
}

impl Sequencer {
    /// Creates the sequencer for a replay that starts at step `first`.
    pub fn new(index: &CassetteIndex, first: usize) -> Self {
        let mut pending = BTreeSet::new();
        let start = index
            .cassette
            .iter_partial_recordings()
            .nth(first)
            .filter(|_| first > 0)
            .map(|it| it.id);
        for (step, recording) in index.cassette.iter_partial_recordings().enumerate().skip(first) {
            let kind = index.mcp_requests[step].as_ref().map(|request| request.kind);
            let is_ordered = get_operation(recording) == Some(Operation::Generate)
                || matches!(kind, Some(McpMessageKind::Call | McpMessageKind::Response));
            if is_ordered && start <= Some(recording.id) {
                pending.insert(build_event_key(recording, ExchangeEvent::Arrival, step));
                if recording.ending() != Termination::ClientDisconnected
                    && kind != Some(McpMessageKind::Response)
                {
                    pending.insert(build_event_key(recording, ExchangeEvent::End, step));
                }
            }
        }
        let end_times =
            pending.iter().filter(|each| each.1 == ExchangeEvent::End).map(|each| each.0).collect();
        Self { pending: watch::Sender::new(pending), end_times }
    }

    pub fn record_event(&self, recording: &Recording, event: ExchangeEvent, step: usize) {
        self.pending
            .send_if_modified(|pending| pending.remove(&build_event_key(recording, event, step)));
    }

    pub fn disable_ordering(&self) {
        self.pending.send_replace(BTreeSet::new());
    }

    /// Waits, with no timeout, for all events recorded before `until`.
    pub async fn wait_without_timeout(&self, until: i64) {
        let has_passed =
            |pending: &BTreeSet<(i64, _, _)>| pending.first().is_none_or(|it| it.0 >= until);
        // `self` owns the sender, so `wait_for` cannot fail.
        let _ = self.pending.subscribe().wait_for(has_passed).await;
    }

    /// Waits for all events recorded before `until`. `since` is the `until` of the caller's
    /// previous wait.
    pub async fn wait_with_timeout(&self, since: i64, until: i64) {
        let mut pending = self.pending.subscribe();
        while pending.borrow_and_update().first().is_some_and(|(time, ..)| *time < until) {
            if tokio::time::timeout(ORDERING_TIMEOUT, pending.changed()).await.is_err() {
                self.disable_ordering();
            }
        }
        if let Some(end) = self.end_times.range(since.min(until)..until).next_back() {
            let micros =
                (until - end).clamp(GAP_BOUNDS_MICROS.0, GAP_BOUNDS_MICROS.1).unsigned_abs();
            tokio::time::sleep(Duration::from_micros(micros)).await;
        }
    }
}

/// Converts an offset of `micros` into `recording` to absolute microseconds.
pub(super) fn to_absolute_micros(recording: &Recording, micros: u64) -> i64 {
    recording.id.to_micros().saturating_add_unsigned(micros.min(recording.duration_micros))
}

fn build_event_key(
    recording: &Recording,
    event: ExchangeEvent,
    step: usize,
) -> (i64, ExchangeEvent, usize) {
    (
        to_absolute_micros(recording, if event == ExchangeEvent::End { u64::MAX } else { 0 }),
        event,
        step,
    )
}
