//! Time-ordered identifiers for exchanges, runs, launches and events.

use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use ulid::{ULID_LEN, Ulid};

const RANDOM_BITS: u32 = 70;
const MICROS_BITS: u32 = 10;

/// A ULID whose first ten random bits hold microseconds, so that ids sort by time even within a
/// millisecond. It is a string in text formats and a `UInt128` in ClickHouse. Zero means "none".
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, prost::Message, JsonSchema)]
#[schemars(with = "String", description = "26 letters and digits, which sort by time")]
#[prost(skip_debug)]
pub struct Id {
    #[prost(fixed64, tag = "1")]
    high: u64,
    #[prost(fixed64, tag = "2")]
    low: u64,
}

#[derive(Debug, thiserror::Error)]
#[error("`{0}` is not an id: ids have 26 letters and digits")]
pub struct InvalidId(String);

impl Id {
    pub const NONE: Self = Self { high: 0, low: 0 };

    pub fn now() -> Self {
        Self::from_timestamp(Timestamp::now())
    }

    pub fn from_timestamp(time: Timestamp) -> Self {
        Self::from(
            u128::from(Self::min_for_timestamp(time))
                | rand::random::<u128>() >> (128 - RANDOM_BITS),
        )
    }

    /// Returns the lowest possible id for `time`, for range scans.
    pub fn min_for_timestamp(time: Timestamp) -> Self {
        let micros = u128::try_from(time.as_microsecond()).unwrap_or(0);
        Self::from((((micros / 1000) << MICROS_BITS) | (micros % 1000)) << RANDOM_BITS)
    }

    /// Returns the creation time in microseconds since the Unix epoch.
    pub fn to_micros(self) -> i64 {
        let time = (u128::from(self) >> RANDOM_BITS) as i64;
        (time >> MICROS_BITS) * 1000 + (time & ((1 << MICROS_BITS) - 1))
    }

    pub fn to_timestamp(self) -> Timestamp {
        Timestamp::from_microsecond(self.to_micros()).unwrap_or(Timestamp::MAX)
    }

    /// The id, unless it is [`Id::NONE`].
    pub fn to_option(self) -> Option<Self> {
        (self != Self::NONE).then_some(self)
    }

    /// Returns the range of ids whose text starts with `prefix`.
    pub fn parse_prefix_range(prefix: &str) -> Option<RangeInclusive<Self>> {
        let parse_bound = |filler: &str| {
            let padding_length = ULID_LEN.checked_sub(prefix.len())?;
            (prefix.to_owned() + &filler.repeat(padding_length)).parse().ok()
        };
        Some(parse_bound("0")?..=parse_bound("z")?)
    }
}

impl From<u128> for Id {
    fn from(value: u128) -> Self {
        Self { high: (value >> 64) as u64, low: value as u64 }
    }
}

impl From<Id> for u128 {
    fn from(id: Id) -> Self {
        (u128::from(id.high) << 64) | u128::from(id.low)
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut buffer = [0; ULID_LEN];
        let text = Ulid::from(u128::from(*self)).array_to_str(&mut buffer);
        text.make_ascii_lowercase();
        f.pad(text)
    }
}

impl fmt::Debug for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for Id {
    type Err = InvalidId;

    fn from_str(text: &str) -> Result<Self, InvalidId> {
        // The first character encodes three bits; a digit above `7` would overflow to another id.
        match Ulid::from_string(text) {
            Ok(ulid) if text < "8" => Ok(Self::from(u128::from(ulid))),
            _ => Err(InvalidId(text.to_owned())),
        }
    }
}

impl Serialize for Id {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if serializer.is_human_readable() {
            serializer.collect_str(self)
        } else {
            serializer.serialize_u128((*self).into())
        }
    }
}

impl<'de> Deserialize<'de> for Id {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if deserializer.is_human_readable() {
            String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
        } else {
            u128::deserialize(deserializer).map(Self::from)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_preserve_microseconds_and_sort_by_time() {
        let create_id = |micros| Id::from_timestamp(Timestamp::from_microsecond(micros).unwrap());
        let ids: Vec<Id> = (0..3000).map(|n| create_id(1_798_000_000_000_000 + n)).collect();
        assert!(ids.is_sorted());
        assert!(ids.iter().map(Id::to_string).is_sorted());
        assert_eq!(ids[1234].to_micros(), 1_798_000_000_001_234);
    }

    #[test]
    fn text_round_trips_and_prefix_range_contains_id() {
        let id = Id::now();
        let text = id.to_string();
        assert_eq!(text.parse::<Id>().unwrap(), id);
        assert!(Id::parse_prefix_range(&text[..12]).unwrap().contains(&id));
        assert_eq!(Id::parse_prefix_range("my-run"), None);
        assert_eq!(Id::parse_prefix_range("test"), None);
    }
}
