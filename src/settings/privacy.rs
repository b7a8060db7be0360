//! User-defined secret patterns.

use std::str::FromStr;

use anyhow::anyhow;
use blackreel_protocol::cassette::Redaction;

/// Validates a secret pattern when it is parsed.
pub struct SecretPattern;

impl FromStr for SecretPattern {
    type Err = anyhow::Error;

    fn from_str(source: &str) -> anyhow::Result<Self> {
        build_redaction([source.to_owned()]).map(|_| Self)
    }
}

/// Returns `None` if `patterns` has no non-empty pattern.
pub fn build_redaction(
    patterns: impl IntoIterator<Item = String>,
) -> anyhow::Result<Option<Redaction>> {
    let mut redaction = None;
    for pattern in patterns.into_iter().filter(|pattern| !pattern.is_empty()) {
        redaction
            .get_or_insert_with(Redaction::without_builtin_patterns)
            .add_pattern(&pattern)
            .map_err(|error| {
                // Only the last line of `error` is used: the other lines quote the pattern, which
                // may be the secret itself.
                let error = error.to_string();
                let cause = error.lines().last().unwrap_or_default().trim_start_matches("error: ");
                anyhow!("a secret pattern is not a valid regular expression: {cause}")
            })?;
    }
    Ok(redaction)
}
