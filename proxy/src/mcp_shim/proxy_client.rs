//! The MCP shim's HTTP client for the parent Blackreel process.

use std::io;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use blackreel_protocol::mcp::{ACCEPT, SESSION_HEADER, STDIO};
use blackreel_schemas::Recording;
use http::{Method, Request, Response, StatusCode, header};
use http_body_util::BodyExt;
use prost::Message;
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::{ServerIdentity, ShimMode};
use crate::Upstream;
use crate::body::{self, Body, BoxError};
use crate::upstream::UpstreamClient;

/// The timeout for a request to the proxy, at server startup or when delivering a recording.
const PROXY_TIMEOUT: Duration = Duration::from_secs(5);
/// The timeout for delivering a recording after a previous delivery has failed.
const DEGRADED_PROXY_TIMEOUT: Duration = Duration::from_millis(50);
const MAX_RESPONSE_BYTES: usize = 64 << 10;

/// Queue of complete lines to write to the client.
pub(super) type Outbox = mpsc::Sender<Vec<u8>>;

pub(super) struct ProxyClient {
    client: UpstreamClient,
    proxy: Upstream,
    path: String,
    session: String,
    is_failing: AtomicBool,
}

/// A replay's response to one message.
pub(super) struct ReplayResponseStream(Body);

impl ProxyClient {
    pub fn new(proxy: Upstream, identity: &ServerIdentity) -> Self {
        Self {
            client: UpstreamClient::from_env(),
            proxy,
            path: format!("/{STDIO}/{}/mcp", identity.key),
            session: identity.session.clone(),
            is_failing: AtomicBool::new(false),
        }
    }

    pub async fn query_mode(&self) -> io::Result<ShimMode> {
        let query = async {
            let body = check_status(self.send_request(Method::OPTIONS, Vec::new()).await?).await?;
            let name = body::read_to_end(body, MAX_RESPONSE_BYTES).await.map_err(to_io_error)?;
            let name = String::from_utf8_lossy(&name);
            name.parse().map_err(|_| {
                let cause = "the server is not a Blackreel proxy";
                io::Error::other(format!("invalid shim mode `{name:.40}`: {cause}"))
            })
        };
        timeout(PROXY_TIMEOUT, query).await?
    }

    /// Sends `message` to the replay. Returns `None` if the real server must handle it, or if the
    /// replay has no further messages.
    pub async fn query_replay(
        &self,
        method: Method,
        message: &[u8],
    ) -> io::Result<Option<ReplayResponseStream>> {
        let response = self.send_request(method, message.to_vec()).await?;
        match response.status() {
            StatusCode::MISDIRECTED_REQUEST | StatusCode::METHOD_NOT_ALLOWED => Ok(None),
            _ => Ok(Some(ReplayResponseStream(check_status(response).await?))),
        }
    }

    pub async fn send_recordings(&self, recordings: impl IntoIterator<Item = Recording>) {
        for recording in recordings {
            let put = async {
                check_status(self.send_request(Method::PUT, recording.encode_to_vec()).await?).await
            };
            let delivery_timeout =
                if self.is_failing.load(Relaxed) { DEGRADED_PROXY_TIMEOUT } else { PROXY_TIMEOUT };
            let error = timeout(delivery_timeout, put)
                .await
                .unwrap_or_else(|elapsed| Err(elapsed.into()))
                .err();
            if let (false, Some(error)) = (self.is_failing.swap(error.is_some(), Relaxed), error) {
                tracing::warn!("MCP traffic is not being recorded at {}: {error}", self.proxy);
            }
        }
    }

    async fn send_request(&self, method: Method, body: Vec<u8>) -> io::Result<Response<Body>> {
        let send = async {
            let request = Request::builder()
                .method(method)
                .uri(self.proxy.build_uri(&self.path)?)
                .header(header::ACCEPT, ACCEPT)
                .header(SESSION_HEADER, &self.session);
            self.client.send(&self.proxy, request.body(body::from_bytes(body))?).await
        };
        send.await.map_err(to_io_error)
    }
}

impl ReplayResponseStream {
    /// Forwards each message to `outbox` as it arrives. Fails at the point where the recorded
    /// server exited.
    pub async fn forward_messages(mut self, outbox: &Outbox) -> io::Result<()> {
        let mut line = Vec::new();
        while let Some(frame) = self.0.frame().await {
            let frame =
                frame.map_err(|_| io::Error::other("the recorded server exited at this point"))?;
            for part in frame.into_data().unwrap_or_default().split_inclusive(|&it| it == b'\n') {
                line.extend_from_slice(part);
                if line.ends_with(b"\n") {
                    if let Some(message) = line.strip_prefix(b"data: ") {
                        outbox.send(message.to_vec()).await.map_err(io::Error::other)?;
                    }
                    line.clear();
                }
            }
        }
        Ok(())
    }
}

async fn check_status(response: Response<Body>) -> io::Result<Body> {
    let (head, body) = response.into_parts();
    if head.status.is_success() {
        return Ok(body);
    }
    let error_body = body::read_to_end(body, MAX_RESPONSE_BYTES).await.unwrap_or_default();
    Err(io::Error::other(format!(
        "the proxy returned {}: {}",
        head.status,
        String::from_utf8_lossy(&error_body)
    )))
}

fn to_io_error(error: BoxError) -> io::Error {
    io::Error::other(body::format_error_chain(&*error))
}
