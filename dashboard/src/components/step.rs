//! A run's conversation, showing only the items added at each step.

use std::collections::HashMap;
use std::ops::Range;

use askama::Template;
use blackreel_reports::{ReportQueries, StepContent};
use blackreel_schemas::Id;
use blackreel_schemas::item::{Content, Item};
use blackreel_schemas::report::{Exchange, Finding, Run, ToolCallSummary};
use blackreel_schemas::rows::ExchangeOutcome;
use blackreel_store::{self as store, Store};

use super::{
    BlockBuilder, FormatCost, FormatMillis, FormatNumber, FormatText, ItemBlock, get_latency_prefix,
};

/// The maximum number of added items on a card, since a first step may contain a complete history.
/// The exchange page shows the omitted items.
const MAX_ADDED_ITEMS: usize = 40;

#[derive(Template)]
#[template(path = "components/step.html")]
pub(crate) struct StepCard {
    pub number: usize,
    pub exchange: Exchange,
    /// The step's content, retained only when a single card is loaded, as for playback.
    pub step: Option<StepContent>,
    pub reply: Vec<ItemBlock>,
    definitions: Vec<ItemBlock>,
    added: Vec<ItemBlock>,
    omitted_count: usize,
    /// The step that this one retries or branches from.
    source: Option<usize>,
    findings: Vec<Finding>,
    /// Whether the exchange's bodies are in the store.
    has_stored_bodies: bool,
    is_saved: bool,
}

impl StepCard {
    pub async fn load(
        store: &Store,
        run: &Run,
        range: Range<usize>,
        is_saved: bool,
    ) -> Result<Vec<Self>, store::StoreError> {
        let ids: Vec<Id> = run.exchanges[range.clone()].iter().map(|each| each.id).collect();
        let mut steps = store.load_steps(&ids).await?;
        let calls = run.exchanges.iter().flat_map(|each| &each.tool_calls);
        let calls: HashMap<&str, &ToolCallSummary> =
            calls.filter_map(|call| Some((call.id.as_deref()?, call))).collect();
        let block_builder =
            BlockBuilder::new(calls.iter().map(|(id, call)| (*id, &*call.name)), is_saved);
        let find_step_number =
            |id| Some(run.exchanges.binary_search_by_key(&id, |it| it.id).ok()? + 1);

        let build_card = |index: usize| {
            let (exchange, number) = (run.exchanges[index].clone(), index + 1);
            let step = steps.remove(&exchange.id);
            let build_block = |item: &Item| {
                let mut block = block_builder.build_block(exchange.id, item);
                if let Content::Result(result) = &item.content {
                    block.annotation =
                        calls.get(&*result.call_id).map_or_default(|it| format_annotation(it));
                }
                block
            };
            let added =
                step.iter().flat_map(|it| &it.added_items).filter(|_| exchange.retry_of.is_none());
            let (definitions, added): (Vec<_>, Vec<_>) =
                added.partition(|item| matches!(item.content, Content::Definition(_)));
            let omitted_count =
                if is_saved { 0 } else { added.len().saturating_sub(MAX_ADDED_ITEMS) };
            let branch =
                exchange.parent.and_then(find_step_number).filter(|parent| *parent != index);
            Self {
                definitions: definitions.into_iter().map(build_block).collect(),
                added: added.into_iter().skip(omitted_count).map(build_block).collect(),
                reply: step.iter().flat_map(|step| &step.reply).map(build_block).collect(),
                source: exchange.retry_of.and_then(find_step_number).or(branch),
                findings: run.findings.iter().filter(|it| it.step == number).cloned().collect(),
                has_stored_bodies: step.is_some(),
                step: step.filter(|_| ids.len() == 1),
                number,
                exchange,
                omitted_count,
                is_saved,
            }
        };
        Ok(range.map(build_card).collect())
    }

    fn build_step_link(&self, step: &usize) -> String {
        build_step_url(self.exchange.run.filter(|_| !self.is_saved), *step)
    }
}

/// Builds the URL of `step`, which is only a fragment if `run` is `None`.
pub(crate) fn build_step_url(run: Option<Id>, step: usize) -> String {
    let page = run.map_or_default(|run| format!("/runs/{run}?step={step}"));
    format!("{page}#step-{step}")
}

pub(super) fn format_latency(call: &ToolCallSummary) -> String {
    format!("{}{}", get_latency_prefix(&call.latency_source), call.latency_ms.format_millis())
}

fn format_annotation(call: &ToolCallSummary) -> String {
    let tokens =
        call.result_tokens.filter(|tokens| *tokens > 0).map(|tokens| tokens.format_count("token"));
    let annotations: Vec<_> =
        tokens.into_iter().chain(call.latency_ms.map(|_| format_latency(call))).collect();
    annotations.join(" · ")
}
