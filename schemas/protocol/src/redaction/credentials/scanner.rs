//! Finds credentials in JSON, URLs and parameter lists, each of which may be nested in the others.
//!
//! JSON is scanned in one pass that tolerates truncated and malformed input. Most of an agent's
//! request is conversation, where the scan only searches for the end of each string, and neither
//! validates nor copies.

use std::ops::Range;

use base64::prelude::{BASE64_STANDARD_NO_PAD, BASE64_URL_SAFE_NO_PAD, Engine};
use memchr::memmem;

use super::escapes::DecodedText;
use super::json::{self, BodyKind, CredentialScope};
use super::names::{Certainty, classify_name};

/// The maximum recursion depth, which also bounds the number of passes over each byte.
const MAX_NESTING_DEPTH: u8 = 6;

/// A credential's position in the scanned text.
pub(super) struct CredentialMatch {
    pub range: Range<usize>,
    pub certainty: Certainty,
}

/// Collects the credentials in `text`. The argument of each `scan_` method is a slice of `text`.
pub(super) struct CredentialScanner<'a> {
    text: &'a [u8],
    depth: u8,
    matches: Vec<CredentialMatch>,
}

impl<'a> CredentialScanner<'a> {
    pub fn find_matches(
        text: &'a [u8],
        scan: impl FnOnce(&mut Self, &'a [u8]),
    ) -> Vec<CredentialMatch> {
        let mut scanner = Self { text, depth: 0, matches: Vec::new() };
        scan(&mut scanner, text);
        scanner.matches
    }

    fn add_match(&mut self, value: &[u8], certainty: Certainty) {
        let range = self.text.subslice_range(value).filter(|range| !range.is_empty());
        self.matches.extend(range.map(|range| CredentialMatch { range: range.into(), certainty }));
    }

    /// Scans a header's value, which may also be a list of `name=value` pairs.
    pub fn scan_header_value(&mut self, value: &[u8]) {
        self.scan_value(value);
        if !json::is_json_container(value) {
            for list in value.split(|byte| b"?#;,<> ".contains(byte)) {
                self.scan_parameters(list, classify_name);
            }
        }
    }

    /// Scans the `&`-separated fields of a query or a form.
    pub fn scan_parameters(&mut self, list: &[u8], classify: fn(&[u8]) -> Option<Certainty>) {
        for (name, value) in split_parameters(list) {
            match classify(&name) {
                Some(certainty) => self.add_match(value, certainty),
                None => self.scan_value(value),
            }
        }
    }

    /// Scans the fields of a `multipart/form-data` body that are not files.
    pub fn scan_multipart(&mut self, body: &[u8]) {
        const PREFIX: &[u8] = b"form-data; name=\"";
        let mut rest = body;
        while let Some((_, field)) = split_at_delimiter(rest, PREFIX)
            && let Some((name, after_name)) = split_at_delimiter(field, b"\"")
        {
            rest = after_name;
            if rest.starts_with(b"\r\n") && classify_name(name) == Some(Certainty::Definite) {
                let Some((_, content)) = split_at_delimiter(rest, b"\r\n\r\n") else { return };
                let value;
                (value, rest) = split_at_delimiter(content, b"\r\n--").unwrap_or((content, &[]));
                self.add_match(value, Certainty::Definite);
            }
        }
    }

    /// Scans every JSON value in `json`.
    pub fn scan_json(&mut self, mut json: &[u8], kind: BodyKind, scope: CredentialScope) {
        while !json.is_empty() {
            json = self.scan_first_value(json, kind, scope);
        }
    }

    /// Scans each `tools` member of a response, whether it is one object or an event stream.
    pub fn scan_tool_lists(&mut self, mut body: &[u8]) {
        let finder = memmem::Finder::new(br#""tools""#);
        while let Some(start) = finder.find(body) {
            body = self.scan_first_value(
                &body[start..],
                BodyKind::Model,
                CredentialScope::Conversation,
            );
        }
    }

    /// Scans the value or member at the start of `json`, and returns the text after it.
    fn scan_first_value<'json>(
        &mut self,
        json: &'json [u8],
        kind: BodyKind,
        root: CredentialScope,
    ) -> &'json [u8] {
        let (mut containers, mut scope, mut rest) = (Vec::new(), root, json);
        while let Some((&byte, tail)) = rest.split_first() {
            rest = tail;
            match byte {
                b'"' => {
                    let content;
                    (content, rest) = json::split_string(rest);
                    if let [b':', value @ ..] = rest.trim_ascii_start() {
                        let is_object = value.trim_ascii_start().starts_with(b"{");
                        let parent: CredentialScope = containers.last().copied().unwrap_or(root);
                        (scope, rest) = (parent.get_member_scope(content, is_object, kind), value);
                        continue;
                    }
                    match scope {
                        CredentialScope::Conversation | CredentialScope::Content => {}
                        CredentialScope::Credential(certainty) => {
                            self.add_match(content, certainty)
                        }
                        CredentialScope::Token if json::is_opaque_token(content) => {
                            self.add_match(content, Certainty::Possible);
                        }
                        _ => self.scan_json_string(content, scope),
                    }
                }
                b'{' | b'[' => containers.push(scope),
                b'}' | b']' => _ = containers.pop(),
                b',' => {}
                _ => continue,
            }
            let Some(&container) = containers.last() else { break };
            scope = container;
        }
        rest
    }

    /// Scans the content of a JSON string whose name indicates no credential.
    fn scan_json_string(&mut self, content: &[u8], scope: CredentialScope) {
        let has_url = || {
            memchr::memchr_iter(b':', content)
                .any(|colon| matches!(content[colon + 1..], [b'/', b'/', ..] | [b'\\', b'/', ..]))
        };
        if json::is_json_container(content) || has_url() {
            let classify = if scope == CredentialScope::Tools {
                classify_tool_parameter
            } else {
                classify_name
            };
            self.scan_decoded(content, &DecodedText::from_json_string(content), |scanner, text| {
                match json::is_json_container(text) {
                    true => scanner.scan_json(text, BodyKind::Other, scope),
                    false => scanner.scan_urls(text, classify),
                }
            });
        }
    }

    /// Scans the userinfo, query and fragment of each absolute URL in `text`.
    pub fn scan_urls(&mut self, text: &[u8], classify: fn(&[u8]) -> Option<Certainty>) {
        for word in text.split(|byte| byte.is_ascii_whitespace() || b"\"<>".contains(byte)) {
            // A quotation that starts with an ellipsis may lack the scheme.
            let Some(url) = split_at_delimiter(word, b"://")
                .map(|(_, url)| url)
                .or_else(|| word.strip_prefix("…".as_bytes()))
            else {
                continue;
            };
            // A URL's path may contain another URL.
            for start in memmem::find_iter(word, b"://") {
                let mut components = word[start + 3..].split(|byte| b"/?#".contains(byte));
                let authority = components.next().unwrap_or_default();
                let end = memchr::memrchr(b'@', authority).unwrap_or(0);
                self.add_match(&authority[..end], Certainty::Definite);
            }
            for list in url.split(|byte| b"?#".contains(byte)).skip(1) {
                self.scan_parameters(list, classify);
            }
        }
    }

    /// Scans the value of a header or a parameter whose name indicates no credential.
    fn scan_value(&mut self, value: &[u8]) {
        self.scan_decoded(value, &DecodedText::from_percent_encoding(value), |scanner, text| {
            if json::is_json_container(text) {
                scanner.scan_json(text, BodyKind::Other, CredentialScope::Connection);
            } else if scanner.has_base64_credential(text) {
                scanner.add_match(text, Certainty::Definite);
            } else {
                scanner.scan_urls(text, classify_name);
            }
        });
    }

    fn has_base64_credential(&self, text: &[u8]) -> bool {
        // `ey` and `ew` are the base64 prefixes of `{"`, `{ ` and `{` followed by a line break.
        if !(text.starts_with(b"ey") || text.starts_with(b"ew")) {
            return false;
        }
        let unpadded = text.split(|&byte| byte == b'=').next().unwrap_or_default();
        let engines = [BASE64_STANDARD_NO_PAD, BASE64_URL_SAFE_NO_PAD];
        engines.iter().find_map(|engine| engine.decode(unpadded).ok()).is_some_and(|json| {
            let matches = self.find_nested_matches(&json, |scanner, json| {
                scanner.scan_json(json, BodyKind::Other, CredentialScope::Settings);
            });
            !matches.is_empty()
        })
    }

    fn scan_decoded(
        &mut self,
        source: &[u8],
        decoded: &DecodedText,
        scan: impl FnOnce(&mut CredentialScanner<'_>, &[u8]),
    ) {
        for CredentialMatch { range, certainty } in self.find_nested_matches(&decoded.text, scan) {
            self.add_match(&source[decoded.to_source_range(range)], certainty);
        }
    }

    fn find_nested_matches(
        &self,
        text: &[u8],
        scan: impl FnOnce(&mut CredentialScanner<'_>, &[u8]),
    ) -> Vec<CredentialMatch> {
        let mut nested = CredentialScanner { text, depth: self.depth + 1, matches: Vec::new() };
        if nested.depth <= MAX_NESTING_DEPTH {
            scan(&mut nested, text);
        }
        nested.matches
    }
}

/// Returns the decoded name and the encoded value of each field in `list`, a query or a form.
pub(super) fn split_parameters(list: &[u8]) -> impl Iterator<Item = (Vec<u8>, &[u8])> {
    let fields =
        list.split(|&byte| byte == b'&').filter_map(|field| split_at_delimiter(field, b"="));
    fields.map(|(name, value)| (DecodedText::from_percent_encoding(name).text, value))
}

/// Classifies the parameter `name` of a hosted tool's URL. Such a URL identifies a server, not
/// data, so `key` is always a credential. Azure Functions names its key parameter `code`.
fn classify_tool_parameter(name: &[u8]) -> Option<Certainty> {
    (name == b"code" || classify_name(name).is_some()).then_some(Certainty::Definite)
}

fn split_at_delimiter<'a>(text: &'a [u8], delimiter: &[u8]) -> Option<(&'a [u8], &'a [u8])> {
    let start = memmem::find(text, delimiter)?;
    Some((&text[..start], &text[start + delimiter.len()..]))
}
