//! Serializes a cassette as text. `docs/cassettes.md` describes the format.

use std::collections::HashMap;
use std::fmt;

use blackreel_schemas::Recording;
use blackreel_schemas::recording::HttpMessage;
use serde::Serialize;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::Cassette;
use super::escape::escape_bytes;
use super::format::{SIGNATURE, StepFlags, StepHeader, VERSION};

struct CassetteWriter<'a, 'b> {
    output: &'a mut fmt::Formatter<'b>,
    /// The running checksum of all lines written so far.
    checksum: u64,
    /// Maps a blob index to the last step that sent it and its position in that step.
    last_sent: HashMap<u32, (usize, usize)>,
}

impl fmt::Display for Cassette {
    fn fmt(&self, output: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(output, "{SIGNATURE} {VERSION}")?;
        let mut writer = CassetteWriter { output, checksum: 0, last_sent: HashMap::new() };
        if let Some(redaction) = &self.redaction {
            writer.write_json("redacted", redaction)?;
        }
        for (index, recording) in self.iter_partial_recordings().enumerate() {
            writeln!(writer.output)?;
            writer.write_json(
                &format!("step {}", index + 1),
                &build_step_header(recording, self.get_turn(index)),
            )?;
            writer.write_headers(">:", &recording.request)?;
            writer.write_request(self, index)?;
            writer.write_headers("<:", &recording.response)?;
            for (micros, chunk) in recording.iter_chunks() {
                writer.write_line(&format!("< {micros}"), &chunk)?;
            }
            writer.write_checksum("check")?;
        }
        writeln!(writer.output)?;
        self.exits.iter().try_for_each(|exit| writer.write_json("exit", exit))?;
        self.marks.iter().try_for_each(|mark| writer.write_json("mark", mark))?;
        writer.write_checksum("end")
    }
}

impl CassetteWriter<'_, '_> {
    fn write_line(&mut self, keyword: &str, content: &[u8]) -> fmt::Result {
        let line = format!("{keyword} {}", escape_bytes(content));
        let line = line.trim_ascii_end();
        self.checksum = xxh3_64_with_seed(line.as_bytes(), self.checksum);
        writeln!(self.output, "{line}")
    }

    fn write_json(&mut self, keyword: &str, value: &impl Serialize) -> fmt::Result {
        self.write_line(keyword, &serde_json::to_vec(value).map_err(|_| fmt::Error)?)
    }

    fn write_checksum(&mut self, keyword: &str) -> fmt::Result {
        writeln!(self.output, "{keyword} {:016x}", self.checksum)
    }

    fn write_headers(&mut self, keyword: &str, message: &HttpMessage) -> fmt::Result {
        let lines = message.headers.iter();
        let lines = lines.flat_map(|header| [header.name.as_bytes(), b": ", &header.value, b"\n"]);
        self.write_line(keyword, &lines.collect::<Vec<_>>().concat())
    }

    /// Writes the new blobs of step `index`, and a reference for each range that an earlier step
    /// sent.
    fn write_request(&mut self, cassette: &Cassette, index: usize) -> fmt::Result {
        let blob_indexes = &cassette.steps[index].blob_indexes;
        let mut rest = &blob_indexes[..];
        while let Some(blob_index) = rest.first() {
            let mut count = 1;
            if let Some(&(step, start)) = self.last_sent.get(blob_index) {
                let previous_blobs = &cassette.steps[step].blob_indexes[start..];
                count = previous_blobs.iter().zip(rest).take_while(|(a, b)| a == b).count();
                self.write_line(">=", format!("{} {} {count}", step + 1, start + 1).as_bytes())?;
            } else {
                self.write_line(">", &cassette.blobs[*blob_index as usize])?;
            }
            rest = &rest[count..];
        }
        self.last_sent.extend(
            blob_indexes
                .iter()
                .enumerate()
                .map(|(position, &blob_index)| (blob_index, (index, position))),
        );
        Ok(())
    }
}

fn build_step_header(recording: &Recording, turn: usize) -> StepHeader {
    let messages = [&recording.request, &recording.response];
    StepHeader {
        method: recording.method.clone(),
        target: recording.target.clone(),
        status: recording.status,
        ending: recording.ending(),
        turn,
        id: recording.id,
        upstream: recording.upstream.clone(),
        labels: recording.labels.clone(),
        head_micros: recording.head_micros,
        duration_micros: recording.duration_micros,
        flags: StepFlags {
            failure: recording.failure.clone(),
            is_usage_injected: recording.is_usage_injected,
            masked: recording.masked,
            truncated: messages.map(|message| message.is_truncated),
            decoded_from: messages.map(|message| message.decoded_from.clone()),
        },
    }
}
