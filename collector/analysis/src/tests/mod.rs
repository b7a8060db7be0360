//! Tests of the analysis, from synthetic exchanges to rows.

mod billing;
mod contexts;
mod conversation;
mod corpus;
mod cost_findings;
mod failure_findings;
mod linking;
mod panic_isolation;
mod pricing;
mod provider_state;

use blackreel_schemas::linking::{BaseContexts, StoredAncestors};
use blackreel_schemas::recording::{Header, RecordedUpstream};
use blackreel_schemas::rows::{BillLine, ExchangeKind, ExchangeRow, LinkMethod};
use blackreel_schemas::{Id, Recording, Usd};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::Analyzer;
use crate::prices::Prices;

/// The default test model, priced at $2 per million input tokens and $10 per million output tokens.
/// Cache reads, writes and one-hour writes cost 0.1, 1.25 and 2 times the input rate.
const SONNET: &str = "claude-sonnet-5";

/// An analyzer with an in-memory list of rows as its store.
struct AnalyzerFixture {
    prices: Prices,
    analyzer: Analyzer,
    rows: Vec<ExchangeRow>,
    now: Timestamp,
}

impl AnalyzerFixture {
    fn new() -> Self {
        Self::with_prices(json!({}))
    }

    fn with_prices(settings: Value) -> Self {
        let prices = Prices::load(serde_json::from_value(settings).unwrap()).unwrap();
        let now = "2027-01-01T00:00Z".parse().unwrap();
        Self { analyzer: Analyzer::new(prices.clone()), prices, rows: Vec::new(), now }
    }

    fn restart_analyzer(&mut self) {
        self.analyzer = Analyzer::new(self.prices.clone());
    }

    fn advance_clock(&mut self, seconds: i64) {
        self.now += SignedDuration::from_secs(seconds);
    }

    /// Analyzes `recording` with a start time of `now` and a duration of one second, and asserts
    /// that its bill is consistent.
    fn analyze(&mut self, recording: Recording) -> ExchangeRow {
        let recording =
            Recording { id: Id::from_timestamp(self.now), duration_micros: 1_000_000, ..recording };
        self.advance_clock(2);
        let batch = self.analyzer.decode_batch(vec![recording]);
        let ancestors = self.load_ancestors(&self.analyzer.find_missing_keys(&batch));
        let row = self.analyzer.analyze_batch(batch, ancestors).remove(0).row;
        assert_bill_is_consistent(&row);
        self.rows.push(row.clone());
        row
    }

    fn load_ancestors(&self, keys: &[u64]) -> StoredAncestors {
        let rows = self.rows.iter().filter(|row| row.anchors.iter().any(|key| keys.contains(key)));
        let continuations = self.rows.iter().filter(|row| row.is_parent_continuation());
        let retries = self.rows.iter().map(|row| (row.retry_of, row.id));
        let successors = continuations.map(|row| (row.parent, row.id)).chain(retries);
        let rows: Vec<ExchangeRow> = rows.cloned().collect();
        let bases = self.read_bases(&rows);
        StoredAncestors { rows, bases, successors: successors.collect() }
    }

    /// Returns the `context` columns of all rows in the same runs as `rows`.
    fn read_bases(&self, rows: &[ExchangeRow]) -> BaseContexts {
        let bases = self.rows.iter().filter(|base| rows.iter().any(|row| row.run == base.run));
        bases.map(|base| (base.id, base.context.clone())).collect()
    }
}

#[track_caller]
fn assert_bill_is_consistent(row: &ExchangeRow) {
    assert_eq!(row.bill.iter().map(BillLine::sum_cost).sum::<Usd>(), row.cost, "{row:#?}");
    let tokens = row.bill.iter().flat_map(|line| line.tokens.into_array());
    assert_eq!(tokens.sum::<i64>() as u64, row.input_tokens + row.output_tokens, "{row:#?}");
    for line in &row.bill {
        let mut amounts = line.cost.into_array().into_iter().chain([line.fees]);
        assert!(amounts.all(|amount| amount >= Usd::ZERO), "{line:?}");
        assert!(line.tokens.into_array().iter().all(|&tokens| tokens >= 0), "{line:?}");
    }
}

fn build_exchange(upstream: &str, target: &str, request: &Value, response: &Value) -> Recording {
    let mut recording = Recording {
        upstream: RecordedUpstream { name: upstream.into(), ..RecordedUpstream::default() },
        method: "POST".into(),
        target: target.into(),
        status: 200,
        ..Recording::default()
    };
    recording.request.body = request.to_string().into();
    recording.response.body = response.to_string().into();
    recording
}

/// Builds an Anthropic Messages exchange. `request` and `usage` need only the fields that the test
/// uses.
fn build_anthropic_exchange(mut request: Value, content: Value, usage: Value) -> Recording {
    let model = request.as_object_mut().unwrap().entry("model").or_insert(SONNET.into()).clone();
    let response = json!({"id": generate_id(), "model": model, "content": content, "usage": usage});
    build_exchange("anthropic", "/v1/messages", &request, &response)
}

fn build_responses_exchange(request: Value, mut response: Value) -> Recording {
    for (member, default) in
        [("id", generate_id()), ("model", "gpt-5.4".into()), ("status", "completed".into())]
    {
        response.as_object_mut().unwrap().entry(member).or_insert(default.into());
    }
    build_exchange("openai", "/v1/responses", &request, &response)
}

/// Builds a text-only exchange from `lines`, with alternating user and assistant roles. The last
/// line is the reply.
fn build_chat_exchange(lines: &[&str]) -> Recording {
    let (reply, history) = lines.split_last().unwrap();
    let to_message = |(index, text): (usize, &&str)| {
        if (history.len() - index) % 2 == 1 {
            build_user_message(json!(text))
        } else {
            build_assistant_message(json!(text))
        }
    };
    let messages: Vec<Value> = history.iter().enumerate().map(to_message).collect();
    build_anthropic_exchange(
        json!({"messages": messages}),
        build_text_content(reply),
        build_usage(10 * lines.len() as u64, 5),
    )
}

fn with_error_status(mut recording: Recording, status: u32) -> Recording {
    recording.response.body =
        json!({"error": {"type": "refused", "message": "No."}}).to_string().into();
    Recording { status, ..recording }
}

fn with_header(mut recording: Recording, name: &str, value: &str) -> Recording {
    recording.request.headers.push(Header::new(name, value));
    recording
}

fn generate_id() -> String {
    format!("id_{}", Id::now())
}

fn build_usage(input: u64, output: u64) -> Value {
    json!({"input_tokens": input, "output_tokens": output})
}

fn build_user_message(content: Value) -> Value {
    json!({"role": "user", "content": content})
}

fn build_assistant_message(content: Value) -> Value {
    json!({"role": "assistant", "content": content})
}

fn build_text_content(text: &str) -> Value {
    json!([{"type": "text", "text": text}])
}

fn build_tool(name: &str) -> Value {
    json!({"name": name, "description": "Looks things up.", "input_schema": {"type": "object"}})
}

fn build_call(name: &str, input: Value) -> Value {
    json!({"type": "tool_use", "id": generate_id(), "name": name, "input": input})
}

fn build_result(call: &Value, content: Value) -> Value {
    json!({"type": "tool_result", "tool_use_id": call["id"], "content": content})
}

/// Generates text of about `token_count` tokens.
fn generate_text(token_count: usize) -> Value {
    "word ".repeat(token_count).into()
}

#[track_caller]
fn get_bill_line<'a>(row: &'a ExchangeRow, key: &str) -> &'a BillLine {
    row.bill
        .iter()
        .find(|line| line.key == key)
        .unwrap_or_else(|| panic!("no bill line with key {key}: {:#?}", row.bill))
}
