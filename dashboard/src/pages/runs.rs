//! `/runs`: the paginated list of runs, and full-text search.

use askama::Template;
use axum::extract::State;
use blackreel_reports::{ReportQueries, StepContent};
use blackreel_schemas::Id;
use blackreel_schemas::item::Role;
use blackreel_schemas::recording::Origin;
use blackreel_schemas::report::parameters::RunParameters;
use blackreel_schemas::report::{RunFilter, RunSummary, SearchHit};
use blackreel_store::{self as store, Store};
use regex::{Regex, RegexBuilder};

use super::render::{PageResult, render_template};
use crate::Dashboard;
use crate::components::{
    FilterBar, FormatCost, FormatMillis, FormatNumber, FormatText, FormatTimestamp, PageUrl,
};

const RUNS_PER_PAGE: u32 = 50;

#[derive(Template)]
#[template(path = "runs.html")]
struct RunsPage {
    page_url: PageUrl,
    filters: FilterBar,
    rows: Vec<RunListRow>,
    next_page_url: Option<PageUrl>,
}

struct RunListRow {
    run: RunSummary,
    /// The run's id, or the id of the exchange that matched the search.
    target: Id,
    /// The text before the match, the match, and the text after it.
    snippet: Option<[String; 3]>,
}

pub(super) async fn render_page(
    State(dashboard): State<Dashboard>,
    page_url: PageUrl,
) -> PageResult {
    let mut filter = page_url.parse_query::<RunParameters>()?.to_filter()?;
    let limit = filter.limit.unwrap_or(RUNS_PER_PAGE).clamp(1, 1000);
    filter.limit = Some(limit + 1);
    let (mut rows, filter_options) = tokio::try_join!(
        query_rows(&dashboard.store, page_url.get_parameter("q").trim(), &filter),
        dashboard.store.query_filter_options()
    )?;
    let has_older = rows.len() > limit as usize;
    rows.truncate(limit as usize);
    let next_page_url =
        rows.last().filter(|_| has_older).map(|row| page_url.with_parameter("before", row.run.id));
    render_template(&RunsPage {
        filters: FilterBar::for_runs(&page_url, filter_options),
        page_url,
        rows,
        next_page_url,
    })
}

async fn query_rows(
    store: &Store,
    text: &str,
    filter: &RunFilter,
) -> Result<Vec<RunListRow>, store::StoreError> {
    if text.is_empty() {
        let runs = store.list_runs(filter).await?.into_iter();
        return Ok(runs.map(|run| RunListRow { target: run.id, run, snippet: None }).collect());
    }
    let hits = store.search_runs(text, filter).await?;
    let steps = store.load_steps(&hits.iter().map(|hit| hit.exchange).collect::<Vec<_>>()).await?;
    let longest_word = text.split(|c: char| !c.is_alphanumeric()).max_by_key(|word| word.len());
    let patterns = [text, longest_word.unwrap_or(text)]
        .map(|text| RegexBuilder::new(&regex::escape(text)).case_insensitive(true).build().ok());
    let build_row = |SearchHit { run, exchange }| {
        let find_snippet = |pattern| extract_snippet(steps.get(&exchange)?, pattern);
        RunListRow {
            run,
            target: exchange,
            snippet: patterns.iter().flatten().find_map(find_snippet),
        }
    };
    Ok(hits.into_iter().map(build_row).collect())
}

fn extract_snippet(step: &StepContent, pattern: &Regex) -> Option<[String; 3]> {
    let items = step.iter_items().filter(|item| item.role != Role::System);
    items.map(|item| item.content.to_readable_text()).find_map(|text| {
        let pattern_match = pattern.find(&text)?;
        let start = text.floor_char_boundary(pattern_match.start().saturating_sub(40));
        let end = text.floor_char_boundary(pattern_match.end() + 160);
        let before =
            format!("{}{}", if start > 0 { "…" } else { "" }, &text[start..pattern_match.start()]);
        Some([before, pattern_match.as_str().to_owned(), text[pattern_match.end()..end].to_owned()])
    })
}

impl RunsPage {
    fn is_live(&self) -> bool {
        ["q", "before", "until"].iter().all(|name| self.page_url.get_parameter(name).is_empty())
    }

    fn is_filtered(&self) -> bool {
        self.page_url.iter_parameters().next().is_some()
    }
}
