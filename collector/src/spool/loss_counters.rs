//! Counts the recordings that will never be stored.
//!
//! Losses occur when ClickHouse is unavailable or the disk is full, so unstored counts are saved in
//! a preallocated file that is overwritten in place. A row's count only increases and the store
//! retains the maximum, so storing a row again is idempotent.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use blackreel_schemas::rows::LossRow;
use blackreel_schemas::string_enum;
use parking_lot::{Mutex, MutexGuard};

const COUNTER_FILE_NAME: &str = "losses";
const COUNTER_FILE_BYTES: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum LossReason {
    SlowDisk,
    SpoolFull,
    WriteFailed,
    Corrupt,
    Quarantined,
    Removed,
}
string_enum!(LossReason:
    SlowDisk = "the disk was too slow",
    SpoolFull = "the spool was full",
    WriteFailed = "the spool could not be written",
    Corrupt = "a spool segment was damaged",
    Quarantined = "a spool segment was set aside",
    Removed = "a spool segment was removed"
);

pub(crate) struct LossCounters {
    total: AtomicU64,
    unstored: Mutex<Vec<LossRow>>,
    is_unsaved: AtomicBool,
    counter_file: Mutex<File>,
}

impl LossCounters {
    pub(super) fn create_in(directory: &Path) -> io::Result<Self> {
        let losses = Self {
            total: 0.into(),
            unstored: Mutex::default(),
            is_unsaved: true.into(),
            counter_file: File::create(directory.join(COUNTER_FILE_NAME))?.into(),
        };
        losses.save();
        Ok(losses)
    }

    /// Recreates the counter file if it has been removed. The next `save` writes its contents.
    pub(super) fn restore_in(&self, directory: &Path) -> io::Result<()> {
        let path = directory.join(COUNTER_FILE_NAME);
        if !path.try_exists()? {
            *self.lock_counter_file() = File::create(path)?;
            self.is_unsaved.store(true, Relaxed);
        }
        Ok(())
    }

    /// Loads the counts that the previous owner of `directory` may not have stored.
    pub fn load_unstored_rows(directory: &Path) -> Vec<LossRow> {
        let path = directory.join(COUNTER_FILE_NAME);
        // A full disk may have left the counter file empty, and a quarantined segment's directory
        // has no counter file.
        let Some(bytes) = fs::read(&path).ok().filter(|bytes| !bytes.is_empty()) else {
            return Vec::new();
        };
        postcard::from_bytes(&bytes).unwrap_or_else(|error| {
            tracing::error!(
                "cannot decode loss counters {}; counting 1 loss: {error}",
                path.display()
            );
            vec![LossRow {
                noticed_at: get_current_micros(),
                reason: LossReason::Corrupt.to_string(),
                count: 1,
            }]
        })
    }

    /// Adds `count` losses for `reason`, without disk I/O, since the request path calls this
    /// method.
    pub fn add(&self, reason: LossReason, count: u64) {
        if count == 0 {
            return;
        }
        let mut rows = self.lock_rows();
        match rows.iter_mut().find(|row| row.reason == reason.name()) {
            Some(row) => row.count += count,
            None => {
                tracing::warn!("recordings are being lost: {reason}");
                rows.push(LossRow {
                    noticed_at: get_current_micros(),
                    reason: reason.to_string(),
                    count,
                });
            }
        }
        self.is_unsaved.store(true, Relaxed);
        self.total.fetch_add(count, Relaxed);
    }

    pub fn get_total(&self) -> u64 {
        self.total.load(Relaxed)
    }

    pub fn get_unstored_rows(&self) -> Vec<LossRow> {
        self.lock_rows().clone()
    }

    /// Subtracts the `stored` counts. Losses since that snapshot start a new row.
    pub fn mark_stored(&self, stored: &[LossRow]) {
        self.lock_rows().retain_mut(|row| {
            if let Some(stored) = stored.iter().find(|stored| stored.reason == row.reason) {
                row.count -= stored.count;
                row.noticed_at = get_current_micros().max(stored.noticed_at + 1);
            }
            row.count > 0
        });
    }

    pub(super) fn is_unsaved(&self) -> bool {
        self.is_unsaved.load(Relaxed)
    }

    /// Writes changed counters to the counter file. A write error is ignored: the counts remain in
    /// memory, and the loss has been logged.
    pub(super) fn save(&self) {
        if self.is_unsaved.swap(false, Relaxed) {
            let mut page = [0; COUNTER_FILE_BYTES];
            postcard::to_slice(&*self.lock_rows(), &mut page)
                .expect("one LossRow per LossReason should fit in COUNTER_FILE_BYTES");
            self.lock_counter_file().write_all_at(&page, 0).ok();
        }
    }

    fn lock_counter_file(&self) -> MutexGuard<'_, File> {
        self.counter_file.lock()
    }

    fn lock_rows(&self) -> MutexGuard<'_, Vec<LossRow>> {
        self.unstored.lock()
    }
}

fn get_current_micros() -> i64 {
    jiff::Timestamp::now().as_microsecond()
}
