//! The user's settings for data that must not be stored.
//!
//! The settings are applied before an entry is spooled, and saved in the entry. They therefore
//! still apply when a process with other settings stores that spool, or another machine replays the
//! run.

use blackreel_schemas::spool_entry::SpoolEntry;

use super::Redaction;

#[derive(Clone, Debug, Default)]
pub struct Privacy {
    pub redaction: Option<Redaction>,
    /// If true, only metadata (counts, times, costs and names) is stored, and no content.
    pub numbers_only: bool,
}

impl Privacy {
    /// Applies the privacy settings to `entry`. A recording must already be sanitized.
    pub fn apply(&self, entry: &mut SpoolEntry) {
        match (entry, &self.redaction) {
            (SpoolEntry::Recording(recording), redaction) => {
                recording.numbers_only = self.numbers_only;
                if let Some(redaction) = redaction
                    && redaction.apply_to_recording(recording)
                {
                    recording.masked = true;
                    redaction.attach_to_recording(recording);
                }
            }
            (SpoolEntry::Mark(mark), _) if self.numbers_only => mark.reason.clear(),
            (SpoolEntry::Mark(mark), Some(redaction)) => redaction.apply_to_text(&mut mark.reason),
            _ => {}
        }
    }
}
