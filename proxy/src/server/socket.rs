//! Controls when response bytes are written: chunks are coalesced, and an abort follows a flush.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use hyper::body::{Frame, SizeHint};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

use crate::body::Body;
use crate::connection::AppConnection;

/// hyper discards unwritten bytes when a body fails. This body returns `Pending` instead, and makes
/// the [`AppSocket`] fail at its next flush, which occurs after all bytes are written.
pub(super) struct FlushOnErrorBody {
    pub body: Body,
    pub connection: AppConnection,
}

impl hyper::body::Body for FlushOnErrorBody {
    type Data = Bytes;
    type Error = !;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, !>>> {
        let Self { body, connection } = self.get_mut();
        if !connection.is_aborted() {
            match ready!(Pin::new(&mut *body).poll_frame(cx)).transpose() {
                Ok(frame) => {
                    let expects_more = frame.is_some() && !body.is_end_stream();
                    connection.set_defer_next_write(expects_more);
                    return Poll::Ready(frame.map(Ok));
                }
                Err(_) => connection.mark_aborted(),
            }
        }
        Poll::Pending
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

pub(super) struct AppSocket {
    stream: TcpStream,
    pub connection: AppConnection,
}

impl AppSocket {
    pub fn new(stream: TcpStream, grace_expired: Arc<AtomicBool>) -> Self {
        // `set_nodelay` fails only on a closed socket, which the first read detects.
        let _ = stream.set_nodelay(true);
        let connection = AppConnection::new(stream.local_addr().ok(), grace_expired);
        Self { stream, connection }
    }
}

impl AsyncRead for AppSocket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(cx, buffer)
    }
}

impl AsyncWrite for AppSocket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        // hyper yields one chunk per poll, even if a hundred arrived in one packet. Yielding to the
        // upstream task first coalesces them into one write, without a timer.
        if self.connection.take_defer_next_write() {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        Pin::new(&mut self.stream).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if self.connection.is_aborted() {
            return Poll::Ready(Err(io::Error::other("the response body was aborted")));
        }
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
