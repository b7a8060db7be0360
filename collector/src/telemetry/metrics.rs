//! Prometheus metrics by model and by tool.
//!
//! The `model` and `tool` label values come from recorded traffic, so `MAX_MODELS` and `MAX_TOOLS`
//! limit the number of series.

use std::collections::HashMap;
use std::sync::atomic::AtomicU64;

use blackreel_schemas::item::ToolOutcome;
use blackreel_schemas::rows::{ExchangeKind, ExchangeOutcome, ExchangeRow, Pricing};
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

const MAX_MODELS: usize = 100;
const MAX_TOOLS: usize = 500;
const MAX_NAME_BYTES: usize = 128;
/// The label value for a name that exceeds `MAX_MODELS`, `MAX_TOOLS` or `MAX_NAME_BYTES`.
const OVERFLOW_LABEL: &str = "(other)";

const TOKEN_TYPES: [&str; 4] = ["input", "cache_read", "cache_write", "output"];
const TOOL_PARTS: [&str; 5] = ["definition", "arguments", "result", "carried", "fees"];
const OUTCOMES: [ExchangeOutcome; 3] =
    [ExchangeOutcome::Ok, ExchangeOutcome::Failed, ExchangeOutcome::Cancelled];

type MetricLabels = Vec<(&'static str, String)>;
type CounterFamily = Family<MetricLabels, Counter>;
type CostCounter = Counter<f64, AtomicU64>;
type HistogramFamily = Family<MetricLabels, Histogram, fn() -> Histogram>;

pub struct Metrics {
    families: MetricFamilies,
    /// Caches the series of each model and tool name, since a request may define a hundred tools.
    series: Mutex<(BoundedSeriesMap<ModelSeries>, BoundedSeriesMap<ToolSeries>)>,
}

struct MetricFamilies {
    requests: CounterFamily,
    unpriced: CounterFamily,
    tokens: CounterFamily,
    cost: Family<MetricLabels, CostCounter>,
    first_token: HistogramFamily,
    tool_calls: CounterFamily,
    tool_errors: CounterFamily,
    tool_tokens: CounterFamily,
    tool_cost: Family<MetricLabels, CostCounter>,
}

struct ModelSeries {
    requests: [Counter; 3],
    unpriced: Counter,
    tokens: [Counter; 4],
    cost: CostCounter,
    first_token: Histogram,
}

struct ToolSeries {
    calls: Counter,
    errors: Counter,
    tokens: Counter,
    cost: [CostCounter; 5],
}

struct BoundedSeriesMap<T> {
    series: HashMap<String, T>,
    limit: usize,
}

impl Metrics {
    pub fn new(registry: &mut Registry) -> Self {
        let create_histogram: fn() -> Histogram =
            || Histogram::new(exponential_buckets(0.0625, 2.0, 12));
        let families = MetricFamilies {
            requests: register_metric(registry, "requests", "Model calls"),
            unpriced: register_metric(
                registry,
                "unpriced_requests",
                "Model calls whose price is not known",
            ),
            tokens: register_metric(registry, "tokens", "Tokens; the types do not overlap"),
            cost: register_metric(registry, "cost_usd", "Total cost of exchanges"),
            first_token: Family::new_with_constructor(create_histogram),
            tool_calls: register_metric(registry, "tool_calls", "Tool calls made by models"),
            tool_errors: register_metric(registry, "tool_errors", "Tool results that were errors"),
            tool_tokens: register_metric(
                registry,
                "tool_tokens",
                "Tokens that are billed to a tool",
            ),
            tool_cost: register_metric(registry, "tool_cost_usd", "A tool's share of the cost"),
        };
        let help = "Time from a request to the first generated token of its stream";
        registry.register("first_token_seconds", help, families.first_token.clone());
        Self {
            families,
            series: Mutex::new((
                BoundedSeriesMap::new(MAX_MODELS),
                BoundedSeriesMap::new(MAX_TOOLS),
            )),
        }
    }

    pub(super) fn record_exchange(&self, row: &ExchangeRow) {
        if !matches!(row.kind, ExchangeKind::Model | ExchangeKind::Embedding) {
            return;
        }
        let (models, tools) = &mut *self.series.lock();
        models
            .get_or_create(&row.model, |name| self.families.create_model_series(name))
            .record_exchange(row);

        let create_series = |name: &str| self.families.create_tool_series(name);
        for line in row.bill.iter().filter(|line| line.is_tool) {
            let tool = tools.get_or_create(&line.key, create_series);
            tool.tokens.inc_by(line.tokens.into_array().iter().sum::<i64>().max(0).unsigned_abs());
            let parts = line.cost.into_array().into_iter().chain([line.fees]);
            for (counter, cost) in tool.cost.iter().zip(parts).filter(|(_, cost)| cost.0 > 0) {
                counter.inc_by(cost.to_dollars());
            }
        }
        for call in &row.calls {
            tools.get_or_create(&call.tool, create_series).calls.inc();
        }
        for result in row.results.iter().filter(|result| result.outcome == ToolOutcome::Failed) {
            tools.get_or_create(&result.tool, create_series).errors.inc();
        }
    }
}

impl MetricFamilies {
    /// Creates all series of model `name` at zero, so that PromQL's `increase` includes the first
    /// increment of a rarely updated series.
    fn create_model_series(&self, name: &str) -> ModelSeries {
        let model = ("model", name);
        ModelSeries {
            requests: OUTCOMES.map(|label| {
                get_or_create_series(&self.requests, [model, ("outcome", label.name())])
            }),
            unpriced: get_or_create_series(&self.unpriced, [model]),
            tokens: TOKEN_TYPES
                .map(|label| get_or_create_series(&self.tokens, [model, ("type", label)])),
            cost: get_or_create_series(&self.cost, [model]),
            first_token: self.first_token.get_or_create_owned(&build_labels([model])),
        }
    }

    fn create_tool_series(&self, name: &str) -> ToolSeries {
        let tool = ("tool", name);
        ToolSeries {
            calls: get_or_create_series(&self.tool_calls, [tool]),
            errors: get_or_create_series(&self.tool_errors, [tool]),
            tokens: get_or_create_series(&self.tool_tokens, [tool]),
            cost: TOOL_PARTS
                .map(|part| get_or_create_series(&self.tool_cost, [tool, ("part", part)])),
        }
    }
}

impl ModelSeries {
    fn record_exchange(&self, row: &ExchangeRow) {
        for (counter, outcome) in self.requests.iter().zip(OUTCOMES) {
            counter.inc_by(u64::from(row.outcome == outcome));
        }
        self.unpriced.inc_by(u64::from(row.pricing == Pricing::Unpriced));
        let (cache_read_tokens, cache_write_tokens) =
            (row.cache_read_tokens, row.cache_write_tokens);
        let uncached_tokens =
            row.input_tokens.saturating_sub(cache_read_tokens).saturating_sub(cache_write_tokens);
        for (counter, tokens) in self.tokens.iter().zip([
            uncached_tokens,
            cache_read_tokens,
            cache_write_tokens,
            row.output_tokens,
        ]) {
            counter.inc_by(tokens);
        }
        self.cost.inc_by(row.cost.to_dollars().max(0.0));
        if let Some(micros) = row.first_token_micros {
            self.first_token.observe(micros as f64 / 1e6);
        }
    }
}

impl<T> BoundedSeriesMap<T> {
    fn new(limit: usize) -> Self {
        Self { series: HashMap::new(), limit }
    }

    fn get_or_create(&mut self, name: &str, create_series: impl FnOnce(&str) -> T) -> &T {
        if self.series.contains_key(name) {
            return &self.series[name];
        }
        let is_within_limits = self.series.len() < self.limit && name.len() <= MAX_NAME_BYTES;
        let name = if is_within_limits { name } else { OVERFLOW_LABEL };
        self.series.entry(name.to_owned()).or_insert_with(|| create_series(name))
    }
}

fn register_metric<M: prometheus_client::registry::Metric + Clone + Default>(
    registry: &mut Registry,
    name: &str,
    help: &str,
) -> M {
    let metric = M::default();
    registry.register(name, help, metric.clone());
    metric
}

fn get_or_create_series<M: Clone + Default, const N: usize>(
    family: &Family<MetricLabels, M>,
    pairs: [(&'static str, &str); N],
) -> M {
    family.get_or_create_owned(&build_labels(pairs))
}

fn build_labels<const N: usize>(pairs: [(&'static str, &str); N]) -> MetricLabels {
    pairs.map(|(key, value)| (key, value.to_owned())).into()
}

#[cfg(test)]
mod tests {
    use blackreel_schemas::Usd;
    use blackreel_schemas::rows::CallRow;
    use prometheus_client::encoding::text::encode;

    use super::*;

    #[test]
    fn names_over_the_limits_share_one_series_and_preserve_totals() {
        let mut registry = Registry::default();
        let metrics = Metrics::new(&mut registry);
        let names = (0..1000).map(|number| number.to_string());
        for name in ["x".repeat(MAX_NAME_BYTES + 1)].into_iter().chain(names) {
            metrics.record_exchange(&ExchangeRow {
                kind: ExchangeKind::Model,
                calls: vec![CallRow { tool: name.clone(), ..CallRow::default() }],
                model: name,
                cost: Usd::from_dollars(1.0),
                ..ExchangeRow::default()
            });
        }

        let mut text = String::new();
        encode(&mut text, &registry).unwrap();
        for (metric, limit) in [("cost_usd_total", MAX_MODELS), ("tool_calls_total", MAX_TOOLS)] {
            let lines = text.lines().filter(|line| line.starts_with(metric));
            let values: Vec<f64> =
                lines.map(|line| line.rsplit(' ').next().unwrap().parse().unwrap()).collect();
            assert_eq!((values.len(), values.iter().sum()), (limit, 1001.0));
        }
        assert!(!text.contains("xxx"));
    }
}
