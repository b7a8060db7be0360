//! A time range, formatted as an SQL condition on `started_at`.

use blackreel_schemas::report::CostFilter;
use jiff::{RoundMode, Timestamp, TimestampRound, Unit};

use crate::sql::{Sql, ToSql, sql};

/// Units for [`TimeRange::split_aligned`], in hours.
pub(super) const HOUR: i64 = 1;
pub(super) const DAY: i64 = 24;

/// From `since` (inclusive) to `until` (exclusive). Either bound may be absent.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct TimeRange {
    since: Option<Timestamp>,
    until: Option<Timestamp>,
}

impl TimeRange {
    pub fn from_filter(filter: &CostFilter) -> Self {
        Self { since: filter.since, until: filter.until }
    }

    /// Splits into a range aligned to `unit` hours and the unaligned edges. `None` if there is no
    /// complete unit.
    pub fn split_aligned(self, unit: i64) -> Option<(Self, Vec<Self>)> {
        let rounding = TimestampRound::new().smallest(Unit::Hour).increment(unit);
        let round = |end: Option<Timestamp>, mode| {
            end.map(|time| time.round(rounding.mode(mode))).transpose().ok()
        };
        let (since, until) =
            (round(self.since, RoundMode::Ceil)?, round(self.until, RoundMode::Floor)?);
        let edges = [Self { until: since, ..self }, Self { since: until, ..self }];
        let edges = edges.into_iter().filter(|edge| edge.since != edge.until).collect();
        let is_non_empty = since.zip(until).is_none_or(|(since, until)| since < until);
        is_non_empty.then_some((Self { since, until }, edges))
    }
}

impl ToSql for TimeRange {
    fn to_sql(&self) -> Sql {
        match (self.since, self.until) {
            (None, None) => sql!("true"),
            (Some(since), None) => sql!("started_at >= {since}", since),
            (None, Some(until)) => sql!("started_at < {until}", until),
            (Some(since), Some(until)) => {
                sql!("started_at >= {since} AND started_at < {until}", since, until)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn generate_timestamp() -> impl Strategy<Value = Timestamp> {
        (0..200_i64).prop_map(|half_hours| Timestamp::from_second(half_hours * 1800).unwrap())
    }

    #[test]
    fn period_splits_into_complete_days_and_edges() {
        let hours = |since: i64, until: i64| {
            let [since, until] =
                [since, until].map(|hour| Timestamp::from_second(hour * 3600).ok());
            TimeRange { since, until }
        };
        let ends = vec![hours(5, 24), hours(72, 80)];
        assert_eq!(hours(5, 80).split_aligned(DAY), Some((hours(24, 72), ends)));
        assert_eq!(hours(5, 40).split_aligned(DAY), None);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn split_ranges_partition_the_period(
            since in prop::option::of(generate_timestamp()),
            until in prop::option::of(generate_timestamp()),
            timestamp in generate_timestamp(),
            unit in prop_oneof![Just(HOUR), Just(DAY)],
        ) {
            let contains = |range: &&TimeRange| range.since.is_none_or(|since| since <= timestamp)
                && range.until.is_none_or(|until| timestamp < until);
            let period = TimeRange { since, until };
            if let Some((aligned, edges)) = period.split_aligned(unit) {
                let match_count = edges.iter().chain([&aligned]).filter(contains).count();
                prop_assert_eq!(match_count, usize::from(contains(&&period)));
                let mut ends = aligned.since.into_iter().chain(aligned.until);
                prop_assert!(ends.all(|end| end.as_second() % (unit * 3600) == 0));
            }
        }
    }
}
