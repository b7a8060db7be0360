//! Converts an exchange to spans, following OpenTelemetry's conventions for generative AI.
//!
//! Span and trace ids are computed from the run and exchange ids, so all sidecars produce the same
//! ids without coordination.

use std::collections::HashMap;
use std::ops::Range;
use std::time::{Duration, SystemTime};

use blackreel_analysis::AnalyzedExchange;
use blackreel_protocol::dialect::{Reply, RequestOptions};
use blackreel_schemas::Id;
use blackreel_schemas::item::ToolOutcome;
use blackreel_schemas::rows::{
    ExchangeKind, ExchangeOutcome, ExchangeRow, Metering, Pricing, ResultRow,
};
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::{
    SpanContext, SpanId, SpanKind, Status, TraceContextExt, TraceFlags, TraceState,
};
use opentelemetry::{Array, Context, InstrumentationScope, KeyValue, Value};
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::SpanData;
use url::Url;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::content::SpanContent;
use super::root_spans::RootSpanUpdate;

/// Hash seeds that distinguish an exchange's span ids. Tool calls use consecutive seeds.
const ROOT_SEED: u64 = 0;
const MODEL_SEED: u64 = 1;
const FIRST_TOOL_SEED: u64 = 2;

/// A model call and its parent span.
pub(super) struct SpanBuilder<'a> {
    analysis: &'a AnalyzedExchange,
    row: &'a ExchangeRow,
    options: &'a RequestOptions,
    reply: &'a Reply,
    /// The app's span if the request has a trace context, otherwise the run's root span.
    parent: SpanContext,
}

impl<'a> SpanBuilder<'a> {
    /// Returns `None` if the exchange is not a model call, or if the app's trace is not sampled.
    pub fn from_analysis(analysis: &'a AnalyzedExchange) -> Option<Self> {
        let row = &analysis.row;
        let (options, reply) = analysis
            .get_options_and_reply()
            .filter(|_| matches!(row.kind, ExchangeKind::Model | ExchangeKind::Embedding))?;
        let parent = extract_app_span_context(analysis).unwrap_or_else(|| {
            let trace = u128::from(row.run.to_option().unwrap_or(row.id)).into();
            let root =
                row.run.to_option().map_or(SpanId::INVALID, |run| compute_span_id(run, ROOT_SEED));
            SpanContext::new(trace, root, TraceFlags::SAMPLED, false, TraceState::NONE)
        });
        parent.is_sampled().then_some(Self { analysis, row, options, reply, parent })
    }

    /// Builds spans for the model call, and for the tool calls whose results first appear in it.
    pub fn build_spans(&self, with_content: bool) -> Vec<SpanData> {
        let contents = with_content.then(|| SpanContent::new(&self.analysis.exchange, self.reply));
        let mut model = self.build_model_span();
        model.attributes.extend(contents.iter().flat_map(SpanContent::build_model_attributes));
        let tools =
            self.row.results.iter().map(|result| self.build_tool_span(result, contents.as_ref()));
        tools.chain([model]).collect()
    }

    pub fn build_root_update(&self) -> Option<RootSpanUpdate> {
        let row = self.row;
        let run = row.run.to_option().filter(|_| !self.parent.is_remote())?;
        let is_final_reply = row.kind == ExchangeKind::Model
            && row.outcome == ExchangeOutcome::Ok
            && row.agent.is_empty()
            && row.calls.iter().all(|call| call.server);
        let root = (row.id == run).then(|| self.build_root_span());
        Some(RootSpanUpdate {
            run,
            root,
            ended_at: to_system_time(row.get_end_micros()),
            status: get_span_status(row),
            is_final_reply,
        })
    }

    fn build_root_span(&self) -> SpanData {
        let row = self.row;
        let agent = if row.app.is_empty() { &row.run_name } else { &row.app };
        let times = row.started_at..row.get_end_micros();
        let mut span = self.build_span(self.parent.span_id(), "invoke_agent", agent, times);
        span.parent_span_id = SpanId::INVALID;
        span.attributes.extend(build_string_attributes([("gen_ai.agent.name", agent)]));
        span
    }

    fn build_model_span(&self) -> SpanData {
        let Self { row, options, reply, .. } = *self;
        let operation = match (row.kind, row.dialect.as_str()) {
            (ExchangeKind::Embedding, _) => "embeddings",
            (_, "gemini") => "generate_content",
            _ => "chat",
        };
        let times = row.started_at..row.get_end_micros();
        let mut span =
            self.build_span(compute_span_id(row.id, MODEL_SEED), operation, &options.model, times);
        (span.span_kind, span.status) = (SpanKind::Client, get_span_status(row));
        let upstream = Url::parse(&self.analysis.exchange.recording.upstream.url).ok();
        let host = upstream.as_ref().and_then(Url::host_str).unwrap_or_default();
        let attributes = &mut span.attributes;
        attributes.extend(build_string_attributes([
            ("gen_ai.provider.name", map_provider_name(&row.provider, host)),
            ("gen_ai.request.model", &options.model),
            ("gen_ai.response.model", &reply.model),
            ("gen_ai.response.id", &reply.id),
            ("gen_ai.agent.name", &row.agent),
            ("server.address", host),
            ("error.type", &get_error_type(row, reply)),
            ("blackreel.exchange.id", &row.id.to_string()),
        ]));
        attributes.push(KeyValue::new("gen_ai.request.stream", row.streamed));
        let port = upstream.as_ref().and_then(Url::port_or_known_default);
        attributes.extend(port.map(|port| KeyValue::new("server.port", i64::from(port))));
        if !row.stop_reason.is_empty() {
            let reasons = Value::Array(Array::String(vec![row.stop_reason.clone().into()]));
            attributes.push(KeyValue::new("gen_ai.response.finish_reasons", reasons));
        }
        attributes.extend(row.first_token_micros.map(|micros| {
            KeyValue::new("gen_ai.response.time_to_first_chunk", micros as f64 / 1e6)
        }));
        attributes.extend(build_usage_attributes(row));
        span
    }

    /// A tool call has a duration but no timestamps. The span of an app's tool ends when the
    /// request with its result starts. The span of a provider's tool ends with the reply that
    /// contains the call.
    fn build_tool_span(&self, result: &ResultRow, contents: Option<&SpanContent>) -> SpanData {
        let row = self.row;
        let is_provider_tool = result.caller == row.id;
        let end = if is_provider_tool { row.get_end_micros() } else { row.started_at };
        let id = compute_span_id(result.caller, FIRST_TOOL_SEED + u64::from(result.position));
        let times = end.saturating_sub_unsigned(result.latency_micros)..end;
        let mut span = self.build_span(id, "execute_tool", &result.tool, times);
        if is_provider_tool {
            (span.parent_span_id, span.parent_span_is_remote) =
                (compute_span_id(row.id, MODEL_SEED), false);
        }
        let has_failed = result.outcome == ToolOutcome::Failed;
        if has_failed {
            span.status = Status::error("");
        }
        let call_id = self.analysis.find_call_id(result).unwrap_or_default();
        span.attributes.extend(build_string_attributes([
            ("gen_ai.tool.name", &*result.tool),
            ("gen_ai.tool.type", if is_provider_tool { "extension" } else { "function" }),
            ("gen_ai.tool.call.id", call_id),
            ("error.type", if has_failed { "tool_error" } else { "" }),
            ("blackreel.latency_source", result.latency_source.name()),
        ]));
        span.attributes.push(build_count_attribute("blackreel.result_tokens", result.tokens));
        span.attributes.extend(
            contents.into_iter().flat_map(|content| content.build_call_attributes(call_id)),
        );
        span
    }

    fn build_span(
        &self,
        id: SpanId,
        operation: &str,
        subject: &str,
        micros: Range<i64>,
    ) -> SpanData {
        let Self { row, parent, .. } = self;
        let run = row.run.to_option().map_or_default(|run| run.to_string());
        let common_attributes = build_string_attributes([
            ("gen_ai.operation.name", operation),
            ("gen_ai.conversation.id", &run),
            ("blackreel.run.name", &row.run_name),
            ("blackreel.app", &row.app),
        ]);
        let tags = row.tags.iter();
        let tags =
            tags.map(|(key, value)| KeyValue::new(format!("blackreel.tag.{key}"), value.clone()));
        let (trace, state) = (parent.trace_id(), parent.trace_state().clone());
        SpanData {
            span_context: SpanContext::new(trace, id, TraceFlags::SAMPLED, false, state),
            parent_span_id: parent.span_id(),
            parent_span_is_remote: parent.is_remote(),
            span_kind: SpanKind::Internal,
            name: format!("{operation} {subject}").trim_end().to_owned().into(),
            start_time: to_system_time(micros.start),
            end_time: to_system_time(micros.end),
            attributes: common_attributes.chain(tags).collect(),
            dropped_attributes_count: 0,
            events: Default::default(),
            links: Default::default(),
            status: Status::Unset,
            instrumentation_scope: InstrumentationScope::builder("blackreel")
                .with_version(env!("CARGO_PKG_VERSION"))
                .build(),
        }
    }
}

/// Estimates the size of `span`, in bytes.
pub(super) fn estimate_span_size(span: &SpanData) -> usize {
    let measure_text = |attribute: &KeyValue| match &attribute.value {
        Value::String(text) => text.as_str().len(),
        _ => 0,
    };
    size_of::<SpanData>()
        + span.attributes.iter().map(|key_value| 64 + measure_text(key_value)).sum::<usize>()
}

fn extract_app_span_context(analysis: &AnalyzedExchange) -> Option<SpanContext> {
    let request = &analysis.exchange.recording.request;
    let get_header = |name: &str| Some((name.to_owned(), request.get_header(name)?.to_owned()));
    let headers: HashMap<_, _> =
        [get_header("traceparent")?].into_iter().chain(get_header("tracestate")).collect();
    let context = TraceContextPropagator::new().extract_with_context(&Context::new(), &headers);
    Some(context.span().span_context().clone()).filter(SpanContext::is_valid)
}

fn build_usage_attributes(row: &ExchangeRow) -> Vec<KeyValue> {
    if row.metering == Metering::None {
        return Vec::new();
    }
    let mut attributes = vec![
        build_count_attribute("gen_ai.usage.input_tokens", row.input_tokens),
        build_count_attribute("gen_ai.usage.cache_read.input_tokens", row.cache_read_tokens),
        build_count_attribute("gen_ai.usage.cache_write.input_tokens", row.cache_write_tokens),
        build_count_attribute("gen_ai.usage.output_tokens", row.output_tokens),
        KeyValue::new("blackreel.estimated", row.metering == Metering::Estimated),
    ];
    attributes.extend(row.reasoning_tokens.map(|token_count| {
        build_count_attribute("gen_ai.usage.reasoning.output_tokens", token_count)
    }));
    if row.pricing != Pricing::Unpriced {
        attributes.push(KeyValue::new("blackreel.cost_usd", row.cost.to_dollars()));
    }
    attributes
}

/// Maps a provider `name` from the price table to its OpenTelemetry name.
fn map_provider_name<'a>(name: &'a str, host: &str) -> &'a str {
    match name {
        "google" if host.contains("aiplatform") => "gcp.vertex_ai",
        "google" | "gemini" => "gcp.gemini",
        "aws" => "aws.bedrock",
        "azure" => "azure.ai.openai",
        "mistral" => "mistral_ai",
        "x-ai" => "x_ai",
        other => other,
    }
}

fn get_error_type(row: &ExchangeRow, reply: &Reply) -> String {
    match (row.outcome, &reply.error) {
        (ExchangeOutcome::Ok, _) => String::new(),
        (ExchangeOutcome::Cancelled, _) => row.outcome.to_string(),
        (_, Some(error)) if !error.kind.is_empty() => error.kind.clone(),
        _ if row.status >= 400 => row.status.to_string(),
        _ => "_OTHER".to_owned(),
    }
}

fn get_span_status(row: &ExchangeRow) -> Status {
    if row.outcome == ExchangeOutcome::Ok {
        Status::Unset
    } else {
        Status::error(row.error.clone())
    }
}

fn compute_span_id(exchange: Id, seed: u64) -> SpanId {
    xxh3_64_with_seed(&u128::from(exchange).to_le_bytes(), seed).into()
}

fn to_system_time(micros: i64) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_micros(micros.max(0).unsigned_abs())
}

/// Builds an attribute for each of `pairs` whose value is not empty.
fn build_string_attributes<const N: usize>(
    pairs: [(&'static str, &str); N],
) -> impl Iterator<Item = KeyValue> {
    let non_empty_pairs = pairs.into_iter().filter(|(_, text)| !text.is_empty());
    non_empty_pairs.map(|(key, text)| KeyValue::new(key, text.to_owned()))
}

fn build_count_attribute(key: &'static str, count: u64) -> KeyValue {
    KeyValue::new(key, i64::try_from(count).unwrap_or(i64::MAX))
}
