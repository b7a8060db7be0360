//! `/compare`: two runs side by side, opened at their first divergence.

use std::collections::HashMap;
use std::ops::Range;

use askama::Template;
use axum::extract::State;
use blackreel_reports::{DiffStep, ReportQueries, RunDiff, StepContent, StepPair};
use blackreel_schemas::Id;
use blackreel_schemas::item::Role;
use blackreel_schemas::report::Run;

use super::compare_select;
use super::render::{PageResult, render_template};
use crate::Dashboard;
use crate::components::{
    BlockBuilder, FormatCost, FormatMillis, FormatNumber, FormatText, FormatTimestamp, ItemBlock,
    PageUrl, build_step_url,
};

const STEPS_PER_PAGE: usize = 20;
const CONTEXT_STEPS: usize = 2;

#[derive(Template)]
#[template(path = "compare.html")]
struct ComparePage {
    page_url: PageUrl,
    runs: [Run; 2],
    diff: RunDiff,
    /// The range of step pairs on this page.
    range: Range<usize>,
    steps: HashMap<Id, StepContent>,
    block_builder: BlockBuilder,
}

pub(super) async fn render_page(
    State(dashboard): State<Dashboard>,
    page_url: PageUrl,
) -> PageResult {
    let store = &dashboard.store;
    let (Some(a), Some(b)) = (page_url.find_parameter("a"), page_url.find_parameter("b")) else {
        return compare_select::render_page(store, page_url).await;
    };
    let (runs, diff) = store.diff_runs(a, b).await?;
    let default_start = diff.parts_at.unwrap_or(0).saturating_sub(CONTEXT_STEPS);
    let start = page_url.parse_index("step", diff.steps.len()).unwrap_or(default_start);
    let range = start..diff.steps.len().min(start + STEPS_PER_PAGE);
    let visible_steps =
        diff.steps[range.clone()].iter().flat_map(|pair| pair.a.iter().chain(&pair.b));
    let steps =
        store.load_steps(&visible_steps.map(|step| step.exchange).collect::<Vec<_>>()).await?;
    let calls =
        runs.iter().flat_map(|run| &run.exchanges).flat_map(|exchange| &exchange.tool_calls);
    let block_builder =
        BlockBuilder::new(calls.filter_map(|it| Some((it.id.as_deref()?, &*it.name))), false);
    render_template(&ComparePage { page_url, runs, diff, range, steps, block_builder })
}

impl ComparePage {
    fn iter_pairs(&self) -> impl Iterator<Item = (usize, &StepPair)> {
        self.range.clone().zip(&self.diff.steps[self.range.clone()])
    }

    fn get_sides<'a>(&self, pair: &'a StepPair) -> [(Id, Option<&'a DiffStep>); 2] {
        [(self.runs[0].summary.id, pair.a.as_ref()), (self.runs[1].summary.id, pair.b.as_ref())]
    }

    fn build_blocks(&self, step: &DiffStep) -> impl Iterator<Item = ItemBlock> {
        let exchange = step.exchange;
        let items = self.steps.get(&exchange).into_iter().flat_map(StepContent::iter_items);
        items
            .filter(|item| item.role != Role::System)
            .map(move |item| self.block_builder.build_block(exchange, item))
    }

    fn build_step_link(&self, run: &Id, step: &DiffStep) -> String {
        build_step_url(Some(*run), step.step)
    }

    fn build_previous_page_url(&self) -> PageUrl {
        self.page_url.with_parameter("step", self.range.start.saturating_sub(STEPS_PER_PAGE) + 1)
    }
}
