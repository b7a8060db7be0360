//! An exchange's token slots, encoded as a delta against the parent's slots, in memory and in the
//! row.
//!
//! A step shares most slots with its parent, so a full copy per step would take space quadratic in
//! the length of the run.

use std::iter::successors;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use blackreel_protocol::context_column::SlotDelta;
use blackreel_schemas::Id;
use bytes::Bytes;
use serde::Serialize;
use xxhash_rust::xxh3::xxh3_64;

use super::edit_script::{apply_edits, compute_edits};
use super::slot::TokenSlot;

/// The maximum ratio of `chain_bytes` to the size of a full copy; above it, a full copy is stored
/// instead of a delta. This bounds the rebuild cost by the context size when steps replace slots,
/// as in a sliding window. An append-only conversation stays below this ratio.
const MAX_CHAIN_RATIO: usize = 16;
/// The fixed size that each delta adds to `chain_bytes`, excluding its edits.
const DELTA_OVERHEAD_BYTES: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum ContextError {
    #[error("the exchange row's `context` column is corrupt or has an unsupported format version")]
    Undecodable,
    /// Also occurs between two pages of a correction, which rewrites a run from its start.
    #[error(
        "the exchange row's `context` column is a delta against a base row that has changed or is missing"
    )]
    StaleBase,
}

pub(crate) struct SlotSnapshot {
    pub delta: SlotDelta,
    base: Option<Arc<SlotSnapshot>>,
    /// The size of the deltas since the last full copy.
    chain_bytes: usize,
    /// The last cache generation whose budget includes this snapshot.
    generation: AtomicU64,
}

/// The candidate base of a new snapshot's delta.
pub(crate) struct DeltaBase<'a> {
    pub id: Id,
    pub snapshot: &'a Arc<SlotSnapshot>,
    pub slots: &'a [TokenSlot],
}

impl SlotSnapshot {
    /// Creates a delta against `base` if the delta is smaller than a full copy of `slots`.
    pub fn new(slots: &[TokenSlot], base: Option<DeltaBase<'_>>) -> Self {
        let encoded_slots = encode_postcard(slots);
        let checksum = xxh3_64(&encoded_slots);
        let full_bytes = encoded_slots.len() + slots.len() * size_of::<f32>();
        let compute_delta = |base_id, base_slots| {
            let edits = Bytes::copy_from_slice(&encode_postcard(&compute_edits(base_slots, slots)));
            SlotDelta { base_id, checksum, edits }
        };
        let delta_snapshot = base.map(|DeltaBase { id, snapshot, slots }| {
            Self::from_delta(compute_delta(Some(id), slots), Some(snapshot.clone()))
        });
        delta_snapshot
            .filter(|snapshot| snapshot.delta.edits.len() < full_bytes)
            .filter(|snapshot| snapshot.chain_bytes <= MAX_CHAIN_RATIO * full_bytes)
            .unwrap_or_else(|| Self::from_delta(compute_delta(None, &[]), None))
    }

    /// `base` is the snapshot of `delta.base_id`, or `None` if that snapshot was not found.
    pub fn from_delta(delta: SlotDelta, base: Option<Arc<Self>>) -> Self {
        let own_bytes = delta.edits.len() + DELTA_OVERHEAD_BYTES;
        let chain_bytes = base.as_ref().map_or(0, |base| base.chain_bytes + own_bytes);
        Self { delta, base, chain_bytes, generation: AtomicU64::new(u64::MAX) }
    }

    pub fn rebuild_slots(&self) -> Result<Vec<TokenSlot>, ContextError> {
        let mut slots = Vec::new();
        for snapshot in Vec::from_iter(self.iter_chain()).into_iter().rev() {
            let edits = postcard::from_bytes_exact(&snapshot.delta.edits)
                .map_err(|_| ContextError::Undecodable)?;
            apply_edits(edits, &mut slots).ok_or(ContextError::StaleBase)?;
        }
        match self.delta.base_id {
            _ if xxh3_64(&encode_postcard(&slots)) == self.delta.checksum => Ok(slots),
            Some(_) => Err(ContextError::StaleBase),
            None => Err(ContextError::Undecodable),
        }
    }

    /// Returns the bytes that this snapshot keeps allocated and that `generation` has not counted
    /// yet. Base snapshots outlive their graph nodes, so each generation counts each base once.
    pub fn count_new_bytes(&self, generation: u64) -> usize {
        self.iter_chain()
            .take_while(|snapshot| snapshot.generation.swap(generation, Relaxed) != generation)
            .map(|snapshot| size_of::<Self>() + snapshot.delta.edits.len())
            .sum()
    }

    /// Yields this snapshot, and then its bases back to the full copy.
    fn iter_chain(&self) -> impl Iterator<Item = &Self> {
        successors(Some(self), |snapshot| snapshot.base.as_deref())
    }
}

/// Drops the bases iteratively. The default drop would recurse once per base, and overflow the
/// stack on a long chain.
impl Drop for SlotSnapshot {
    fn drop(&mut self) {
        let mut base = self.base.take();
        while let Some(mut snapshot) = base.and_then(Arc::into_inner) {
            base = snapshot.base.take();
        }
    }
}

/// Omits `base`, because formatting a long chain recursively would overflow the stack.
impl std::fmt::Debug for SlotSnapshot {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.delta.fmt(formatter)
    }
}

pub(crate) fn encode_postcard<T: Serialize + ?Sized>(value: &T) -> Vec<u8> {
    postcard::to_vec(value)
        .expect("postcard serialization should succeed for derived types of known length")
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::sample::Index;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::tokens::slot::TokenCategory;

    fn create_slot(hash: u64, tokens: u32, bits: u8) -> TokenSlot {
        TokenSlot {
            hash,
            category: if bits & 1 == 0 {
                TokenCategory::User
            } else {
                TokenCategory::Result("search".into())
            },
            tokens,
            is_measured: bits & 2 == 0,
            is_new: bits & 4 != 0,
            estimate_error: f32::from(bits >> 3 & 1),
            estimated_tokens: 0.0,
            is_fallback_estimate: false,
        }
    }

    fn create_slots(hashes: std::ops::Range<u64>) -> Vec<TokenSlot> {
        hashes.map(|hash| create_slot(xxh3_64(&hash.to_le_bytes()), 10, 0)).collect()
    }

    fn create_child(
        snapshot: &Arc<SlotSnapshot>,
        old: &[TokenSlot],
        new: &[TokenSlot],
    ) -> Arc<SlotSnapshot> {
        Arc::new(SlotSnapshot::new(new, Some(DeltaBase { id: Id::from(1), snapshot, slots: old })))
    }

    #[derive(Clone, Debug)]
    enum SlotMutation {
        Insert(Vec<TokenSlot>),
        Remove,
        Rotate,
        SetTokens(u32),
        ToggleMeasured,
    }

    fn generate_mutation() -> impl Strategy<Value = SlotMutation> {
        // Uses only 12 distinct hashes, so that many slots have duplicates.
        let slot = (0..12u64, any::<u32>(), any::<u8>())
            .prop_map(|(hash, tokens, bits)| create_slot(hash, tokens, bits));
        prop_oneof![
            vec(slot, 0..40).prop_map(SlotMutation::Insert),
            Just(SlotMutation::Remove),
            Just(SlotMutation::Rotate),
            any::<u32>().prop_map(SlotMutation::SetTokens),
            Just(SlotMutation::ToggleMeasured),
        ]
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn every_snapshot_in_a_tree_rebuilds_its_slots(
            steps in vec((any::<Index>(), vec((generate_mutation(), any::<[Index; 2]>()), 0..4)), 1..20),
        ) {
            let root = create_slots(0..50);
            let mut tree = vec![(Arc::new(SlotSnapshot::new(&root, None)), root)];
            for (parent, mutations) in steps {
                let (base, old) = parent.get(&tree);
                let mut new = old.clone();
                for (mutation, bounds) in mutations {
                    let [first, second] = bounds.map(|bound| bound.index(new.len() + 1));
                    let range = first.min(second)..first.max(second);
                    match mutation {
                        SlotMutation::Insert(slots) => drop(new.splice(first..first, slots)),
                        SlotMutation::Remove => drop(new.drain(range)),
                        SlotMutation::Rotate => new[..range.end].rotate_left(range.start),
                        SlotMutation::SetTokens(tokens) => {
                            new[range].iter_mut().for_each(|slot| slot.tokens = tokens);
                        }
                        SlotMutation::ToggleMeasured => {
                            new[range].iter_mut().for_each(|slot| slot.is_measured ^= true);
                        }
                    }
                }
                tree.push((create_child(base, old, &new), new));
            }
            for (snapshot, expected) in tree {
                prop_assert_eq!(snapshot.rebuild_slots(), Ok(expected));
            }
        }
    }

    #[test]
    fn a_delta_against_a_changed_or_missing_base_is_an_error() {
        let (old, new) = (create_slots(0..20), create_slots(0..22));
        let mut changed_slots = old.clone();
        changed_slots[3].tokens += 1;
        for slots in [Some(changed_slots), Some(create_slots(0..19)), None] {
            let child = create_child(&Arc::new(SlotSnapshot::new(&old, None)), &old, &new);
            let delta = postcard::from_bytes(&encode_postcard(&child.delta)).unwrap();
            let base = slots.map(|slots| Arc::new(SlotSnapshot::new(&slots, None)));
            let rebuilt_slots = SlotSnapshot::from_delta(delta, base).rebuild_slots();
            assert_eq!(rebuilt_slots, Err(ContextError::StaleBase));
        }
    }

    #[test]
    fn the_chain_of_a_sliding_window_has_a_bounded_length() {
        let mut old = create_slots(0..40);
        let mut snapshot = Arc::new(SlotSnapshot::new(&old, None));
        for start in 1..1000 {
            let new = create_slots(start..start + 40);
            (snapshot, old) = (create_child(&snapshot, &old, &new), new);
            assert!(snapshot.iter_chain().count() < 200);
        }
    }

    #[test]
    fn a_long_chain_is_counted_once_per_generation_and_drops_without_recursion() {
        const LENGTH: usize = 200_000;
        let append = |base| {
            let delta = SlotDelta { base_id: None, checksum: 0, edits: Bytes::new() };
            Some(Arc::new(SlotSnapshot::from_delta(delta, base)))
        };
        let snapshot = (0..LENGTH).fold(None, |base, _| append(base)).unwrap();
        let counts = [0, 0, 1].map(|generation| snapshot.count_new_bytes(generation));
        assert_eq!(counts, [LENGTH, 0, LENGTH].map(|count| count * size_of::<SlotSnapshot>()));
    }
}
