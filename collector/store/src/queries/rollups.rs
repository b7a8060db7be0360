//! Builds queries for the rows to sum: complete days and hours from a rollup, and the remainder
//! from exchange rows.

use blackreel_schemas::Tag;
use blackreel_schemas::report::{CostFilter, GroupBy, LatencyPercentiles};
use jiff::{SignedDuration, Timestamp};

use super::labels::build_label_expression;
use super::period::{DAY, HOUR, TimeRange};
use crate::RunTarget;
use crate::sql::{Sql, ToSql, build_in_list, sql};
use crate::write::rollup::MAX_TAGGED_LINES;

/// Describes a rollup table, and the view that has the same measures per exchange.
pub(super) struct RollupSpec {
    pub table: &'static str,
    /// The table has daily rows as well as hourly ones, distinguished by `is_day`.
    pub has_days: bool,
    /// The query needs individual bill lines, so it cannot use a tag's summary row.
    pub needs_lines: bool,
    pub signed_view: &'static str,
    pub dimensions: &'static [&'static str],
    /// The columns that are signed sums. The `latencies` column follows these columns.
    pub measures: &'static [&'static str],
}

/// Latency buckets, and the count in each.
pub(super) type LatencyBuckets = (Vec<u16>, Vec<i64>);

/// ClickHouse sums maps four times as fast as pairs of arrays.
const SUM_OF_LATENCIES: &str =
    "(mapKeys(sumMap(mapFromArrays(latencies.1, latencies.2)) AS buckets), mapValues(buckets))";

impl RollupSpec {
    /// A query for the rows that match `filter`, each with its group's `label`. `target` is the
    /// resolved `filter.run`.
    pub fn build_rows_query(
        &self,
        group_by: Option<&GroupBy>,
        filter: &CostFilter,
        target: Option<RunTarget>,
    ) -> Sql {
        self.build_query(
            &sql!("{columns}, latencies", columns = self.list_columns()),
            group_by,
            filter,
            target,
        )
    }

    /// Like [`Self::build_rows_query`], without grouping and without `latencies`.
    pub fn build_rows_query_without_latencies(
        &self,
        filter: &CostFilter,
        target: Option<RunTarget>,
    ) -> Sql {
        self.build_query(&self.list_columns(), None, filter, target)
    }

    fn build_query(
        &self,
        columns: &Sql,
        group_by: Option<&GroupBy>,
        filter: &CostFilter,
        target: Option<RunTarget>,
    ) -> Sql {
        let Self { table: rollup, signed_view: signed, .. } = self;
        let (label, rollup_filter) =
            (build_label_expression(group_by, filter), build_rollup_filter(filter));
        let row_filter = build_row_filter(filter, target);
        let build_view_query = |period: TimeRange| {
            sql!(
                "SELECT {label} AS label, {columns} FROM {signed} WHERE {row_filter}{rollup_filter} AND {period}",
                label,
                columns,
                signed,
                row_filter,
                rollup_filter,
                period
            )
        };

        let period = TimeRange::from_filter(filter);
        let Some((hours, edges)) =
            period.split_aligned(HOUR).filter(|_| can_use_hourly_rollup(group_by, filter))
        else {
            return build_view_query(period);
        };
        let time_condition =
            self.build_time_condition(hours, can_use_daily_rollup(group_by, filter));
        let build_rollup_source = |tag: &Sql| {
            let is_line =
                if self.needs_lines { " AND (tag = '' OR key != '' OR is_tool)" } else { "" };
            sql!(
                "{rollup} WHERE {tag}{rollup_filter} AND {time_condition}{is_line}",
                rollup,
                tag,
                rollup_filter,
                time_condition,
                is_line
            )
        };
        let is_summarized = sql!("tagged_lines > {MAX_TAGGED_LINES}", MAX_TAGGED_LINES);
        let mut subqueries = match group_by {
            // The untagged sum is the total minus the sum of the exchanges that have the tag.
            Some(GroupBy::Tag(key)) => {
                let prefix = Sql::bind(&format!("{key}="));
                let value = sql!("substring(tag, length({prefix}) + 1)", prefix);
                let mut subqueries = vec![
                    sql!(
                        "SELECT '' AS label, {columns} FROM {rows}",
                        columns,
                        rows = build_rollup_source(&sql!("tag = ''"))
                    ),
                    self.build_relabel_query(
                        &value,
                        &build_rollup_source(&sql!("startsWith(tag, {prefix})", prefix)),
                    ),
                ];
                if self.needs_lines {
                    let rows = sql!(
                        "(SELECT {label} AS tag, {columns} FROM {signed}
                        WHERE {row_filter}{rollup_filter} AND {hours} AND {is_summarized})",
                        label,
                        columns,
                        signed,
                        row_filter,
                        rollup_filter,
                        hours,
                        is_summarized
                    );
                    subqueries.push(self.build_relabel_query(&sql!("tag"), &rows));
                }
                subqueries
            }
            _ => {
                let tag = Sql::bind(&filter.tags.first().map(Tag::to_string).unwrap_or_default());
                let rows = build_rollup_source(&sql!("tag = {tag}", tag));
                let mut subqueries = vec![sql!(
                    "SELECT {label} AS label, {columns} FROM {rows}",
                    label,
                    columns,
                    rows
                )];
                if self.needs_lines && !filter.tags.is_empty() {
                    subqueries.push(sql!(
                        "{rows} AND {is_summarized}",
                        is_summarized,
                        rows = build_view_query(hours)
                    ));
                }
                subqueries
            }
        };
        subqueries.extend(edges.into_iter().map(build_view_query));
        Sql::join(" UNION ALL ", subqueries)
    }

    /// The condition on the rollup that covers each complete hour in `hours` exactly once.
    fn build_time_condition(&self, hours: TimeRange, may_use_days: bool) -> Sql {
        if !self.has_days {
            return hours.to_sql();
        }
        let by_hour = |period: &TimeRange| sql!("NOT is_day AND {period}", period);
        match hours.split_aligned(DAY).filter(|_| may_use_days) {
            Some((days, edges)) => {
                let edges = Sql::join(
                    "",
                    edges.iter().map(|edge| sql!(" OR {edge}", edge = by_hour(edge))),
                );
                sql!("(is_day AND {days}{edges})", days, edges)
            }
            None => by_hour(&hours),
        }
    }

    /// Emits the sums of `rows` twice from one scan: under `label`, and negated under the empty
    /// label.
    fn build_relabel_query(&self, label: &Sql, rows: &Sql) -> Sql {
        let list_measures = |build_item: fn(&'static str) -> Sql| {
            Sql::join("", self.measures.iter().copied().map(build_item))
        };
        sql!(
            "SELECT if(side > 0, {label}, '') AS label, {dimensions}, {signed}
                (timed.1, arrayMap(count -> side * count, timed.2)) AS latencies
            FROM (
                SELECT tag, {dimensions}, {sums} {SUM_OF_LATENCIES} AS timed
                FROM {rows} GROUP BY tag, {dimensions}
            ) ARRAY JOIN [1, -1] AS side",
            label,
            SUM_OF_LATENCIES,
            rows,
            dimensions = Sql::join(", ", self.dimensions),
            signed = list_measures(|measure| sql!("side * {measure} AS {measure}, ", measure)),
            sums = list_measures(|measure| sql!("sum({measure}) AS {measure}, ", measure))
        )
    }

    fn list_columns(&self) -> Sql {
        Sql::join(", ", self.dimensions.iter().chain(self.measures))
    }

    /// The select list that sums each measure.
    pub fn build_sums(&self) -> Sql {
        Sql::join(", ", self.measures.iter().map(|measure| sql!("sum({measure})", measure)))
    }
}

/// The condition on `exchange_summaries` that is equivalent to `filter`.
pub(super) fn build_exchange_condition(filter: &CostFilter, target: Option<RunTarget>) -> Sql {
    let (row_filter, rollup_filter) =
        (build_row_filter(filter, target), build_rollup_filter(filter));
    sql!(
        "{row_filter}{rollup_filter} AND {period}",
        row_filter,
        rollup_filter,
        period = TimeRange::from_filter(filter)
    )
}

/// The conditions that apply to both rollups and exchange rows.
fn build_rollup_filter(filter: &CostFilter) -> Sql {
    let conditions = [("app", &filter.app), ("model", &filter.model)].into_iter();
    let conditions = conditions.filter_map(|(column, value)| {
        Some(sql!(" AND {column} = {value}", column, value = Sql::bind(value.as_ref()?)))
    });
    Sql::join("", conditions)
}

/// The conditions that can be evaluated only on exchange rows.
fn build_row_filter(filter: &CostFilter, target: Option<RunTarget>) -> Sql {
    let is_billed = || sql!("origin IN ('live', 'demo')");
    let mut conditions = vec![target.map_or_else(is_billed, RunTarget::to_sql_condition)];
    for Tag { key, value } in &filter.tags {
        conditions.push(sql!(
            "tags[{key}] = {value}",
            key = Sql::bind(key),
            value = Sql::bind(value)
        ));
    }
    if !filter.run_ids.is_empty() {
        conditions
            .push(sql!("run IN {runs}", runs = build_in_list(filter.run_ids.iter().copied())));
    }
    conditions.extend(filter.turn.map(|turn| sql!("turn = {turn}", turn)));
    if let Some(agent) = &filter.agent {
        conditions.push(sql!("agent = {agent}", agent = Sql::bind(agent)));
    }
    Sql::join(" AND ", conditions)
}

/// Whether the query can be computed from hourly rollup rows.
fn can_use_hourly_rollup(group_by: Option<&GroupBy>, filter: &CostFilter) -> bool {
    const HALF_A_YEAR: SignedDuration = SignedDuration::from_hours(4380);
    let is_hour_aligned = |time: Timestamp| filter.zone.to_offset(time).seconds() % 3600 == 0;
    let is_group_supported = match group_by {
        Some(GroupBy::Run | GroupBy::Turn | GroupBy::Agent) => false,
        Some(GroupBy::Tag(_)) => filter.tags.is_empty(),
        // Some time zones have a half-hour offset, and one zone has such an offset only in winter.
        Some(GroupBy::Hour | GroupBy::Day | GroupBy::Month) => {
            is_hour_aligned(Timestamp::now()) && is_hour_aligned(Timestamp::now() - HALF_A_YEAR)
        }
        _ => true,
    };
    let are_tags_supported = match &filter.tags[..] {
        [] => true,
        [tag] => !tag.value.is_empty(),
        _ => false,
    };
    is_group_supported
        && are_tags_supported
        && filter.run.is_none()
        && filter.run_ids.is_empty()
        && filter.turn.is_none()
        && filter.agent.is_none()
}

/// Whether the query can also use daily rollup rows, whose days start at midnight UTC.
fn can_use_daily_rollup(group_by: Option<&GroupBy>, filter: &CostFilter) -> bool {
    let (zone, now) = (&filter.zone, Timestamp::now());
    match group_by {
        Some(GroupBy::Hour) => false,
        Some(GroupBy::Day | GroupBy::Month) => {
            zone.to_offset(now).is_zero() && zone.preceding(now).next().is_none()
        }
        _ => true,
    }
}

/// The SQL expression that sums `latencies` into [`LatencyBuckets`].
pub(super) fn get_latency_sum_expression(filter: &CostFilter) -> &'static str {
    if filter.skips_latencies {
        "(emptyArrayUInt16(), emptyArrayInt64())"
    } else {
        SUM_OF_LATENCIES
    }
}

/// Nearest-rank percentiles. A latency is in bucket `100 ln(1 + µs)`.
pub(super) fn compute_percentiles(
    (buckets, counts): &LatencyBuckets,
) -> Option<LatencyPercentiles> {
    let total: i64 = counts.iter().sum();
    let find_percentile = |percent: i64| {
        let mut cumulative_count = 0;
        let (bucket, _) = buckets.iter().zip(counts).find(|(_, count)| {
            cumulative_count += **count;
            cumulative_count * 100 >= total * percent
        })?;
        Some((f64::from(*bucket) / 100.0).exp_m1().round() / 1e3)
    };
    (total > 0).then_some(LatencyPercentiles {
        p50: find_percentile(50)?,
        p95: find_percentile(95)?,
        p99: find_percentile(99)?,
    })
}
