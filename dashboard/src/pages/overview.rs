//! `/`: summary metrics, compared with the previous period.

use askama::Template;
use axum::extract::State;
use blackreel_schemas::Usd;
use blackreel_schemas::report::parameters::RunParameters;
use blackreel_schemas::report::{
    CostFilter, CostTotals, FindingFilter, FindingGroup, GroupBy, LineKind, RunCount, RunFilter,
    RunSummary, Spend,
};

use super::findings::build_evidence_url;
use super::render::{PageResult, render_template};
use super::welcome;
use crate::Dashboard;
use crate::components::{
    BillView, Chart, FilterBar, FormatCost, FormatMillis, FormatNumber, FormatText,
    FormatTimestamp, PageUrl, Period, compute_ratio, format_dollars,
};

const MAX_LISTED_ROWS: usize = 5;

#[derive(Template)]
#[template(path = "overview.html")]
struct OverviewPage {
    page_url: PageUrl,
    filters: FilterBar,
    metrics: [SummaryMetric; 5],
    totals: CostTotals,
    spend: Chart,
    runs: Chart,
    latency: Chart,
    cache: Chart,
    tools: BillView,
    findings: Vec<FindingGroup>,
    latest: Vec<RunSummary>,
}

struct SummaryMetric {
    label: &'static str,
    value: String,
    /// The change, such as `↑ 12%`, and the previous value.
    change: Option<(String, String)>,
}

pub(super) async fn render_page(
    State(dashboard): State<Dashboard>,
    page_url: PageUrl,
) -> PageResult {
    let (store, period) = (&dashboard.store, Period::new(&page_url)?);
    let Period { page_url, filter, previous, unit, .. } = &period;
    let limit = Some(MAX_LISTED_ROWS as u32);
    let run_filter = RunFilter { limit, ..page_url.parse_query::<RunParameters>()?.to_filter()? };
    let finding_filter =
        FindingFilter { exchanges: CostFilter { limit, ..filter.clone() }, kind: None };
    let filter_without_latencies = filter.without_latencies();
    let (
        latest,
        (totals, spend),
        mut previous_spend,
        runs,
        previous_runs,
        mut tools,
        findings,
        filter_options,
    ) = tokio::try_join!(
        store.list_runs(&run_filter),
        store.query_totals_by_period(Some(unit), filter),
        store.query_spend(None, previous),
        store.count_runs(Some(unit), filter),
        store.count_runs(None, previous),
        store.query_costs(&GroupBy::Tool, &filter_without_latencies),
        store.list_findings(&finding_filter),
        store.query_filter_options(),
    )?;
    if latest.is_empty()
        && store.list_runs(&RunFilter { limit, ..RunFilter::default() }).await?.is_empty()
    {
        return welcome::render_page(dashboard.proxy_url.as_deref());
    }

    tools.retain(|row| row.kind == LineKind::Tool);
    tools.truncate(MAX_LISTED_ROWS + 2);
    let map_spend = |values: fn(&Spend) -> Vec<f64>| {
        let spend = &spend;
        move |label: &str| spend.get(label).map_or_default(values)
    };
    let outcomes = |label: &str| {
        let count = runs.iter().filter(|count| count.label == label);
        count.flat_map(|it| [it.failed as f64, (it.runs - it.failed) as f64]).collect()
    };
    render_template(&OverviewPage {
        filters: FilterBar::for_costs(page_url, filter_options),
        metrics: SummaryMetric::build_all(
            (&totals.spend, &runs),
            (&previous_spend.remove("").unwrap_or_default(), &previous_runs),
        ),
        spend: period.build_chart(
            &[("spend", "c1")],
            format_dollars,
            map_spend(|spend| vec![spend.cost_usd.to_dollars()]),
        ),
        runs: period.build_chart(
            &[("failed", "error-fill"), ("other runs", "c0")],
            |runs| runs.format_compact(),
            outcomes,
        ),
        latency: period.build_latency_chart(|label| spend.get(label)?.latency_ms),
        cache: period.build_chart(
            &[("input read from the cache", "c2")],
            |rate| rate.format_percent(),
            map_spend(|spend| Vec::from_iter(compute_cache_hit_rate(spend))),
        ),
        tools: BillView::new(tools, None, Some(page_url)),
        page_url: page_url.clone(),
        totals,
        findings,
        latest,
    })
}

fn compute_cache_hit_rate(spend: &Spend) -> Option<f64> {
    compute_ratio(spend.cache_read_tokens, spend.input_tokens)
}

type PeriodTotals<'a> = (&'a Spend, &'a [RunCount]);

impl SummaryMetric {
    fn build_all(current: PeriodTotals<'_>, previous: PeriodTotals<'_>) -> [Self; 5] {
        let build_metric = |label,
                            value: fn(PeriodTotals<'_>) -> Option<f64>,
                            format_value: fn(f64) -> String| {
            let (current, previous) =
                (value(current), value(previous).filter(|_| previous.0.exchanges > 0));
            let change = |(current, previous): (f64, f64)| {
                let arrow = if current > previous {
                    "↑"
                } else if current < previous {
                    "↓"
                } else {
                    "="
                };
                let relative_change = compute_ratio((current - previous).abs(), previous)
                    .filter(|relative_change| *relative_change > 0.0)
                    .map(|relative_change| relative_change.format_percent());
                (format!("{arrow} {}", relative_change.unwrap_or_default()), format_value(previous))
            };
            let value = current.map_or_else(|| "–".to_owned(), format_value);
            Self { label, value, change: current.zip(previous).map(change) }
        };
        fn sum_counts(runs: &[RunCount], get_count: fn(&RunCount) -> u64) -> f64 {
            runs.iter().map(get_count).sum::<u64>() as f64
        }
        fn get_known_cost(spend: &Spend) -> Option<f64> {
            spend.cost_usd.to_known_cost(spend.unpriced_exchanges != 0).map(Usd::to_dollars)
        }
        [
            build_metric(
                "Spend",
                |(spend, _)| get_known_cost(spend),
                |it| Usd::from_dollars(it).to_string(),
            ),
            build_metric(
                "Runs",
                |(_, runs)| Some(sum_counts(runs, |it| it.runs)),
                |it| it.format_grouped(),
            ),
            build_metric(
                "Failure rate",
                |(_, runs)| {
                    compute_ratio(sum_counts(runs, |it| it.failed), sum_counts(runs, |it| it.runs))
                },
                |it| it.format_percent(),
            ),
            build_metric(
                "Median latency",
                |(spend, _)| Some(spend.latency_ms?.p50),
                |it| it.format_millis(),
            ),
            build_metric(
                "Cache hit rate",
                |(spend, _)| compute_cache_hit_rate(spend),
                |it| it.format_percent(),
            ),
        ]
    }
}
