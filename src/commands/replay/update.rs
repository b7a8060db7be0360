//! `--update`: a cassette's steps up to the divergence, followed by the live exchanges.

use std::sync::Arc;

use blackreel_protocol::RecordingExt;
use blackreel_protocol::cassette::Cassette;
use blackreel_protocol::redaction::masking::{MaskingExt, mask_in_place};
use blackreel_protocol::redaction::privacy::Privacy;
use blackreel_proxy::replay::Replay;
use blackreel_schemas::recording::{ExchangeLabels, Origin};
use blackreel_schemas::spool_entry::{EntrySink, LaunchExit, SpoolEntry};
use blackreel_schemas::{Id, Recording};
use parking_lot::Mutex;

use crate::launch::child::ChildExit;

/// Forwards entries to the spool, and optionally retains a copy of the live recordings.
pub struct TeeSink {
    sink: Arc<dyn EntrySink>,
    retains_copies: bool,
    live_recordings: Mutex<Vec<Recording>>,
}

impl EntrySink for TeeSink {
    fn submit(&self, entry: SpoolEntry) {
        if let SpoolEntry::Recording(recording) = &entry
            && self.retains_copies
            && recording.origin() == Origin::Live
        {
            self.live_recordings.lock().push((**recording).clone());
        }
        self.sink.submit(entry);
    }
}

impl TeeSink {
    pub fn new(sink: Arc<dyn EntrySink>, retains_copies: bool) -> Self {
        Self { sink, retains_copies, live_recordings: Mutex::default() }
    }

    /// Returns the updated cassette, or the reason that `old_cassette` must remain unchanged.
    pub fn build_updated_cassette(
        &self,
        old_cassette: &Cassette,
        replay: &Replay,
        child_exit: ChildExit,
        privacy: &Privacy,
    ) -> Result<Cassette, &'static str> {
        let live_recordings = std::mem::take(&mut *self.live_recordings.lock());
        let report = replay.build_report();
        // MCP servers are initialized live even if there is no divergence.
        let mut model_calls =
            live_recordings.iter().filter(|exchange| !exchange.may_be_mcp()).peekable();
        let has_model_calls = model_calls.peek().is_some();
        if child_exit.interrupted {
            return Err("the command was interrupted");
        } else if report.refused > 0 {
            return Err("the replay rejected a request");
        } else if report.live == 0 && report.unused.is_empty() {
            return Err("no request diverged from the cassette");
        } else if report.live == 0 && child_exit.code != 0 {
            return Err("the command failed before any request diverged");
        } else if has_model_calls
            && !model_calls.any(|exchange| (200..400).contains(&exchange.status))
        {
            return Err("no live request received a successful response");
        }

        // The live recordings continue the recorded run, regardless of the fork's labels in the
        // store.
        let ExchangeLabels { launch, run_name, forked_from, .. } =
            old_cassette.get_partial_recording(0).labels.clone();
        let live_recordings = live_recordings.into_iter().map(|mut recording| {
            recording.labels = ExchangeLabels {
                launch,
                run_name: run_name.clone(),
                forked_from,
                ..recording.labels
            };
            let mut entry = sanitize_recording(recording).into();
            privacy.apply(&mut entry);
            entry
        });
        let replayed_recordings =
            replay.list_replayed_steps().into_iter().map(|step| old_cassette.build_recording(step));
        let exit =
            LaunchExit { id: Id::now(), launch, code: child_exit.code.into(), interrupted: false };
        let mut new_cassette = Cassette::new(
            replayed_recordings
                .map(SpoolEntry::from)
                .chain(live_recordings)
                .chain([SpoolEntry::Exit(exit)]),
        );
        if new_cassette.is_empty() {
            return Err("the command sent no request");
        }
        if let Some(redaction) = old_cassette.redaction() {
            new_cassette.redact(redaction.clone());
        }
        Ok(new_cassette)
    }
}

fn sanitize_recording(mut recording: Recording) -> Recording {
    recording.sanitize();
    recording.mask_heads();
    let reply = recording.detect_dialect().map(|(dialect, _)| dialect.decode_reply(&recording));
    recording.mask_response(reply.as_ref());
    recording.masked |= mask_in_place(&mut recording.request.body);
    recording
}
