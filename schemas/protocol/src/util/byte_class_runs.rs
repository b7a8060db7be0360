//! Splits text into runs of bytes of the same class.

use std::ops::Range;

/// Calls `visit` for each maximal run of bytes in `text` that have the same value in `classes`.
///
/// Word boundaries cause branch mispredictions, which cost more than scanning the word. So the
/// boundaries in each block are first computed as a bit mask, without branches.
#[inline]
pub fn for_each_run<C: Copy + Eq>(
    text: &str,
    classes: &[C; 256],
    mut visit: impl FnMut(C, Range<usize>),
) {
    const BLOCK_BYTES: usize = u64::BITS as usize;
    let bytes = text.as_bytes();
    let classify = |byte: u8| classes[usize::from(byte)];
    let Some(mut previous) = bytes.first().copied().map(classify) else { return };
    let mut start = 0;
    for (index, block) in bytes.chunks(BLOCK_BYTES).enumerate() {
        let mut boundaries = 0;
        for (bit, next) in block.iter().copied().map(classify).enumerate() {
            boundaries |= u64::from(next != previous) << bit;
            previous = next;
        }
        while boundaries != 0 {
            let end = index * BLOCK_BYTES + boundaries.trailing_zeros() as usize;
            visit(classify(bytes[start]), start..end);
            (start, boundaries) = (end, boundaries & (boundaries - 1));
        }
    }
    visit(previous, start..bytes.len());
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn visited_ranges_are_maximal_runs_of_one_class(text in "(a{0,70}|[bcd é]{0,70}){0,4}") {
            let classes = std::array::from_fn(|byte| byte % 3);
            let mut actual = Vec::new();
            for_each_run(&text, &classes, |class, range| actual.push((class, &text.as_bytes()[range])));
            let runs = text.as_bytes().chunk_by(|one, next| one % 3 == next % 3);
            prop_assert_eq!(actual, runs.map(|run| (usize::from(run[0] % 3), run)).collect::<Vec<_>>());
        }
    }
}
