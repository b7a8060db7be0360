//! An Anthropic conversation fixture that tests extend step by step, and assertions on its
//! findings.

use blackreel_schemas::FindingKind;
use blackreel_schemas::rows::FindingRow;

use super::*;

pub(super) struct ConversationFixture {
    pub fixture: AnalyzerFixture,
    /// The next request.
    pub request: Value,
}

impl ConversationFixture {
    pub fn new(tools: Value) -> Self {
        let request =
            json!({"tools": tools, "messages": [build_user_message(json!("Where is order 7?"))]});
        Self { fixture: AnalyzerFixture::new(), request }
    }

    pub fn push_message(&mut self, message: Value) {
        self.request["messages"].as_array_mut().unwrap().push(message);
    }

    /// Sends the request, and adds the reply to the history.
    pub fn receive_reply(&mut self, content: Value) -> ExchangeRow {
        self.receive_reply_with_usage(content, build_usage(500, 20))
    }

    pub fn receive_reply_with_usage(&mut self, content: Value, usage: Value) -> ExchangeRow {
        let row = self.fixture.analyze(build_anthropic_exchange(
            self.request.clone(),
            content.clone(),
            usage,
        ));
        self.push_message(build_assistant_message(content));
        row
    }

    /// Receives a call to `tool` with `input`, and appends `output` as its result.
    pub fn call_tool(&mut self, tool: &str, input: Value, output: &str) -> ExchangeRow {
        let call = build_call(tool, input);
        let row = self.receive_reply(json!([call]));
        self.push_message(build_user_message(json!([build_result(&call, output.into())])));
        row
    }

    pub fn receive_rejection(&mut self, message: &str) -> ExchangeRow {
        let error = json!({"error": {"type": "invalid_request_error", "message": message}});
        let mut request = self.request.clone();
        request["model"] = SONNET.into();
        let recording = build_exchange("anthropic", "/v1/messages", &request, &error);
        self.fixture.analyze(Recording { status: 400, ..recording })
    }
}

pub(super) fn list_finding_kinds(row: &ExchangeRow) -> Vec<FindingKind> {
    row.findings.iter().map(|finding| finding.kind).collect()
}

/// Asserts that `row` has exactly one finding, of `kind`, and returns it.
#[track_caller]
pub(super) fn get_single_finding(row: &ExchangeRow, kind: FindingKind) -> &FindingRow {
    assert_eq!(list_finding_kinds(row), [kind], "{:#?}", row.findings);
    &row.findings[0]
}

#[track_caller]
pub(super) fn assert_no_findings(row: &ExchangeRow) {
    assert_eq!(row.findings, []);
}

/// Builds a tool definition with the required integer parameter `cents`.
pub(super) fn build_refund_tool(description: &str) -> Value {
    let properties = json!({"cents": {"type": "integer"}});
    let schema = json!({"type": "object", "properties": properties, "required": ["cents"]});
    json!({"name": "refund", "description": description, "input_schema": schema})
}

pub(super) const FULL_DESCRIPTION: &str = "Refunds an order. Use it once. Amounts are in cents.";
