use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::tree::{MAX_DEPTH, decode_index, decode_roots, remove_middle};
use super::*;

const SCOPE: Id = Id::NONE;

fn hash_number(number: usize) -> u128 {
    body_split::hash_blob(&number.to_le_bytes())
}

fn build_row(addresses: &[u128], index_blobs: &mut BlobMap) -> RecordingRow {
    let (request, request_depth) = build_tree(addresses.to_vec(), |bytes| {
        let address = body_split::hash_blob(&bytes);
        index_blobs.insert((0, SCOPE, address), bytes);
        address
    });
    RecordingRow {
        day: 0,
        scope: SCOPE,
        id: Id::NONE,
        envelope: Bytes::new(),
        chunk_ends: Vec::new(),
        chunk_micros: Vec::new(),
        request,
        response: hash_number(usize::MAX),
        is_response_compressed: false,
        request_depth,
    }
}

/// The mean bytes per step added to the row and to index blobs (including their keys).
fn measure_step_bytes(build_list: impl Fn(usize) -> Vec<u128>) -> (usize, usize) {
    const STEP_COUNT: usize = 100;
    let count_bytes = |blobs: &BlobMap| -> usize {
        blobs.values().map(|bytes| size_of::<BlobKey>() + bytes.len()).sum()
    };
    let mut blobs = BlobMap::new();
    build_row(&build_list(0), &mut blobs);
    let initial_bytes = count_bytes(&blobs);
    let rows = (1..=STEP_COUNT).map(|step| build_row(&build_list(step), &mut blobs));
    let row_bytes: usize = rows.map(|row| size_of_val(&row.request[..])).sum();
    (row_bytes / STEP_COUNT, (count_bytes(&blobs) - initial_bytes) / STEP_COUNT)
}

#[test]
fn a_step_adds_few_bytes_when_the_history_grows_changes_its_prefix_or_slides() {
    let history: Vec<u128> = (0..21_000).map(hash_number).collect();
    let suffix = [8, 16, 24];
    for length in [200, 2000, 20_000] {
        let grow = |step| [&history[..length + 2 * step], &suffix].concat();
        let change_prefix = |step| [vec![hash_number(30_000 + step)], grow(step)].concat();
        let slide = |step| grow(step).split_off(2 * step);
        let sizes = [
            measure_step_bytes(grow),
            measure_step_bytes(change_prefix),
            measure_step_bytes(slide),
        ];
        println!("{length} blobs: (row, index) bytes per step {sizes:?}");
        assert!(sizes.iter().all(|&(row, index)| row < 1800 && index < 150), "{sizes:?}");
    }
}

#[test]
fn a_short_list_stays_flat() {
    let addresses: Vec<u128> = (0..32).map(hash_number).collect();
    let mut blobs = BlobMap::new();
    let row = build_row(&addresses, &mut blobs);
    assert_eq!((row.request, row.request_depth, blobs.len()), (addresses, 0, 0));
}

#[test]
fn invalid_row_or_index_blob_is_rejected() {
    assert_eq!(decode_roots(&[1, 0, 2], 1), None);
    assert_eq!(decode_roots(&[1, 0, 2, 0, 3], 0), None);
    assert_eq!(decode_roots(&[0; 2 * (MAX_DEPTH as usize + 1)], MAX_DEPTH + 1), None);
    assert_eq!(decode_roots(&[], u8::MAX), None);
    assert!(decode_index(&[1; 65]).is_some());
    for bytes in [&[2; 65][..], &[1; 66], &[1; 17], &[]] {
        assert!(decode_index(bytes).is_none(), "{bytes:?}");
    }
}

/// With few distinct values, a list has a boundary at every address or at none.
fn generate_addresses() -> impl Strategy<Value = Vec<u128>> {
    let distinct_count = prop_oneof![1..4_usize, Just(1_000_000)];
    let numbers = (distinct_count, 0..1000_usize, prop_oneof![0..100_usize, 0..6000_usize]);
    numbers.prop_flat_map(|(count, first, length)| {
        vec((first..first + count).prop_map(hash_number), length)
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 100, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn tree_expands_to_full_list_or_to_head_and_tail(
        addresses in generate_addresses(),
        head_count in 0..50_usize,
        tail_count in 0..200_usize,
    ) {
        let mut blobs = BlobMap::new();
        let row = build_row(&addresses, &mut blobs);
        prop_assert!(row.request.len() <= 250);
        let mut expected: Vec<BlobNode> = addresses.iter().copied().map(BlobNode::leaf).collect();
        prop_assert_eq!(&list_leaves(&row, &blobs).unwrap(), &expected);

        let mut nodes = list_request_roots(&row).unwrap();
        for _ in 0..=row.request_depth {
            remove_middle(&mut nodes, head_count, tail_count);
            nodes = expand_nodes(&row, nodes, &blobs).unwrap();
        }
        if expected.len() > head_count + tail_count {
            expected.drain(head_count..expected.len() - tail_count);
        }
        prop_assert_eq!(nodes, expected);

        if let Some(&key) = blobs.keys().min() {
            blobs.remove(&key);
            prop_assert_eq!(list_leaves(&row, &blobs), None);
        }
    }

    #[test]
    fn blob_addresses_include_only_blobs_referenced_by_row(addresses in generate_addresses()) {
        let mut blobs = BlobMap::new();
        let row = build_row(&addresses, &mut blobs);
        let leaves = addresses.iter().chain([&row.response]);
        blobs.extend(leaves.map(|&address| ((0, SCOPE, address), Bytes::new())));
        let expected: HashSet<u128> = blobs.keys().map(|&(.., address)| address).collect();
        blobs.insert((0, SCOPE, 1), Bytes::new());
        blobs.insert((1, SCOPE, 2), Bytes::new());
        let new_blobs: Vec<_> = blobs
            .into_iter()
            .map(|((day, scope, address), bytes)| BlobRow { day, scope, address, bytes })
            .collect();
        prop_assert_eq!(list_blob_addresses(&row, &new_blobs), expected);
    }
}
