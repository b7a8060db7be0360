//! Finds and overwrites the secrets in contiguous text.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::LazyLock;

use regex::bytes::Regex;

use super::aws_event_stream;
use crate::util::byte_regex::compile_regex;

/// The only capture group of each pattern is the secret. The prefix before it is not masked.
const SECRET_PATTERNS: &[&str] = &[
    r"sk-(?:ant-[a-z]+\d\d|proj|svcacct|admin|or-v1)-([\w-]{20,})",
    r"sk-([A-Za-z0-9]{32,})",
    r"(?:gsk_|xai-|pplx-|hf_|vck_|npm_)([A-Za-z0-9]{32,})",
    r"gh[opsu]_([A-Za-z0-9]{36,})",
    r"github_pat_(\w{50,})",
    r"glpat-([\w-]{20,})",
    r"xox[bp]-([A-Za-z0-9-]{24,})",
    r"[sr]k_live_([A-Za-z0-9]{20,})",
    r"AIza([\w-]{35})",
    r"ya29\.([\w.-]{40,})",
    r"(?:AKIA|ASIA)([A-Z0-9]{16})",
    r#"(?:secret_access_key|SECRET_ACCESS_KEY|SecretAccessKey)[\\"' :=]{1,10}([A-Za-z0-9/+]{40})"#,
    r"eyJ[\w-]{10,}\.(eyJ[\w-]{10,}\.[\w-]{20,})",
    r"PRIVATE KEY-----((?:\s|\\+[nr])+[A-Za-z0-9+/]{20}(?:[A-Za-z0-9+/=\r\n]|\\+(?:[nr/]|u00[0-9A-Fa-f]{2}))*)",
];

static SECRET_REGEX: LazyLock<Regex> = LazyLock::new(|| compile_regex(&SECRET_PATTERNS.join("|")));

/// Returns `body` with its secrets masked, or borrowed if it contains no secret.
pub fn mask_secrets(body: &[u8]) -> Cow<'_, [u8]> {
    aws_event_stream::mask_frames(body, mask_bytes)
}

pub(super) fn mask_bytes(body: &[u8]) -> Cow<'_, [u8]> {
    let mut output = Cow::Borrowed(body);
    for secret in find_secrets(body) {
        overwrite_secret(&mut output.to_mut()[secret]);
    }
    output
}

/// Applies [`mask_secrets`] to the string `text`.
pub fn mask_text(text: &str) -> String {
    String::from_utf8_lossy(&mask_secrets(text.as_bytes())).into_owned()
}

pub(super) fn find_secrets(body: &[u8]) -> impl Iterator<Item = Range<usize>> + '_ {
    SECRET_REGEX.find_iter(body).filter_map(|found| {
        let has_label = found.as_bytes().starts_with(b"PRIVATE")
            || found.as_bytes()[..6].eq_ignore_ascii_case(b"secret");
        if !has_label && !has_word_boundaries(body, found.range()) {
            return None;
        }
        let groups = SECRET_REGEX.captures_at(body, found.start())?;
        groups.iter().skip(1).flatten().next().map(|secret| secret.range())
    })
}

fn has_word_boundaries(body: &[u8], word: Range<usize>) -> bool {
    let starts_word = match &body[..word.start] {
        [] | [.., b'\\', b'n' | b'r' | b't'] | [.., b'\\', b'u', _, _, _, _] => true,
        [.., last] => !last.is_ascii_alphanumeric() && !b"_-+/".contains(last),
    };
    let is_word_byte = |next: &u8| next.is_ascii_alphanumeric() || b"_-+".contains(next);
    starts_word && !body.get(word.end).is_some_and(is_word_byte)
}

/// Overwrites the letters and digits of `secret`. JSON escapes are preserved, so strings stay
/// valid.
pub(crate) fn overwrite_secret(secret: &mut [u8]) {
    let mut position = 0;
    while position < secret.len() {
        position += match &secret[position..] {
            [b'\\', b'u', ..] => 6,
            [b'\\', b'\\', ..] => 1,
            [b'\\', ..] => 2,
            [byte, ..] if byte.is_ascii_alphanumeric() => {
                secret[position] = b'*';
                1
            }
            _ => 1,
        };
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_secret_format_is_masked_at_any_quoting_depth() {
        let random = "Zq8Lm2Xv".repeat(8);
        for secret in [
            format!("sk-ant-api03-{random}"),
            format!("sk-proj-{random}"),
            format!("sk-{random}"),
            format!("ghp_{random}"),
            format!("AIza{}", &random[..35]),
            format!("AWS_SECRET_ACCESS_KEY={}", &random[..40]),
            format!("eyJhbGciOiJIUzI1NiJ9.eyJ{random}.{random}"),
            format!("-----BEGIN RSA PRIVATE KEY-----\n{random}\n{random}\n-----END"),
        ] {
            let plain = format!("found:\n{secret}\nand more");
            let quoted = json!({"text": plain}).to_string();
            let double_quoted = json!({"arguments": quoted}).to_string();
            for body in [&plain, &quoted, &double_quoted] {
                let masked = mask_text(body);
                assert!(!masked.contains("Zq8Lm2Xv"), "{masked}");
                assert!(masked.contains("and more"));
                assert_eq!(masked.len(), body.len());
                assert_eq!(mask_text(&masked), masked);
            }
            assert_eq!(mask_text(&quoted), json!({"text": mask_text(&plain)}).to_string());
        }
    }

    #[test]
    fn signatures_urls_and_ordinary_words_are_not_masked() {
        let random = "Zq8Lm2Xv".repeat(8);
        for body in [
            format!(r#"{{"encrypted_content":"gAAAAB-sk-{random}"}}"#),
            format!(r#"{{"signature":"Eo4D/AIza{random}"}}"#),
            format!(r#"{{"signature":"AIza{random}"}}"#),
            "https://news.example/sk-hynix-posts-record-profit-on-memory-chip-demand".to_owned(),
            "a task-oriented risk-assessment of -----BEGIN PRIVATE KEY----- headers".to_owned(),
        ] {
            std::assert_matches!(mask_secrets(body.as_bytes()), Cow::Borrowed(_), "{body}");
        }
    }
}
