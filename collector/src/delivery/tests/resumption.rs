use std::collections::HashMap;

use blackreel_schemas::Id;
use blackreel_store::SignSums;

use super::build_batch;
use crate::delivery::Batch;
use crate::delivery::recovery::reconcile_batch;
use crate::delivery::stage::STAGES;

const BODY_TABLES: [&str; 3] = ["pieces", "recordings", "words"];

/// `stored_versions` has the id and version of each row in the exchange table.
fn build_sums(stored_versions: &[(u128, i64)]) -> HashMap<Id, SignSums> {
    stored_versions.iter().map(|&(id, version)| (id.into(), [(version, 1)].into())).collect()
}

fn list_skipped_tables(
    mut batch: Batch,
    stored_versions: &[(u128, i64)],
    is_in_rollup: bool,
) -> Vec<&'static str> {
    let missing_ids = reconcile_batch(&mut batch, &build_sums(stored_versions), is_in_rollup);
    let skipped_stages = STAGES.into_iter().filter(|stage| stage.is_skipped(&batch, &missing_ids));
    skipped_stages.map(|stage| stage.get_table()).collect()
}

#[test]
fn unstored_batch_skips_no_table() {
    assert!(list_skipped_tables(build_batch(2), &[], false).is_empty());
}

#[test]
fn batch_with_stored_rows_skips_bodies_and_exchange_rows() {
    let batch = build_batch(2);
    let stored_versions = [(1, batch.version), (2, batch.version)];
    let expected_tables = [&BODY_TABLES[..], &[blackreel_store::EXCHANGE_TABLE]].concat();
    assert_eq!(list_skipped_tables(batch, &stored_versions, false), expected_tables);
}

#[test]
fn batch_that_was_stored_and_then_deleted_skips_every_table() {
    assert_eq!(list_skipped_tables(build_batch(2), &[], true).len(), STAGES.len());
}

#[test]
fn batch_of_restored_rows_skips_only_the_rollups() {
    let batch = Batch { updates_rollups: false, ..build_batch(1) };
    let rollup_tables = blackreel_store::write::rollup::RollupTable::ALL.iter();
    let expected_tables = Vec::from_iter(rollup_tables.map(|table| table.name()));
    assert_eq!(list_skipped_tables(batch, &[], false), expected_tables);
}

#[test]
fn batch_without_exchange_rows_retains_its_search_terms() {
    let batch = Batch { exchanges: Vec::new(), ..build_batch(1) };
    assert!(!list_skipped_tables(batch, &[], false).contains(&"words"));
}

#[test]
fn partially_stored_batch_inserts_missing_rows_and_omits_superseded_rows() {
    let mut batch = build_batch(3);
    let sums = build_sums(&[(1, batch.version), (2, batch.version + 1)]);
    assert_eq!(reconcile_batch(&mut batch, &sums, false), [Id::from(3)].into());
    assert_eq!(batch.list_exchange_ids(), [1, 3].map(Id::from));
    assert_eq!(batch.recordings.len(), 3);
}
