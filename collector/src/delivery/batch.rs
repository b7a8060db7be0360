//! The rows that are stored together.

use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;

use blackreel_analysis::strip_decoded_fields;
use blackreel_schemas::Id;
use blackreel_schemas::rows::{BlobRow, ExchangeRow, RecordingRow, SearchTermsRow};
use serde::{Deserialize, Serialize};

/// Identifies a sequence of batches, each of which completes before the next is sent.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct WriterId(pub u64);

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Batch {
    pub id: Id,
    pub writer: WriterId,
    /// The version of the batch's new rows.
    pub version: i64,
    /// False if the batch restores lost rows, whose sums the rollups still include.
    pub updates_rollups: bool,
    pub blobs: Vec<BlobRow>,
    pub recordings: Vec<RecordingRow>,
    pub search_terms: Vec<SearchTermsRow>,
    /// The rows of one exchange are adjacent.
    pub exchanges: Vec<ExchangeRow>,
}

impl WriterId {
    /// Generates a random non-zero id. Writer 0 identifies the rows of format 1.
    pub fn generate() -> Self {
        Self(rand::random_range(1..=u64::MAX))
    }
}

impl Batch {
    pub fn new(writer: WriterId) -> Self {
        Self {
            id: Id::now(),
            writer,
            version: generate_version(),
            updates_rollups: true,
            blobs: Vec::new(),
            recordings: Vec::new(),
            search_terms: Vec::new(),
            exchanges: Vec::new(),
        }
    }

    /// Reconstructs the batches that wrote `rows`, without their bodies, oldest first.
    pub fn from_stored_rows(mut rows: Vec<ExchangeRow>) -> Vec<Self> {
        rows.retain(|row| row.writer != 0);
        rows.sort_by_key(|row| (row.version, row.writer));
        let groups = rows.chunk_by(|a, b| (a.version, a.writer) == (b.version, b.writer));
        let build_batch = |rows: &[ExchangeRow]| Self {
            version: rows[0].version,
            exchanges: rows.to_vec(),
            ..Self::new(WriterId(rows[0].writer))
        };
        groups.map(build_batch).collect()
    }

    pub fn add_row(&mut self, row: ExchangeRow) {
        self.exchanges.push(ExchangeRow { version: self.version, writer: self.writer.0, ..row });
    }

    pub fn cancel_row(&mut self, row: ExchangeRow) {
        self.exchanges.push(ExchangeRow { sign: -row.sign, ..row });
    }

    pub fn clear_bodies(&mut self) {
        (self.blobs, self.recordings, self.search_terms) = Default::default();
    }

    /// Whether `row` has this batch's version and writer. False for a cancelling row.
    pub fn is_new_row(&self, row: &ExchangeRow) -> bool {
        (row.version, row.writer) == (self.version, self.writer.0)
    }

    /// Groups the rows by exchange.
    pub fn group_rows(&self) -> impl Iterator<Item = &[ExchangeRow]> {
        self.exchanges.chunk_by(|a, b| a.id == b.id)
    }

    pub fn list_exchange_ids(&self) -> Vec<Id> {
        self.group_rows().map(|rows| rows[0].id).collect()
    }

    /// Moves the rows of the selected exchanges into a batch that can be sent after this one.
    pub fn split_off(&mut self, is_selected: impl Fn(Id) -> bool) -> Self {
        let mut other = Self::new(WriterId::generate());
        other.updates_rollups = self.updates_rollups;
        let rows: Vec<_> = self.exchanges.extract_if(.., |row| is_selected(row.id)).collect();
        for row in rows {
            if self.is_new_row(&row) { other.add_row(row) } else { other.exchanges.push(row) }
        }
        other
    }

    /// Clears the decoded columns of the batch's new rows. Returns false if no row changed.
    pub fn strip_decoded_columns(&mut self) -> bool {
        let mut has_changed = false;
        for index in 0..self.exchanges.len() {
            let row = &self.exchanges[index];
            if self.is_new_row(row) {
                let stripped =
                    ExchangeRow { writer: row.writer, ..strip_decoded_fields(row.clone()) };
                has_changed |= stripped != *row;
                self.exchanges[index] = stripped;
            }
        }
        has_changed
    }
}

/// Returns the time in microseconds, kept monotonic even if the system clock moves backwards.
fn generate_version() -> i64 {
    static LAST_VERSION: AtomicI64 = AtomicI64::new(0);
    LAST_VERSION.fetch_max(Id::now().to_micros(), Relaxed);
    LAST_VERSION.fetch_add(1, Relaxed)
}
