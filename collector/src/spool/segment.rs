//! The segment file format: a sequence of records with this layout.
//!
//! | Bytes | |
//! |---|---|
//! | 3 | the marker, used to resynchronize after corruption |
//! | 1 | the format version |
//! | 4 | the payload's length, little-endian |
//! | 4 | the CRC-32 of version, length and payload, little-endian |
//! | n | the payload: a protobuf [`EntryEnvelope`] |

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use blackreel_schemas::spool_entry::{EntryEnvelope, SpoolEntry};
use memchr::memmem;
use prost::Message;

use super::file_names::parse_file_names;

const EXTENSION: &str = ".segment";
/// Invalid UTF-8, so that text in a payload is never mistaken for a record.
const MARKER: &[u8] = b"\xff\xb7\xfe";
const VERSION: u8 = 1;
const HEADER_LENGTH: usize = 12;
/// The first byte of an `EntryEnvelope` with a recording: field 1, length-delimited.
const RECORDING_TAG: u8 = 1 << 3 | 2;
const READ_BYTES: usize = 256 << 10;

pub(crate) struct Segment;

/// Reads a segment's valid entries one at a time, without loading the entire file.
pub(crate) struct SegmentReader<R> {
    source: R,
    buffer: Vec<u8>,
    start: usize,
    pub(crate) valid_count: u64,
    /// The number of truncated or corrupt records.
    pub(crate) corrupt_count: u64,
    /// The error that ended reading early: an I/O error, or a record in a newer format.
    pub(crate) failure: Option<io::Error>,
}

impl Segment {
    pub(crate) fn build_path(directory: &Path, number: u64) -> PathBuf {
        directory.join(format!("{number:08}{EXTENSION}"))
    }

    /// Returns the numbers of the segments in `directory`, in ascending order.
    pub(super) fn list_numbers(directory: &Path) -> io::Result<Vec<u64>> {
        parse_file_names(directory, EXTENSION)
    }

    /// Whether the file of segment `number` does not exist. False for an unreadable file.
    pub(crate) fn is_missing(directory: &Path, number: u64) -> bool {
        fs::symlink_metadata(Self::build_path(directory, number))
            .is_err_and(|error| error.kind() == io::ErrorKind::NotFound)
    }

    /// Counts the recordings up to the first corrupt header, without reading their payloads.
    pub(super) fn count_exchanges(directory: &Path, number: u64) -> u64 {
        let Ok(file) = File::open(Self::build_path(directory, number)) else { return 0 };
        let (mut offset, mut exchange_count) = (0, 0);
        let mut header = [0; HEADER_LENGTH + 1];
        while file.read_exact_at(&mut header, offset).is_ok()
            && let Some(length) = parse_record_length(&header)
        {
            exchange_count += u64::from(header[HEADER_LENGTH] == RECORDING_TAG);
            offset += length as u64;
        }
        exchange_count
    }

    pub(super) fn append_record(buffer: &mut Vec<u8>, entry: SpoolEntry) {
        let envelope = EntryEnvelope { entry: Some(entry) };
        let start = buffer.len();
        buffer.extend_from_slice(MARKER);
        buffer.push(VERSION);
        buffer.extend_from_slice(&(envelope.encoded_len() as u32).to_le_bytes());
        buffer.extend_from_slice(&[0; 4]);
        envelope.encode(buffer).expect("encoding into a Vec should not fail");
        let checksum = compute_checksum(&buffer[start..]);
        buffer[start + 8..start + HEADER_LENGTH].copy_from_slice(&checksum);
    }
}

impl<R: Read> SegmentReader<R> {
    pub(crate) fn new(source: R) -> Self {
        Self {
            source,
            buffer: Vec::new(),
            start: 0,
            valid_count: 0,
            corrupt_count: 0,
            failure: None,
        }
    }

    fn read_entry(&mut self) -> io::Result<Option<SpoolEntry>> {
        while !self.fill_buffer(HEADER_LENGTH)?.is_empty() {
            let record_length =
                parse_record_length(self.fill_buffer(HEADER_LENGTH)?).unwrap_or(HEADER_LENGTH);
            let Some(record) = validate_record(self.fill_buffer(record_length)?) else {
                let rest = self.fill_buffer(usize::MAX)?;
                self.start +=
                    memmem::find(&rest[1..], MARKER).map_or(rest.len(), |offset| offset + 1);
                self.corrupt_count += 1;
                continue;
            };
            if record[3] > VERSION {
                let message =
                    format!("the segment has spool format {}, from a newer Blackreel", record[3]);
                return Err(io::Error::new(io::ErrorKind::Unsupported, message));
            }
            let entry = EntryEnvelope::decode(&record[HEADER_LENGTH..])
                .ok()
                .and_then(|envelope| envelope.entry);
            self.start += record_length;
            if entry.is_some() {
                self.valid_count += 1;
                return Ok(entry);
            }
            self.corrupt_count += 1;
        }
        Ok(None)
    }

    /// Returns the unread bytes, after buffering at least `length` of them if available.
    fn fill_buffer(&mut self, length: usize) -> io::Result<&[u8]> {
        let missing_length = length.saturating_sub(self.buffer.len() - self.start);
        if missing_length > 0 {
            self.buffer.drain(..std::mem::take(&mut self.start));
            self.buffer.reserve(READ_BYTES);
            (&mut self.source)
                .take(missing_length.max(READ_BYTES) as u64)
                .read_to_end(&mut self.buffer)?;
        }
        Ok(&self.buffer[self.start..])
    }
}

impl<R: Read> Iterator for SegmentReader<R> {
    type Item = SpoolEntry;

    fn next(&mut self) -> Option<SpoolEntry> {
        self.read_entry().map_err(|error| self.failure = Some(error)).ok()?
    }
}

fn parse_record_length(bytes: &[u8]) -> Option<usize> {
    let header = bytes.get(..HEADER_LENGTH).filter(|header| header.starts_with(MARKER))?;
    Some(HEADER_LENGTH + u32::from_le_bytes(header[4..8].try_into().ok()?) as usize)
}

/// Returns the record at the start of `bytes`, if it is complete and its checksum matches.
fn validate_record(bytes: &[u8]) -> Option<&[u8]> {
    let record = bytes.get(..parse_record_length(bytes)?)?;
    (compute_checksum(record) == record[8..HEADER_LENGTH]).then_some(record)
}

fn compute_checksum(record: &[u8]) -> [u8; 4] {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(&record[3..8]);
    hasher.update(&record[HEADER_LENGTH..]);
    hasher.finalize().to_le_bytes()
}

#[cfg(test)]
mod tests {
    use blackreel_schemas::Recording;
    use proptest::prelude::*;
    use proptest::sample::Index;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// Returns a segment of recordings with `bodies`, its entries, and each record's end offset.
    fn build_segment(bodies: Vec<Vec<u8>>) -> (Vec<u8>, Vec<SpoolEntry>, Vec<usize>) {
        let (mut bytes, mut entries, mut end_offsets) = (Vec::new(), Vec::new(), Vec::new());
        for body in bodies {
            let mut recording = Recording::default();
            recording.request.body = body.into();
            entries.push(SpoolEntry::from(recording.clone()));
            Segment::append_record(&mut bytes, recording.into());
            end_offsets.push(bytes.len());
        }
        (bytes, entries, end_offsets)
    }

    fn generate_bodies() -> impl Strategy<Value = Vec<Vec<u8>>> {
        prop::collection::vec(prop::collection::vec(any::<u8>(), 0..80), 1..6)
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn corrupt_byte_loses_only_its_record(bodies in generate_bodies(), offset: Index, flip in 1..=255u8) {
            let (mut bytes, mut entries, end_offsets) = build_segment(bodies);
            let offset = offset.index(bytes.len());
            bytes[offset] ^= flip;
            entries.remove(end_offsets.partition_point(|&end| end <= offset));

            let mut records = SegmentReader::new(&bytes[..]);
            let read_entries: Vec<SpoolEntry> = records.by_ref().collect();

            prop_assert_eq!((read_entries, records.corrupt_count), (entries, 1));
        }

        #[test]
        fn truncation_loses_only_the_partial_record(bodies in generate_bodies(), length: Index) {
            let (mut bytes, mut entries, end_offsets) = build_segment(bodies);
            bytes.truncate(length.index(bytes.len()) + 1);
            entries.truncate(end_offsets.partition_point(|&end| end <= bytes.len()));
            let is_partial = !end_offsets.contains(&bytes.len());

            let mut records = SegmentReader::new(&bytes[..]);
            let read_entries: Vec<SpoolEntry> = records.by_ref().collect();

            prop_assert_eq!((read_entries, records.corrupt_count), (entries, u64::from(is_partial)));
        }
    }

    #[test]
    fn newer_format_is_rejected_with_its_version() {
        let (mut bytes, ..) = build_segment(vec![vec![1]]);
        bytes[3] = VERSION + 1;
        let checksum = compute_checksum(&bytes);
        bytes[8..HEADER_LENGTH].copy_from_slice(&checksum);
        let mut records = SegmentReader::new(&bytes[..]);
        assert_eq!(records.next(), None);
        let error = records.failure.unwrap();
        assert_eq!(error.to_string(), "the segment has spool format 2, from a newer Blackreel");
    }
}
