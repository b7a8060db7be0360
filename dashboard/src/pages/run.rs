//! `/runs/{run}`: a run's failure cause, steps and cost, and its downloads.

use std::ops::Range;

use askama::Template;
use axum::extract::{Path, State};
use axum::response::{IntoResponse, Redirect, Response};
use blackreel_schemas::Id;
use blackreel_schemas::recording::Origin;
use blackreel_schemas::report::{
    CostFilter, Exchange, Finding, GroupBy, Run, RunOutcome, RunSummary,
};
use blackreel_schemas::rows::{ExchangeKind, ExchangeOutcome};
use blackreel_store::{self as store, Store};

use super::error::ErrorPage;
use super::render::render_template;
use crate::assets::STYLESHEET;
use crate::components::{
    BillView, Chart, ChartColumn, FormatCost, FormatMillis, FormatNumber, FormatText,
    FormatTimestamp, PageUrl, Palette, StepCard, Waterfall, build_step_url, compute_ratio,
};
use crate::response::build_download_response;
use crate::{BoxedQueries, Dashboard};

const STEPS_PER_PAGE: usize = 40;
const MAX_COLUMNS: usize = 60;
/// The maximum length of the summary's finding list. Every finding is also shown at its step.
const MAX_LISTED_FINDINGS: usize = 12;

#[derive(Template)]
#[template(path = "run.html")]
struct RunPage {
    run: Run,
    /// The zero-based range of steps on this page.
    range: Range<usize>,
    cards: Vec<StepCard>,
    waterfall: Waterfall,
    context: Chart,
    bill: BillView,
    /// Whether the page is a standalone file, without links to the dashboard.
    is_saved: bool,
}

pub(super) async fn render_page(
    State(dashboard): State<Dashboard>,
    Path(selector): Path<String>,
    page_url: PageUrl,
) -> Result<Response, ErrorPage> {
    let run = BoxedQueries(&dashboard.store).load_run(&selector).await?;
    // An exchange id redirects to its step.
    let selected_index =
        run.exchanges.iter().position(|it| selector.parse().is_ok_and(|id: Id| id == it.id));
    if let Some(index @ 1..) = selected_index {
        return Ok(Redirect::to(&build_step_url(Some(run.summary.id), index + 1)).into_response());
    }
    let length = run.exchanges.len();
    let start = page_url.parse_index("step", length).unwrap_or(0) / STEPS_PER_PAGE * STEPS_PER_PAGE;
    let range = start..length.min(start + STEPS_PER_PAGE);
    let page = RunPage::load(&dashboard.store, run, range, Some(&PageUrl::default())).await?;
    Ok(render_template(&page)?.into_response())
}

pub(super) async fn download_page(
    State(dashboard): State<Dashboard>,
    Path(selector): Path<String>,
) -> Result<Response, ErrorPage> {
    let run = BoxedQueries(&dashboard.store).load_run(&selector).await?;
    let (name, all_steps) = (format!("run-{}.html", run.summary.id), 0..run.exchanges.len());
    let page = RunPage::load(&dashboard.store, run, all_steps, None).await?;
    Ok(build_download_response(&name, "text/html; charset=utf-8", render_template(&page)?))
}

pub(super) async fn download_cassette(
    State(dashboard): State<Dashboard>,
    Path(selector): Path<String>,
) -> Result<Response, ErrorPage> {
    let run = dashboard.store.resolve_run(&selector).await?.to_string();
    let cassette = dashboard.store.load_cassette(&run).await?.to_string();
    Ok(build_download_response(
        &format!("run-{run}.cassette"),
        "application/octet-stream",
        cassette,
    ))
}

impl RunPage {
    /// If `page_url` is `None`, builds a standalone page for download.
    async fn load(
        store: &Store,
        run: Run,
        range: Range<usize>,
        page_url: Option<&PageUrl>,
    ) -> Result<Self, store::StoreError> {
        let (id, is_saved) = (run.summary.id, page_url.is_none());
        let filter = CostFilter { run: Some(id.to_string()), ..CostFilter::default() };
        let cards = async {
            let mut cards = Vec::new();
            for start in range.clone().step_by(STEPS_PER_PAGE) {
                let steps = start..range.end.min(start + STEPS_PER_PAGE);
                cards.extend(StepCard::load(store, &run, steps, is_saved).await?);
            }
            Ok(cards)
        };
        let (bill, cards) = tokio::try_join!(store.query_costs(&GroupBy::Tool, &filter), cards)?;
        let palette = Palette::new(&bill);
        Ok(Self {
            waterfall: Waterfall::new(&run, range.clone(), &palette),
            context: build_context_chart(&run, &palette, page_url.map(|_| id)),
            bill: BillView::new(bill, Some(&palette), page_url),
            run,
            range,
            cards,
            is_saved,
        })
    }

    fn summary(&self) -> &RunSummary {
        &self.run.summary
    }

    fn build_step_link(&self, step: &usize) -> String {
        let is_on_page = self.range.contains(&(step - 1));
        build_step_url((!is_on_page).then_some(self.run.summary.id), *step)
    }

    /// The last step that failed.
    fn find_last_failed_step(&self) -> Option<usize> {
        Some(self.run.exchanges.iter().rposition(|it| it.outcome == ExchangeOutcome::Failed)? + 1)
    }

    /// Returns the findings that explain the run's failure if `are_causes` is true, otherwise the
    /// other findings.
    fn list_findings(&self, are_causes: bool) -> Vec<&Finding> {
        let has_failed = self.run.summary.outcome == RunOutcome::Failed;
        // An error that the run recovered from did not cause its failure.
        let end = self.find_last_failed_step().unwrap_or(self.run.exchanges.len());
        let is_cause = |finding: &Finding| {
            has_failed && finding.kind.is_failure() && (end - 1..=end).contains(&finding.step)
        };
        let findings = self.run.findings.iter().filter(|it| is_cause(it) == are_causes);
        findings.take(MAX_LISTED_FINDINGS).collect()
    }

    fn is_reason_quoted(&self) -> bool {
        let reason = self.run.summary.reason.as_deref();
        let mut evidence = self.list_findings(true).into_iter().flat_map(|it| &it.evidence);
        evidence.any(|evidence| reason.is_some_and(|reason| evidence.contains(reason)))
    }

    fn format_cache_hit_rate(&self) -> String {
        let usages = self.run.exchanges.iter().filter_map(|exchange| exchange.usage);
        let cache_read_tokens: u64 = usages.map(|usage| usage.cache_read_tokens).sum();
        let rate = compute_ratio(cache_read_tokens, self.run.summary.input_tokens);
        rate.map_or_default(|rate| format!("{} from the cache", rate.format_percent()))
    }

    fn count_turns(&self) -> u32 {
        self.run.exchanges.iter().map(|exchange| exchange.turn).max().unwrap_or(1)
    }

    fn is_paged(&self) -> bool {
        self.range.len() < self.run.exchanges.len()
    }
}

/// Charts each step's input tokens by category. A long run is sampled at a fixed stride.
fn build_context_chart(run: &Run, palette: &Palette, linked_run: Option<Id>) -> Chart {
    let base_series = [("system", "c0"), ("messages", "c0 translucent")];
    let tools = palette.tools.iter().map(String::as_str).zip(Palette::COLOURS);
    let series: Vec<_> = base_series
        .into_iter()
        .chain(tools)
        .chain([("other tools", Palette::OTHER_TOOLS)])
        .collect();
    let build_column = |(index, exchange): (usize, &Exchange)| {
        let mut values = vec![0.0; series.len()];
        for line in &exchange.bill {
            let series_index = match (line.is_tool, &*line.key) {
                (true, tool) => {
                    base_series.len() + palette.find_index(tool).unwrap_or(palette.tools.len())
                }
                (false, "system" | "overhead") => 0,
                (false, _) => 1,
            };
            values[series_index] +=
                (line.tokens.definition + line.tokens.result + line.tokens.carried) as f64;
        }
        ChartColumn {
            caption: (index + 1).to_string(),
            url: build_step_url(linked_run, index + 1),
            values,
        }
    };
    let steps = run.exchanges.iter().enumerate().filter(|(_, it)| it.kind == ExchangeKind::Model);
    let steps: Vec<_> = steps.collect();
    let stride = steps.len().div_ceil(MAX_COLUMNS).max(1);
    let steps = steps.into_iter().rev().step_by(stride).rev();
    Chart::new(&series, |tokens| tokens.format_compact(), steps.map(build_column).collect())
}
