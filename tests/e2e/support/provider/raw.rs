//! A response whose exact bytes and chunk boundaries the test specifies.

use std::io;

use axum::body::Body;
use axum::response::Response;
use bytes::Bytes;
use futures_util::stream::{self, BoxStream, StreamExt};
use serde_json::Value;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};

pub struct RawResponse {
    head: http::response::Builder,
    body: BoxStream<'static, io::Result<Bytes>>,
}

impl RawResponse {
    pub fn new(status: u16) -> Self {
        Self { head: Response::builder().status(status), body: stream::empty().boxed() }
    }

    pub fn from_json(status: u16, body: &Value) -> Self {
        let body = body.to_string();
        Self::new(status)
            .header("content-type", "application/json")
            .header("content-length", &body.len().to_string())
            .with_chunks([body])
    }

    pub fn header(self, name: &str, value: &str) -> Self {
        Self { head: self.head.header(name, value), ..self }
    }

    /// Appends `chunks` to the body. Each becomes one HTTP chunk and one socket write.
    pub fn with_chunks(self, chunks: impl IntoIterator<Item: Into<Bytes>>) -> Self {
        let chunks: Vec<_> = chunks.into_iter().map(|chunk| Ok(chunk.into())).collect();
        Self { body: self.body.chain(stream::iter(chunks)).boxed(), ..self }
    }

    /// Keeps the body open and streams the bytes written to the returned sender, until it is
    /// dropped.
    pub fn keep_open(self) -> (Self, UnboundedSender<Bytes>) {
        let (sender, mut receiver) = unbounded_channel();
        let remaining_chunks = stream::poll_fn(move |context| receiver.poll_recv(context)).map(Ok);
        (Self { body: self.body.chain(remaining_chunks).boxed(), ..self }, sender)
    }

    /// Aborts the connection instead of terminating the body.
    pub fn abort_connection(self) -> Self {
        let abort_error = stream::iter([Err(io::ErrorKind::ConnectionAborted.into())]);
        Self { body: self.body.chain(abort_error).boxed(), ..self }
    }

    pub(super) fn into_response(self) -> Response {
        // The server flushes only when the body stream is pending.
        let flushed_body = self.body.then(|chunk| async {
            tokio::task::yield_now().await;
            chunk
        });
        self.head.body(Body::from_stream(flushed_body)).unwrap()
    }
}
