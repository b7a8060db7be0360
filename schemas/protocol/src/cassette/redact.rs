//! Applies a redaction to a cassette, which remains replayable.

use super::Cassette;
use crate::redaction::Redaction;

impl Cassette {
    pub fn redact(&mut self, redaction: Redaction) {
        self.blobs.iter_mut().for_each(|blob| _ = redaction.apply_to_bytes(blob));
        for recording in self.steps.iter_mut().map(|step| &mut step.recording) {
            redaction.apply_to_recording(recording);
            let labels = &mut recording.labels;
            let texts = [&mut labels.run_name, &mut labels.directory];
            for text in texts.into_iter().chain(labels.tags.values_mut()) {
                redaction.apply_to_text(text);
            }
        }
        for mark in &mut self.marks {
            redaction.apply_to_text(&mut mark.target);
            redaction.apply_to_text(&mut mark.reason);
        }
        self.redaction =
            self.redaction.take().into_iter().chain([redaction]).reduce(Redaction::merge);
    }
}
