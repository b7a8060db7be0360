//! Rebuilds all derived data. Safe to interrupt, and to run concurrently with sidecars.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use blackreel_analysis::Analyzer;
use blackreel_analysis::prices::Prices;
use blackreel_schemas::Id;
use blackreel_store::write::rollup::RollupTable;
use blackreel_store::{DerivedIndex, EXCHANGE_TABLE, Store};
use futures_util::future::BoxFuture;

use super::grace_period::IN_FLIGHT_GRACE_PERIOD;
use crate::CollectorError;
use crate::correction::CorrectionLock;

#[derive(Debug, Default)]
pub struct ReindexReport {
    pub changed_count: u64,
    /// The number of recordings whose missing exchange row was restored.
    pub restored_count: u64,
    /// The number of lost rows that had no recording to restore them from. Totals count them as
    /// dropped.
    pub lost_count: u64,
    pub repaired_tables: Vec<String>,
}

/// `report_progress` is called with the number of recordings in each processed page.
pub async fn reindex_store(
    store: &Store,
    data_dir: &Path,
    prices: Prices,
    mut report_progress: impl FnMut(u64) + Send,
) -> Result<ReindexReport, CollectorError> {
    rebuild_derived_data(store, data_dir, prices, &mut report_progress).await
}

fn rebuild_derived_data<'a>(
    store: &'a Store,
    data_dir: &'a Path,
    prices: Prices,
    report_progress: &'a mut (dyn FnMut(u64) + Send),
) -> BoxFuture<'a, Result<ReindexReport, CollectorError>> {
    Box::pin(async move {
        store.remove_corrupt_parts().await?;
        // Linking looks up earlier exchanges by their anchors.
        store.add_missing_rows(DerivedIndex::Anchors).await?;
        let mut report = rebuild_rows(store, data_dir, prices, report_progress).await?;

        if report.changed_count + report.restored_count > 0 {
            // Otherwise running sidecars would keep using the row versions that they have cached.
            store.announce_deletion().await?;
        }
        report.lost_count = record_lost_rows(store, data_dir).await?;
        repair_rollups(store, data_dir).await?;
        store.finish_loss_record().await?;
        store.add_missing_rows(DerivedIndex::RunOutcomes).await?;
        store.replace_stale_errors().await?;
        report.repaired_tables = store.list_corrupt_tables().await?;
        store.clear_corruption_marks(|_| true).await?;
        Ok(report)
    })
}

async fn rebuild_rows(
    store: &Store,
    data_dir: &Path,
    prices: Prices,
    report_progress: &mut (dyn FnMut(u64) + Send),
) -> Result<ReindexReport, CollectorError> {
    // A recording that is stored after this query gets its row from the sidecar that stored it.
    let mut restorable_scopes = match store.find_recordings_without_one_row().await {
        Err(error) if error.is_corruption() => HashMap::new(),
        scopes => scopes?,
    };
    if !restorable_scopes.is_empty() {
        tokio::time::sleep(IN_FLIGHT_GRACE_PERIOD).await;
    }
    let (mut analyzer, mut report) = (Analyzer::new(prices), ReindexReport::default());
    let mut cursor = (Id::NONE, Id::NONE);
    loop {
        let correction_lock = CorrectionLock::acquire(store, data_dir).await?;
        let page = store.read_recording_page(cursor).await?;
        let Some(last) = page.last else { return Ok(report) };
        let ids: Vec<Id> = page.recordings.iter().map(|recording| recording.id).collect();
        let stored_rows = store.list_uncancelled_rows(&ids).await?;
        let pending = analyzer.decode_batch(page.recordings);
        let ancestors = store.load_ancestors(&analyzer.find_missing_keys(&pending)).await?;

        let stored_ids: HashSet<Id> = stored_rows.iter().map(|row| row.id).collect();
        let (mut with_row, mut without_row) = (Vec::new(), Vec::new());
        for analysis in analyzer.analyze_batch(pending, ancestors) {
            match restorable_scopes.remove(&analysis.row.id) {
                Some(scope) if !stored_ids.contains(&analysis.row.id) => {
                    without_row.push((analysis, scope));
                }
                _ => with_row.push(analysis),
            }
        }
        if !without_row.is_empty() {
            // Until the rollups are repaired, they may lack these rows.
            store.put_corruption_mark(EXCHANGE_TABLE).await?;
            report.restored_count += without_row.len() as u64;
            correction_lock.restore_rows(without_row).await?;
        }
        report.changed_count += correction_lock.replace_rows(stored_rows, with_row).await?;
        report_progress(ids.len() as u64);
        cursor = last;
    }
}

/// Records the lost rows as dropped, because repairing the rollups removes them from every total.
async fn record_lost_rows(store: &Store, data_dir: &Path) -> Result<u64, CollectorError> {
    // A deletion in progress would be counted as a loss.
    let _correction_lock = CorrectionLock::acquire(store, data_dir).await?;
    let count = store.count_lost_rows().await?;
    if count > 0 {
        store.record_loss(count).await?;
    }
    Ok(count)
}

async fn repair_rollups(store: &Store, data_dir: &Path) -> Result<(), CollectorError> {
    let reconciler = store.create_reconciler().await?;
    let grace_deadline = tokio::time::Instant::now() + IN_FLIGHT_GRACE_PERIOD;
    for &table in RollupTable::ALL {
        for days in reconciler.list_periods(table).await? {
            if reconciler.is_consistent(table, &days).await? {
                continue;
            }
            // An in-flight batch would be added twice: by the repair, and by its sidecar.
            if tokio::time::Instant::now() < grace_deadline {
                tokio::time::sleep_until(grace_deadline).await;
                if reconciler.is_consistent(table, &days).await? {
                    continue;
                }
            }
            let _correction_lock = CorrectionLock::acquire(store, data_dir).await?;
            store.put_corruption_mark(table.name()).await?;
            reconciler.repair_period(table, &days).await?;
        }
    }
    Ok(store.remove_expired_days().await?)
}
