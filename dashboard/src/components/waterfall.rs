//! Model calls and tool calls on one time axis.

use std::ops::Range;

use askama::Template;
use blackreel_schemas::item::ToolOutcome;
use blackreel_schemas::report::{Exchange, Run};
use blackreel_schemas::rows::{ExchangeKind, ExchangeOutcome};

use super::step::format_latency;
use super::{FormatMillis, Palette};

/// The maximum idle time drawn between steps, so that waiting for the user does not dominate the
/// axis.
const MAX_IDLE_MILLIS: f64 = 2000.0;
/// Characters of a sub-agent's id to display. The suffix is used because ids often share a prefix.
const AGENT_ID_SUFFIX_CHARS: usize = 4;
/// The colour class of an exchange with an MCP server or an HTTP tool.
const TOOL_TRAFFIC_COLOUR: &str = Palette::OTHER_TOOLS;

#[derive(Template)]
#[template(path = "components/waterfall.html")]
pub(crate) struct Waterfall {
    spans: Vec<WaterfallSpan>,
    length: f64,
    /// Total idle time removed from the axis.
    omitted_millis: f64,
}

struct WaterfallSpan {
    step: usize,
    is_tool: bool,
    is_nested: bool,
    label: String,
    annotation: String,
    colour: &'static str,
    start: f64,
    /// Time to first token.
    first_token_millis: f64,
    length: f64,
    duration_label: String,
}

impl Waterfall {
    pub fn new(run: &Run, range: Range<usize>, palette: &Palette) -> Self {
        let (mut spans, mut length, mut omitted_millis) = (Vec::new(), 0.0_f64, 0.0);
        for index in range.clone() {
            let exchange = &run.exchanges[index];
            let offset = exchange.started_at.duration_since(run.exchanges[range.start].started_at);
            let start = offset.as_millis_f64() - omitted_millis;
            let idle = (start - length - MAX_IDLE_MILLIS).max(0.0);
            omitted_millis += idle;
            for span in WaterfallSpan::from_exchange(exchange, index + 1, start - idle, palette) {
                length = length.max(span.start + span.length);
                spans.push(span);
            }
        }
        Self { spans, length, omitted_millis }
    }

    fn has_tool_traffic(&self) -> bool {
        self.spans.iter().any(|span| !span.is_tool && span.colour == TOOL_TRAFFIC_COLOUR)
    }

    fn format_axis_percent(&self, millis: &f64) -> String {
        format!("{:.2}%", 100.0 * millis / self.length.max(1.0))
    }
}

impl WaterfallSpan {
    fn from_exchange(exchange: &Exchange, step: usize, start: f64, palette: &Palette) -> Vec<Self> {
        let agent = exchange.agent.as_deref().map(|id| {
            let start =
                id.char_indices().nth_back(AGENT_ID_SUFFIX_CHARS - 1).map_or(0, |(start, _)| start);
            format!("{}{}", if start > 0 { "…" } else { "" }, &id[start..])
        });
        let annotations = [
            agent.as_deref(),
            exchange.retry_of.map(|_| "retry"),
            Some(exchange.outcome)
                .filter(|it| *it != ExchangeOutcome::Ok)
                .map(ExchangeOutcome::name),
        ];
        let model = Self {
            step,
            is_tool: false,
            is_nested: exchange.agent.is_some(),
            label: exchange.model.clone().unwrap_or_else(|| exchange.path.clone()),
            annotation: annotations.into_iter().flatten().collect::<Vec<_>>().join(", "),
            colour: match (exchange.outcome, exchange.kind) {
                (ExchangeOutcome::Failed, _) => "error-fill",
                (_, ExchangeKind::Tool) => TOOL_TRAFFIC_COLOUR,
                _ => "model",
            },
            start,
            first_token_millis: exchange.first_token_ms.unwrap_or(0.0),
            length: exchange.duration_ms,
            duration_label: exchange.duration_ms.format_millis(),
        };
        let tools = exchange.tool_calls.iter().map(|call| Self {
            is_tool: true,
            label: call.name.clone(),
            annotation: match (call.outcome, call.result_bytes) {
                (ToolOutcome::Failed, _) => "failed",
                _ if call.server => "at the provider",
                (_, None) => "no result",
                _ => "",
            }
            .to_owned(),
            colour: palette.get_colour(&call.name),
            start: start + exchange.duration_ms,
            first_token_millis: 0.0,
            length: call.latency_ms.unwrap_or(0.0),
            duration_label: format_latency(call),
            ..model
        });
        let tools: Vec<_> = tools.collect();
        std::iter::once(model).chain(tools).collect()
    }
}
