//! Model-based tests of the spool. The model is the submitted entries minus the corrupted ones.

use std::fs;

use blackreel_protocol::RecordingExt;
use blackreel_schemas::Recording;
use blackreel_store::StoreIdentity;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

use super::*;

#[derive(Clone, Debug)]
enum SegmentCorruption {
    Truncate(Index),
    FlipBits(Index, u8),
    /// Simulates a block that was never written because of a power loss.
    ZeroFill(Index, usize),
}

/// Generates one process: the bodies that it submits, and its segment's corruption after it exits.
fn generate_process() -> impl Strategy<Value = (Vec<Vec<u8>>, Vec<SegmentCorruption>)> {
    // Bodies contain many byte sequences that resemble a record marker.
    let byte = prop::sample::select(&[0xff, 0xb7, 0xfe, 1, 0, b'a'][..]);
    let corruption = prop_oneof![
        any::<Index>().prop_map(SegmentCorruption::Truncate),
        (any::<Index>(), 1..=255u8)
            .prop_map(|(offset, bits)| SegmentCorruption::FlipBits(offset, bits)),
        (any::<Index>(), 1..300usize)
            .prop_map(|(offset, length)| SegmentCorruption::ZeroFill(offset, length)),
    ];
    let bodies = prop::collection::vec(prop::collection::vec(byte, 0..200), 1..12);
    (bodies, prop::collection::vec(corruption, 0..4))
}

fn build_entry(body: Vec<u8>) -> SpoolEntry {
    let mut recording = Recording::default();
    recording.request.body = body.into();
    recording.sanitize();
    recording.into()
}

/// Runs a process that submits `entries` and stores nothing.
fn write_spool(root: &std::path::Path, max_bytes: u64, entries: &[SpoolEntry]) -> LockedDirectory {
    let directory = LockedDirectory::create_in(root, &StoreIdentity::Embedded).unwrap();
    let (spool, _sealed) = Spool::start(&directory, max_bytes, Default::default()).unwrap();
    entries.iter().for_each(|entry| spool.submit(entry.clone()));
    spool.close();
    directory
}

/// Returns the entries in `directory`, and the number of corrupt records.
fn read_entries(directory: &LockedDirectory) -> (Vec<SpoolEntry>, u64) {
    let files = directory
        .list_segment_numbers()
        .unwrap()
        .into_iter()
        .map(|n| Segment::build_path(directory.path(), n));
    let bytes: Vec<u8> = files.flat_map(|path| fs::read(path).unwrap()).collect();
    let mut records = SegmentReader::new(&bytes[..]);
    (records.by_ref().collect(), records.corrupt_count)
}

/// Corrupts the first segment of `directory`, and returns the unaffected entries.
fn corrupt_segment(
    directory: &LockedDirectory,
    entries: Vec<SpoolEntry>,
    corruptions: &[SegmentCorruption],
) -> Vec<SpoolEntry> {
    let path = Segment::build_path(directory.path(), 1);
    let original = fs::read(&path).unwrap();
    let mut bytes = original.clone();
    for corruption in corruptions {
        let length = bytes.len();
        match *corruption {
            SegmentCorruption::Truncate(offset) => bytes.truncate(offset.index(length) + 1),
            SegmentCorruption::FlipBits(offset, bits) => bytes[offset.index(length)] ^= bits,
            SegmentCorruption::ZeroFill(offset, count) => {
                bytes.iter_mut().skip(offset.index(length)).take(count).for_each(|byte| *byte = 0);
            }
        }
    }
    fs::write(path, &bytes).unwrap();
    let mut records = Vec::new();
    let is_unaffected = |entry: &SpoolEntry| {
        let start = records.len();
        Segment::append_record(&mut records, entry.clone());
        start >= original.len() || bytes.get(start..records.len()) == Some(&records[start..])
    };
    entries.into_iter().filter(is_unaffected).collect()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn adoption_reads_exactly_the_uncorrupted_entries(processes in prop::collection::vec(generate_process(), 1..4)) {
        let root = tempfile::tempdir().unwrap();
        let mut model = std::collections::HashMap::new();
        for (bodies, corruptions) in processes {
            let entries: Vec<SpoolEntry> = bodies.into_iter().map(build_entry).collect();
            let directory = write_spool(root.path(), u64::MAX, &entries);
            let intact = corrupt_segment(&directory, entries.clone(), &corruptions);
            // Truncation at a record boundary is undetectable.
            let is_truncated = corruptions.iter().any(|corruption| matches!(corruption, SegmentCorruption::Truncate(_)));
            let expects_corruption = (!is_truncated).then_some(intact.len() < entries.len());
            model.insert(directory.path().to_owned(), (intact, expects_corruption));
        }
        let _locked_directory = write_spool(root.path(), u64::MAX, &[build_entry(vec![1])]);

        for directory in LockedDirectory::adopt_in(root.path(), &StoreIdentity::Embedded) {
            let (intact, expects_corruption) = model.remove(directory.path()).unwrap();
            let (actual_entries, corrupt_count) = read_entries(&directory);
            prop_assert_eq!(actual_entries, intact);
            prop_assert!(expects_corruption.is_none_or(|expects_corruption| expects_corruption == (corrupt_count > 0)));
        }
        prop_assert!(model.is_empty());
    }

    #[test]
    fn each_entry_is_written_or_counted_as_lost(sizes in prop::collection::vec(0..400_000usize, 0..12), max_bytes in 0..2_000_000u64) {
        let root = tempfile::tempdir().unwrap();
        let entries: Vec<SpoolEntry> = sizes.iter().map(|&size| build_entry(vec![b'a'; size])).collect();
        let directory = write_spool(root.path(), max_bytes, &entries);

        let written_entries = read_entries(&directory).0;
        let lost_count: u64 = LossCounters::load_unstored_rows(directory.path()).iter().map(|row| row.count).sum();
        prop_assert!(entries.starts_with(&written_entries));
        prop_assert_eq!(written_entries.len() + lost_count as usize, entries.len());
        let bytes = sizes[..written_entries.len()].iter().map(|&size| size as u64 + 100);
        prop_assert!(lost_count == 0 || bytes.clone().sum::<u64>() >= max_bytes);
        // The size limit is exceeded by at most one write.
        prop_assert!(bytes.rev().skip(1).sum::<u64>() <= max_bytes + (260 << 10));
    }
}

#[test]
fn size_limit_includes_segments_of_other_processes() {
    let root = tempfile::tempdir().unwrap();
    let entries = vec![build_entry(vec![b'a'; 300_000]); 3];
    let count_written_entries =
        || read_entries(&write_spool(root.path(), 900_000, &entries)).0.len();
    assert_eq!([count_written_entries(), count_written_entries()], [3, 1]);
}

#[test]
fn loss_during_counter_insert_starts_a_new_row() {
    let directory = tempfile::tempdir().unwrap();
    let losses = LossCounters::create_in(directory.path()).unwrap();
    losses.add(LossReason::SpoolFull, 5);
    let first = losses.get_unstored_rows();
    losses.add(LossReason::SpoolFull, 2);
    losses.mark_stored(&first);

    let second = losses.get_unstored_rows();
    assert_eq!((first[0].count, second[0].count, losses.get_total()), (5, 2, 7));
    assert!(second[0].noticed_at > first[0].noticed_at);
    losses.mark_stored(&second);
    assert_eq!(losses.get_unstored_rows(), []);
}

#[test]
fn backlog_counts_recordings_only_and_scans_a_bounded_number_of_segments() {
    let root = tempfile::tempdir().unwrap();
    let name = DirectoryName::new(None);
    let directory = root.path().join(name.to_string());
    fs::create_dir(&directory).unwrap();
    let mut bytes = Vec::new();
    for entry in
        [build_entry(vec![1]), SpoolEntry::Exit(Default::default()), build_entry(vec![2; 1000])]
    {
        Segment::append_record(&mut bytes, entry);
    }
    let add_segment = |number| {
        fs::write(Segment::build_path(&directory, number), &bytes).unwrap();
        let backlog = DirectoryStatus::read(root.path(), &name).unwrap().backlog.unwrap();
        (backlog.exchanges, backlog.is_lower_bound)
    };
    for number in 1..=8 {
        assert_eq!(add_segment(number), (2 * number, false));
    }
    assert_eq!(add_segment(9), (16, true));
    metadata::locate_exchange_count(&directory, 1).write(&2).unwrap();
    assert_eq!(add_segment(9), (18, false));
}

#[test]
fn full_segment_has_an_exchange_count_file() {
    let root = tempfile::tempdir().unwrap();
    let directory = write_spool(root.path(), u64::MAX, &vec![build_entry(vec![b'a'; 200]); 10_000]);
    // Segment 1 may have been sealed by age. Segment 2 is in a backlog, so it is sealed only by
    // size.
    let written_count = metadata::locate_exchange_count(directory.path(), 2).read();
    assert_eq!(written_count, Some(Segment::count_exchanges(directory.path(), 2)));
}
