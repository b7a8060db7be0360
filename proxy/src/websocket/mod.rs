//! WebSocket upgrades.
//!
//! - The handshake is recorded as a normal exchange, and later traffic is relayed as bytes.
//! - For the Responses API, a copy of the bytes is decoded and each response becomes an exchange.
//!   Compression is not negotiated, so that the copy can be decoded.

mod messages;
mod responses;

use std::io;

use http::header::{CONNECTION, SEC_WEBSOCKET_EXTENSIONS, UPGRADE};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Response, StatusCode};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use self::messages::{BUFFER_BYTES, Peer};
use self::responses::ResponsesRecorder;
use crate::body::{Body, BoxError};
use crate::capture::Capture;
use crate::connection::AppConnection;
use crate::{ProxyError, Route};

/// An app's request for a WebSocket.
pub(crate) struct Handshake {
    app: OnUpgrade,
    connection: AppConnection,
    is_responses_api: bool,
}

impl Handshake {
    /// Returns `None` if `request` is not a WebSocket upgrade.
    pub(crate) fn from_request(
        route: &Route,
        request: &mut Parts,
    ) -> Result<Option<Self>, ProxyError> {
        let protocol = request.headers.get(UPGRADE).map(HeaderValue::as_bytes);
        if !protocol.is_some_and(|protocol| protocol.eq_ignore_ascii_case(b"websocket")) {
            return Ok(None);
        }
        let is_responses_api = route.path().ends_with("/responses");
        if is_responses_api {
            // On status 426 Codex immediately falls back to HTTP, where its calls can be replayed.
            if is_codex(&request.headers) {
                let message = "WebSocket upgrade rejected: Codex must use HTTP, because a WebSocket cannot be replayed";
                return Err(ProxyError::new(StatusCode::UPGRADE_REQUIRED, message));
            }
            request.headers.remove(SEC_WEBSOCKET_EXTENSIONS);
        }
        let parts = request.extensions.remove().zip(request.extensions.get().cloned());
        Ok(parts.map(|(app, connection)| Self { app, connection, is_responses_api }))
    }

    /// Adds the upgrade headers, which are hop-by-hop, to a request or response.
    pub(crate) fn add_headers(headers: &mut HeaderMap) {
        headers.insert(CONNECTION, HeaderValue::from_static("Upgrade"));
        headers.insert(UPGRADE, HeaderValue::from_static("websocket"));
    }

    /// Forwards the upstream's 101 `response`, then tunnels between the two connections.
    pub(crate) fn complete(self, mut response: Response<Body>, capture: Capture) -> Response<Body> {
        let Self { app, connection, is_responses_api } = self;
        let upstream = hyper::upgrade::on(&mut response);
        let responses = is_responses_api.then(|| ResponsesRecorder::new(capture.to_template()));
        connection.set_upgrade_task(async {
            if let Err(error) = run_tunnel(app, upstream, responses).await {
                tracing::debug!("a WebSocket tunnel failed: {error}");
            }
        });
        Self::add_headers(response.headers_mut());
        capture.wrap_response(response)
    }
}

/// Codex sends `originator` regardless of which program started it.
fn is_codex(headers: &HeaderMap) -> bool {
    headers.contains_key("originator")
        && headers.keys().any(|name| name.as_str().starts_with("x-codex-"))
}

async fn run_tunnel(
    app: OnUpgrade,
    upstream: OnUpgrade,
    responses: Option<ResponsesRecorder>,
) -> Result<(), BoxError> {
    let (from_app, to_app) = tokio::io::split(TokioIo::new(app.await?));
    let (from_upstream, to_upstream) = tokio::io::split(TokioIo::new(upstream.await?));
    let responses = responses.map(Mutex::new);
    let observe = |peer: Peer, bytes: &[u8]| {
        if let Some(responses) = &responses {
            responses.lock().process_bytes(peer, bytes);
        }
    };
    tokio::try_join!(
        copy_and_observe(from_app, to_upstream, |bytes| observe(Peer::App, bytes)),
        copy_and_observe(from_upstream, to_app, |bytes| observe(Peer::Upstream, bytes)),
    )?;
    Ok(())
}

/// Calls `observe` with each chunk before forwarding it, and with an empty slice at the end.
async fn copy_and_observe(
    mut reader: impl AsyncRead + Unpin,
    mut writer: impl AsyncWrite + Unpin,
    observe: impl Fn(&[u8]),
) -> io::Result<()> {
    let mut buffer = vec![0; BUFFER_BYTES];
    loop {
        let length = reader.read(&mut buffer).await.inspect_err(|_| observe(&[]))?;
        observe(&buffer[..length]);
        if length == 0 {
            return writer.shutdown().await;
        }
        writer.write_all(&buffer[..length]).await?;
        writer.flush().await?;
    }
}
