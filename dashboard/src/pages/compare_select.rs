//! `/compare` without both runs: lets the user select the missing run.

use askama::Template;
use blackreel_schemas::report::{RunFilter, RunSummary};
use blackreel_store::Store;

use super::render::{PageResult, render_template};
use crate::BoxedQueries;
use crate::components::{FormatCost, FormatNumber, FormatTimestamp, PageUrl};

#[derive(Template)]
#[template(path = "compare_select.html")]
struct CompareSelectPage {
    page_url: PageUrl,
    first: Option<RunSummary>,
    /// Runs with the same title as `first` are sorted first.
    candidates: Vec<RunSummary>,
}

pub(super) async fn render_page(store: &Store, page_url: PageUrl) -> PageResult {
    let first = match page_url.find_parameter("a") {
        Some(selector) => Some(BoxedQueries(store).load_run(selector).await?.summary),
        None => None,
    };
    let mut candidates = store.list_runs(&RunFilter::default()).await?;
    if let Some(first) = &first {
        candidates.retain(|run| run.id != first.id);
        candidates.sort_by_key(|run| (run.title != first.title, run.app != first.app));
    }
    render_template(&CompareSelectPage { page_url, first, candidates })
}

impl CompareSelectPage {
    fn get_missing_parameter(&self) -> &'static str {
        if self.first.is_some() { "b" } else { "a" }
    }
}
