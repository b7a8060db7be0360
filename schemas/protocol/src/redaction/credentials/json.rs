//! Determines which strings in JSON are credentials, from the names of their enclosing members.

use super::names::{Certainty, classify_name, is_metadata, normalize_name};

// The member names in the following lists are compared after `normalize_name`.
const CONVERSATION_MEMBERS: &[&str] = &[
    "content",
    "contents",
    "documents",
    "input",
    "inputs",
    "inputtext",
    "instances",
    "instructions",
    "message",
    "messages",
    "prompt",
    "suffix",
    "system",
    "systeminstruction",
    "texts",
    "values",
];
/// Members in which an MCP client relays content from the model or the user.
const MCP_CONTENT_MEMBERS: &[&str] = &["arguments", "inputresponses", "result"];
/// JSON Schema members, inside which a name such as `api_key` declares a parameter and holds no
/// credential.
const SCHEMA_MEMBERS: &[&str] = &["definitions", "defs", "patternproperties", "properties"];
const TOOL_DECLARATION_MEMBERS: &[&str] =
    &["description", "inputexamples", "parameterdefinitions", "parameters"];
const TOOL_LIST_MEMBERS: &[&str] = &["functions", "mcpservers", "toolconfig", "tools"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum BodyKind {
    /// A request in a known dialect.
    Model,
    Mcp,
    Other,
}

/// Determines which strings below a JSON value are credentials.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum CredentialScope {
    /// Strings whose member name is [`Certainty::Definite`] are credentials.
    Settings,
    /// Like `Settings`, and every header for a hosted tool's server is also a credential.
    Tools,
    /// Strings whose member name has any [`Certainty`] are credentials. Applies to headers, and to
    /// a gateway's or data source's settings.
    Connection,
    /// Every string is a credential.
    Credential(Certainty),
    /// The value of a member named exactly `token` is a credential if `is_opaque_token` accepts it.
    Token,
    /// No string is a credential, except in the `tools` that an item loads and the `error` of a
    /// hosted tool.
    Conversation,
    /// No string is a credential.
    Content,
}

impl CredentialScope {
    pub(super) fn get_member_scope(self, name: &[u8], is_object: bool, kind: BodyKind) -> Self {
        match (self, name) {
            (Self::Conversation, b"tools" | b"error") => return Self::Tools,
            (Self::Conversation | Self::Content, _) => return Self::Content,
            (Self::Credential(_), _) if is_metadata(name) => {
                return Self::Credential(Certainty::Possible);
            }
            (Self::Credential(certainty), _) => {
                return Self::Credential(classify_name(name).unwrap_or(certainty).max(certainty));
            }
            _ => {}
        }
        if let Some(certainty) = classify_name(name)
            && (certainty == Certainty::Definite || self == Self::Connection)
        {
            return Self::Credential(certainty);
        }
        let name = normalize_name(name);
        let is_among = |names: &[&str]| names.contains(&name.as_str());
        let is_content = name.ends_with("schema")
            || (kind == BodyKind::Mcp && is_among(MCP_CONTENT_MEMBERS))
            || (kind == BodyKind::Model && is_among(SCHEMA_MEMBERS))
            || (self == Self::Tools && is_among(TOOL_DECLARATION_MEMBERS));
        // In other APIs, an object named `input` holds ordinary parameters.
        let may_be_conversation = kind != BodyKind::Other || !is_object;
        match self {
            _ if is_content => Self::Content,
            Self::Tools if name == "token" => Self::Credential(Certainty::Definite),
            _ if name == "token" => Self::Token,
            Self::Token => Self::Settings,
            _ if may_be_conversation && is_among(CONVERSATION_MEMBERS) => Self::Conversation,
            _ if is_among(TOOL_LIST_MEMBERS) => Self::Tools,
            Self::Tools if name.ends_with("headers") => Self::Credential(Certainty::Definite),
            _ if name.ends_with("headers") || name == "datasources" => Self::Connection,
            _ => self,
        }
    }
}

/// Whether `text` starts with a JSON object or array. Prose such as `[1] See…` does not match.
pub(super) fn is_json_container(text: &[u8]) -> bool {
    match text.trim_ascii_start() {
        [b'{', ..] => true,
        [b'[', elements @ ..] => {
            matches!(elements.trim_ascii_start(), [b'{' | b'[' | b'"' | b'\\', ..])
        }
        _ => false,
    }
}

/// Returns false if `value` is a non-credential token: a word, ticker symbol or contract address.
pub(super) fn is_opaque_token(value: &[u8]) -> bool {
    const MIN_TOKEN_BYTES: usize = 16;
    value.len() >= MIN_TOKEN_BYTES && !value.starts_with(b"0x") && !value.contains(&b' ')
}

/// Splits the text after an opening quote into the string's content and the text after it.
pub(super) fn split_string(text: &[u8]) -> (&[u8], &[u8]) {
    let is_unescaped = |&quote: &usize| {
        text[..quote].iter().rev().take_while(|&&byte| byte == b'\\').count() % 2 == 0
    };
    match memchr::memchr_iter(b'"', text).find(is_unescaped) {
        Some(quote) => (&text[..quote], &text[quote + 1..]),
        None => (text, &[]),
    }
}
