//! `/findings`: failures and unnecessary costs across runs.

use askama::Template;
use axum::extract::State;
use blackreel_schemas::report::FindingGroup;
use blackreel_schemas::report::parameters::FindingParameters;

use super::render::{PageResult, render_template};
use crate::Dashboard;
use crate::components::{
    FilterBar, FormatMillis, FormatNumber, FormatText, PageUrl, Period, build_step_url,
    build_tool_url,
};

#[derive(Template)]
#[template(path = "findings.html")]
struct FindingsPage {
    page_url: PageUrl,
    filters: FilterBar,
    /// Each section's heading and groups, sorted by descending cost.
    sections: [(&'static str, Vec<FindingGroup>); 2],
}

pub(super) async fn render_page(
    State(dashboard): State<Dashboard>,
    page_url: PageUrl,
) -> PageResult {
    let page_url = Period::new(&page_url)?.page_url;
    let filter = page_url.parse_query::<FindingParameters>()?.to_filter()?;
    let (groups, filter_options) = tokio::try_join!(
        dashboard.store.list_findings(&filter),
        dashboard.store.query_filter_options()
    )?;
    let (failures, waste) = groups.into_iter().partition(|group| group.kind.is_failure());
    let sections = [("Failure causes", failures), ("Unnecessary cost and latency", waste)];
    render_template(&FindingsPage {
        filters: FilterBar::for_costs(&page_url, filter_options),
        page_url,
        sections,
    })
}

pub(super) fn build_evidence_url(group: &FindingGroup, page_url: &PageUrl) -> String {
    match &group.example {
        Some(example) => build_step_url(Some(example.run), example.step),
        None => page_url.with_path(build_tool_url(&group.cause)).to_string(),
    }
}
