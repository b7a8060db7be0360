//! One side of a comparison, and its steps and totals.

use std::collections::{BTreeMap, HashMap, HashSet};

use blackreel_analysis::Analyzer;
use blackreel_analysis::prices::Prices;
use blackreel_protocol::RecordingExt;
use blackreel_protocol::cassette::Cassette;
use blackreel_protocol::compare::{NormalizedRequest, RequestContext, RequestNormalizer};
use blackreel_schemas::linking::StoredAncestors;
use blackreel_schemas::report::Exchange;
use blackreel_schemas::rows::ExchangeKind;
use blackreel_schemas::{Id, Usd};
use blackreel_store::queries::conversions::build_exchange;
use jiff::tz::TimeZone;
use schemars::JsonSchema;
use serde::Serialize;

use super::changes::ComparableExchange;

/// A run's exchanges, and their recordings.
pub struct DiffInput {
    /// Sorted by start time.
    pub exchanges: Vec<Exchange>,
    pub cassette: Cassette,
}

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct DiffTotals {
    pub run: Option<Id>,
    pub model_steps: usize,
    pub tool_calls: usize,
    /// `None` if a model step has no price.
    pub cost_usd: Option<Usd>,
    pub duration_ms: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct DiffStep {
    pub step: usize,
    pub exchange: Id,
    pub calls: Vec<String>,
    pub cost_usd: Option<Usd>,
    pub duration_ms: f64,
}

impl DiffInput {
    /// Links and prices the exchanges of `cassette` without using a store.
    pub fn from_cassette(cassette: Cassette, prices: Prices) -> Self {
        let mut analyzer = Analyzer::new(prices);
        let mut exchanges = Vec::new();
        let mut steps: Vec<usize> = (0..cassette.len()).collect();
        steps.sort_by_key(|&step| cassette.get_partial_recording(step).id);
        for step in steps {
            let batch = analyzer.decode_batch(vec![cassette.build_recording(step)]);
            let analyzed_exchanges = analyzer.analyze_batch(batch, StoredAncestors::default());
            exchanges.extend(
                analyzed_exchanges.iter().map(|analyzed| build_exchange(&analyzed.row, [])),
            );
        }
        exchanges.retain(|exchange| exchange.run.is_some());
        Self { exchanges, cassette }
    }

    /// Returns the cassette, with its steps and turns numbered as they would be in a store.
    pub fn into_numbered_cassette(mut self) -> Cassette {
        let turns = self
            .exchanges
            .iter()
            .filter_map(|exchange| Some((exchange.id, (exchange.run?, exchange.turn))));
        self.cassette.assign_turns(&turns.collect());
        self.cassette
    }

    /// Returns the indexes of the model exchanges in pre-order: each parent precedes its children.
    pub(super) fn list_in_tree_order(&self) -> Vec<usize> {
        let is_model = |&index: &usize| self.exchanges[index].kind == ExchangeKind::Model;
        let model_indexes: Vec<usize> = (0..self.exchanges.len()).filter(is_model).collect();
        let ids: HashSet<Id> =
            model_indexes.iter().map(|&index| self.exchanges[index].id).collect();
        let mut children: HashMap<Option<Id>, BTreeMap<_, usize>> = HashMap::new();
        for index in model_indexes {
            let Exchange { parent, agent, title, .. } = &self.exchanges[index];
            let parent = parent.filter(|parent| ids.contains(parent));
            // Sub-agents are sorted by task, and precede the step that reads their results.
            let task = parent.and(agent.as_ref()).and(title.as_ref());
            children.entry(parent).or_default().insert((task.is_none(), task, index), index);
        }
        let mut take_children =
            |parent| children.remove(&parent).unwrap_or_default().into_values().rev();
        let (mut order, mut stack) = (Vec::new(), take_children(None).collect::<Vec<_>>());
        while let Some(index) = stack.pop() {
            order.push(index);
            stack.extend(take_children(Some(self.exchanges[index].id)));
        }
        order
    }

    pub(super) fn build_step(&self, index: usize) -> DiffStep {
        let exchange = &self.exchanges[index];
        DiffStep {
            step: index + 1,
            exchange: exchange.id,
            calls: exchange.tool_calls.iter().map(|call| call.name.clone()).collect(),
            cost_usd: exchange.cost_usd,
            duration_ms: exchange.duration_ms,
        }
    }

    pub(super) fn normalize_step(
        &self,
        step: &DiffStep,
        normalizer: &mut RequestNormalizer,
    ) -> Option<ComparableExchange> {
        let index = self
            .cassette
            .iter_partial_recordings()
            .position(|recording| recording.id == step.exchange)?;
        let recording = self.cassette.build_recording(index);
        Some(ComparableExchange {
            request: normalizer.normalize(&recording),
            reply: NormalizedRequest::from_reply(
                recording.detect_dialect()?.0.decode_reply(&recording).items,
            ),
            error: self.exchanges[step.step - 1].error.clone(),
        })
    }

    pub(super) fn build_request_context(
        &self,
        step: Option<&DiffStep>,
        zone: &TimeZone,
    ) -> RequestContext {
        let first = self.cassette.iter_partial_recordings().next();
        let start_id =
            first.map_or(Id::NONE, |first| first.labels.launch.to_option().unwrap_or(first.id));
        let sent_at = step.map_or(start_id, |step| step.exchange).to_timestamp();
        let directory = first.map_or_default(|first| first.labels.directory.clone());
        RequestContext {
            started_at: start_id.to_timestamp(),
            sent_at,
            offset: zone.to_offset(sent_at),
            directory,
        }
    }

    pub(super) fn compute_totals(&self) -> DiffTotals {
        let get_start_ms = |exchange: &Exchange| exchange.started_at.as_microsecond() as f64 / 1e3;
        let run_start_ms = self.exchanges.first().map_or(0.0, get_start_ms);
        let billable_exchanges = self.exchanges.iter().filter(|exchange| {
            matches!(exchange.kind, ExchangeKind::Model | ExchangeKind::Embedding)
        });
        DiffTotals {
            run: self.exchanges.iter().find_map(|exchange| exchange.run),
            model_steps: self
                .exchanges
                .iter()
                .filter(|exchange| exchange.kind == ExchangeKind::Model)
                .count(),
            tool_calls: self.exchanges.iter().map(|exchange| exchange.tool_calls.len()).sum(),
            cost_usd: billable_exchanges.map(|exchange| exchange.cost_usd).sum(),
            duration_ms: self
                .exchanges
                .iter()
                .map(|exchange| get_start_ms(exchange) - run_start_ms + exchange.duration_ms)
                .fold(0.0, f64::max),
        }
    }
}
