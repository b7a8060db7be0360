//! Proportional division of an integer into integer shares with an exact sum.

/// Divides `total` in proportion to `weights`, using the largest remainder method. If no weight is
/// positive, the shares are equal.
pub(crate) fn apportion_total(total: u64, weights: &[f64]) -> Vec<u64> {
    // Integer weights make the arithmetic exact for any `total`.
    const RESOLUTION: f64 = (1u64 << 52) as f64;
    let max_weight = weights.iter().copied().fold(0.0, f64::max);
    let to_integer_weight = |weight: &f64| {
        if max_weight > 0.0 { (weight / max_weight * RESOLUTION) as u128 } else { 1 }
    };
    let sum: u128 = weights.iter().map(to_integer_weight).sum::<u128>().max(1);
    let products = weights.iter().map(|weight| to_integer_weight(weight) * u128::from(total));
    let (mut shares, mut remainders): (Vec<u64>, Vec<(u128, usize)>) = products
        .zip(0..)
        .map(|(product, index)| ((product / sum) as u64, (product % sum, index)))
        .unzip();

    let unallocated_count = total - shares.iter().sum::<u64>();
    remainders.sort_unstable_by_key(|&(remainder, index)| (std::cmp::Reverse(remainder), index));
    for (_, index) in remainders.into_iter().take(unallocated_count as usize) {
        shares[index] += 1;
    }
    shares
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn unallocated_units_go_to_largest_remainders() {
        assert_eq!(apportion_total(10, &[1.0, 0.0, 2.0, 4.0]), [1, 0, 3, 6]);
        assert_eq!(apportion_total(3, &[0.0, 0.0]), [2, 1]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn shares_sum_to_total_and_are_within_one_of_exact_value(
            total in 0..1u64 << 40,
            weights in prop::collection::vec(0.001..1e9f64, 1..20),
        ) {
            let shares = apportion_total(total, &weights);
            prop_assert_eq!(shares.iter().sum::<u64>(), total);
            let sum: f64 = weights.iter().sum();
            for (share, weight) in shares.iter().zip(weights) {
                prop_assert!((*share as f64 - total as f64 * weight / sum).abs() < 1.01);
            }
        }
    }
}
