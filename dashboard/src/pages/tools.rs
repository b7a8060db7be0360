//! `/tools`: cost by tool or another group, split into components.

use askama::Template;
use axum::extract::State;
use axum::response::Response;
use blackreel_schemas::report::parameters::CostParameters;
use blackreel_schemas::report::{CostRow, CostTotals, GroupBy, LineKind, escape_csv_cell};
use blackreel_schemas::{Tag, Usd};

use super::error::ErrorPage;
use super::render::{PageResult, render_template};
use crate::Dashboard;
use crate::components::{
    Bar, BillView, COST_COMPONENTS, Chart, FilterBar, FormatCost, FormatMillis, FormatNumber,
    FormatText, PageUrl, Period, build_tool_url, compute_ratio, format_dollars, get_latency_prefix,
};
use crate::error::DashboardError;
use crate::response::build_download_response;

type ColumnAccessor = fn(&CostRow) -> Option<f64>;

/// The table's numeric columns, which are also its sort keys.
const COLUMNS: [(&str, ColumnAccessor); 10] = [
    ("cost", |row| row.cost_usd.map(Usd::to_dollars)),
    ("definition", |row| get_component_dollars(row, 0)),
    ("arguments", |row| get_component_dollars(row, 1)),
    ("result", |row| get_component_dollars(row, 2)),
    ("carried", |row| get_component_dollars(row, 3)),
    ("fees", |row| get_component_dollars(row, 4)),
    ("calls", |row| Some(row.calls as f64)),
    ("failed", |row| Some(row.outcomes.failed as f64)),
    ("p95", |row| Some(row.latency_ms?.p95)),
    ("result_size", |row| Some(row.mean_result_bytes? as f64)),
];

#[derive(Template)]
#[template(path = "tools.html")]
struct ToolsPage {
    page_url: PageUrl,
    filters: FilterBar,
    group_by: GroupBy,
    /// The available groupings of the bill.
    groups: Vec<String>,
    rows: Vec<CostRow>,
    max_cost: Usd,
    totals: CostTotals,
    cost_chart: Chart,
}

pub(super) async fn render_page(
    State(dashboard): State<Dashboard>,
    page_url: PageUrl,
) -> PageResult {
    let (store, period, group_by) = (
        &dashboard.store,
        Period::new(&page_url)?,
        page_url.parse_query::<CostParameters>()?.parse_group()?,
    );
    let Period { page_url, filter, unit, .. } = &period;
    let filter_without_latencies = filter.without_latencies();
    let (mut rows, bucket_rows, totals, filter_options) = tokio::try_join!(
        store.query_costs(&group_by, filter),
        store.query_costs(unit, &filter_without_latencies),
        store.query_totals(&filter_without_latencies),
        store.query_filter_options(),
    )?;
    sort_rows(&mut rows, page_url);
    let tags = filter_options
        .tags
        .iter()
        .filter_map(|tag| Some(format!("tag:{}", tag.parse::<Tag>().ok()?.key)));
    let mut groups: Vec<_> = ["tool", "server", "model", "app", "day"]
        .map(String::from)
        .into_iter()
        .chain(tags)
        .collect();
    groups.dedup();
    render_template(&ToolsPage {
        page_url: page_url.clone(),
        filters: FilterBar::for_costs(page_url, filter_options),
        max_cost: rows.iter().filter_map(|row| row.cost_usd).max().unwrap_or_default(),
        cost_chart: build_cost_chart(&period, &bucket_rows),
        group_by,
        groups,
        rows,
        totals,
    })
}

pub(super) async fn download_csv(
    State(dashboard): State<Dashboard>,
    page_url: PageUrl,
) -> Result<Response, ErrorPage> {
    let group_by = page_url.parse_query::<CostParameters>()?.parse_group()?;
    let mut rows = dashboard.store.query_costs(&group_by, &Period::new(&page_url)?.filter).await?;
    sort_rows(&mut rows, &page_url);
    let write_csv = || -> csv::Result<Vec<u8>> {
        let mut writer = csv::Writer::from_writer(Vec::new());
        let names = COLUMNS.map(|(name, _)| match name {
            "calls" | "failed" => name.to_owned(),
            "p95" => "p95_ms".to_owned(),
            "result_size" => "mean_result_bytes".to_owned(),
            _ => format!("{name}_usd"),
        });
        writer.write_record(
            [escape_csv_cell(&group_by.to_string()), "kind".to_owned()].iter().chain(&names),
        )?;
        for row in &rows {
            let values =
                COLUMNS.map(|(_, get_value)| get_value(row).map_or_default(|it| it.to_string()));
            writer.write_record(
                [escape_csv_cell(&row.key), row.kind.to_string()].iter().chain(&values),
            )?;
        }
        Ok(writer.into_inner().map_err(csv::IntoInnerError::into_error)?)
    };
    Ok(build_download_response(
        "costs.csv",
        "text/csv; charset=utf-8",
        write_csv().map_err(DashboardError::from)?,
    ))
}

/// `bucket_rows` is the bill grouped by the period's time unit.
pub(super) fn build_cost_chart(period: &Period, bucket_rows: &[CostRow]) -> Chart {
    period.build_chart(&COST_COMPONENTS, format_dollars, |label| {
        let row = bucket_rows.iter().filter(|row| row.key == label);
        row.flat_map(BillView::split_cost).map(Usd::to_dollars).collect()
    })
}

fn get_component_dollars(row: &CostRow, index: usize) -> Option<f64> {
    row.cost_usd.map(|_| BillView::split_cost(row)[index].to_dollars())
}

fn sort_rows(rows: &mut [CostRow], page_url: &PageUrl) {
    match COLUMNS.iter().find(|(name, _)| *name == page_url.get_parameter("sort")) {
        Some((_, get_value)) => rows
            .sort_by(|a, b| get_value(b).unwrap_or(-1.0).total_cmp(&get_value(a).unwrap_or(-1.0))),
        None if page_url.get_parameter("sort") == "name" => rows.sort_by(|a, b| a.key.cmp(&b.key)),
        None => {}
    }
    if page_url.get_parameter("order") == "reversed" {
        rows.reverse();
    }
}

impl ToolsPage {
    fn build_bar(&self, row: &CostRow) -> Bar {
        BillView::build_bar(row, self.max_cost, None)
    }

    fn format_cost_share(&self, row: &CostRow) -> String {
        let share =
            row.cost_usd.and_then(|cost| compute_ratio(cost.0, self.totals.spend.cost_usd.0));
        share.map_or_default(|share| share.format_percent())
    }

    fn is_sorted_by(&self, column: &str) -> bool {
        self.page_url.get_parameter("sort") == column
    }

    fn get_sort_direction(&self, column: &str) -> &'static str {
        let is_reversed = self.page_url.get_parameter("order") == "reversed";
        match self.is_sorted_by(column) {
            false => "none",
            true if is_reversed == (column == "name") => "descending",
            true => "ascending",
        }
    }

    fn build_sort_url(&self, column: &str) -> PageUrl {
        let should_reverse =
            self.is_sorted_by(column) && self.page_url.get_parameter("order").is_empty();
        self.page_url
            .with_parameter("sort", column)
            .with_parameter("order", if should_reverse { "reversed" } else { "" })
    }

    fn build_csv_url(&self) -> PageUrl {
        let mut csv_url = self.page_url.clone();
        csv_url.path = "/tools.csv".to_owned();
        csv_url
    }
}
