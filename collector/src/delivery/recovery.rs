//! Determines the result of an unacknowledged insert of exchange rows from the table's contents.

use std::collections::{HashMap, HashSet};

use blackreel_schemas::Id;
use blackreel_schemas::rows::ExchangeRow;
use blackreel_store::write::rollup::RollupTable;
use blackreel_store::{BatchStatements, EXCHANGE_TABLE, SignSums, Store, StoreError};

use super::Batch;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum RowState {
    Missing,
    Stored,
    /// `reindex` has since written the exchange and updated the rollups.
    Superseded,
}

/// Queries the store for the arguments of [`reconcile_batch`], and returns its result.
pub(super) async fn find_missing_exchanges(
    batch: &mut Batch,
    store: &Store,
    statements: &BatchStatements,
) -> Result<HashSet<Id>, StoreError> {
    let ids = batch.list_exchange_ids();
    let sums = match statements.sum_signs(&ids).await {
        Err(error) if error.is_corruption() => {
            store.mark_corrupt(EXCHANGE_TABLE, &error).await?;
            return Ok(ids.into_iter().collect());
        }
        sums => sums?,
    };
    let table = RollupTable::Spend;
    let is_in_rollup = match statements.query_progress(table, batch.writer.0).await {
        Err(error) if error.is_table_corruption(table.name()) => false,
        progress => progress?.count_included_rows(batch.version) > 0,
    };
    Ok(reconcile_batch(batch, &sums, is_in_rollup))
}

/// Returns the exchanges whose rows are still to be inserted, and removes from `batch` the rows
/// that must not be sent again. `is_in_rollup` is whether the first rollup has any of its sums.
pub(super) fn reconcile_batch(
    batch: &mut Batch,
    sums: &HashMap<Id, SignSums>,
    is_in_rollup: bool,
) -> HashSet<Id> {
    let (mut missing_ids, mut superseded_ids) = (HashSet::new(), HashSet::new());
    for rows in batch.group_rows() {
        let id = rows[0].id;
        match classify_rows(batch, rows, sums.get(&id).unwrap_or(&SignSums::new())) {
            // Rollups are inserted after exchange rows, so these rows were stored and then deleted.
            RowState::Missing if is_in_rollup => superseded_ids.insert(id),
            RowState::Missing => missing_ids.insert(id),
            RowState::Superseded => superseded_ids.insert(id),
            RowState::Stored => false,
        };
    }
    if missing_ids.is_empty() && !batch.exchanges.is_empty() {
        // Bodies are inserted before exchange rows, so they were stored. Inserting them again could
        // undo a deletion.
        batch.clear_bodies();
    }
    batch.exchanges.retain(|row| !superseded_ids.contains(&row.id));
    missing_ids
}

/// `rows` are all rows of one exchange in `batch`. A merge may have collapsed a row with its
/// cancelling row, so only the sign sums are reliable.
fn classify_rows(batch: &Batch, rows: &[ExchangeRow], sums: &SignSums) -> RowState {
    let get_sum = |version: i64| sums.get(&version).copied().unwrap_or(0);
    let (new_rows, cancelling_rows): (Vec<_>, Vec<_>) =
        rows.iter().partition(|row| batch.is_new_row(row));
    let is_uncancelled = cancelling_rows.iter().any(|row| get_sum(row.version) != 0);
    match (new_rows.is_empty(), cancelling_rows.is_empty()) {
        (false, _) if get_sum(batch.version) > 0 => RowState::Stored,
        (_, false) if is_uncancelled => RowState::Missing,
        (true, _) => RowState::Stored,
        (false, true) if sums.values().all(|&sum| sum == 0) => RowState::Missing,
        (false, _) => RowState::Superseded,
    }
}

#[cfg(test)]
mod tests {
    use super::RowState::*;
    use super::*;
    use crate::delivery::WriterId;

    const OLD_VERSION: i64 = 1;
    const OTHER_VERSION: i64 = 2;
    const NEW_VERSION: i64 = 3;

    fn classify_batch(has_cancel: bool, has_add: bool, sums: &[(i64, i64)]) -> RowState {
        let mut batch = Batch { version: NEW_VERSION, ..Batch::new(WriterId::generate()) };
        let row = ExchangeRow { sign: 1, version: OLD_VERSION, ..ExchangeRow::default() };
        if has_cancel {
            batch.cancel_row(row.clone());
        }
        if has_add {
            batch.add_row(row);
        }
        classify_rows(&batch, &batch.exchanges, &sums.iter().copied().collect())
    }

    #[test]
    fn new_exchange_is_missing_unless_a_version_has_nonzero_sum() {
        assert_eq!(classify_batch(false, true, &[]), Missing);
        assert_eq!(classify_batch(false, true, &[(NEW_VERSION, 1)]), Stored);
        assert_eq!(
            classify_batch(false, true, &[(NEW_VERSION, 0), (OTHER_VERSION, 1)]),
            Superseded
        );
    }

    #[test]
    fn correction_is_missing_while_old_version_has_nonzero_sum() {
        assert_eq!(classify_batch(true, true, &[(OLD_VERSION, 1)]), Missing);
        assert_eq!(classify_batch(true, true, &[(NEW_VERSION, 1)]), Stored);
        assert_eq!(classify_batch(true, true, &[(OLD_VERSION, 0), (OTHER_VERSION, 1)]), Superseded);
    }

    #[test]
    fn deletion_is_stored_even_after_its_rows_are_collapsed() {
        assert_eq!(classify_batch(true, false, &[(OLD_VERSION, 1)]), Missing);
        assert_eq!(classify_batch(true, false, &[(OLD_VERSION, 0)]), Stored);
        assert_eq!(classify_batch(true, false, &[]), Stored);
    }
}
