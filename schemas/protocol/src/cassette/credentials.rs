//! Removes the credentials that an earlier Blackreel version stored in a cassette.

use bytes::Bytes;

use super::Cassette;
use crate::RecordingExt;

impl Cassette {
    /// Applies [`crate::RecordingExt::remove_credentials`] to every step.
    ///
    /// Each message of a history is scanned once, however many steps resend it.
    pub fn remove_credentials(&mut self) {
        // Every step needs the original values, to find their occurrences in its response.
        let originals = self.blobs.clone();
        let mut is_scanned = vec![false; originals.len()];
        for step in &mut self.steps {
            let indexes = step.blob_indexes.iter().map(|&index| index as usize);
            let indexes: Vec<usize> = indexes
                .filter(|&index| !(is_scanned[index] && is_message(&originals[index])))
                .collect();
            let blobs: Vec<&[u8]> = indexes.iter().map(|&index| &*originals[index]).collect();
            step.recording.request.body = blobs.concat().into();
            step.recording.remove_credentials();

            let mut body = std::mem::take(&mut step.recording.request.body);
            for index in indexes {
                let blob = body.split_to(originals[index].len());
                if blob != originals[index] {
                    self.blobs[index] = Bytes::copy_from_slice(&blob);
                }
                is_scanned[index] = true;
            }
        }
    }
}

/// Whether `blob` is a comma followed by a JSON object. A request without such a blob is still
/// valid JSON.
fn is_message(blob: &[u8]) -> bool {
    let element = blob.trim_ascii_start().strip_prefix(b",");
    element.is_some_and(|element| element.trim_ascii_start().starts_with(b"{"))
}
