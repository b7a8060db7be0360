//! The dialect-independent input and output of a test's model script.

use serde_json::Value;

use super::get_elements;

/// The number of tokens that real providers add for the role and the delimiters around each entry.
const FRAMING_TOKENS: u64 = 3;

pub struct MockConversation {
    /// The request body, as received.
    pub request: Value,
    /// The model's complete input, including any history stored by the provider.
    pub entries: Vec<MockEntry>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum MockEntry {
    System(String),
    User(String),
    Assistant(String),
    Thinking(String),
    Call { name: String, arguments: String },
    Result(String),
}

impl MockEntry {
    pub(super) fn from_message(role: &Value, text: String) -> Self {
        match role.as_str() {
            Some("system" | "developer") => Self::System(text),
            Some("assistant") => Self::Assistant(text),
            Some("tool") => Self::Result(text),
            _ => Self::User(text),
        }
    }

    fn count_tokens(&self, tokenize: &dyn Fn(&str) -> u64) -> u64 {
        FRAMING_TOKENS
            + match self {
                Self::Call { name, arguments } => tokenize(name) + tokenize(arguments),
                Self::System(text)
                | Self::User(text)
                | Self::Assistant(text)
                | Self::Thinking(text)
                | Self::Result(text) => tokenize(text),
            }
    }
}

impl MockConversation {
    /// Counts the tool results since the last user message.
    pub fn count_turn_results(&self) -> usize {
        let turn =
            self.entries.iter().rev().take_while(|entry| !matches!(entry, MockEntry::User(_)));
        turn.filter(|entry| matches!(entry, MockEntry::Result(_))).count()
    }
}

#[derive(Clone, Default)]
pub struct MockReply {
    pub(super) thinking: Option<String>,
    pub(super) text: Option<String>,
    pub(super) calls: Vec<MockToolCall>,
    pub(super) termination: MockTermination,
}

#[derive(Clone)]
pub(super) struct MockToolCall {
    pub id: String,
    pub name: String,
    pub arguments: Value,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum MockTermination {
    #[default]
    Normal,
    TokenLimit,
    /// An error with status 200: after a stream's content, or as the body of a non-streamed
    /// response.
    Error(String),
    /// The connection closes before the reply is complete.
    Aborted,
    /// An error status and no content.
    HttpError(u16, String),
}

impl MockReply {
    pub fn from_text(text: &str) -> Self {
        Self { text: Some(text.to_owned()), ..Self::default() }
    }

    pub fn from_http_error(status: u16, message: &str) -> Self {
        Self::default().with_termination(MockTermination::HttpError(status, message.to_owned()))
    }

    /// Chat Completions counts the tokens of `thinking`, but omits its text.
    pub fn with_thinking(self, thinking: &str) -> Self {
        Self { thinking: Some(thinking.to_owned()), ..self }
    }

    /// Adds a tool call. Multiple calls are parallel.
    pub fn with_call(mut self, name: &str, arguments: Value) -> Self {
        self.calls.push(MockToolCall { id: String::new(), name: name.to_owned(), arguments });
        self
    }

    pub fn with_termination(self, termination: MockTermination) -> Self {
        Self { termination, ..self }
    }

    pub(super) fn to_entries(&self) -> Vec<MockEntry> {
        let calls = self.calls.iter().map(|call| MockEntry::Call {
            name: call.name.clone(),
            arguments: call.arguments.to_string(),
        });
        let thinking = self.thinking.clone().map(MockEntry::Thinking);
        thinking
            .into_iter()
            .chain(self.text.clone().map(MockEntry::Assistant))
            .chain(calls)
            .collect()
    }
}

/// A generated reply with its id, request and usage, ready to be encoded in a dialect.
pub(super) struct MockGeneration {
    pub id: String,
    pub request: Value,
    pub reply: MockReply,
    pub usage: MockUsage,
}

/// Token counts. As with real providers, an entry has the same token count when it is generated and
/// when it is resent as input.
pub(super) struct MockUsage {
    pub input: u64,
    pub output: u64,
    pub reasoning: u64,
}

impl MockUsage {
    pub fn from_exchange(
        conversation: &MockConversation,
        reply: &MockReply,
        tokenize: &dyn Fn(&str) -> u64,
    ) -> Self {
        let sum_tokens = |entries: &[MockEntry]| {
            entries.iter().map(|entry| entry.count_tokens(tokenize)).sum::<u64>()
        };
        let tools = get_elements(&conversation.request["tools"]);
        let definition_tokens: u64 = tools.iter().map(|tool| tokenize(&tool.to_string())).sum();
        Self {
            input: definition_tokens + sum_tokens(&conversation.entries),
            output: sum_tokens(&reply.to_entries()),
            reasoning: sum_tokens(reply.thinking.clone().map(MockEntry::Thinking).as_slice()),
        }
    }
}
