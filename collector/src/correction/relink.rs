//! Links exchanges that were stored before one of their ancestors, which happens when a
//! conversation switches quickly between sidecars.
//!
//! Sidecars converge without a shared lock. Each corrects only the exchanges that it stored, so no
//! row is cancelled twice. A provisional ancestor row is never reused: the ancestor is analyzed
//! again from its recording, so the order of corrections does not matter.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use blackreel_analysis::{Analyzer, decode_unresolved_keys};
use blackreel_schemas::rows::ExchangeRow;
use blackreel_schemas::{Id, Recording};
use blackreel_store::{self as store, Store};

use super::CorrectionLock;
use crate::CollectorError;

/// The maximum number of exchanges to relink in one batch.
pub(crate) const RELINK_BATCH_SIZE: usize = 64;
/// Ancestors beyond this limit are used as stored, and their descendants are retried later.
const MAX_ANCESTRY_BYTES: usize = 128 << 20;

/// Corrects the exchanges `exchange_ids`, which this process stored. Returns the unresolved keys by
/// exchange id.
pub(crate) async fn relink_exchanges(
    store: &Store,
    data_dir: &Path,
    analyzer: &mut Analyzer,
    exchange_ids: &[Id],
) -> Result<HashMap<Id, Vec<u64>>, CollectorError> {
    let correction_lock = CorrectionLock::acquire(store, data_dir).await?;
    let stored_rows = store.get_rows_by_id(exchange_ids).await?;
    let (recordings, final_rows) = load_ancestry(store, stored_rows.clone()).await?;
    let mut pending = analyzer.decode_batch(recordings);
    for exchange in &mut pending {
        exchange.is_dry_run = !exchange_ids.contains(&exchange.recording().id);
    }
    let mut ancestors = store.load_ancestors(&analyzer.find_missing_keys(&pending)).await?;
    // The analyzer may have cached provisional versions of these rows.
    ancestors.bases.extend(store.read_bases(&final_rows).await?);
    ancestors.rows.extend(final_rows);
    let analyses = analyzer.analyze_batch(pending, ancestors);
    let unresolved_keys = analyses
        .iter()
        .map(|exchange| (exchange.row.id, exchange.unresolved_keys.clone()))
        .collect();
    correction_lock.replace_rows(stored_rows, analyses).await?;
    Ok(unresolved_keys)
}

/// Loads the recordings of `rows` and of their provisional ancestors, and their final parent rows.
async fn load_ancestry(
    store: &Store,
    mut rows: Vec<ExchangeRow>,
) -> Result<(Vec<Recording>, Vec<ExchangeRow>), store::StoreError> {
    let mut visited_ids: HashSet<Id> = rows.iter().map(|row| row.id).chain([Id::NONE]).collect();
    let (mut recordings, mut final_rows, mut bytes) = (Vec::new(), Vec::new(), 0);
    while !rows.is_empty() && bytes < MAX_ANCESTRY_BYTES {
        for recording in store.load_recordings_for_rows(&rows).await?.flatten() {
            bytes += recording.request.body.len();
            recordings.push(recording);
        }
        let keys: Vec<u64> = rows.iter().flat_map(decode_unresolved_keys).flatten().collect();
        let anchored_ids = store.find_by_anchor(&keys).await?.into_iter().map(|(_, id)| id);
        let parent_ids = rows.iter().flat_map(|row| [row.parent, row.retry_of]);
        let ids: Vec<Id> =
            anchored_ids.chain(parent_ids).filter(|&id| visited_ids.insert(id)).collect();
        rows = store.get_rows_by_id(&ids).await?;
        // A row whose `context` cannot be decoded is analyzed again, like a provisional one.
        final_rows.extend(
            rows.extract_if(.., |row| {
                decode_unresolved_keys(row).is_ok_and(|keys| keys.is_empty())
            }),
        );
    }
    final_rows.append(&mut rows);
    Ok((recordings, final_rows))
}
