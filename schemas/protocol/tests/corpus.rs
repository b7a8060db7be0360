//! Checks the decoders against recorded provider traffic, with expected values from the providers'
//! SDKs. `BLACKREEL_CORPUS` is a directory of `.jsonl` files with one conversation per line.

#![allow(clippy::unwrap_used, reason = "test helpers")]

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use blackreel_protocol::RecordingExt;
use blackreel_protocol::anchor::{ContentHash, hash_by_role};
use blackreel_protocol::body_split::BodySplit;
use blackreel_protocol::dialect::{Operation, Prompt, Reply};
use blackreel_protocol::item::CallExt;
use blackreel_protocol::json::{LenientValue, canonicalize};
use blackreel_protocol::redaction::masking;
use blackreel_schemas::Recording;
use blackreel_schemas::item::{Content, Item, Role};
use blackreel_schemas::recording::{Header, HttpMessage};
use serde_json::{Value, json};

struct CorpusRecording {
    name: String,
    recording: Recording,
    expect: Value,
    notes: Value,
}

impl CorpusRecording {
    fn new(name: String, source: &Value) -> Self {
        let message = |headers: &Value, body: Vec<u8>| HttpMessage {
            headers: (headers.as_object().unwrap().iter())
                .map(|(name, value)| Header::new(name, value.str_or_empty()))
                .collect(),
            body: body.into(),
            ..HttpMessage::default()
        };
        let response = match source["response_body_b64"].as_str() {
            Some(encoded) => BASE64_STANDARD.decode(encoded).unwrap(),
            None => source["response_body"].to_text().into(),
        };
        let recording = Recording {
            method: source["method"].to_text(),
            target: source["path"].to_text(),
            request: message(&source["request_headers"], source["request_body"].to_text().into()),
            status: source["status"].u64_or_zero() as u32,
            response: message(&source["response_headers"], response),
            ..Recording::default()
        };
        Self { name, recording, expect: source["expect"].clone(), notes: source["notes"].clone() }
    }

    fn decode(&self) -> Option<(Prompt, Reply)> {
        let (dialect, _) = self.recording.detect_dialect()?;
        Some((
            dialect.decode_prompt(&self.recording).unwrap_or_default(),
            dialect.decode_reply(&self.recording),
        ))
    }

    fn has_note(&self, note: &str) -> bool {
        self.notes.array_or_empty().contains(&note.into())
    }
}

/// Runs `check` on each exchange and its conversation, and fails with all reported failures.
fn check_all(check: impl Fn(&CorpusRecording, &[CorpusRecording]) -> Vec<String>) {
    let directory = std::env::var("BLACKREEL_CORPUS")
        .expect("BLACKREEL_CORPUS must be set to the corpus directory");
    let files = std::fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    let (mut checked_count, mut failures) = (0, Vec::new());
    for file in files.filter(|file| file.extension().is_some_and(|end| end == "jsonl")) {
        for line in std::fs::read_to_string(file).unwrap().lines() {
            let source: Value = serde_json::from_str(line).unwrap();
            let conversation: Vec<CorpusRecording> =
                (source["exchanges"].array_or_empty().iter().enumerate())
                    .map(|(n, each)| {
                        CorpusRecording::new(format!("{} #{n}", source["id"].str_or_empty()), each)
                    })
                    .collect();
            for exchange in &conversation {
                let messages = check(exchange, &conversation).into_iter();
                failures.extend(messages.map(|fault| format!("{}: {fault}", exchange.name)));
                checked_count += 1;
            }
        }
    }
    assert!(checked_count > 0, "the corpus directory has no exchanges");
    assert!(failures.is_empty(), "{} failures:\n{}", failures.len(), failures.join("\n"));
}

fn report_if(has_failed: bool, text: impl Into<String>) -> Vec<String> {
    has_failed.then(|| text.into()).into_iter().collect()
}

fn extract_values(prompt: &Prompt, reply: &Reply) -> BTreeMap<&'static str, Value> {
    let calls = reply
        .iter_calls()
        .filter(|call| !call.server)
        .map(|call| json!({"id": call.id, "name": call.name, "arguments": call.parse_arguments()}));
    let model = if reply.model.is_empty() { &prompt.options.model } else { &reply.model };
    BTreeMap::from([
        ("model", json!(model)),
        ("input_tokens", json!(reply.usage.map(|usage| usage.input))),
        ("cache_read_tokens", json!(reply.usage.map(|usage| usage.cache_read))),
        ("cache_write_tokens", json!(reply.usage.map(|usage| usage.cache_write))),
        ("output_tokens", json!(reply.usage.map(|usage| usage.output))),
        ("reasoning_tokens", json!(reply.usage.and_then(|usage| usage.reasoning))),
        ("tool_calls", calls.collect()),
        ("server_tool_calls", json!(reply.iter_calls().filter(|call| call.server).count())),
        ("reported_cost_usd", json!(reply.reported_cost)),
    ])
}

#[test]
#[ignore = "needs BLACKREEL_CORPUS"]
fn corpus_replies_yield_their_expected_values() {
    check_all(|exchange, _| {
        let Some((prompt, reply)) = exchange.decode() else {
            return report_if(exchange.expect != json!({}), "has expectations, but no dialect");
        };
        let differences =
            extract_values(&prompt, &reply).into_iter().filter_map(|(key, actual)| {
                let mut expected = exchange.expect.get(key)?.clone();
                for call in expected.as_array_mut().into_iter().flatten() {
                    // An expected call without a name was read from an empty member next to the real
                    // call.
                    if call["name"] == "" {
                        return None;
                    }
                    call["id"] = call["id"].to_text().into();
                }
                let is_equal = match (actual.as_f64(), expected.as_f64()) {
                    (Some(actual), Some(expected)) => (actual - expected).abs() < 1e-10,
                    _ => canonicalize(actual.clone()) == canonicalize(expected.clone()),
                };
                (!is_equal).then(|| format!("{key} is {actual}, expected {expected}"))
            });
        differences.collect()
    });
}

#[test]
#[ignore = "needs BLACKREEL_CORPUS"]
fn corpus_replies_finish_or_report_error() {
    check_all(|exchange, _| {
        let Some((_, reply)) = exchange.decode() else { return Vec::new() };
        let failed = exchange.recording.status >= 400
            || exchange.has_note("error-inside-200")
            || reply.stop_reason == "UNEXPECTED_TOOL_CALL";
        match &reply.error {
            Some(error) => report_if(!failed || error.message.is_empty(), format!("{error:?}")),
            None => report_if(failed || reply.finished == reply.queued, format!("{reply:?}")),
        }
    });
}

#[test]
#[ignore = "needs BLACKREEL_CORPUS"]
fn corpus_requests_round_trip_through_split() {
    check_all(|CorpusRecording { recording, .. }, _| {
        let Some((dialect, Operation::Generate | Operation::Embed)) = recording.detect_dialect()
        else {
            return Vec::new();
        };
        let body = &recording.request.body;
        let split = BodySplit::new(body, dialect.get_prompt_fields(), |_| None).unwrap_or_default();
        let blobs: Vec<&[u8]> = split.blobs.iter().map(|it| &body[it.range.clone()]).collect();
        report_if(blobs.concat() != *body, "the concatenated blobs differ from the request body")
    });
}

#[test]
#[ignore = "needs BLACKREEL_CORPUS"]
fn corpus_signatures_and_urls_are_not_masked() {
    check_all(|CorpusRecording { recording, .. }, _| {
        let (request, response) = (&recording.request.body, &recording.response.body);
        let is_unchanged = *masking::mask_secrets(request) == **request
            && masking::mask_stream(response) == *response;
        report_if(!is_unchanged, "masking changed a body")
    });
}

#[test]
#[ignore = "needs BLACKREEL_CORPUS"]
fn corpus_is_changed_only_where_it_has_credentials() {
    check_all(|CorpusRecording { recording, .. }, _| {
        let mut cleaned = recording.clone();
        cleaned.remove_credentials();
        let is_changed = (&cleaned.target, &cleaned.request, &cleaned.response)
            != (&recording.target, &recording.request, &recording.response);
        let body = String::from_utf8_lossy(&recording.request.body);
        report_if(
            is_changed != body.contains(r#""authorization":"#),
            "remove_credentials must change a recording if and only if it has credentials",
        )
    });
}

fn hash_content(items: &[Item]) -> Vec<(Role, u64)> {
    hash_by_role(items.iter().filter_map(|item| Some((item.role, ContentHash::from_item(item)?))))
}

#[test]
#[ignore = "needs BLACKREEL_CORPUS"]
fn corpus_replies_equal_their_echoes() {
    check_all(|exchange, conversation| {
        let Some(parent) = exchange.expect["continues"].as_u64() else { return Vec::new() };
        let (prompt, _) = exchange.decode().unwrap();
        let (_, reply) = conversation[parent as usize].decode().unwrap();
        let options = &prompt.options;
        if !options.previous_response.is_empty() {
            return report_if(
                options.previous_response != reply.id,
                "previous_response differs from the parent's reply id",
            );
        }
        if !options.conversation.is_empty() || reply.queued || reply.error.is_some() {
            return Vec::new();
        }
        // Some clients add a synthetic tool call to the turn.
        let is_echo = |item: &Item| match &item.content {
            Content::Call(echo) => reply.iter_calls().any(|call| call.name == echo.name),
            _ => true,
        };
        let history = hash_content(&prompt.items.into_iter().filter(is_echo).collect::<Vec<_>>());
        let last = history.into_iter().rfind(|(role, _)| *role == Role::Assistant);
        let echoed = last.is_some_and(|message| hash_content(&reply.items) == [message]);
        report_if(!echoed, format!("does not echo {:?}", reply.items))
    });
}
