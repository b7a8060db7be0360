//! Column lists and conditions that many statements share.

use std::fmt::Write;
use std::ops::RangeInclusive;

use blackreel_schemas::Id;
use blackreel_schemas::rows::SECONDS_PER_DAY;
use clickhouse::Row;

use super::fragment::{Sql, build_timestamp, sql};

/// Days since 1970, in UTC.
pub(crate) type DayRange = RangeInclusive<u32>;

/// The columns of `T`, in its order. Rows are decoded by position, so `SELECT *` would break on
/// a column that a later format adds.
pub(crate) fn list_columns<T: Row>() -> Sql {
    Sql::join(", ", T::COLUMN_NAMES)
}

/// Like [`list_columns`], but substitutes an expression for each column named in `replacements`.
pub(crate) fn list_columns_replacing<T: Row>(replacements: &[(&str, &'static str)]) -> Sql {
    let select = |column: &&'static str| {
        replacements.iter().find(|(name, _)| name == column).map_or(*column, |(_, value)| value)
    };
    Sql::join(", ", T::COLUMN_NAMES.iter().map(select))
}

/// Builds the right operand of `IN`, for ids, keys and addresses. `members` must not be empty.
pub(crate) fn build_in_list<T: Into<u128>>(members: impl IntoIterator<Item = T>) -> Sql {
    let mut members: Vec<u128> = members.into_iter().map(Into::into).collect();
    members.sort_unstable();
    members.dedup();
    let mut sql = members.iter().fold(String::from("("), |mut sql, member| {
        write!(sql, "'{member}',").ok();
        sql
    });
    sql.pop();
    Sql::from_trusted_text(sql + ")")
}

/// The condition on `exchange_summaries` that selects `ids`. An id contains its exchange's start
/// time, which lets ClickHouse skip entire parts.
pub(crate) fn build_id_condition(ids: &[Id]) -> Sql {
    let times = ids.iter().map(|id| id.to_micros());
    let Some((first, last)) = times.clone().min().zip(times.max()) else { return sql!("false") };
    sql!(
        "started_at BETWEEN {first} AND {last} AND id IN {ids}",
        first = build_timestamp(first),
        last = build_timestamp(last),
        ids = build_in_list(ids.iter().copied()),
    )
}

/// The condition that `started_at` is within `days`.
pub(crate) fn build_day_condition(days: &DayRange) -> Sql {
    let [start, end] = [u64::from(*days.start()), u64::from(*days.end()) + 1]
        .map(|day| day * u64::from(SECONDS_PER_DAY));
    sql!(
        "started_at >= toDateTime64({start}, 6) AND started_at < toDateTime64({end}, 6)",
        start,
        end
    )
}

#[cfg(test)]
mod tests {
    use blackreel_schemas::rows::LossRow;

    use super::*;

    #[test]
    fn columns_are_listed_in_field_order_with_replacements() {
        assert_eq!(list_columns::<LossRow>(), sql!("noticed_at, reason, count"));
        let replaced = list_columns_replacing::<LossRow>(&[("reason", "''")]);
        assert_eq!(replaced, sql!("noticed_at, '', count"));
    }

    #[test]
    fn an_in_list_is_sorted_and_distinct() {
        assert_eq!(build_in_list([10_u64, 2, 10]), sql!("('2','10')"));
    }

    #[test]
    fn an_id_condition_is_bounded_by_the_timestamps_of_the_ids() {
        assert_eq!(build_id_condition(&[]), sql!("false"));
        let ids = [7_u128 << 80, 5 << 80].map(Id::from);
        let expected = sql!(
            "started_at BETWEEN {first} AND {last} AND id IN {ids}",
            first = ids[1].to_timestamp(),
            last = ids[0].to_timestamp(),
            ids = build_in_list(ids),
        );
        assert_eq!(build_id_condition(&ids), expected);
    }

    #[test]
    fn a_day_condition_includes_its_last_day() {
        assert_eq!(
            build_day_condition(&(1..=2)),
            sql!("started_at >= toDateTime64(86400, 6) AND started_at < toDateTime64(259200, 6)")
        );
    }
}
