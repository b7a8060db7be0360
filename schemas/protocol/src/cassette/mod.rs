//! A run's or a launch's recordings in one text file.
//!
//! - Reading returns the exact bytes, chunk boundaries and times that were written.
//! - The same recordings always produce the same text.
//! - Each request blob is stored once, in the file and in memory, however often it was resent.
//! - Corruption is detected and reported. Line endings, a BOM and trailing whitespace are ignored.

mod credentials;
mod escape;
mod format;
mod read;
mod redact;
mod write;

use std::collections::{BTreeSet, HashMap};

use blackreel_schemas::recording::Origin;
use blackreel_schemas::spool_entry::{LaunchExit, OutcomeMark, SpoolEntry};
use blackreel_schemas::{Id, Recording};
use bytes::Bytes;
pub use read::CassetteError;
use xxhash_rust::xxh3::xxh3_128;

use crate::RecordingExt;
pub use crate::redaction::Redaction;
use crate::storage::body_split::BodySplit;

#[derive(Clone, Debug, Default)]
pub struct Cassette {
    blobs: Vec<Bytes>,
    steps: Vec<CassetteStep>,
    exits: Vec<LaunchExit>,
    marks: Vec<OutcomeMark>,
    redaction: Option<Redaction>,
}

#[derive(Clone, Debug)]
struct CassetteStep {
    /// The recording with an empty request body.
    recording: Recording,
    blob_indexes: Vec<u32>,
    request_length: usize,
    turn: usize,
}

/// Deduplication state for the requests added so far.
#[derive(Default)]
struct BlobIndex {
    /// Maps a blob's hash to its index in the cassette.
    positions: HashMap<u128, u32>,
    /// The parts of the previous prompt, which are a likely prefix of the next prompt.
    parts: Vec<Bytes>,
}

impl BlobIndex {
    fn split_body<'a>(&mut self, body: &'a Bytes, fields: &[&str]) -> Option<BodySplit<'a>> {
        let mut expected = self.parts.iter();
        // A JSON number may be the prefix of a longer number, so only values with a closing
        // delimiter are matched by prefix.
        let starts_with_part = |rest: &[u8], part: &[u8]| {
            matches!(part, [.., b'}' | b']' | b'"']) && rest.starts_with(part)
        };
        let split = BodySplit::new(body, fields, |rest| {
            expected.next().filter(|part| starts_with_part(rest, part)).map(Bytes::len)
        })?;
        let parts = split.blobs.iter().filter_map(|blob| blob.part);
        self.parts = parts.map(|part| body.slice_ref(part.json)).collect();
        Some(split)
    }
}

impl Cassette {
    /// Builds a cassette from `entries`, in any order. Their recordings must already be sanitized
    /// and masked.
    pub fn new(entries: impl IntoIterator<Item = SpoolEntry>) -> Self {
        Self::from_entries(&mut entries.into_iter())
    }

    /// The non-generic implementation of `new`, which is compiled only once.
    fn from_entries(entries: &mut dyn Iterator<Item = SpoolEntry>) -> Self {
        let mut cassette = Self::default();
        let (mut blob_index, mut redactions) = (BlobIndex::default(), BTreeSet::new());
        for entry in entries {
            match entry {
                SpoolEntry::Recording(mut recording) => {
                    redactions.insert(std::mem::take(&mut recording.redaction));
                    cassette.add_recording(*recording, &mut blob_index);
                }
                SpoolEntry::Exit(exit) => cassette.exits.push(exit),
                SpoolEntry::Mark(mark) => cassette.marks.push(mark),
            }
        }
        let redactions = redactions.iter().filter_map(|json| serde_json::from_str(json).ok());
        cassette.redaction = redactions.reduce(Redaction::merge);
        cassette.steps.sort_by_key(|step| step.recording.id);
        cassette.exits.sort_by_key(|exit| exit.id);
        cassette.marks.sort_by_key(|mark| mark.id);
        cassette
    }

    fn add_recording(&mut self, mut recording: Recording, blob_index: &mut BlobIndex) {
        let body = std::mem::take(&mut recording.request.body);
        let fields = recording.detect_dialect().map(|(dialect, _)| dialect.get_prompt_fields());
        let blobs: Vec<&[u8]> = match fields.and_then(|fields| blob_index.split_body(&body, fields))
        {
            Some(split) => split.blobs.into_iter().map(|blob| &body[blob.range]).collect(),
            None => vec![&body],
        };
        let blobs = blobs.into_iter().filter(|blob| !blob.is_empty()).map(|blob| {
            *blob_index.positions.entry(xxh3_128(blob)).or_insert_with(|| {
                self.blobs.push(Bytes::copy_from_slice(blob));
                self.blobs.len() as u32 - 1
            })
        });
        let blobs = blobs.collect();
        recording.set_origin(Origin::Imported);
        self.steps.push(CassetteStep {
            recording,
            blob_indexes: blobs,
            request_length: body.len(),
            turn: 0,
        });
    }

    /// Sorts the steps and numbers the turns as the store does. `run_turns` maps an exchange id to its
    /// run and turn; exchanges missing from it are sorted last. Turn numbers continue across runs.
    pub fn assign_turns(&mut self, run_turns: &HashMap<Id, (Id, u32)>) {
        self.steps
            .sort_by_key(|step| (!run_turns.contains_key(&step.recording.id), step.recording.id));
        let mut turns = HashMap::new();
        for step in &mut self.steps {
            let next_turn = turns.len() + 1;
            let run_turn = run_turns.get(&step.recording.id);
            step.turn = run_turn.map_or(0, |run_turn| *turns.entry(run_turn).or_insert(next_turn));
        }
    }

    /// Returns the 1-based turn of the exchange at `index`, or 0 if it belongs to no run.
    pub fn get_turn(&self, index: usize) -> usize {
        self.steps[index].turn
    }

    /// The number of exchanges.
    pub fn len(&self) -> usize {
        self.steps.len()
    }

    pub fn is_empty(&self) -> bool {
        self.steps.is_empty()
    }

    /// Returns the recording at `index` without its request body, which avoids a copy.
    pub fn get_partial_recording(&self, index: usize) -> &Recording {
        &self.steps[index].recording
    }

    pub fn iter_partial_recordings(&self) -> impl Iterator<Item = &Recording> {
        self.steps.iter().map(|step| &step.recording)
    }

    pub fn get_request_length(&self, index: usize) -> usize {
        self.steps[index].request_length
    }

    /// Builds the complete recording at `index`. Its origin is [`Origin::Imported`].
    pub fn build_recording(&self, index: usize) -> Recording {
        let step = &self.steps[index];
        let mut body = Vec::with_capacity(step.request_length);
        for &blob in &step.blob_indexes {
            body.extend_from_slice(&self.blobs[blob as usize]);
        }
        let mut recording = step.recording.clone();
        recording.request.body = body.into();
        self.redaction.iter().for_each(|redaction| redaction.attach_to_recording(&mut recording));
        recording
    }

    /// Iterates over all recordings, then the launch exits, then the outcome overrides.
    pub fn iter_entries(&self) -> impl Iterator<Item = SpoolEntry> {
        let recordings = (0..self.len()).map(|index| self.build_recording(index).into());
        let exits = self.exits.iter().cloned().map(SpoolEntry::Exit);
        recordings.chain(exits).chain(self.marks.iter().cloned().map(SpoolEntry::Mark))
    }

    pub fn exits(&self) -> &[LaunchExit] {
        &self.exits
    }

    /// The redaction applied to this cassette. A replay must also apply it to live requests.
    pub fn redaction(&self) -> Option<&Redaction> {
        self.redaction.as_ref()
    }
}

#[cfg(test)]
mod tests;
