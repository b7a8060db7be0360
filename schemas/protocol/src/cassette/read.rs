//! Parses a cassette from text.

use blackreel_schemas::Recording;
use blackreel_schemas::recording::{Header, HttpMessage, MAX_BODY_BYTES, Origin};
use serde::de::DeserializeOwned;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::escape::unescape_line;
use super::format::{SIGNATURE, StepHeader, VERSION};
use super::{Cassette, CassetteStep};

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum CassetteError {
    #[error(
        "the file is not a cassette: expected UTF-8 text that starts with `{SIGNATURE}`, as written by `blackreel \
         export`"
    )]
    NotCassette,
    #[error(
        "the file is a Git LFS pointer, not a cassette; fetch the cassette with `git lfs pull`"
    )]
    LfsPointer,
    #[error(
        "cassette format version {0} is newer than the supported version {VERSION}; upgrade Blackreel"
    )]
    UnsupportedVersion(u32),
    #[error(
        "the cassette is truncated after {0} complete steps; copy or export the cassette again"
    )]
    Truncated(usize),
    #[error("cassette line {0} has invalid syntax; restore the file or export the cassette again")]
    InvalidLine(usize),
    #[error(
        "checksum mismatch: cassette lines {from} to {to} are corrupt or were edited; \
         restore the file, or update the cassette with `blackreel replay --update`"
    )]
    ChecksumMismatch { from: usize, to: usize },
}

impl Cassette {
    pub fn parse(file: &[u8]) -> Result<Self, CassetteError> {
        let text = String::from_utf8_lossy(file);
        let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim_ascii_end);
        let mut lines = (1..).zip(lines).filter(|(_, line)| !line.is_empty()).peekable();
        check_version(lines.next().map_or("", |(_, line)| line))?;

        let mut reader = CassetteReader::default();
        let (mut checksum, mut from) = (0, 2);
        while let Some((line_number, line)) = lines.next() {
            let (keyword, content) = line.split_once(' ').unwrap_or((line, ""));
            let is_last = lines.peek().is_none();
            if is_last && (keyword != "end" || content.len() < 16) {
                break;
            }
            if matches!(keyword, "check" | "end") {
                if u64::from_str_radix(content, 16) != Ok(checksum) {
                    return Err(CassetteError::ChecksumMismatch { from, to: line_number });
                }
                reader.finish_step();
                from = line_number + 1;
            } else {
                checksum = xxh3_64_with_seed(line.as_bytes(), checksum);
                reader
                    .parse_line(keyword, content)
                    .ok_or(CassetteError::InvalidLine(line_number))?;
            }
            match lines.peek() {
                None => return Ok(reader.cassette),
                Some((next, _)) if keyword == "end" => {
                    return Err(CassetteError::InvalidLine(*next));
                }
                Some(_) => {}
            }
        }
        Err(CassetteError::Truncated(reader.cassette.len()))
    }
}

fn check_version(line: &str) -> Result<(), CassetteError> {
    match line.strip_prefix(SIGNATURE).and_then(|version| version.trim().parse().ok()) {
        Some(VERSION) => Ok(()),
        Some(version) if version > VERSION => Err(CassetteError::UnsupportedVersion(version)),
        _ if line.starts_with("version https://git-lfs") => Err(CassetteError::LfsPointer),
        _ => Err(CassetteError::NotCassette),
    }
}

#[derive(Default)]
struct CassetteReader {
    cassette: Cassette,
    step: Option<CassetteStep>,
    response: Vec<u8>,
}

impl CassetteReader {
    fn parse_line(&mut self, keyword: &str, content: &str) -> Option<()> {
        match keyword {
            "redacted" => self.cassette.redaction = Some(parse_json(content)?),
            "exit" => self.cassette.exits.push(parse_json(content)?),
            "mark" => self.cassette.marks.push(parse_json(content)?),
            "step" if self.step.is_none() => {
                let header: StepHeader = parse_json(content.split_once(' ')?.1)?;
                let (turn, recording) = (header.turn, build_recording(header));
                self.step = Some(CassetteStep {
                    recording,
                    blob_indexes: Vec::new(),
                    request_length: 0,
                    turn,
                });
            }
            ">:" => self.step.as_mut()?.recording.request.headers = parse_headers(content)?,
            "<:" => self.step.as_mut()?.recording.response.headers = parse_headers(content)?,
            ">" => {
                let blob = unescape_line(content).filter(|blob| !blob.is_empty())?;
                self.cassette.blobs.push(blob.into());
                self.append_blobs(vec![self.cassette.blobs.len() as u32 - 1])?;
            }
            ">=" => {
                let mut numbers = content.split(' ').map(|number| number.parse::<usize>().ok());
                let step = self.cassette.steps.get(numbers.next()??.checked_sub(1)?)?;
                let blob_indexes = step.blob_indexes.get(numbers.next()??.checked_sub(1)?..)?;
                self.append_blobs(blob_indexes.get(..numbers.next()??)?.to_vec())?;
            }
            "<" => {
                let (micros, chunk) = content.split_once(' ').unwrap_or((content, ""));
                self.response.extend(unescape_line(chunk)?);
                let recording = &mut self.step.as_mut()?.recording;
                recording.chunk_micros.push(micros.parse().ok()?);
                recording.chunk_ends.push(self.response.len().try_into().ok()?);
            }
            _ => return None,
        }
        Some(())
    }

    /// Appends `blob_indexes` to the current request. Returns `None` if the request then exceeds
    /// `MAX_BODY_BYTES`.
    fn append_blobs(&mut self, blob_indexes: Vec<u32>) -> Option<()> {
        let step = self.step.as_mut()?;
        let lengths = blob_indexes.iter().map(|&blob| self.cassette.blobs[blob as usize].len());
        step.request_length += lengths.sum::<usize>();
        step.blob_indexes.extend(blob_indexes);
        (step.request_length <= MAX_BODY_BYTES).then_some(())
    }

    fn finish_step(&mut self) {
        if let Some(mut step) = self.step.take() {
            step.recording.response.body = std::mem::take(&mut self.response).into();
            self.cassette.steps.push(step);
        }
    }
}

fn parse_json<T: DeserializeOwned>(content: &str) -> Option<T> {
    serde_json::from_slice(&unescape_line(content)?).ok()
}

fn parse_headers(content: &str) -> Option<Vec<Header>> {
    let lines = unescape_line(content)?;
    let lines = lines.split(|&byte| byte == b'\n').filter(|line| !line.is_empty());
    lines
        .map(|line| {
            let colon = memchr::memmem::find(line, b": ")?;
            Some(Header::new(str::from_utf8(&line[..colon]).ok()?, &line[colon + 2..]))
        })
        .collect()
}

fn build_recording(header: StepHeader) -> Recording {
    let [request, response] = [0, 1].map(|side| HttpMessage {
        is_truncated: header.flags.truncated[side],
        decoded_from: header.flags.decoded_from[side].clone(),
        ..HttpMessage::default()
    });
    Recording {
        id: header.id,
        upstream: header.upstream,
        method: header.method,
        target: header.target,
        request,
        status: header.status,
        response,
        head_micros: header.head_micros,
        duration_micros: header.duration_micros,
        ending: header.ending.into(),
        failure: header.flags.failure,
        labels: header.labels,
        origin: Origin::Imported.into(),
        is_usage_injected: header.flags.is_usage_injected,
        masked: header.flags.masked,
        ..Recording::default()
    }
}
