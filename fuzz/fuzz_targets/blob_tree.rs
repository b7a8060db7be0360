//! The tree of blob addresses: no row or index blob causes a panic, and a tree expands to its
//! original list.

#![no_main]

#[allow(dead_code)]
#[path = "../../collector/store/src/recording_codec/tree.rs"]
mod tree;

use tree::{BlobNode, build_tree, decode_roots};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some((&depth, rest)) = bytes.split_first() else { return };
    tree::decode_index(bytes).map(Iterator::count);
    let mut addresses: Vec<u128> = rest.iter().copied().map(u128::from).collect();
    decode_roots(&addresses, depth);

    addresses.retain(|&address| address != 0);
    let mut index_blobs = Vec::new();
    let (request, depth) = build_tree(addresses.clone(), |index| {
        index_blobs.push(index);
        index_blobs.len() as u128
    });
    let mut nodes = decode_roots(&request, depth).unwrap();
    let expand_node = |node: BlobNode| match node.height {
        0 => vec![node],
        _ => node.decode_children(&index_blobs[node.address as usize - 1]).unwrap().collect(),
    };
    for _ in 0..depth {
        nodes = nodes.into_iter().flat_map(expand_node).collect();
    }
    assert!(nodes.into_iter().eq(addresses.into_iter().map(BlobNode::leaf)));
});
