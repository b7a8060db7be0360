//! Masks, splits and decodes a recording. A cached blob is hashed, but not parsed again.

use std::borrow::Cow;
use std::sync::Arc;

use blackreel_protocol::body_split::{self, BodySplit, PromptPart};
use blackreel_protocol::compression::ResponseCompressor;
use blackreel_protocol::dialect::{Dialect, Reply};
use blackreel_protocol::generational_cache::GenerationalCache;
use blackreel_protocol::redaction::masking::{self, MaskingExt};
use blackreel_protocol::search_terms::SearchTerms;
use blackreel_protocol::{RecordingExt, mcp};
use blackreel_schemas::Recording;
use blackreel_schemas::item::Role;
use bytes::Bytes;
use foldhash::HashMap;
use xxhash_rust::xxh3::{xxh3_64, xxh3_128_with_seed};

use super::content_cache::ContentCache;
use super::exchange::{DecodedExchange, ParsedPayload};
use super::item_summary::ItemSummary;
use super::parse_limits::is_within_parse_limits;
use crate::panic_isolation::catch_panic;

const CACHE_BYTES: usize = 6 << 20;
/// A JSON value is looked up by a prefix of this length, and then verified by its full hash.
const PREFIX_BYTES: usize = 160;

pub(crate) struct ExchangeDecoder {
    /// A random hash seed, so that input cannot be crafted to make two blobs' keys collide.
    seed: u64,
    blob_cache: GenerationalCache<u128, CachedBlob>,
    /// Keyed by the hash of the value's first `PREFIX_BYTES` bytes.
    fingerprints: GenerationalCache<u64, JsonFingerprint>,
    /// One copy of each blob in the batch, by content hash, so that complete request bodies can be
    /// dropped.
    batch_blobs: HashMap<u128, Bytes>,
    compressor: ResponseCompressor,
    pub content_cache: ContentCache,
}

/// The length and hash of a JSON value.
#[derive(Clone, Copy, Default)]
struct JsonFingerprint {
    length: usize,
    hash: u128,
}

#[derive(Clone)]
struct CachedBlob {
    address: u128,
    has_secret: bool,
    summaries: Arc<[ItemSummary]>,
}

impl ExchangeDecoder {
    pub fn new() -> Self {
        Self {
            seed: rand::random(),
            blob_cache: GenerationalCache::with_max_bytes(CACHE_BYTES),
            fingerprints: GenerationalCache::with_max_bytes(CACHE_BYTES / 8),
            batch_blobs: HashMap::default(),
            compressor: ResponseCompressor::new(),
            content_cache: ContentCache::new(),
        }
    }

    pub fn begin_batch(&mut self) {
        self.content_cache.rotate_generations();
    }

    pub fn end_batch(&mut self) {
        self.batch_blobs.clear();
    }

    pub fn decode_recording(&mut self, mut recording: Recording) -> DecodedExchange {
        self.blob_cache.rotate_generations();
        self.fingerprints.rotate_generations();
        let mut blobs = Vec::new();
        let parse_result =
            catch_panic(recording.id, || self.parse_payload(&mut recording, &mut blobs));
        let payload = parse_result.unwrap_or_else(|| {
            blobs.clear();
            None
        });
        recording.mask_heads();
        let is_mcp = recording.may_be_mcp() && is_within_parse_limits(&recording);
        let mut request = std::mem::take(&mut recording.request.body);
        let mut mcp = None;
        if blobs.is_empty() {
            recording.masked |= masking::mask_in_place(&mut request);
            mcp = is_mcp
                .then(|| mcp::McpRequest::from_recording_and_body(&recording, &request))
                .flatten();
            blobs.push((body_split::hash_blob(&request), request));
        }
        if payload.is_none() {
            recording.mask_response(None);
        }
        let response = self.compressor.compress_body(&recording.response.body);
        if payload.as_ref().is_some_and(|payload| payload.reply != Reply::default()) {
            recording.response.body = Bytes::new();
        }
        DecodedExchange { recording, blobs, response, payload, mcp }
    }

    fn parse_payload(
        &mut self,
        recording: &mut Recording,
        blobs: &mut Vec<(u128, Bytes)>,
    ) -> Option<ParsedPayload> {
        let (dialect, operation) =
            recording.detect_dialect().filter(|_| is_within_parse_limits(recording))?;
        let body = recording.request.body.clone();
        let fields = dialect.get_prompt_fields();
        let mut fingerprints = Vec::new();
        let find_cached_length = |rest: &[u8]| {
            let fingerprint = self.find_fingerprint(rest);
            fingerprints.push(fingerprint);
            fingerprint.map(|fingerprint| fingerprint.length)
        };
        let split = BodySplit::new(&body, fields, find_cached_length).unwrap_or_default();
        let mut fingerprints = fingerprints.into_iter();
        let mut parts = Vec::with_capacity(split.blobs.len());
        let mut new_messages = Vec::new();
        for blob in split.blobs {
            let raw_bytes = &body[blob.range];
            let fingerprint = blob.part.map(|part| {
                fingerprints.next().flatten().unwrap_or_else(|| self.cache_fingerprint(part.json))
            });
            let cached_blob = self.get_or_decode_blob(
                dialect,
                raw_bytes,
                blob.part,
                fingerprint.unwrap_or_default(),
            );
            recording.masked |= cached_blob.has_secret;
            let copy_masked = || {
                if cached_blob.has_secret {
                    masking::mask_secrets(raw_bytes).into_owned()
                } else {
                    raw_bytes.to_vec()
                }
            };
            let bytes = self
                .batch_blobs
                .entry(cached_blob.address)
                .or_insert_with(|| copy_masked().into())
                .clone();
            if let Some(part) = blob.part.filter(|part| part.field + 1 == fields.len()) {
                match cached_blob.summaries.last().map(|summary| summary.role) {
                    Some(Role::Assistant) => new_messages.clear(),
                    Some(Role::User) => {
                        let json = bytes.slice(bytes.len() - part.json.len()..);
                        new_messages.push((json, cached_blob.summaries.clone()));
                    }
                    _ => {}
                }
            }
            blobs.push((cached_blob.address, bytes));
            parts.extend(blob.part.map(|part| (part.field, cached_blob.summaries)));
        }
        parts.sort_by_key(|(field, _)| *field);
        let prefix_length = parts.partition_point(|(field, _)| field + 1 < fields.len());
        let mut static_prefix: Vec<_> = parts.into_iter().map(|(_, summaries)| summaries).collect();
        let history = static_prefix.split_off(prefix_length);

        let options = dialect.parse_options(recording, &split.members);
        let mut reply = dialect.decode_reply(recording);
        if recording.mask_response(Some(&reply)) {
            reply = dialect.decode_reply(recording);
        }
        let reply_summaries = ItemSummary::summarize_items(&reply.items);
        let search_terms = match recording.numbers_only {
            true => String::new(),
            false => self.extract_search_terms(dialect, &new_messages, &reply),
        };
        Some(ParsedPayload {
            dialect,
            operation,
            options,
            static_prefix,
            history,
            search_terms,
            reply,
            reply_summaries,
        })
    }

    /// Each element of `messages` is masked JSON with its summaries. Cached content is reused, so
    /// most messages are not parsed again.
    fn extract_search_terms(
        &self,
        dialect: &'static dyn Dialect,
        messages: &[(Bytes, Arc<[ItemSummary]>)],
        reply: &Reply,
    ) -> String {
        let mut terms = SearchTerms::default();
        for (json, summaries) in messages {
            let cached_contents =
                summaries.iter().map(|summary| self.content_cache.get_content(summary));
            match cached_contents.collect::<Option<Vec<_>>>() {
                Some(contents) => {
                    contents.into_iter().for_each(|content| terms.add_content(content))
                }
                None => {
                    let items = dialect.decode_part(PromptPart {
                        field: dialect.get_prompt_fields().len() - 1,
                        json,
                    });
                    items.iter().for_each(|item| terms.add_content(&item.content));
                }
            }
        }
        terms.add_reply(reply);
        terms.text
    }

    /// Returns the fingerprint of the JSON value at the start of `rest`, if it is cached.
    fn find_fingerprint(&mut self, rest: &[u8]) -> Option<JsonFingerprint> {
        let fingerprint =
            *self.fingerprints.get_and_promote(&xxh3_64(rest.get(..PREFIX_BYTES)?), |_| 0)?;
        (xxh3_128_with_seed(rest.get(..fingerprint.length)?, self.seed) == fingerprint.hash)
            .then_some(fingerprint)
    }

    fn cache_fingerprint(&mut self, json: &[u8]) -> JsonFingerprint {
        let fingerprint =
            JsonFingerprint { length: json.len(), hash: xxh3_128_with_seed(json, self.seed) };
        if let Some(prefix) = json.get(..PREFIX_BYTES) {
            self.fingerprints.insert(xxh3_64(prefix), 0, fingerprint);
        }
        fingerprint
    }

    /// `fingerprint` covers `part`, the end of `blob`, so only the preceding bytes are hashed here.
    fn get_or_decode_blob(
        &mut self,
        dialect: &dyn Dialect,
        blob: &[u8],
        part: Option<PromptPart<'_>>,
        fingerprint: JsonFingerprint,
    ) -> CachedBlob {
        let field = part.map_or(0, |part| part.field as u64 + 1);
        let seed = self.seed ^ xxh3_64(dialect.name().as_bytes()) ^ field;
        let key =
            xxh3_128_with_seed(&blob[..blob.len() - fingerprint.length], seed) ^ fingerprint.hash;
        if let Some(cached_blob) =
            self.blob_cache.get_and_promote(&key, CachedBlob::estimate_heap_bytes)
        {
            return cached_blob.clone();
        }
        let masked_blob = masking::mask_secrets(blob);
        let items = part.map_or_default(|part| {
            dialect.decode_part(PromptPart {
                json: &masked_blob[masked_blob.len() - part.json.len()..],
                ..part
            })
        });
        let cached_blob = CachedBlob {
            address: body_split::hash_blob(&masked_blob),
            has_secret: matches!(masked_blob, Cow::Owned(_)),
            summaries: ItemSummary::summarize_items(&items).into(),
        };
        self.content_cache.insert_items(items, &cached_blob.summaries, blob.len());
        self.blob_cache.insert(key, cached_blob.estimate_heap_bytes(), cached_blob.clone());
        cached_blob
    }
}

impl CachedBlob {
    fn estimate_heap_bytes(&self) -> usize {
        const NAME_AND_ID_BYTES: usize = 100;
        let schemas = self.summaries.iter().filter_map(|summary| summary.tool_schema.as_ref());
        self.summaries.len() * (size_of::<ItemSummary>() + NAME_AND_ID_BYTES)
            + schemas.map(|schema| schema.estimate_heap_bytes()).sum::<usize>()
    }
}
