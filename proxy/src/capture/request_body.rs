//! Copies a request's body as the upstream's connection reads it.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use blackreel_schemas::recording::HttpMessage;
use bytes::Bytes;
use hyper::body::{Frame, SizeHint};
use parking_lot::{Mutex, MutexGuard};

use super::body_buffer::BodyBuffer;
use crate::body::{Body, BoxError};

pub(super) type NextFrame = Option<Result<Frame<Bytes>, BoxError>>;

/// A request body that is captured as it is sent. The state is shared because the upstream
/// connection reads it in a separate task, which may outlive the exchange.
#[derive(Clone, Default)]
pub(super) struct CapturedRequestBody(Arc<Mutex<RequestBodyState>>);

#[derive(Default)]
pub(super) struct RequestBodyState {
    pub source: Option<Body>,
    pub buffer: BodyBuffer,
    pub is_incomplete: bool,
    pub has_failed: bool,
}

impl CapturedRequestBody {
    pub fn lock(&self) -> MutexGuard<'_, RequestBodyState> {
        self.0.lock()
    }
}

impl RequestBodyState {
    pub fn has_remaining_frames(&self) -> bool {
        self.is_incomplete && !self.has_failed
    }

    pub fn record_frame(&mut self, frame: &NextFrame, is_last: bool) {
        match frame {
            Some(Ok(frame)) => {
                self.buffer.push(frame.data_ref().map_or(&[], |chunk| chunk));
                self.is_incomplete = !is_last && frame.is_data();
            }
            Some(Err(_)) => self.has_failed = true,
            None => self.is_incomplete = false,
        }
    }

    pub fn move_into(&mut self, message: &mut HttpMessage) {
        self.buffer.move_into(message);
        message.is_truncated |= self.is_incomplete;
    }
}

impl hyper::body::Body for CapturedRequestBody {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<NextFrame> {
        let mut state = self.lock();
        let Some(source) = &mut state.source else {
            return Poll::Ready(Some(Err("the request was cancelled".into())));
        };
        let frame = ready!(Pin::new(&mut *source).poll_frame(cx));
        let is_last = source.is_end_stream();
        state.record_frame(&frame, is_last);
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.lock().source.as_ref().is_some_and(Body::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        self.lock().source.as_ref().map_or_default(Body::size_hint)
    }
}
