//! The edit script that turns one list of slots into another.

use serde::{Deserialize, Serialize};
use similar::{Algorithm, DiffTag, capture_diff_slices};

use super::slot::{TokenCategory, TokenSlot};

/// The number of slots per block of token changes. The encoding takes about one byte per slot if
/// all slots change.
const BLOCK_LENGTH: usize = 16;

/// Each edit starts at the index where the previous edit ended. Variants are stored by index, so
/// their order must not change.
#[derive(Debug, Serialize, Deserialize)]
pub(super) enum SlotEdit {
    /// Leaves this many slots unchanged.
    Keep(usize),
    /// Replaces this many slots. Each new slot is paired with its `estimate_error`, which
    /// [`TokenSlot`] does not serialize.
    Splice(usize, Vec<(TokenSlot, f32)>),
    /// Sets the flags of this many slots.
    SetFlags(usize, SlotFlags),
    /// Sets the flags of one slot per element, and adds the element to its `tokens`.
    AddTokens(Vec<i32>, SlotFlags),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct SlotFlags {
    is_measured: bool,
    is_new: bool,
}

impl SlotFlags {
    fn from_slot(slot: &TokenSlot) -> Self {
        Self { is_measured: slot.is_measured, is_new: slot.is_new }
    }

    fn write_to(self, slot: &mut TokenSlot) {
        (slot.is_measured, slot.is_new) = (self.is_measured, self.is_new);
    }
}

/// Returns the edits that turn `old` into `new`.
pub(super) fn compute_edits(old: &[TokenSlot], new: &[TokenSlot]) -> Vec<SlotEdit> {
    let mut edits = Vec::new();
    // Most requests only append items, so the diff runs only after the common prefix.
    let prefix_length =
        old.iter().zip(new).take_while(|(old, new)| get_diff_key(old) == get_diff_key(new)).count();
    let (old_prefix, old) = old.split_at(prefix_length);
    let (new_prefix, new) = new.split_at(prefix_length);
    push_updates(&mut edits, old_prefix, new_prefix);

    let [old_keys, new_keys] =
        [old, new].map(|slots| Vec::from_iter(slots.iter().map(get_diff_key)));
    for operation in capture_diff_slices(Algorithm::Myers, &old_keys, &new_keys) {
        let (tag, old_range, new_range) = operation.as_tag_tuple();
        if tag == DiffTag::Equal {
            push_updates(&mut edits, &old[old_range], &new[new_range]);
        } else {
            let inserted_slots =
                new[new_range].iter().map(|slot| (slot.clone(), slot.estimate_error));
            edits.push(SlotEdit::Splice(old_range.len(), inserted_slots.collect()));
        }
    }
    edits
}

/// Returns the fields of `slot` that only [`SlotEdit::Splice`] can change.
fn get_diff_key(slot: &TokenSlot) -> (u64, &TokenCategory, u32) {
    (slot.hash, &slot.category, slot.estimate_error.to_bits())
}

/// Appends the edits for `old` and `new`, whose keys are pairwise equal.
fn push_updates(edits: &mut Vec<SlotEdit>, mut old: &[TokenSlot], new: &[TokenSlot]) {
    let groups =
        new.chunk_by(|left, right| SlotFlags::from_slot(left) == SlotFlags::from_slot(right));
    for new_block in groups.flat_map(|group| group.chunks(BLOCK_LENGTH)) {
        let (length, flags) = (new_block.len(), SlotFlags::from_slot(&new_block[0]));
        let old_block;
        (old_block, old) = old.split_at(length);
        let changes = old_block.iter().zip(new_block);
        let changes = changes.map(|(old, new)| new.tokens.wrapping_sub(old.tokens).cast_signed());
        let edit = if changes.clone().any(|change| change != 0) {
            SlotEdit::AddTokens(changes.collect(), flags)
        } else if old_block.iter().any(|slot| SlotFlags::from_slot(slot) != flags) {
            SlotEdit::SetFlags(length, flags)
        } else {
            SlotEdit::Keep(length)
        };
        match (edits.last_mut(), edit) {
            (Some(SlotEdit::Keep(count)), SlotEdit::Keep(_)) => *count += length,
            (Some(SlotEdit::SetFlags(count, last)), SlotEdit::SetFlags(..)) if *last == flags => {
                *count += length;
            }
            (_, edit) => edits.push(edit),
        }
    }
}

/// Applies `edits` to `slots` in place, so that replaying a chain of scripts does not copy `slots`
/// once per script. Returns `None` if `edits` were computed for a list of another length.
pub(super) fn apply_edits(edits: Vec<SlotEdit>, slots: &mut Vec<TokenSlot>) -> Option<()> {
    let mut index = 0;
    for edit in edits {
        let remaining_slots = &mut slots[index..];
        index += match edit {
            SlotEdit::Keep(count) => remaining_slots.get(..count)?.len(),
            SlotEdit::Splice(count, inserted_slots) => {
                let end = index + remaining_slots.get(..count)?.len();
                let length = inserted_slots.len();
                let inserted_slots = inserted_slots
                    .into_iter()
                    .map(|(slot, estimate_error)| TokenSlot { estimate_error, ..slot });
                slots.splice(index..end, inserted_slots);
                length
            }
            SlotEdit::SetFlags(count, flags) => {
                remaining_slots.get_mut(..count)?.iter_mut().for_each(|slot| flags.write_to(slot));
                count
            }
            SlotEdit::AddTokens(changes, flags) => {
                for (slot, &change) in
                    remaining_slots.get_mut(..changes.len())?.iter_mut().zip(&changes)
                {
                    slot.tokens = slot.tokens.wrapping_add_signed(change);
                    flags.write_to(slot);
                }
                changes.len()
            }
        };
    }
    (index == slots.len()).then_some(())
}
