//! Normalizes requests for comparison. Parts are cached, so each is masked and decoded only once.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use blackreel_schemas::Recording;
use blackreel_schemas::item::{Content, Role};
use serde_json::{Map, Value};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::normalized_item::{format_canonical_json, summarize_bytes};
use super::undecoded_fields::{UndecodedField, find_undecoded_fields};
use super::{NormalizedItem, NormalizedRequest, RequestEntry};
use crate::dialect::{Dialect, Operation};
use crate::redaction::Redaction;
use crate::redaction::masking::mask_secrets;
use crate::storage::body_split::{BodySplit, PromptPart, RequestMembers};
use crate::{RecordingExt, mcp};

/// Request members that do not affect the reply, and that clients fill with transient ids.
const IGNORED_MEMBERS: &[&str] = &[
    "cache_control",
    "client_metadata",
    "metadata",
    "prompt_cache_key",
    "safety_identifier",
    "session_id",
    "user",
];

#[derive(Default)]
pub struct RequestNormalizer {
    redaction: Option<Redaction>,
    part_cache: HashMap<u64, Arc<NormalizedPart>>,
    /// The parts of the previous request, which are the most likely prefix of the next request.
    previous_parts: Vec<Arc<NormalizedPart>>,
}

struct NormalizedPart {
    json: Box<[u8]>,
    masked_hash: u64,
    items: Vec<Arc<NormalizedItem>>,
    undecoded_fields: Vec<UndecodedField>,
}

impl RequestNormalizer {
    /// `redaction` is applied to every request, after masking.
    pub fn new(redaction: Option<Redaction>) -> Self {
        Self { redaction, ..Self::default() }
    }

    /// Normalizes the request of a sanitized recording.
    pub fn normalize(&mut self, recording: &Recording) -> NormalizedRequest {
        let decoded = recording
            .detect_dialect()
            .and_then(|(dialect, _)| self.normalize_dialect_request(dialect, recording));
        decoded
            .or_else(|| self.normalize_mcp_request(recording))
            .unwrap_or_else(|| self.normalize_undecoded_request(recording))
    }

    /// Masks and redacts `bytes` in the same way as the cassette.
    pub fn mask_secrets<'a>(&self, bytes: &'a [u8]) -> Cow<'a, [u8]> {
        match &self.redaction {
            Some(redaction) => redaction.mask_and_redact(bytes),
            None => mask_secrets(bytes),
        }
    }

    fn normalize_dialect_request(
        &mut self,
        dialect: &dyn Dialect,
        recording: &Recording,
    ) -> Option<NormalizedRequest> {
        let body = &recording.request.body;
        let mut expected = self.previous_parts.iter();
        let split = BodySplit::new(body, dialect.get_prompt_fields(), |rest| {
            let json = &expected.next()?.json;
            // A number or literal has no closing delimiter, so a prefix match is not sufficient.
            (rest.starts_with(json) && b"\"[{".contains(&json[0])).then_some(json.len())
        })?;

        let options = dialect.parse_options(recording, &split.members);
        // The path prefix depends on the app's base URL, so the full path is compared only for
        // `Operation::Side`.
        let path = recording.path();
        let operation = match dialect.classify_request(&recording.method, path) {
            Some(Operation::Side) => path,
            _ => path.rsplit('/').next().unwrap_or_default(),
        };
        let model = NormalizedItem::new("model", options.model);
        let mut digest = xxh3_64_with_seed(operation.as_bytes(), model.hash);
        let mut parts = Vec::new();
        for blob in &split.blobs {
            let framing = blob.range.end - blob.part.map_or(0, |part| part.json.len());
            let framing = &body[blob.range.start..framing];
            let framing =
                if framing.len() > 2 { self.mask_secrets(framing) } else { framing.into() };
            digest = xxh3_64_with_seed(&framing, digest);
            if let Some(part) = blob.part {
                let cached = self.get_or_decode_part(dialect, part);
                digest = digest.wrapping_add(cached.masked_hash);
                parts.push((part.field, cached));
            }
        }
        self.previous_parts = parts.iter().map(|(_, cached)| cached.clone()).collect();

        parts.sort_by_key(|(field, _)| *field);
        let prompt = parts.iter().flat_map(|(_, cached)| cached.items.iter().cloned());
        let settings = [
            model,
            self.normalize_parameters(&split.members),
            NormalizedItem::new("endpoint", operation.into()),
        ];
        let undecoded_items = group_undecoded_fields(parts.iter().map(|(_, cached)| &**cached));
        Some(NormalizedRequest {
            digest,
            endpoint: dialect.name().to_owned(),
            previous_response: options.previous_response,
            entries: normalize_order(
                settings.map(Arc::new).into_iter().chain(prompt).chain(undecoded_items),
            ),
        })
    }

    fn get_or_decode_part(
        &mut self,
        dialect: &dyn Dialect,
        part: PromptPart<'_>,
    ) -> Arc<NormalizedPart> {
        let seed = xxh3_64_with_seed(dialect.name().as_bytes(), part.field as u64);
        let key = xxh3_64_with_seed(part.json, seed);
        if let Some(cached) = self.part_cache.get(&key) {
            return cached.clone();
        }
        let json = self.mask_secrets(part.json);
        let masked = PromptPart { json: &json, ..part };
        let items = dialect.decode_part(masked).into_iter();
        let cached = NormalizedPart {
            json: part.json.into(),
            masked_hash: xxh3_64(&json),
            items: items.map(|item| Arc::new(NormalizedItem::from_item(item))).collect(),
            undecoded_fields: find_undecoded_fields(dialect, masked),
        };
        self.part_cache.entry(key).or_insert(Arc::new(cached)).clone()
    }

    fn normalize_parameters(&self, members: &RequestMembers<'_>) -> NormalizedItem {
        // The model is compared as a separate item.
        let members = members
            .0
            .iter()
            .filter(|(name, _)| *name != "model" && !IGNORED_MEMBERS.contains(name));
        let parameters: Map<String, Value> = members
            .map(|(name, json)| {
                let json = self.mask_secrets(json);
                let to_lossy_string = |_| String::from_utf8_lossy(&json).into();
                ((*name).to_owned(), serde_json::from_slice(&json).unwrap_or_else(to_lossy_string))
            })
            .filter(|(name, value)| !(name == "stream" && *value == false))
            .collect();
        NormalizedItem::new("parameters", format_canonical_json(parameters.into()))
    }

    /// Normalizes an MCP request. JSON-RPC ids are ignored, since they only number a connection's
    /// requests.
    fn normalize_mcp_request(&self, recording: &Recording) -> Option<NormalizedRequest> {
        let request = mcp::McpRequest::from_recording_and_body(
            recording,
            &self.mask_secrets(&recording.request.body),
        )?;
        let heading = match request.get_tool_name() {
            Some(tool) => format!("MCP call to `{tool}`"),
            None if request.kind == mcp::McpMessageKind::Response => {
                "answer to the server".to_owned()
            }
            None => format!("MCP request `{}`", request.method),
        };
        let endpoint = format!("{} {heading}", request.server);
        let request_item =
            NormalizedItem::new(heading, format_canonical_json(request.extract_payload()));
        Some(NormalizedRequest {
            digest: xxh3_64_with_seed(endpoint.as_bytes(), request_item.hash),
            endpoint,
            previous_response: String::new(),
            entries: normalize_order(
                [NormalizedItem::new("MCP server", request.server), request_item].map(Arc::new),
            ),
        })
    }

    fn normalize_undecoded_request(&self, recording: &Recording) -> NormalizedRequest {
        let target = self.mask_secrets(recording.target.as_bytes());
        let target = String::from_utf8_lossy(&target);
        let (path, query) = target.split_once('?').unwrap_or((&target, ""));
        let mut query: Vec<&str> = query.split('&').collect();
        query.sort_by_key(|parameter| parameter.split('=').next());
        let endpoint = format!("{} /{}{path}", recording.method, recording.upstream.name);

        let body = self.mask_secrets(&recording.request.body);
        let content_type = recording.request.get_header("content-type").unwrap_or_default();
        let text = match (serde_json::from_slice(&body), content_type.split_once("boundary=")) {
            (Ok(json), _) => format_canonical_json(json),
            (_, Some((_, boundary))) => {
                to_display_text(&body).replace(boundary.trim_matches('"'), "")
            }
            _ => to_display_text(&body),
        };
        let items = [
            NormalizedItem::new("endpoint", endpoint.clone()),
            NormalizedItem::new("query", query.join("\n")),
            NormalizedItem::new("body", text),
        ];
        NormalizedRequest {
            digest: xxh3_64_with_seed(&body, xxh3_64_with_seed(target.as_bytes(), items[0].hash)),
            endpoint,
            previous_response: String::new(),
            entries: normalize_order(items.map(Arc::new)),
        }
    }
}

/// Returns one item for each tool and each message that has undecoded fields. Messages are numbered
/// by role changes, so splitting a turn does not change the numbers.
fn group_undecoded_fields<'a>(
    parts: impl Iterator<Item = &'a NormalizedPart>,
) -> impl Iterator<Item = Arc<NormalizedItem>> {
    let mut lines: BTreeMap<_, Vec<&str>> = BTreeMap::new();
    let (mut message, mut current_role) = (0, Role::System);
    for part in parts {
        let role = part.items.first().and_then(|first| Some(first.item.as_ref()?.role));
        if let Some(role) = role.filter(|role| *role != current_role) {
            (message, current_role) = (message + 1, role);
        }
        for UndecodedField { owner, line } in &part.undecoded_fields {
            lines.entry((message, owner)).or_default().push(line);
        }
    }
    let items = lines.into_iter().map(|(key, mut lines)| {
        let heading = match key {
            (0, None) => "setup of the tools and system prompt".to_owned(),
            (0, Some(tool)) => format!("setup of `{tool}`"),
            (message, None) => format!("setup of message {message}"),
            (message, Some(tool)) => format!("setup of `{tool}` in message {message}"),
        };
        lines.sort_unstable();
        Arc::new(NormalizedItem::new(heading, lines.join("\n")))
    });
    items.collect::<Vec<_>>().into_iter()
}

/// Converts `body` to text, replacing each line that is not UTF-8 with its length and hash.
fn to_display_text(body: &[u8]) -> String {
    let lines = body.split_inclusive(|&byte| byte == b'\n');
    lines
        .map(|line| {
            str::from_utf8(line).map_or_else(|_| summarize_bytes(line) + "\n", String::from)
        })
        .collect()
}

/// Merges consecutive assistant texts, links results to calls, and sorts unordered items (results
/// and tool definitions).
pub(super) fn normalize_order(
    items: impl IntoIterator<Item = Arc<NormalizedItem>>,
) -> Vec<RequestEntry> {
    let mut entries: Vec<RequestEntry> = Vec::new();
    let (mut calls, mut call_count) = (HashMap::new(), 0);
    for mut item in items {
        let mut call_index = 0;
        match item.content() {
            Some(Content::Call(_)) => {
                calls.insert(item.call_id, call_count);
                call_count += 1;
            }
            Some(Content::Result(_)) => {
                call_index = calls.get(&item.call_id).copied().unwrap_or(item.call_id);
            }
            _ if is_reply_text(&item) => {
                if let Some(previous) = entries.pop_if(|entry| is_reply_text(&entry.normalized)) {
                    let merged = Content::Text(previous.normalized.text.clone() + &item.text);
                    item = Arc::new(NormalizedItem::from_item(merged.into_item(Role::Assistant)));
                }
            }
            _ => {}
        }
        entries.push(RequestEntry { normalized: item, call_index });
    }
    let are_unordered = |a: &RequestEntry, b: &RequestEntry| {
        matches!(
            (a.normalized.content(), b.normalized.content()),
            (Some(Content::Result(_)), Some(Content::Result(_)))
                | (Some(Content::Definition(_)), Some(Content::Definition(_)))
        )
    };
    for group in entries.chunk_by_mut(are_unordered) {
        group.sort_by(|a, b| {
            (a.call_index, &a.normalized.heading).cmp(&(b.call_index, &b.normalized.heading))
        });
    }
    entries
}

fn is_reply_text(normalized: &NormalizedItem) -> bool {
    let item = normalized.item.as_ref();
    item.is_some_and(|item| {
        item.role == Role::Assistant && matches!(item.content, Content::Text(_))
    })
}
