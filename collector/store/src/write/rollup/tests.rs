use blackreel_schemas::rows::{BillLine, CallRow, ExchangeKind};
use blackreel_schemas::{Id, Usd};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::with_row_type;

fn build_exchange(tool_count: usize, tag_count: usize, hour: i64) -> ExchangeRow {
    let build_line = |index| BillLine {
        is_tool: true,
        key: format!("tool{index}"),
        fees: Usd(3),
        ..BillLine::default()
    };
    let id = Id::from(1 << 100);
    ExchangeRow {
        run: id,
        id,
        sign: 1,
        kind: ExchangeKind::Model,
        started_at: hour * 3_600_000_000,
        duration_micros: 1000 * tool_count as u64,
        cost: Usd(3 * tool_count as i64),
        tags: (0..tag_count).map(|index| (format!("key{index}"), "value".to_owned())).collect(),
        bill: (0..tool_count).map(build_line).collect(),
        calls: vec![CallRow { tool: "tool0".to_owned(), ..CallRow::default() }],
        ..ExchangeRow::default()
    }
}

fn generate_exchanges() -> impl Strategy<Value = Vec<ExchangeRow>> {
    let exchange = (1..60_usize, 0..12_usize, 0..50_i64);
    let exchange = exchange.prop_map(|(tools, tags, hour)| build_exchange(tools, tags, hour));
    prop::collection::vec(exchange, 1..6)
}

fn sum_checksums<R: RollupRow>(rows: &[R]) -> u64 {
    rows.iter().map(R::compute_checksum).fold(0, u64::wrapping_add)
}

#[test]
fn the_row_count_is_the_sum_of_tools_and_tags_and_not_their_product() {
    let rows: Vec<BillRollupRow> = sum_exchanges([&build_exchange(500, 20, 0)]);
    assert_eq!(rows.len(), 2 * (500 + 20));
}

#[test]
fn progress_counts_the_included_rows_of_a_batch() {
    let progress = WriterProgress::from(u128::from(WriterProgress::from_partial_batch(20, 7)));
    let counts = [19, 20, 21].map(|version| progress.count_included_rows(version));
    assert_eq!(counts, [usize::MAX, 7, 0]);
    assert_eq!(WriterProgress::from_complete_batch(20).count_included_rows(20), usize::MAX);
    for table in RollupTable::ALL {
        let stored = with_row_type!(table, R => R::from_progress(9, progress).get_progress());
        assert_eq!(stored, Some((9, progress)), "{table}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn the_bill_of_each_tag_equals_its_spend(exchanges in generate_exchanges()) {
        let bill: Vec<BillRollupRow> = sum_exchanges(&exchanges);
        for spend in sum_exchanges::<SpendRollupRow>(&exchanges) {
            let key = (spend.is_day, &spend.tag, spend.started_at);
            let lines = bill.iter().filter(|row| (row.is_day, &row.tag, row.started_at) == key);
            let sums = lines.fold((0, 0), |(fees, calls), row| (fees + row.fees, calls + row.calls));
            prop_assert_eq!(sums, (spend.cost, spend.exchanges));
        }
    }

    #[test]
    fn cancelling_rows_leave_only_zeros(exchanges in generate_exchanges()) {
        let cancelling = exchanges.iter().map(|row| ExchangeRow { sign: -1, ..row.clone() });
        let all_rows: Vec<_> = cancelling.chain(exchanges.clone()).collect();
        for table in RollupTable::ALL {
            let is_zero = with_row_type!(table, R => sum_exchanges::<R>(&all_rows).iter().all(R::is_zero));
            prop_assert!(is_zero, "{table}");
        }
    }

    #[test]
    fn the_checksum_ignores_merging_and_detects_a_missing_exchange(exchanges in generate_exchanges()) {
        for table in [RollupTable::Spend, RollupTable::Bill, RollupTable::Runs] {
            let [merged, unmerged, incomplete] = with_row_type!(table, R => {
                let unmerged: Vec<R> = exchanges.iter().flat_map(|exchange| sum_exchanges([exchange])).collect();
                [sum_exchanges(&exchanges), unmerged, sum_exchanges(&exchanges[1..])]
                    .map(|rows| sum_checksums(&rows))
            });
            prop_assert_eq!(merged, unmerged);
            prop_assert_ne!(merged, incomplete);
        }
    }
}
