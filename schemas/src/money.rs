//! Fixed-point currency amounts, whose sums are exact.

use std::fmt;
use std::iter::Sum;
use std::ops::{Add, AddAssign, Sub};

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

const NANOS_PER_DOLLAR: f64 = 1e9;

/// An integer number of nanodollars: an `Int64` in ClickHouse, and dollars in JSON.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, JsonSchema)]
#[schemars(with = "f64", description = "Dollars")]
pub struct Usd(pub i64);

impl Usd {
    pub const ZERO: Self = Self(0);

    pub fn from_dollars(dollars: f64) -> Self {
        Self((dollars * NANOS_PER_DOLLAR).round() as i64)
    }

    pub fn to_dollars(self) -> f64 {
        self.0 as f64 / NANOS_PER_DOLLAR
    }
}

/// Rounds to cents from $1 up. A nonzero amount is never displayed as zero.
impl fmt::Display for Usd {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (sign, dollars) = (if self.0 < 0 { "-" } else { "" }, self.to_dollars().abs());
        f.pad(&match self.0.unsigned_abs() {
            0 => "$0".to_owned(),
            1..1_000 => format!("{sign}<$0.000001"),
            1_000..100_000 => format!("{sign}${dollars:.6}"),
            100_000..1_000_000_000 => format!("{sign}${dollars:.4}"),
            _ => format!("{sign}${dollars:.2}"),
        })
    }
}

impl Add for Usd {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl AddAssign for Usd {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl Sub for Usd {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl Sum for Usd {
    fn sum<I: Iterator<Item = Self>>(amounts: I) -> Self {
        amounts.fold(Self::ZERO, Add::add)
    }
}

impl Serialize for Usd {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if serializer.is_human_readable() {
            serializer.serialize_f64(self.to_dollars())
        } else {
            serializer.serialize_i64(self.0)
        }
    }
}

impl<'de> Deserialize<'de> for Usd {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if deserializer.is_human_readable() {
            f64::deserialize(deserializer).map(Self::from_dollars)
        } else {
            i64::deserialize(deserializer).map(Self)
        }
    }
}
