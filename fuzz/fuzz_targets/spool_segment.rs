//! The segment reader: an intact record is read regardless of the bytes that precede it.

#![no_main]

use blackreel_schemas::spool_entry::{EntryEnvelope, LaunchExit, SpoolEntry};
use prost::Message;

#[path = "../../collector/src/spool/file_names.rs"]
mod file_names;
#[allow(dead_code)]
#[path = "../../collector/src/spool/segment.rs"]
mod segment;

use segment::{Segment, SegmentReader};

libfuzzer_sys::fuzz_target!(|corrupt_bytes: &[u8]| {
    EntryEnvelope::decode(corrupt_bytes).ok();
    let (mut bytes, last_entry) =
        (corrupt_bytes.to_vec(), SpoolEntry::Exit(LaunchExit { code: 7, ..LaunchExit::default() }));
    Segment::append_record(&mut bytes, last_entry.clone());
    let directory = std::env::temp_dir();
    let (number, length) = (u64::from(std::process::id()), bytes.len() as u64);
    std::fs::write(Segment::build_path(&directory, number), &bytes)
        .expect("the temporary directory must be writable for the segment file");
    assert!(Segment::count_exchanges(&directory, number) <= length);
    let mut reader = SegmentReader::new(&bytes[..]);
    assert!(reader.by_ref().last() == Some(last_entry) || reader.failure.is_some());
});
