use blackreel_schemas::Id;

use super::{build_batch, build_row};
use crate::delivery::Batch;
use crate::delivery::insert_size::RecoveryAction;
use crate::delivery::rejection::{
    BatchReduction, reduce_failed_batch, remove_dependent_recordings,
};

fn bisect_batch(batch: Batch) -> [Batch; 2] {
    match reduce_failed_batch(batch, RecoveryAction::Split) {
        Some(BatchReduction::Bisected(halves)) => halves,
        other => panic!("expected two halves, got {other:?}"),
    }
}

/// Builds a batch that cancels and replaces the rows of the exchanges `1..=exchange_count`.
fn build_correction(exchange_count: u128) -> Batch {
    let mut batch = build_batch(0);
    for number in 1..=exchange_count {
        batch.cancel_row(build_row(number));
        batch.add_row(build_row(number));
    }
    batch
}

#[test]
fn bisection_preserves_order_and_gives_each_half_its_own_writer() {
    let [first, second] = bisect_batch(Batch { updates_rollups: false, ..build_batch(5) });
    assert_eq!(first.list_exchange_ids(), [1, 2].map(Id::from));
    assert_eq!(second.list_exchange_ids(), [3, 4, 5].map(Id::from));
    assert_ne!(first.writer.0, second.writer.0);
    for half in [first, second] {
        assert!(!half.updates_rollups && half.exchanges.iter().all(|row| half.is_new_row(row)));
    }
}

#[test]
fn bisection_keeps_a_cancelling_row_unchanged_and_with_its_replacement() {
    for half in bisect_batch(build_correction(2)) {
        let rows = half.exchanges.iter().map(|row| (row.sign, row.version));
        assert_eq!(Vec::from_iter(rows), [(-1, 0), (1, half.version)]);
        assert_eq!(half.list_exchange_ids().len(), 1);
    }
}

#[test]
fn single_exchange_is_sent_undecoded_before_it_is_rejected() {
    let reduction = reduce_failed_batch(build_batch(1), RecoveryAction::Reject);
    let Some(BatchReduction::Undecoded(id, batch)) = reduction else {
        panic!("expected an undecoded batch, got {reduction:?}");
    };
    assert_eq!((id, &*batch.exchanges[0].model), (Id::from(1), ""));
    assert!(batch.is_new_row(&batch.exchanges[0]));
    let reduction = reduce_failed_batch(batch, RecoveryAction::Reject);
    assert!(matches!(reduction, Some(BatchReduction::Rejected(rejected_id)) if rejected_id == id));
}

#[test]
fn rejected_correction_is_not_sent_undecoded() {
    let reduction = reduce_failed_batch(build_correction(1), RecoveryAction::Reject);
    assert!(matches!(reduction, Some(BatchReduction::Rejected(_))));
}

#[test]
fn empty_batch_is_not_bisected() {
    assert!(reduce_failed_batch(build_batch(0), RecoveryAction::Split).is_none());
}

#[test]
fn rejected_blob_removes_only_the_recordings_that_reference_it_in_its_scope() {
    let mut batch = build_batch(4);
    let address = batch.blobs[0].address;
    batch.recordings[1].response = address;
    (batch.recordings[2].response, batch.recordings[2].scope) = (address, Id::from(3));
    assert_eq!(remove_dependent_recordings(&mut batch, 0), [1, 2].map(Id::from));
    assert_eq!(Vec::from_iter(batch.recordings.iter().map(|row| row.id)), [3, 4].map(Id::from));
}
