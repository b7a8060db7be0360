//! Associates exit and mark events with their runs.

use blackreel_protocol::redaction::masking::mask_text;
use blackreel_schemas::Id;
use blackreel_schemas::rows::EventRow;
use blackreel_schemas::spool_entry::{EntryEnvelope, LaunchExit, OutcomeMark, SpoolEntry};
use blackreel_store::{self as store, RunTarget, Store};
use prost::Message;

/// Stores an event idempotently. Returns false if its run is not found yet.
pub(crate) async fn store_event(
    store: &Store,
    entry: &SpoolEntry,
) -> Result<bool, store::StoreError> {
    let rows = match entry {
        SpoolEntry::Exit(exit) => {
            build_exit_rows(exit, &store.list_launch_runs(exit.launch).await?)
        }
        SpoolEntry::Mark(mark) => {
            let run = match store.resolve_exact_match(&mark.target).await? {
                Some(RunTarget::Run(run)) => run,
                _ => Id::NONE,
            };
            vec![build_mark_row(mark, run)]
        }
        SpoolEntry::Recording(_) => Vec::new(),
    };
    store.insert_events(&rows).await?;
    Ok(rows.iter().all(|row| row.run != Id::NONE))
}

/// An exit closes all `runs` of a launch. A non-zero exit code marks the last run as failed.
fn build_exit_rows(exit: &LaunchExit, runs: &[Id]) -> Vec<EventRow> {
    let build_row = |&run: &Id| {
        let failed = runs.last() == Some(&run) && exit.code != 0 && !exit.interrupted;
        let reason = if failed {
            format!("the command exited with code {}", exit.code)
        } else {
            String::new()
        };
        EventRow {
            run,
            id: exit.id,
            is_mark: false,
            failed,
            reason,
            entry: encode_entry(SpoolEntry::Exit(exit.clone())),
        }
    };
    runs.iter().map(build_row).collect()
}

fn build_mark_row(mark: &OutcomeMark, run: Id) -> EventRow {
    let reason = mask_text(&mark.reason);
    let entry =
        encode_entry(SpoolEntry::Mark(OutcomeMark { reason: reason.clone(), ..mark.clone() }));
    EventRow { run, id: mark.id, is_mark: true, failed: mark.failed, reason, entry }
}

fn encode_entry(entry: SpoolEntry) -> bytes::Bytes {
    EntryEnvelope { entry: Some(entry) }.encode_to_vec().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nonzero_exit_code_fails_only_the_last_run_unless_interrupted() {
        let list_failures = |code, interrupted| {
            let exit = LaunchExit { code, interrupted, ..LaunchExit::default() };
            let rows = build_exit_rows(&exit, &[Id::from(1), Id::from(2)]);
            Vec::from_iter(rows.iter().map(|row| row.failed))
        };
        assert_eq!(list_failures(3, false), [false, true]);
        assert_eq!(list_failures(3, true), [false, false]);
        assert_eq!(list_failures(0, false), [false, false]);
    }
}
