//! Compiles the crate's built-in regular expressions.

use regex::bytes::Regex;

/// Compiles the built-in pattern `source` to match bytes rather than Unicode characters.
pub(crate) fn compile_regex(source: &str) -> Regex {
    Regex::new(&format!("(?-u){source}"))
        .expect("the built-in pattern `source` must be a valid regular expression")
}
