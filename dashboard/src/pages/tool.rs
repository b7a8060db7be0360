//! `/tools/{tool}`: one tool's costs and estimated savings.

use askama::Template;
use axum::extract::{Path, State};
use blackreel_protocol::compare::{DiffLine, RequestDifference};
use blackreel_schemas::item::{Content, ToolOutcome};
use blackreel_schemas::report::{CallCost, CostRow, GroupBy, ToolSample};
use blackreel_schemas::{Id, Usd};

use super::render::{PageResult, render_template};
use super::tools::build_cost_chart;
use crate::Dashboard;
use crate::components::{
    Chart, ChartColumn, FilterBar, FormatCost, FormatMillis, FormatNumber, FormatTimestamp,
    PageUrl, Period, get_latency_prefix,
};

const MAX_LISTED_CALLS: usize = 8;
/// Result size limits, in tokens, for which savings are estimated.
const TOKEN_LIMITS: [u64; 5] = [250, 1000, 4000, 16_000, 64_000];
/// Each result size bucket's label and exclusive upper bound in bytes.
const SIZE_BUCKETS: [(&str, u64); 6] = [
    ("<100 B", 100),
    ("<1 kB", 1000),
    ("<10 kB", 10_000),
    ("<100 kB", 100_000),
    ("<1 MB", 1_000_000),
    ("more", u64::MAX),
];

#[derive(Template)]
#[template(path = "tool.html")]
struct ToolPage {
    page_url: PageUrl,
    filters: FilterBar,
    tool: String,
    /// The tool's cost row, or `None` if the tool had no cost in the period.
    row: Option<CostRow>,
    cost: Chart,
    latency: Chart,
    sizes: Chart,
    sample: ToolSample,
    /// Versions of the tool's definition, newest first, each with an exchange that contains it.
    versions: Vec<(Id, String)>,
}

struct TokenLimitSavings {
    tokens: u64,
    result_count: usize,
    saved: Usd,
}

pub(super) async fn render_page(
    State(dashboard): State<Dashboard>,
    Path(tool): Path<String>,
    page_url: PageUrl,
) -> PageResult {
    let (store, mut period) = (&dashboard.store, Period::new(&page_url)?);
    period.filter.tool = Some(tool.clone());
    let Period { page_url, filter, unit, .. } = &period;
    let (mut rows, bucket_rows, sample, filter_options) = tokio::try_join!(
        store.query_costs(&GroupBy::Tool, filter),
        store.query_costs(unit, filter),
        store.sample_tool_calls(&tool, filter),
        store.query_filter_options(),
    )?;
    let versions = sample.versions.iter().map(|version| {
        (
            version.exchange,
            Content::Definition(version.definition.clone()).to_readable_text().into_owned(),
        )
    });
    render_template(&ToolPage {
        page_url: page_url.clone(),
        filters: FilterBar::for_costs(page_url, filter_options),
        row: rows.pop(),
        cost: build_cost_chart(&period, &bucket_rows),
        latency: period
            .build_latency_chart(|label| bucket_rows.iter().find(|it| it.key == label)?.latency_ms),
        sizes: build_size_chart(&sample.calls),
        versions: versions.collect(),
        sample,
        tool,
    })
}

fn build_size_chart(calls: &[CallCost]) -> Chart {
    let mut counts = [0.0; SIZE_BUCKETS.len()];
    for call in calls {
        counts[SIZE_BUCKETS[..SIZE_BUCKETS.len() - 1]
            .partition_point(|(_, end)| *end <= call.result.bytes)] += 1.0;
    }
    let build_column = |((caption, _), count): ((&str, _), f64)| ChartColumn {
        caption: caption.to_owned(),
        url: String::new(),
        values: vec![count],
    };
    let columns = SIZE_BUCKETS.into_iter().zip(counts).map(build_column).collect();
    Chart::new(&[("results", "c3")], |count| count.format_compact(), columns)
}

impl ToolPage {
    fn iter_most_expensive_calls(&self) -> impl Iterator<Item = &CallCost> {
        self.sample.calls.iter().take(MAX_LISTED_CALLS)
    }

    fn list_failed_calls(&self) -> Vec<&CallCost> {
        let failed = self.sample.calls.iter().filter(|it| it.result.outcome == ToolOutcome::Failed);
        let mut failed: Vec<_> = failed.collect();
        failed.sort_by_key(|call| std::cmp::Reverse(call.exchange));
        failed.truncate(MAX_LISTED_CALLS);
        failed
    }

    fn estimate_savings(&self) -> Vec<TokenLimitSavings> {
        let estimate_for_limit = |tokens| TokenLimitSavings {
            tokens,
            result_count: self
                .sample
                .calls
                .iter()
                .filter(|call| call.result.tokens > tokens)
                .count(),
            saved: self.sample.estimate_truncation_savings(tokens),
        };
        TOKEN_LIMITS
            .into_iter()
            .map(estimate_for_limit)
            .filter(|savings| savings.result_count > 0)
            .collect()
    }

    fn diff_versions(&self) -> impl Iterator<Item = (Id, Vec<DiffLine>)> {
        self.versions.array_windows().map(|[(exchange, new), (_, old)]| {
            let (recorded, live) = (old.clone(), new.clone());
            (*exchange, RequestDifference { summary: String::new(), recorded, live }.diff_lines())
        })
    }
}
