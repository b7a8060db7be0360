//! Encodes a recording as database rows, and decodes it from them.

#[cfg(test)]
mod tests;
pub(crate) mod tree;

use std::collections::{HashMap, HashSet};

use blackreel_protocol::compression::StoredResponse;
use blackreel_protocol::generational_cache::GenerationalCache;
use blackreel_protocol::{RecordingExt, body_split};
use blackreel_schemas::rows::{BlobRow, RecordingRow, get_storage_day};
use blackreel_schemas::{Id, Recording};
use bytes::Bytes;
use prost::Message;

use self::tree::{BlobNode, build_tree};

const CACHE_BYTES: usize = 2 << 20;

/// A blob's key: day, scope and address (content hash).
pub(crate) type BlobKey = (u16, Id, u128);
pub(crate) type BlobMap = HashMap<BlobKey, Bytes>;

/// A masked recording, with its bodies in their stored form.
pub struct RecordingParts {
    pub recording: Recording,
    /// The request body's blobs in order, each with its hash.
    pub blobs: Vec<(u128, Bytes)>,
    pub response: StoredResponse,
}

/// Encodes recordings as rows, omitting the blobs that it has already emitted.
pub struct RecordingEncoder {
    emitted_blobs: GenerationalCache<BlobKey, ()>,
}

impl RecordingEncoder {
    pub fn new() -> Self {
        Self { emitted_blobs: GenerationalCache::with_max_bytes(CACHE_BYTES) }
    }

    pub fn encode_recording(
        &mut self,
        decoded: RecordingParts,
        scope: Id,
        new_blobs: &mut Vec<BlobRow>,
    ) -> RecordingRow {
        self.emitted_blobs.rotate_generations();
        let mut recording = decoded.recording;
        let day = get_storage_day(recording.id);
        let mut store_blob = |(address, bytes): (u128, Bytes)| {
            if self.emitted_blobs.get_and_promote(&(day, scope, address), |()| 0).is_none() {
                self.emitted_blobs.insert((day, scope, address), 0, ());
                new_blobs.push(BlobRow { day, scope, address, bytes });
            }
            address
        };
        let StoredResponse { bytes: response, is_compressed } = decoded.response;
        recording.response.body = Bytes::new();
        let addresses = decoded.blobs.into_iter().map(&mut store_blob).collect();
        let (request, request_depth) =
            build_tree(addresses, |index| store_blob((body_split::hash_blob(&index), index)));
        RecordingRow {
            day,
            scope,
            id: recording.id,
            request,
            response: store_blob((body_split::hash_blob(&response), response)),
            is_response_compressed: is_compressed,
            request_depth,
            chunk_ends: std::mem::take(&mut recording.chunk_ends),
            chunk_micros: std::mem::take(&mut recording.chunk_micros),
            envelope: recording.encode_to_vec().into(),
        }
    }
}

impl Default for RecordingEncoder {
    fn default() -> Self {
        Self::new()
    }
}

/// Returns `None` if a blob is missing or the envelope is corrupt.
pub(crate) fn decode_recording(row: RecordingRow, blobs: &BlobMap) -> Option<Recording> {
    let get_blob = |address: &u128| blobs.get(&(row.day, row.scope, *address));
    let request: Option<Vec<&[u8]>> =
        list_leaves(&row, blobs)?.iter().map(|leaf| Some(&**get_blob(&leaf.address)?)).collect();
    let mut recording = Recording::decode(row.envelope.clone()).ok()?;
    recording.request.body = request?.concat().into();
    let response = get_blob(&row.response)?;
    recording.response.body = match row.is_response_compressed {
        true => zstd::decode_all(&response[..]).ok()?.into(),
        false => response.clone(),
    };
    recording.remove_credentials();
    Some(Recording { chunk_ends: row.chunk_ends, chunk_micros: row.chunk_micros, ..recording })
}

/// The request body's nodes that are stored inline in `row`. `None` if the row is corrupt.
pub(crate) fn list_request_roots(row: &RecordingRow) -> Option<Vec<BlobNode>> {
    tree::decode_roots(&row.request, row.request_depth)
}

/// The result of [`list_request_roots`], followed by the response blob.
pub(crate) fn list_roots(row: &RecordingRow) -> Option<Vec<BlobNode>> {
    let mut roots = list_request_roots(row)?;
    roots.push(BlobNode::leaf(row.response));
    Some(roots)
}

/// Replaces each index blob in `nodes` with its children. `None` if an index blob is missing or
/// corrupt.
pub(crate) fn expand_nodes(
    row: &RecordingRow,
    nodes: Vec<BlobNode>,
    blobs: &BlobMap,
) -> Option<Vec<BlobNode>> {
    let mut expanded = Vec::with_capacity(nodes.len());
    for node in nodes {
        match node.height {
            0 => expanded.push(node),
            _ => expanded.extend(node.decode_children(blobs.get(&(
                row.day,
                row.scope,
                node.address,
            ))?)?),
        }
    }
    Some(expanded)
}

fn list_leaves(row: &RecordingRow, blobs: &BlobMap) -> Option<Vec<BlobNode>> {
    let roots = list_request_roots(row)?;
    (0..row.request_depth).try_fold(roots, |nodes, _| expand_nodes(row, nodes, blobs))
}

/// The addresses of the `new_blobs` that `row` references, including index blobs. An index blob
/// that is not in `new_blobs` was stored by an earlier batch, as were its descendants.
pub fn list_blob_addresses(row: &RecordingRow, new_blobs: &[BlobRow]) -> HashSet<u128> {
    let in_scope = new_blobs.iter().filter(|blob| (blob.day, blob.scope) == (row.day, row.scope));
    let in_scope: HashMap<u128, &Bytes> =
        in_scope.map(|blob| (blob.address, &blob.bytes)).collect();
    let mut addresses = HashSet::new();
    let mut pending: Vec<BlobNode> = list_roots(row).into_iter().flatten().collect();
    while let Some(node) = pending.pop() {
        if let Some(bytes) = in_scope.get(&node.address) {
            addresses.insert(node.address);
            pending.extend(node.decode_children(bytes).into_iter().flatten());
        }
    }
    addresses
}
