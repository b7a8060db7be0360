//! The column types of rollups. Each merges as its `SimpleAggregateFunction` does.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, Hash};
use std::sync::Arc;

use foldhash::quality::FixedState;
use serde::{Deserialize, Serialize};

/// A rollup column. The default methods are for a column that is not a sum: such a column cannot be
/// cancelled, so it is never compared.
pub(crate) trait RollupMeasure {
    fn merge(&mut self, other: Self);

    fn negate(&mut self) {}

    fn is_zero(&self) -> bool {
        true
    }

    /// A linear function of the value.
    fn compute_linear_hash(&self) -> u64 {
        0
    }
}

/// Merges like ClickHouse's `sum`.
impl RollupMeasure for i64 {
    fn merge(&mut self, other: Self) {
        *self = self.wrapping_add(other);
    }

    fn negate(&mut self) {
        *self = self.wrapping_neg();
    }

    fn is_zero(&self) -> bool {
        *self == 0
    }

    fn compute_linear_hash(&self) -> u64 {
        self.cast_unsigned()
    }
}

/// `sumMap`, which is stored as an array of keys and an array of counts.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "(Vec<K>, Vec<i64>)", into = "(Vec<K>, Vec<i64>)")]
pub struct CountMap<K: Clone + Ord>(BTreeMap<K, i64>);

impl<K: Clone + Ord> CountMap<K> {
    pub fn add(&mut self, key: K, count: i64) {
        self.0.entry(key).or_default().merge(count);
    }
}

impl<K: Clone + Ord + Hash> RollupMeasure for CountMap<K> {
    fn merge(&mut self, other: Self) {
        other.0.into_iter().for_each(|(key, count)| self.add(key, count));
    }

    fn negate(&mut self) {
        self.0.values_mut().for_each(RollupMeasure::negate);
    }

    fn is_zero(&self) -> bool {
        self.0.values().all(RollupMeasure::is_zero)
    }

    fn compute_linear_hash(&self) -> u64 {
        let hash_entry = |(key, count): (&K, &i64)| {
            (FixedState::default().hash_one(key) | 1).wrapping_mul(count.compute_linear_hash())
        };
        self.0.iter().map(hash_entry).fold(0, u64::wrapping_add)
    }
}

impl<K: Clone + Ord> FromIterator<K> for CountMap<K> {
    fn from_iter<I: IntoIterator<Item = K>>(keys: I) -> Self {
        let mut counts = Self(BTreeMap::new());
        keys.into_iter().for_each(|key| counts.add(key, 1));
        counts
    }
}

impl<K: Clone + Ord> From<(Vec<K>, Vec<i64>)> for CountMap<K> {
    fn from((keys, values): (Vec<K>, Vec<i64>)) -> Self {
        let mut counts = Self(BTreeMap::new());
        keys.into_iter().zip(values).for_each(|(key, count)| counts.add(key, count));
        counts
    }
}

impl<K: Clone + Ord> From<CountMap<K>> for (Vec<K>, Vec<i64>) {
    fn from(counts: CountMap<K>) -> Self {
        counts.0.into_iter().unzip()
    }
}

/// A value that merges like ClickHouse's `max`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Max<T>(pub T);

impl<T: Ord> RollupMeasure for Max<T> {
    fn merge(&mut self, other: Self) {
        if other.0 > self.0 {
            *self = other;
        }
    }
}

/// Merges like ClickHouse's `groupUniqArrayArray`.
impl RollupMeasure for BTreeSet<Arc<str>> {
    fn merge(&mut self, other: Self) {
        self.extend(other);
    }
}

/// Declares a row whose fields are a table's columns, and derives its [`super::Summable`].
macro_rules! rollup_row {
    (
        $(#[$attribute:meta])*
        $name:ident {
            key { $($key:ident: $key_type:ty,)+ }
            measures { $($measure:ident: $measure_type:ty,)+ }
        }
    ) => {
        $(#[$attribute])*
        #[derive(Clone, Debug, Default, PartialEq)]
        #[derive(clickhouse::Row, serde::Serialize, serde::Deserialize)]
        pub struct $name {
            $(pub $key: $key_type,)+
            $(pub $measure: $measure_type,)+
        }

        impl $crate::write::rollup::Summable for $name {
            type Key = ($($key_type,)+);

            fn clone_key(&self) -> Self::Key {
                ($(Clone::clone(&self.$key),)+)
            }

            fn merge(&mut self, other: Self) {
                $(RollupMeasure::merge(&mut self.$measure, other.$measure);)+
            }

            fn negate(&mut self) {
                $(RollupMeasure::negate(&mut self.$measure);)+
            }

            fn is_zero(&self) -> bool {
                $(RollupMeasure::is_zero(&self.$measure))&&+
            }

            fn combine_sums(&self) -> u64 {
                const MULTIPLIER: u64 = 0x9e37_79b9_7f4a_7c15;
                let columns = [$(RollupMeasure::compute_linear_hash(&self.$measure)),+].into_iter();
                columns.fold(0, |sum, column| sum.wrapping_mul(MULTIPLIER).wrapping_add(column))
            }
        }
    };
}
pub(super) use rollup_row;
