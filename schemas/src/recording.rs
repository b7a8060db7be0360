//! The raw form of an exchange, as protobuf. Field numbers are part of the stored format and must
//! never be reused.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{Id, string_enum};

/// The maximum recorded size of a body, after content decoding. Forwarding has no limit.
pub const MAX_BODY_BYTES: usize = 64 << 20;

/// One request and its response, complete or not.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Recording {
    /// Generated when the request's head arrived. All other times are relative to
    /// [`Id::to_timestamp`].
    #[prost(message, required, tag = "1")]
    pub id: Id,
    #[prost(message, required, tag = "2")]
    pub upstream: RecordedUpstream,
    #[prost(string, tag = "3")]
    pub method: String,
    /// Path and query as sent, after the upstream's name: `/v1/messages?beta=true`.
    #[prost(string, tag = "4")]
    pub target: String,
    #[prost(message, required, tag = "5")]
    pub request: HttpMessage,
    /// The status sent to the app; zero if the app disconnected first.
    #[prost(uint32, tag = "6")]
    pub status: u32,
    #[prost(message, required, tag = "7")]
    pub response: HttpMessage,
    /// The end offset of each chunk of the response body. The last one is the body's length.
    #[prost(uint32, repeated, tag = "8")]
    pub chunk_ends: Vec<u32>,
    /// The arrival time of each chunk in `chunk_ends`.
    #[prost(uint64, repeated, tag = "9")]
    pub chunk_micros: Vec<u64>,
    /// When the response's head arrived.
    #[prost(uint64, tag = "10")]
    pub head_micros: u64,
    #[prost(uint64, tag = "11")]
    pub duration_micros: u64,
    #[prost(enumeration = "Termination", tag = "12")]
    pub ending: i32,
    /// The transport error, unless `ending` is `Complete`. Never contains a URL's query.
    #[prost(string, tag = "13")]
    pub failure: String,
    #[prost(message, required, tag = "14")]
    pub labels: ExchangeLabels,
    #[prost(enumeration = "Origin", tag = "15")]
    pub origin: i32,
    /// The proxy added `include_usage` to a streamed Chat request. The request is recorded as the
    /// app sent it, and the response with the usage chunk that was not forwarded to the app.
    #[prost(bool, tag = "16")]
    pub is_usage_injected: bool,
    /// Secrets in a body were replaced.
    #[prost(bool, tag = "17")]
    pub masked: bool,
    /// The user's redaction patterns as JSON, which a replay must also apply.
    #[prost(string, tag = "30")]
    pub redaction: String,
    /// Only the exchange's metadata is stored, and this recording is discarded.
    #[prost(bool, tag = "31")]
    pub numbers_only: bool,
    /// The version of the rules by which credentials were removed. Zero in format 1.
    #[prost(uint32, tag = "32")]
    pub credential_rules_version: u32,
}

/// The upstream that an exchange was sent to.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize, prost::Message)]
pub struct RecordedUpstream {
    #[prost(string, tag = "1")]
    pub name: String,
    /// The configured base URL, without user, password, query or final slash.
    #[prost(string, tag = "2")]
    pub url: String,
    /// The upstream's `provider` setting, if it has one.
    #[prost(string, tag = "3")]
    pub provider: String,
}

/// The head and body of a request or a response.
#[derive(Clone, PartialEq, Eq, prost::Message)]
pub struct HttpMessage {
    #[prost(message, repeated, tag = "1")]
    pub headers: Vec<Header>,
    #[prost(bytes = "bytes", tag = "2")]
    pub body: Bytes,
    /// `body` is only a prefix of what was forwarded.
    #[prost(bool, tag = "3")]
    pub is_truncated: bool,
    /// The `content-encoding` that `body` was decoded from.
    #[prost(string, tag = "4")]
    pub decoded_from: String,
}

#[derive(Clone, PartialEq, Eq, prost::Message)]
pub struct Header {
    /// The header name, in lower case.
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(bytes = "bytes", tag = "2")]
    pub value: Bytes,
}

/// Metadata that the app, or the command that launched it, attaches to an exchange.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize, prost::Message)]
#[serde(default)]
pub struct ExchangeLabels {
    #[prost(message, required, tag = "1")]
    pub launch: Id,
    #[prost(string, tag = "2")]
    pub run_name: String,
    #[prost(string, tag = "3")]
    pub app: String,
    #[prost(btree_map = "string, string", tag = "4")]
    pub tags: BTreeMap<String, String>,
    /// The launch's working directory, so that a replay in another directory can ignore the
    /// difference.
    #[prost(string, tag = "10")]
    pub directory: String,
    /// The replayed run that this run was forked from.
    #[prost(message, required, tag = "11")]
    pub forked_from: Id,
}

/// How an exchange ended at the transport level, which identifies the side that failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
pub enum Termination {
    Complete = 0,
    /// The app disconnected, and the upstream call was cancelled.
    ClientDisconnected = 1,
    /// The upstream aborted its response.
    UpstreamAborted = 2,
    /// The upstream sent no response; the proxy generated the recorded one.
    UpstreamUnreachable = 3,
}
string_enum!(Termination:
    Complete = "complete",
    ClientDisconnected = "client_left",
    UpstreamAborted = "upstream_cut",
    UpstreamUnreachable = "upstream_unreachable"
);

/// Where a recording came from. Only live and demo exchanges count as spend.
#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
pub enum Origin {
    Live = 0,
    Demo = 1,
    Replayed = 2,
    Imported = 3,
}
string_enum!(Origin: Live = "live", Demo = "demo", Replayed = "replayed", Imported = "imported");

impl Recording {
    /// The target without its query.
    pub fn path(&self) -> &str {
        self.target.split_once('?').map_or(&self.target, |(path, _)| path)
    }

    /// Whether an upstream abort or the size limit truncated the recorded response.
    pub fn is_response_truncated(&self) -> bool {
        self.ending() == Termination::UpstreamAborted || self.response.is_truncated
    }

    /// The response body, chunk by chunk, with each chunk's time.
    pub fn iter_chunks(&self) -> impl Iterator<Item = (u64, Bytes)> + '_ {
        let body = &self.response.body;
        let ends = self.chunk_ends.iter().map(|&end| body.len().min(end as usize));
        let starts = std::iter::once(0).chain(ends.clone());
        let chunks = starts.zip(ends).map(|(start, end)| body.slice(start.min(end)..end));
        self.chunk_micros.iter().copied().zip(chunks)
    }

    /// When the first `length` bytes of the response body had arrived.
    pub fn find_arrival_micros(&self, length: usize) -> Option<u64> {
        let chunk = self.chunk_ends.partition_point(|&end| (end as usize) < length);
        self.chunk_micros.get(chunk).copied()
    }
}

impl HttpMessage {
    /// Returns the value of the first header with the lower-case `name`, if the value is valid
    /// UTF-8.
    pub fn get_header(&self, name: &str) -> Option<&str> {
        let header = self.headers.iter().find(|header| header.name == name)?;
        str::from_utf8(&header.value).ok()
    }
}

impl Header {
    pub fn new(name: &str, value: impl AsRef<[u8]>) -> Self {
        Self { name: name.to_owned(), value: Bytes::copy_from_slice(value.as_ref()) }
    }
}
