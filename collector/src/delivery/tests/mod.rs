//! Tests of the decisions that delivery makes between statements. None needs ClickHouse.

mod journal;
mod rejection;
mod resumption;

use blackreel_schemas::Id;
use blackreel_schemas::rows::{BlobRow, ExchangeRow, RecordingRow, SearchTermsRow};
use bytes::Bytes;

use super::{Batch, WriterId};

/// Builds a batch of new exchanges with the ids `1..=exchange_count` and one blob each.
fn build_batch(exchange_count: u128) -> Batch {
    let mut batch = Batch::new(WriterId::generate());
    for number in 1..=exchange_count {
        let (day, scope, id) = (1, Id::from(1), Id::from(number));
        batch.blobs.push(BlobRow { day, scope, address: number, bytes: "body".into() });
        batch.recordings.push(RecordingRow {
            day,
            scope,
            id,
            envelope: Bytes::new(),
            chunk_ends: Vec::new(),
            chunk_micros: Vec::new(),
            request: Vec::new(),
            response: number,
            is_response_compressed: false,
            request_depth: 0,
        });
        batch.search_terms.push(SearchTermsRow { day, scope, id, words: "body ".to_owned() });
        batch.add_row(build_row(number));
    }
    batch
}

fn build_row(number: u128) -> ExchangeRow {
    ExchangeRow { id: number.into(), sign: 1, model: "model".to_owned(), ..ExchangeRow::default() }
}
