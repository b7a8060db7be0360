//! Fallbacks for an exchange that cannot be analyzed, or whose row the store rejects.

use blackreel_schemas::rows::{ExchangeKind, ExchangeRow};
use blackreel_schemas::{Id, Recording};

use super::builder::{build_base_row, determine_outcome};

/// Builds the row of an exchange whose analysis panicked. `run` is `None` if the exchange is not
/// linked.
pub(crate) fn build_fallback_row(recording: &Recording, run: Option<Id>) -> ExchangeRow {
    let (outcome, error) = determine_outcome(recording, None);
    let run = run.unwrap_or(recording.id);
    ExchangeRow { sign: 1, run, turn: 1, outcome, error, ..build_base_row(recording) }
}

/// Returns `row` without the fields decoded from its bodies. Retains the run links, and `context`,
/// which is the delta base of the child rows.
pub fn strip_decoded_fields(row: ExchangeRow) -> ExchangeRow {
    ExchangeRow {
        kind: ExchangeKind::Undecoded,
        run: row.run,
        id: row.id,
        sign: row.sign,
        version: row.version,
        scope: row.scope,
        started_at: row.started_at,
        origin: row.origin,
        launch: row.launch,
        forked_from: row.forked_from,
        run_name: row.run_name,
        app: row.app,
        tags: row.tags,
        parent: row.parent,
        link: row.link,
        retry_of: row.retry_of,
        recovers_failure: row.recovers_failure,
        turn: row.turn,
        upstream: row.upstream,
        provider: row.provider,
        method: row.method,
        path: row.path,
        masked: row.masked,
        is_truncated: row.is_truncated,
        status: row.status,
        outcome: row.outcome,
        duration_micros: row.duration_micros,
        context: row.context,
        ..ExchangeRow::default()
    }
}
