//! Builds one exchange's recording from its heads and body chunks.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use blackreel_schemas::recording::{Header, HttpMessage, Origin, RecordedUpstream, Termination};
use blackreel_schemas::spool_entry::EntrySink;
use blackreel_schemas::{Id, Recording};
use bytes::Bytes;
use http::header::CONTENT_LENGTH;
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, Response};
use http_body_util::BodyExt;
use hyper::body::{Body as _, Frame, SizeHint};

use super::body_buffer::BodyBuffer;
use super::request_body::{CapturedRequestBody, NextFrame};
use crate::body::{self, Body, BoxError};
use crate::connection::AppConnection;
use crate::{ProxyStats, Route};

/// The response header that contains the exchange's id.
pub(crate) const EXCHANGE_HEADER: HeaderName = HeaderName::from_static("x-blackreel-exchange");

/// Chunks beyond this count are merged into the last chunk, so that tiny chunks cannot exhaust
/// memory.
const MAX_CHUNKS: usize = 1 << 18;

/// Creates captures that share one sink and one set of statistics.
#[derive(Clone)]
pub(crate) struct Recorder {
    pub sink: Arc<dyn EntrySink>,
    pub stats: ProxyStats,
    pub origin: Origin,
}

/// An exchange in progress.
pub(crate) struct Capture {
    /// The recording so far, without bodies or duration. Its termination is final if the response
    /// completes.
    pub recording: Recording,
    recorder: Recorder,
    connection: Option<AppConnection>,
    started_at: Instant,
    overhead: Option<Duration>,
    request: CapturedRequestBody,
    response: BodyBuffer,
    is_finished: bool,
}

/// The handshake data shared by all exchanges on one WebSocket.
pub(crate) struct CaptureTemplate {
    recording: Recording,
    recorder: Recorder,
    connection: Option<AppConnection>,
}

impl Recorder {
    pub(crate) fn start_capture(
        &self,
        route: Route,
        request: &Parts,
        upstream: RecordedUpstream,
    ) -> Capture {
        let recording = Recording {
            upstream,
            method: request.method.to_string(),
            target: route.target,
            request: headers_to_message(&request.headers),
            labels: route.labels,
            origin: self.origin.into(),
            ..Recording::default()
        };
        self.create_capture(recording, request.extensions.get().cloned())
    }

    fn create_capture(&self, recording: Recording, connection: Option<AppConnection>) -> Capture {
        let (id, started_at) = (Id::now(), Instant::now());
        self.stats.record_start();
        Capture {
            recording: Recording { id, ..recording },
            recorder: self.clone(),
            connection,
            started_at,
            overhead: None,
            request: CapturedRequestBody::default(),
            response: BodyBuffer::default(),
            is_finished: false,
        }
    }
}

impl CaptureTemplate {
    pub(crate) fn start_post_capture(&self, body: &[u8]) -> Capture {
        let recording = Recording { method: "POST".to_owned(), ..self.recording.clone() };
        let mut capture = self.recorder.create_capture(recording, self.connection.clone());
        capture.record_request_bytes(body);
        capture
    }
}

impl Capture {
    pub(crate) fn to_template(&self) -> CaptureTemplate {
        let Self { recording, recorder, connection, .. } = self;
        let (recording, recorder) = (recording.clone(), recorder.clone());
        CaptureTemplate { recording, recorder, connection: connection.clone() }
    }

    /// Records a request body that has already been read.
    pub(crate) fn record_request_bytes(&mut self, bytes: &[u8]) {
        self.request.lock().buffer.push(bytes);
    }

    /// Wraps `body` so that it is recorded as it is read.
    pub(crate) fn wrap_request_body(&mut self, body: Body) -> Body {
        let mut state = self.request.lock();
        state.buffer.reserve(body.size_hint().lower().try_into().unwrap_or(usize::MAX));
        state.is_incomplete = !body.is_end_stream();
        state.source = Some(body);
        body::into_boxed(self.request.clone())
    }

    /// Reads the rest of the request body, so that it is recorded completely and the app can read
    /// the response. Returns false if the app aborted its request.
    pub(crate) async fn drain_request(&mut self) -> bool {
        let source = self.request.lock().source.take();
        if let Some(mut source) = source {
            while self.request.lock().has_remaining_frames() {
                let frame = source.frame().await;
                self.request.lock().record_frame(&frame, source.is_end_stream());
            }
        }
        !self.request.lock().has_failed
    }

    /// Records the time that the proxy has spent on the request so far.
    pub(crate) fn record_overhead(&mut self) {
        self.overhead = Some(self.started_at.elapsed());
    }

    /// Wraps `response` so that it is recorded as it is read, and adds the exchange id header.
    pub(crate) fn wrap_response(mut self, response: Response<Body>) -> Response<Body> {
        let (mut parts, body) = response.into_parts();
        self.record_response_head(
            parts.status.as_u16(),
            headers_to_message(&parts.headers).headers,
        );
        if let Ok(id) = HeaderValue::try_from(self.recording.id.to_string()) {
            parts.headers.insert(EXCHANGE_HEADER, id);
        }
        let content_length =
            parts.headers.get(CONTENT_LENGTH).and_then(|n| n.to_str().ok()?.parse().ok());
        let remaining = if self.recording.method == "HEAD" { Some(0) } else { content_length };
        let mut captured_body = CapturedResponseBody { body, remaining, capture: Some(self) };
        captured_body.finish_if_complete();
        Response::from_parts(parts, body::into_boxed(captured_body))
    }

    /// Sets the termination cause and the `failure` message.
    pub(crate) fn set_failure(&mut self, termination: Termination, failure: impl Into<String>) {
        self.recording.set_ending(termination);
        self.recording.failure = failure.into();
    }

    /// Submits the recording of a completed response.
    pub(crate) fn finish(mut self) {
        self.is_finished = true;
    }

    pub(crate) fn record_response_head(&mut self, status: u16, headers: Vec<Header>) {
        self.recording.head_micros = self.elapsed_micros();
        self.recording.status = status.into();
        self.recording.response.headers = headers;
    }

    pub(crate) fn record_response_chunk(&mut self, chunk: &[u8]) {
        let previous_length = self.response.len();
        self.response.push(chunk);
        if self.response.len() == previous_length {
            return;
        }
        if self.recording.chunk_ends.len() == MAX_CHUNKS {
            self.recording.chunk_ends.pop();
            self.recording.chunk_micros.pop();
        }
        self.recording.chunk_ends.push(self.response.len() as u32);
        self.recording.chunk_micros.push(self.elapsed_micros());
    }

    fn elapsed_micros(&self) -> u64 {
        self.started_at.elapsed().as_micros() as u64
    }
}

impl Drop for Capture {
    fn drop(&mut self) {
        if !self.is_finished && self.recording.ending() == Termination::Complete {
            // A launch's proxy stops only because its command has ended.
            let is_launch = self.recording.labels.launch != Id::NONE;
            if !is_launch && self.connection.as_ref().is_some_and(AppConnection::is_grace_expired) {
                self.set_failure(
                    Termination::UpstreamAborted,
                    "Blackreel stopped before the response ended",
                );
            } else {
                self.set_failure(
                    Termination::ClientDisconnected,
                    "the app disconnected before the response ended",
                );
            }
        }
        let mut recording = std::mem::take(&mut self.recording);
        recording.duration_micros = self.elapsed_micros();
        self.request.lock().move_into(&mut recording.request);
        self.response.move_into(&mut recording.response);
        self.recorder.stats.record_end(&recording, self.overhead);
        self.recorder.sink.submit(recording.into());
    }
}

pub(crate) fn headers_to_message(headers: &HeaderMap) -> HttpMessage {
    let headers = headers.iter().map(|(name, value)| Header::new(name.as_str(), value));
    HttpMessage { headers: headers.collect(), ..HttpMessage::default() }
}

/// A response body that is captured as it is sent to the app.
struct CapturedResponseBody {
    body: Body,
    /// Bytes remaining of `Content-Length`. hyper stops polling a body that has reached it.
    remaining: Option<u64>,
    capture: Option<Capture>,
}

impl CapturedResponseBody {
    fn finish_if_complete(&mut self) {
        if self.remaining == Some(0) || self.body.is_end_stream() {
            self.finish_capture();
        }
    }

    fn finish_capture(&mut self) {
        if let Some(capture) = self.capture.take() {
            capture.finish();
        }
    }
}

impl hyper::body::Body for CapturedResponseBody {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<NextFrame> {
        let this = self.get_mut();
        let frame = ready!(Pin::new(&mut this.body).poll_frame(cx));
        let Some(capture) = &mut this.capture else { return Poll::Ready(frame) };
        match frame.as_ref().map(|frame| frame.as_ref().map(Frame::data_ref)) {
            Some(Ok(Some(chunk))) => {
                capture.record_response_chunk(chunk);
                this.remaining = this.remaining.map(|n| n.saturating_sub(chunk.len() as u64));
                this.finish_if_complete();
            }
            Some(Err(error)) => {
                let cause = body::format_error_chain(&**error);
                capture.set_failure(
                    Termination::UpstreamAborted,
                    format!("the provider aborted the response: {cause}"),
                );
                this.finish_capture();
            }
            Some(Ok(None)) | None => this.finish_capture(),
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
