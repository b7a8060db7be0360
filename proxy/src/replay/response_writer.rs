//! Sends one recorded response: its status, headers, bytes, chunk boundaries and termination.

use std::sync::Arc;
use std::time::Duration;

use blackreel_protocol::cassette::Cassette;
use blackreel_protocol::mcp::McpMessageKind;
use blackreel_schemas::Recording;
use blackreel_schemas::recording::Termination;
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::header::{CONTENT_LENGTH, RETRY_AFTER, TRANSFER_ENCODING};
use http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode};
use http_body_util::StreamBody;
use hyper::body::Frame;
use tokio::time::{Instant, sleep_until};

use super::sequencer::{self, ExchangeEvent, Sequencer};
use crate::Destination;
use crate::body::{self, Body, BoxError};
use crate::capture::EXCHANGE_HEADER;

/// Time beyond the recorded duration that an app is given to disconnect.
const DISCONNECT_GRACE_PERIOD: Duration = Duration::from_secs(1);

pub(super) struct ResponseWriter {
    cassette: Arc<Cassette>,
    sequencer: Arc<Sequencer>,
    step: usize,
    recording: Recording,
    /// The response is an MCP notification stream, so waits have no timeout.
    is_notification_stream: bool,
    pace: bool,
    /// The reply was complete, even if the app disconnected before the body ended.
    is_reply_complete: bool,
    started_at: Instant,
    /// The current offset into the recorded exchange.
    offset_micros: u64,
}

impl ResponseWriter {
    pub fn new(
        cassette: Arc<Cassette>,
        sequencer: Arc<Sequencer>,
        step: usize,
        pace: bool,
        is_reply_complete: bool,
    ) -> Self {
        let (recording, started_at) =
            (cassette.get_partial_recording(step).clone(), Instant::now());
        sequencer.record_event(&recording, ExchangeEvent::Arrival, step);
        Self {
            cassette,
            sequencer,
            step,
            recording,
            is_notification_stream: false,
            pace,
            is_reply_complete,
            started_at,
            offset_micros: 0,
        }
    }

    /// Sends the response of `rewritten` instead of the step's recorded response.
    pub fn with_mcp_response(mut self, rewritten: Recording, kind: McpMessageKind) -> Self {
        (self.recording, self.is_notification_stream) = (rewritten, kind == McpMessageKind::Listen);
        self
    }

    pub async fn into_response(mut self) -> Response<Body> {
        let recording = self.recording.clone();
        let Ok(status) = StatusCode::from_u16(recording.status as u16) else {
            // The recorded app disconnected before any response. If it stays connected, simulate a
            // provider timeout.
            self.wait_for_client_disconnect().await;
            return body::build_empty_response(StatusCode::GATEWAY_TIMEOUT);
        };
        // A shim sends its next message only after it receives this response head.
        if Destination::from_segment(&recording.upstream.name) != Destination::McpShim {
            self.wait_until_offset(recording.head_micros).await;
        }
        let headers = self.build_headers();
        let chunks =
            recording.iter_chunks().filter(|(_, chunk)| !chunk.is_empty()).collect::<Vec<_>>();
        let frames = stream::unfold(Some((self, chunks.into_iter())), |state| async {
            let (mut writer, mut chunks) = state?;
            match chunks.next() {
                Some((micros, chunk)) => {
                    writer.wait_until_offset(micros).await;
                    Some((Ok::<Bytes, BoxError>(chunk), Some((writer, chunks))))
                }
                None => writer.finish_body().await.err().map(|error| (Err(error), None)),
            }
        });
        let frames = frames.map(|chunk| chunk.map(Frame::data));
        let mut response = Response::new(body::into_boxed(StreamBody::new(frames)));
        *response.status_mut() = status;
        *response.headers_mut() = headers;
        response
    }

    fn is_complete(&self) -> bool {
        let recording = &self.recording;
        match recording.ending() {
            Termination::Complete | Termination::UpstreamUnreachable => {
                !recording.response.is_truncated
            }
            Termination::ClientDisconnected => self.is_reply_complete,
            Termination::UpstreamAborted => false,
        }
    }

    fn build_headers(&self) -> HeaderMap {
        let recording = &self.recording;
        let mut headers: HeaderMap = (recording.response.headers.iter())
            .filter_map(|header| {
                let value = HeaderValue::from_maybe_shared(header.value.clone()).ok()?;
                Some((HeaderName::try_from(&header.name).ok()?, value))
            })
            .collect();
        headers.remove(TRANSFER_ENCODING);
        if self.is_complete() && headers.contains_key(CONTENT_LENGTH) && recording.method != "HEAD"
        {
            headers.insert(CONTENT_LENGTH, recording.response.body.len().into());
        }
        let has_retry_after =
            headers.contains_key(RETRY_AFTER) || headers.contains_key("retry-after-ms");
        if has_retry_after && !self.pace && self.was_retried() {
            // SDKs treat a delay of zero as absent, and prefer `retry-after-ms`.
            headers.insert(RETRY_AFTER, 0.into());
            headers.insert("retry-after-ms", 1.into());
        }
        if let Ok(id) = HeaderValue::try_from(recording.id.to_string()) {
            headers.insert(EXCHANGE_HEADER, id);
        }
        headers
    }

    /// Whether a later step has the same target. An app that did not retry after a long
    /// `Retry-After` must receive the same header value again.
    fn was_retried(&self) -> bool {
        let target = &self.recording.target;
        self.cassette
            .iter_partial_recordings()
            .skip(self.step + 1)
            .any(|later| later.target == *target)
    }

    async fn wait_until_offset(&mut self, micros: u64) {
        if self.pace {
            sleep_until(self.started_at + Duration::from_micros(micros)).await;
        }
        let [since, until] = [self.offset_micros, micros]
            .map(|offset| sequencer::to_absolute_micros(&self.recording, offset));
        if self.is_notification_stream {
            self.sequencer.wait_without_timeout(until).await;
        }
        self.sequencer.wait_with_timeout(since, until).await;
        self.offset_micros = micros;
    }

    async fn finish_body(&mut self) -> Result<(), BoxError> {
        if self.recording.ending() == Termination::ClientDisconnected && !self.is_reply_complete {
            self.wait_for_client_disconnect().await;
        } else {
            self.wait_until_offset(self.recording.duration_micros).await;
        }
        if self.is_complete() {
            Ok(())
        } else {
            Err("the replayed response was aborted because its recording is truncated".into())
        }
    }

    /// Sends nothing for the recorded duration, so that the app's timeout fires again.
    async fn wait_for_client_disconnect(&self) {
        if self.is_notification_stream {
            return std::future::pending().await;
        }
        let duration = Duration::from_micros(self.recording.duration_micros);
        tokio::time::sleep(duration + DISCONNECT_GRACE_PERIOD).await;
    }
}

impl Drop for ResponseWriter {
    fn drop(&mut self) {
        self.sequencer.record_event(&self.recording, ExchangeEvent::End, self.step);
    }
}
