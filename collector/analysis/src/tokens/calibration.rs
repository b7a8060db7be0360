//! Distributes a measured token count among items, and calibrates the estimates from it.
//!
//! Each category has a density: actual tokens per estimated token, with a variance. A Kalman update
//! assigns most of the residual between estimate and measurement to the categories with the highest
//! variance. A single result calibrates its tool's density, which improves the split among parallel
//! results. A child inherits its parent's densities, so a bill never depends on other runs.

use serde::{Deserialize, Serialize};

use super::slot::{TokenCategory, TokenSlot};
use crate::proportional_split::apportion_total;

/// Standard deviations, as fractions of the estimate.
const UNCALIBRATED_DEVIATION: f32 = 0.08;
const ITEM_DEVIATION: f64 = 0.03;
const DEFINITION_DEVIATION: f64 = 0.25;
const OVERHEAD_DEVIATION: f64 = 0.6;
const FALLBACK_ESTIMATE_DEVIATION: f64 = 2.0;
/// A correction divides an estimate by at most this factor.
const MAX_REDUCTION_FACTOR: f64 = 20.0;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct TokenCalibration(Vec<TokenDensity>);

#[derive(Clone, Debug, Serialize, Deserialize)]
struct TokenDensity {
    category: TokenCategory,
    mean: f32,
    variance: f32,
}

/// Slots whose estimates share one correction factor.
struct SlotGroup {
    /// The category whose density this group updates, if any.
    calibrated_category: Option<TokenCategory>,
    slot_indices: Vec<usize>,
    estimated_tokens: f64,
    expected_tokens: f64,
    /// In tokens squared: the variance due to the density, and the total variance.
    density_variance: f64,
    variance: f64,
}

impl TokenCalibration {
    /// Sums the measured tokens of `slots`, using calibrated estimates for unmeasured slots.
    pub fn sum_expected_tokens<'a>(&self, slots: impl IntoIterator<Item = &'a TokenSlot>) -> f64 {
        let count_tokens = |slot: &TokenSlot| match slot.is_measured {
            true => f64::from(slot.tokens),
            false => f64::from(
                slot.estimated_tokens
                    * self.find_density(&slot.category).map_or(1.0, |density| density.mean),
            ),
        };
        slots.into_iter().map(count_tokens).sum()
    }

    /// Sets the slots' tokens so that they add up to `total`.
    pub fn distribute_tokens(&mut self, total: u64, slots: &mut [&mut TokenSlot]) {
        let groups = self.group_slots(slots);
        let residual = total as f64 - groups.iter().map(|group| group.expected_tokens).sum::<f64>();
        let variance = groups.iter().map(|group| group.variance).sum::<f64>().max(f64::EPSILON);
        let mut shares = vec![0.0; slots.len()];
        for group in groups {
            let correct_estimate = |variance_share: f64| {
                (group.expected_tokens + residual * variance_share)
                    .max(group.expected_tokens / MAX_REDUCTION_FACTOR)
            };
            let tokens = correct_estimate(group.variance / variance);
            for &index in &group.slot_indices {
                shares[index] =
                    tokens * f64::from(slots[index].estimated_tokens) / group.estimated_tokens;
            }
            if let Some(category) = &group.calibrated_category {
                let gain = group.density_variance / variance;
                let variance =
                    (group.density_variance * (1.0 - gain) / group.estimated_tokens.powi(2)) as f32;
                self.0.retain(|density| density.category != *category);
                self.0.push(TokenDensity {
                    category: category.clone(),
                    mean: (correct_estimate(gain) / group.estimated_tokens) as f32,
                    variance,
                });
            }
        }
        for (slot, tokens) in slots.iter_mut().zip(apportion_total(total, &shares)) {
            slot.tokens = u32::try_from(tokens).unwrap_or(u32::MAX);
        }
    }

    pub fn estimate_heap_bytes(&self) -> usize {
        size_of_val(&*self.0)
    }

    fn group_slots(&self, slots: &[&mut TokenSlot]) -> Vec<SlotGroup> {
        let mut partitions: Vec<(&TokenSlot, Vec<usize>)> = Vec::new();
        for (position, slot) in slots.iter().enumerate() {
            let is_same_group = |first: &TokenSlot| {
                let both_definitions = matches!(
                    (&first.category, &slot.category),
                    (TokenCategory::Definition(_), TokenCategory::Definition(_))
                );
                first.is_fallback_estimate == slot.is_fallback_estimate
                    && (both_definitions || first.category == slot.category)
            };
            match partitions.iter_mut().find(|(first, _)| is_same_group(first)) {
                Some((_, slot_indices)) => slot_indices.push(position),
                None => partitions.push((slot, vec![position])),
            }
        }
        let build_group = |(first, slot_indices): (&TokenSlot, Vec<usize>)| {
            let estimated_tokens = slot_indices
                .iter()
                .map(|&index| f64::from(slots[index].estimated_tokens))
                .sum::<f64>()
                .max(1.0);
            let (calibrated_category, deviation) = match &first.category {
                _ if first.is_fallback_estimate => (None, FALLBACK_ESTIMATE_DEVIATION),
                TokenCategory::Overhead => (None, OVERHEAD_DEVIATION),
                TokenCategory::Definition(_) => (None, DEFINITION_DEVIATION),
                category => (Some(category.clone()), ITEM_DEVIATION),
            };
            let estimate_error =
                slot_indices.iter().map(|&index| slots[index].estimate_error).sum::<f32>();
            let (mean, variance) = match calibrated_category
                .as_ref()
                .map(|category| self.find_density(category))
            {
                None => (1.0, 0.0),
                Some(None) => (
                    1.0,
                    UNCALIBRATED_DEVIATION.max(estimate_error / estimated_tokens as f32).powi(2),
                ),
                Some(Some(density)) => (density.mean, density.variance),
            };
            let expected_tokens = estimated_tokens * f64::from(mean);
            let density_variance = estimated_tokens.powi(2) * f64::from(variance);
            // The number of framing tokens differs by provider, and dominates the token count of a
            // short item.
            let framing_variance = 25.0 * slot_indices.len() as f64;
            let variance =
                density_variance + (expected_tokens * deviation).powi(2) + framing_variance;
            SlotGroup {
                calibrated_category,
                slot_indices,
                estimated_tokens,
                expected_tokens,
                density_variance,
                variance,
            }
        };
        partitions.into_iter().map(build_group).collect()
    }

    fn find_density(&self, category: &TokenCategory) -> Option<&TokenDensity> {
        self.0.iter().find(|density| density.category == *category)
    }
}
