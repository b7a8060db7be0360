//! Stores a long list of blob addresses as a tree, so that a request that resends its history
//! shares most of the list with earlier requests.
//!
//! Each level of the list is split into chunks at content-defined boundaries, so an insertion or a
//! removal changes only the adjacent chunks. Each inner chunk becomes an index blob, and their
//! addresses form the next level. The first and the last chunk of a level change at every step, so
//! they stay in the row, where they compress together with adjacent rows:
//!
//! ```text
//! depth 0:  blobs
//! depth 1:  blobs | index blobs | blobs
//! depth 2:  blobs | index blobs | index blobs of index blobs | index blobs | blobs
//! ```
//!
//! Each `|` is a [`SEPARATOR`]. An index blob is a version byte, then little-endian addresses.

use bytes::{BufMut, Bytes};

/// Separates the levels in a row's `request`. No blob has this address.
const SEPARATOR: u128 = 0;
const INDEX_VERSION: u8 = 1;
/// The maximum number of addresses in a chunk. A level of at most this length is not split.
const MAX_CHUNK_LENGTH: usize = 32;
const MIN_CHUNK_LENGTH: usize = 4;
/// An address that is a multiple of this value ends a chunk.
const BOUNDARY_MODULUS: u128 = 8;
/// The number of trailing addresses of a level that are never moved into an index blob. The blobs
/// after the history are the same at each step, so a boundary there would create one index blob per
/// step.
const MIN_TAIL_LENGTH: usize = 4;
/// The maximum tree depth, sufficient for about 400,000 blobs. With more blobs, the top level
/// grows.
pub(crate) const MAX_DEPTH: u8 = 4;

/// A body blob if `height` is 0, otherwise an index blob whose children have `height - 1`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct BlobNode {
    pub address: u128,
    pub height: u8,
}

impl BlobNode {
    pub fn leaf(address: u128) -> Self {
        Self { address, height: 0 }
    }

    /// Decodes this node's children from its blob, `bytes`. `None` if `bytes` is not an index blob.
    pub fn decode_children(self, bytes: &[u8]) -> Option<impl Iterator<Item = Self> + use<'_>> {
        let height = self.height.checked_sub(1)?;
        Some(decode_index(bytes)?.map(move |address| Self { address, height }))
    }
}

/// Returns the row's `request` and `request_depth`. `store_index` stores an index blob and returns
/// its address.
pub(super) fn build_tree(
    mut level: Vec<u128>,
    mut store_index: impl FnMut(Bytes) -> u128,
) -> (Vec<u128>, u8) {
    let (mut heads, mut tails, mut depth) = (Vec::new(), Vec::new(), 0);
    while level.len() > MAX_CHUNK_LENGTH && depth < MAX_DEPTH {
        let mut rest = &level[..];
        let Some(head) = take_chunk(&mut rest) else { break };
        let chunks = std::iter::from_fn(|| take_chunk(&mut rest));
        let parents: Vec<u128> = chunks.map(|chunk| store_index(encode_index(chunk))).collect();
        if parents.is_empty() {
            break;
        }
        heads.extend(head.iter().chain([&SEPARATOR]));
        tails = [&[SEPARATOR], rest, &tails].concat();
        (level, depth) = (parents, depth + 1);
    }
    level.splice(..0, heads);
    level.extend(tails);
    (level, depth)
}

/// Removes the first chunk from `rest`, unless fewer than `MIN_TAIL_LENGTH` addresses follow it.
fn take_chunk<'a>(rest: &mut &'a [u128]) -> Option<&'a [u128]> {
    let max_length = rest.len().checked_sub(MIN_TAIL_LENGTH)?;
    let length = (MIN_CHUNK_LENGTH..=max_length).find(|&length| {
        length == MAX_CHUNK_LENGTH || rest[length - 1].is_multiple_of(BOUNDARY_MODULUS)
    })?;
    rest.split_off(..length)
}

/// The nodes in a row's `request`, in body order. `None` if the number of separators in `request`
/// does not match `depth`.
pub(super) fn decode_roots(request: &[u128], depth: u8) -> Option<Vec<BlobNode>> {
    let groups = request.split(|&address| address == SEPARATOR);
    if depth > MAX_DEPTH || groups.clone().count() != usize::from(2 * depth + 1) {
        return None;
    }
    let groups = groups.zip((0..depth).chain((0..=depth).rev()));
    let nodes = groups
        .flat_map(|(group, height)| group.iter().map(move |&address| BlobNode { address, height }));
    Some(nodes.collect())
}

/// Removes nodes from the middle, so that at least `head_count` leaves remain before the gap and
/// `tail_count` after it. The counts are exact if all nodes are leaves.
pub(crate) fn remove_middle(nodes: &mut Vec<BlobNode>, head_count: usize, tail_count: usize) {
    let start = count_covering_nodes(nodes.iter(), head_count);
    let end = nodes.len() - count_covering_nodes(nodes.iter().rev(), tail_count);
    nodes.drain(start..end.max(start));
}

/// The number of leading `nodes` that are guaranteed to contain `leaf_count` leaves.
fn count_covering_nodes<'a>(nodes: impl Iterator<Item = &'a BlobNode>, leaf_count: usize) -> usize {
    let mut covered_count = 0;
    let is_needed = |node: &&BlobNode| {
        let is_needed = covered_count < leaf_count;
        covered_count += MIN_CHUNK_LENGTH.pow(node.height.into());
        is_needed
    };
    nodes.take_while(is_needed).count()
}

fn encode_index(addresses: &[u128]) -> Bytes {
    let mut bytes = Vec::with_capacity(1 + size_of_val(addresses));
    bytes.put_u8(INDEX_VERSION);
    addresses.iter().for_each(|&address| bytes.put_u128_le(address));
    bytes.into()
}

/// The addresses in an index blob. `None` if `bytes` has another version or an invalid length.
pub(crate) fn decode_index(bytes: &[u8]) -> Option<impl Iterator<Item = u128> + use<'_>> {
    let (addresses, remainder) = bytes.strip_prefix(&[INDEX_VERSION])?.as_chunks();
    (remainder.is_empty() && (MIN_CHUNK_LENGTH..=MAX_CHUNK_LENGTH).contains(&addresses.len()))
        .then(|| addresses.iter().map(|&address| u128::from_le_bytes(address)))
}
