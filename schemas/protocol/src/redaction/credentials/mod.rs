//! Removes credentials from a recording before it is written to disk.
//!
//! Detection uses name and position in the envelope (headers, URLs, and request members outside the
//! conversation), so it works for any key format. [`super::masking`] handles secrets in content.
//! Body lengths, and therefore chunk boundaries, are preserved.

mod escapes;
mod json;
mod names;
mod scanner;

use blackreel_schemas::Recording;
use blackreel_schemas::recording::HttpMessage;
use bytes::Bytes;
use memchr::memmem;

use self::escapes::DecodedText;
use self::json::{BodyKind, CredentialScope};
use self::names::{Certainty, classify_name};
use self::scanner::{CredentialMatch, CredentialScanner, split_parameters};
use crate::dialect::detect_dialect;
use crate::mcp;
use crate::redaction::masking::overwrite_secret;

/// The placeholder that replaces a credential.
pub const REMOVED: &str = "removed";

/// The version of the credential removal rules. Increment `RULES_VERSION` when the rules remove
/// more values, so that stored recordings are scanned again when they are read.
pub(crate) const RULES_VERSION: u32 = 1;

/// The minimum length of a secret that is searched for in a response. A shorter value may occur by
/// coincidence.
const MIN_ECHO_BYTES: usize = 12;
/// The maximum number of secrets that are searched for in a response, at one pass each. A request
/// with more matches contains a data set.
const MAX_ECHOED_SECRETS: usize = 256;
/// APIs that store a request's tools and also return them to later requests.
const STATEFUL_PATHS: &[&str] = &["/responses", "/conversations", "/interactions"];

/// The values that have been removed from a recording.
#[derive(Default)]
struct RemovedSecrets(Vec<(Vec<u8>, Certainty)>);

pub(crate) fn remove_credentials(recording: &mut Recording) {
    let kind = match detect_dialect(&recording.method, recording.path()) {
        Some(_) => BodyKind::Model,
        None if mcp::has_request_head(recording) => BodyKind::Mcp,
        None => BodyKind::Other,
    };
    let mut secrets = RemovedSecrets::default();
    recording.target = remove_target_credentials(&recording.target, &mut secrets);
    remove_header_credentials(&mut recording.request, &mut secrets);
    remove_header_credentials(&mut recording.response, &mut secrets);

    if is_token_exchange(recording.path()) {
        for body in [&mut recording.request.body, &mut recording.response.body] {
            recording.masked |= edit_bytes(body, overwrite_secret);
        }
    } else {
        let matches = find_body_credentials(&recording.request, kind);
        recording.masked |= secrets.extract_matches(&mut recording.request.body, &matches);
        // Providers quote a rejected key, Responses echoes its tools, and other APIs their
        // parameters. Model and MCP server output must stay unchanged, because the app resends it.
        let body = &mut recording.response.body;
        if recording.status >= 400 {
            recording.masked |= secrets.mask_occurrences(body, Certainty::Possible);
        } else if kind == BodyKind::Other || !matches.is_empty() {
            recording.masked |= secrets.mask_occurrences(body, Certainty::Definite);
        }
        if STATEFUL_PATHS.iter().any(|path| recording.path().contains(path)) {
            let matches = CredentialScanner::find_matches(
                &recording.response.body,
                CredentialScanner::scan_tool_lists,
            );
            recording.masked |= secrets.extract_matches(&mut recording.response.body, &matches);
        }
    }
    // `content-type` is skipped, because the removed headers of a hosted tool may include a media
    // type.
    let headers = recording
        .response
        .headers
        .iter_mut()
        .filter(|response_header| response_header.name != "content-type");
    for header in headers {
        secrets.mask_occurrences(&mut header.value, Certainty::Possible);
    }
    recording.credential_rules_version = RULES_VERSION;
}

/// Returns `text` with the credentials removed from its URLs. A format-1 row may contain such a
/// URL.
pub fn remove_url_credentials(text: &str) -> String {
    let mut bytes = Bytes::copy_from_slice(text.as_bytes());
    let matches = CredentialScanner::find_matches(&bytes, |scanner, text| {
        scanner.scan_urls(text, classify_name)
    });
    RemovedSecrets::default().extract_matches(&mut bytes, &matches);
    String::from_utf8_lossy_owned(bytes.into())
}

fn is_token_exchange(path: &str) -> bool {
    ["/token", "/access_token", "/client_secrets"].iter().any(|suffix| path.ends_with(suffix))
}

fn remove_target_credentials(target: &str, secrets: &mut RemovedSecrets) -> String {
    let (path, query) = target.split_at(target.find('?').map_or(target.len(), |mark| mark + 1));
    let matches = CredentialScanner::find_matches(target.as_bytes(), |scanner, _| {
        scanner.scan_urls(path.as_bytes(), classify_name);
        scanner.scan_parameters(query.as_bytes(), classify_name);
    });
    let mut masked_target = Bytes::copy_from_slice(target.as_bytes());
    secrets.extract_matches(&mut masked_target, &matches);

    // The target's length need not be preserved, so a credential parameter becomes `REMOVED`.
    let (mut output, mut offset) = (Vec::new(), 0);
    let parameters = split_parameters(&masked_target[path.len()..]);
    let values = parameters.filter(|(name, _)| classify_name(name).is_some());
    for range in values.filter_map(|(_, value)| masked_target.subslice_range(value)) {
        output.extend([&masked_target[offset..range.start], REMOVED.as_bytes()]);
        offset = range.end;
    }
    output.push(&masked_target[offset..]);
    String::from_utf8_lossy_owned(output.concat())
}

fn remove_header_credentials(message: &mut HttpMessage, secrets: &mut RemovedSecrets) {
    for header in &mut message.headers {
        let matches =
            CredentialScanner::find_matches(&header.value, CredentialScanner::scan_header_value);
        if let Some(certainty) = classify_name(header.name.as_bytes()) {
            secrets.add_value(&header.value, certainty);
            secrets.extract_matches(&mut header.value, &matches);
            header.value = REMOVED.into();
        } else {
            secrets.extract_matches(&mut header.value, &matches);
        }
    }
}

fn find_body_credentials(request: &HttpMessage, kind: BodyKind) -> Vec<CredentialMatch> {
    let content_type = request.get_header("content-type").unwrap_or_default();
    CredentialScanner::find_matches(&request.body, |scanner, body| {
        // JSON is detected first, because `curl -d` and `urllib` send JSON with the form content
        // type.
        let json = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body).trim_ascii_start();
        if matches!(json, [b'{' | b'[', ..]) {
            scanner.scan_json(json, kind, CredentialScope::Settings);
        } else if content_type.starts_with("application/x-www-form-urlencoded") {
            scanner.scan_parameters(body, classify_name);
        } else if content_type.starts_with("multipart/form-data") {
            scanner.scan_multipart(body);
        }
    })
}

impl RemovedSecrets {
    /// Adds `value` without any scheme such as `Bearer`, both verbatim and percent-decoded.
    fn add_value(&mut self, value: &[u8], certainty: Certainty) {
        for value in [value, &DecodedText::from_percent_encoding(value).text] {
            let token = value.rsplit(|&byte| byte == b' ').next().unwrap_or_default();
            if token.len() >= MIN_ECHO_BYTES && self.0.len() < MAX_ECHOED_SECRETS {
                let secret = (token.to_vec(), certainty);
                if !self.0.contains(&secret) {
                    self.0.push(secret);
                }
            }
        }
    }

    /// Adds the value of each of `matches` and overwrites its range in `text`. Returns whether
    /// `text` changed.
    ///
    /// Punctuation is overwritten too, so two masked credentials differ only in length.
    fn extract_matches(&mut self, text: &mut Bytes, matches: &[CredentialMatch]) -> bool {
        for CredentialMatch { range, certainty } in matches {
            self.add_value(&text[range.clone()], *certainty);
        }
        !matches.is_empty()
            && edit_bytes(text, |text| {
                matches
                    .iter()
                    .for_each(|credential_match| text[credential_match.range.clone()].fill(b'*'))
            })
    }

    /// Masks each secret of at least `min_certainty` in `text`. Returns whether `text` changed.
    fn mask_occurrences(&self, text: &mut Bytes, min_certainty: Certainty) -> bool {
        let secrets = self.0.iter().filter(|(_, certainty)| *certainty >= min_certainty);
        let ranges: Vec<_> = secrets
            .flat_map(|(value, _)| {
                memmem::find_iter(text, value).map(|offset| offset..offset + value.len())
            })
            .collect();
        !ranges.is_empty()
            && edit_bytes(text, |text| {
                ranges.into_iter().for_each(|range| overwrite_secret(&mut text[range]))
            })
    }
}

/// Replaces `bytes` with a copy modified by `edit`. Returns whether `bytes` changed.
fn edit_bytes(bytes: &mut Bytes, edit: impl FnOnce(&mut [u8])) -> bool {
    let mut copy = bytes.to_vec();
    edit(&mut copy);
    std::mem::replace(bytes, copy.into()) != *bytes
}

#[cfg(test)]
mod tests;
