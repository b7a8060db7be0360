//! Utilities for parsing JSON from other programs.

use std::sync::LazyLock;

use regex::bytes::{Captures, Regex};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Deserializer, Value};

use crate::util::byte_regex::compile_regex;

/// Scans JSON text value by value, and tracks the byte offset.
pub struct JsonCursor<'a> {
    text: &'a [u8],
    position: usize,
}

impl<'a> JsonCursor<'a> {
    pub fn new(text: &'a [u8]) -> Self {
        Self { text, position: 0 }
    }

    /// Iterates over the members of the object in `text`, up to the first syntax error.
    pub fn iter_members(text: &'a [u8]) -> impl Iterator<Item = (&'a str, &'a [u8])> {
        let mut cursor = Self::new(text);
        let mut has_next = cursor.consume_byte(b'{');
        std::iter::from_fn(move || {
            let name = has_next.then(|| cursor.read_name())??;
            let value = cursor.read_value()?;
            has_next = cursor.consume_byte(b',');
            Some((name, value))
        })
    }

    pub fn position(&self) -> usize {
        self.position
    }

    /// Skips whitespace and returns the remaining text.
    pub fn peek_remaining(&mut self) -> &'a [u8] {
        let rest = self.text[self.position..].trim_ascii_start();
        self.position = self.text.len() - rest.len();
        rest
    }

    /// Consumes `punctuation` if it is the next token. Returns true if the byte was consumed.
    pub fn consume_byte(&mut self, punctuation: u8) -> bool {
        let found = self.peek_remaining().first() == Some(&punctuation);
        self.position += usize::from(found);
        found
    }

    /// Consumes a member's name and its colon.
    pub fn read_name(&mut self) -> Option<&'a str> {
        let name = self.read_value()?.strip_circumfix(b"\"", b"\"")?;
        self.consume_byte(b':').then(|| str::from_utf8(name).ok())?
    }

    /// Consumes one value and returns its text.
    pub fn read_value(&mut self) -> Option<&'a [u8]> {
        let mut values = Deserializer::from_slice(self.peek_remaining()).into_iter::<IgnoredAny>();
        values.next()?.ok()?;
        self.read_bytes(values.byte_offset())
    }

    /// Consumes a value of `length` bytes without parsing it.
    pub fn read_bytes(&mut self, length: usize) -> Option<&'a [u8]> {
        let value = self.peek_remaining().get(..length)?;
        self.position += length;
        Some(value)
    }
}

/// Accessors that return an empty value if the JSON value has another type.
pub trait LenientValue {
    fn str_or_empty(&self) -> &str;
    fn u64_or_zero(&self) -> u64;
    fn array_or_empty(&self) -> &[Value];
    /// Returns a string unchanged, `""` for null, and any other value as JSON.
    fn to_text(&self) -> String;
}

impl LenientValue for Value {
    fn str_or_empty(&self) -> &str {
        self.as_str().unwrap_or_default()
    }

    fn u64_or_zero(&self) -> u64 {
        // Clamps to `u32::MAX`, which is far above real token counts, so that sums cannot overflow.
        (self.as_f64().unwrap_or_default() as u64).min(u32::MAX.into())
    }

    fn array_or_empty(&self) -> &[Value] {
        self.as_array().map_or(&[], Vec::as_slice)
    }

    fn to_text(&self) -> String {
        match self {
            Value::Null => String::new(),
            Value::String(text) => text.clone(),
            other => other.to_string(),
        }
    }
}

/// Parses `json` as leniently as JavaScript and Python do. Unlike `serde_json`, it accepts
/// duplicate members, and lone surrogates from truncated text, which become U+FFFD.
pub fn parse<T: DeserializeOwned>(json: &[u8]) -> Option<T> {
    // Validating UTF-8 once is faster than validating each string.
    let parsed = str::from_utf8(json).ok().and_then(|json| serde_json::from_str(json).ok());
    // The dialects also deserialize from `&Value`, so this fallback reuses those generic
    // instantiations.
    parsed.or_else(|| T::deserialize(&parse_json_lossy(json)?).ok())
}

/// Parses `json` after replacing its lone surrogates and invalid UTF-8 with U+FFFD.
fn parse_json_lossy(json: &[u8]) -> Option<Value> {
    static ESCAPES: LazyLock<Regex> =
        LazyLock::new(|| compile_regex(r"(?i)\\ud[89ab]\w\w\\ud[c-f]\w\w|(\\ud[89a-f]\w\w)|\\."));
    let repaired = ESCAPES.replace_all(json, |escape: &Captures<'_>| match escape.get(1) {
        Some(_) => br"\ufffd".to_vec(),
        None => escape[0].to_vec(),
    });
    serde_json::from_str(&String::from_utf8_lossy(&repaired)).ok()
}

/// The first of `values` that is not null.
pub fn first_non_null<'a>(values: impl IntoIterator<Item = &'a Value>) -> &'a Value {
    values.into_iter().find(|value| !value.is_null()).unwrap_or(&Value::Null)
}

/// Normalizes what re-serialising may change in `value`: key order, `1.0` and null members.
pub fn canonicalize(value: Value) -> Value {
    match value {
        Value::Object(mut members) => {
            members.retain(|_, member| !member.is_null());
            members.sort_keys();
            members.into_iter().map(|(name, member)| (name, canonicalize(member))).collect()
        }
        Value::Array(elements) => elements.into_iter().map(canonicalize).collect(),
        Value::Number(ref number) if number.is_f64() => match number.as_f64() {
            Some(float) if float == (float as i64) as f64 => (float as i64).into(),
            _ => value,
        },
        other => other,
    }
}

/// Whether `actual` has every member of `expected`. Frameworks add a tool's defaults to the arguments
/// that a model generated. Both values must be canonicalized.
pub fn is_superset_of(actual: &Value, expected: &Value) -> bool {
    match (actual, expected) {
        (Value::Object(_), Value::Object(members)) => {
            members.iter().all(|(name, value)| is_superset_of(&actual[name], value))
        }
        (Value::Array(actual), Value::Array(expected)) if actual.len() == expected.len() => {
            actual.iter().zip(expected).all(|(actual, expected)| is_superset_of(actual, expected))
        }
        _ => actual == expected,
    }
}
