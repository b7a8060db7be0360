//! The time range that a page aggregates, split into one bucket per chart column.

use blackreel_schemas::report::parameters::{InvalidQueryError, TotalsParameters};
use blackreel_schemas::report::{CostFilter, GroupBy, LatencyPercentiles};
use jiff::civil::{DateTime, Time};
use jiff::{RoundMode, SignedDuration, Span, Timestamp, TimestampRound, ToSpan, Unit};

use super::{Chart, ChartColumn, FormatMillis, PageUrl};

const DEFAULT_RANGE: &str = "7d";
const MAX_COLUMNS: usize = 1200;

pub(crate) struct Period {
    /// The page's URL, with `since` set explicitly.
    pub page_url: PageUrl,
    pub filter: CostFilter,
    /// The preceding period of the same length.
    pub previous: CostFilter,
    pub unit: GroupBy,
    buckets: Vec<TimeBucket>,
}

struct TimeBucket {
    /// The bucket's key in the store's query results.
    label: String,
    caption: String,
    since: DateTime,
    until: DateTime,
}

impl Period {
    pub fn new(page_url: &PageUrl) -> Result<Self, InvalidQueryError> {
        let page_url = page_url
            .with_parameter("since", page_url.find_parameter("since").unwrap_or(DEFAULT_RANGE));
        let mut filter = page_url.parse_query::<TotalsParameters>()?.to_filter()?;
        let is_relative = page_url.get_parameter("since").parse::<Span>().is_ok();
        // Complete hours are served from rollups alone, and minutes are negligible in a long
        // period.
        let round_start = |start: Timestamp, mode, min_hours| {
            let is_long = Timestamp::now().duration_since(start).as_hours() >= min_hours;
            let hour_rounding = TimestampRound::new().smallest(Unit::Hour).mode(mode);
            start.round(hour_rounding).ok().filter(|_| is_relative && is_long).unwrap_or(start)
        };
        filter.since = filter.since.map(|since| round_start(since, RoundMode::Floor, 24));
        let until = filter.until.unwrap_or_else(Timestamp::now);
        let since = filter.since.unwrap_or(until).max(Timestamp::UNIX_EPOCH);
        let length = until.duration_since(since).max(SignedDuration::ZERO);
        let previous = CostFilter {
            since: since
                .checked_sub(length)
                .ok()
                .map(|it| round_start(it, RoundMode::HalfCeil, 10 * 24)),
            until: Some(since),
            ..filter.clone()
        };

        let (start, end) = (filter.zone.to_datetime(since), filter.zone.to_datetime(until));
        let midnight = start.start_of_day();
        let hour = start.date().to_datetime(Time::constant(start.hour(), 0, 0, 0));
        let (unit, first, step, formats): (_, _, Span, _) = match length.as_hours() {
            ..=73 => (GroupBy::Hour, hour, 1.hour(), ["%Y-%m-%d %H:00", "%b %-d, %H:00"]),
            74..=2400 => (GroupBy::Day, midnight, 1.day(), ["%Y-%m-%d", "%b %-d"]),
            _ => (GroupBy::Month, midnight.first_of_month(), 1.month(), ["%Y-%m", "%b %Y"]),
        };
        let build_bucket = |since: DateTime| {
            let [label, caption] = formats.map(|format| since.strftime(format).to_string());
            TimeBucket { label, caption, since, until: since.saturating_add(step) }
        };
        let starts = first.series(step).take_while(|start| *start < end).take(MAX_COLUMNS);
        Ok(Self { page_url, filter, previous, unit, buckets: starts.map(build_bucket).collect() })
    }

    pub fn build_latency_chart(
        &self,
        latency: impl Fn(&str) -> Option<LatencyPercentiles>,
    ) -> Chart {
        let series = [("median", "c1"), ("up to p95", "c1 translucent")];
        let values = |label: &str| latency(label).map(|it| vec![it.p50, it.p95 - it.p50]);
        self.build_chart(
            &series,
            |millis| millis.format_millis(),
            |label| values(label).unwrap_or_default(),
        )
    }

    /// `values` maps a bucket's label to its value in each series. Each column links to its runs.
    pub fn build_chart(
        &self,
        series: &[(&str, &'static str)],
        format_value: fn(f64) -> String,
        values: impl Fn(&str) -> Vec<f64>,
    ) -> Chart {
        let runs_url = self
            .page_url
            .with_path("/runs")
            .with_parameter("tool", self.filter.tool.as_deref().unwrap_or(""));
        let build_column = |bucket: &TimeBucket| ChartColumn {
            caption: bucket.caption.clone(),
            url: runs_url
                .with_parameter("since", bucket.since)
                .with_parameter("until", bucket.until)
                .to_string(),
            values: values(&bucket.label),
        };
        Chart::new(series, format_value, self.buckets.iter().map(build_column).collect())
    }
}
