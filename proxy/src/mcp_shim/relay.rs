//! Relays lines between the MCP client, the server and the replay.

use std::collections::HashMap;
use std::io;

use blackreel_protocol::mcp::{self, McpMessageKind};
use futures_util::StreamExt;
use futures_util::future::{AbortHandle, LocalBoxFuture, abortable};
use futures_util::stream::FuturesUnordered;
use http::Method;
use parking_lot::{Mutex, MutexGuard};
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::sync::mpsc;

use super::exchange_assembler::{self, ExchangeAssembler};
use super::proxy_client::{Outbox, ProxyClient, ReplayResponseStream};
use super::{ServerIdentity, ShimMode};
use crate::Upstream;

pub struct McpShim {
    proxy_client: ProxyClient,
    assembler: Mutex<ExchangeAssembler>,
}

/// The two directions of a connection.
pub struct Pipes {
    pub reader: Box<dyn AsyncRead + Unpin>,
    pub writer: Box<dyn AsyncWrite + Unpin>,
}

// The public futures are boxed, so that they are compiled in this crate and not in the caller's.
impl McpShim {
    /// `proxy` is the base URL of a proxy or a replay.
    pub fn new(proxy: Upstream, identity: ServerIdentity) -> Self {
        Self {
            proxy_client: ProxyClient::new(proxy, &identity),
            assembler: Mutex::new(ExchangeAssembler::new(identity)),
        }
    }

    pub fn query_mode(&self) -> LocalBoxFuture<'_, io::Result<ShimMode>> {
        Box::pin(self.proxy_client.query_mode())
    }

    /// Relays messages until the server closes its output or, if `server` is `None`, until the
    /// client closes its output.
    pub fn relay_messages(
        &self,
        mode: ShimMode,
        client: Pipes,
        server: Option<Pipes>,
    ) -> LocalBoxFuture<'_, io::Result<()>> {
        Box::pin(self.run_relay(mode, client, server))
    }

    async fn run_relay(
        &self,
        mode: ShimMode,
        client: Pipes,
        server: Option<Pipes>,
    ) -> io::Result<()> {
        let (outbox, mut lines) = mpsc::channel::<Vec<u8>>(1);
        let (from_server, to_server) = server.map(|pipes| (pipes.reader, pipes.writer)).unzip();
        let Pipes { reader: from_client, writer: mut to_client } = client;
        let read_both = async move {
            let from_client = self.relay_client_messages(mode, from_client, to_server, &outbox);
            let Some(from_server) = from_server else { return from_client.await };
            let until_failure = async {
                from_client.await?;
                std::future::pending().await
            };
            tokio::select! {
                result = until_failure => result,
                result = self.relay_server_messages(from_server, &outbox) => result,
            }
        };
        let write = async move {
            while let Some(line) = lines.recv().await {
                to_client.write_all(&line).await?;
                to_client.flush().await?;
            }
            Ok(())
        };
        let (read_result, write_result) = tokio::join!(read_both, write);
        let incomplete_recordings = self.lock_assembler().close();
        self.proxy_client.send_recordings(incomplete_recordings).await;
        write_result.and(read_result)
    }

    async fn relay_client_messages(
        &self,
        mode: ShimMode,
        reader: impl AsyncRead + Unpin,
        mut server: Option<impl AsyncWrite + Unpin>,
        outbox: &Outbox,
    ) -> io::Result<()> {
        let (responses, response_receiver) = mpsc::unbounded_channel();
        let read = async move {
            let (mut reader, mut line) = (BufReader::new(reader), Vec::new());
            while reader.read_until(b'\n', &mut line).await? > 0 {
                let is_for_server =
                    match mcp::parse_message(&line).filter(|_| mode != ShimMode::Record) {
                        None => true,
                        // Sent sequentially, so that the replay receives messages in their original
                        // order.
                        Some(message) => match self
                            .proxy_client
                            .query_replay(Method::POST, line.trim_ascii())
                            .await?
                        {
                            Some(response) => responses.send((message, response)).is_err(),
                            None => true,
                        },
                    };
                if let Some(server) = server.as_mut().filter(|_| is_for_server) {
                    let recording = self.lock_assembler().handle_client_line(&line);
                    // A server exit is detected as EOF on its output.
                    let _ = server.write_all(&line).await;
                    self.proxy_client.send_recordings(recording).await;
                }
                line.clear();
            }
            self.lock_assembler().mark_client_disconnected();
            Ok(())
        };
        tokio::try_join!(read, self.stream_responses(mode, response_receiver, outbox)).map(drop)
    }

    /// Streams the replay's responses concurrently, until the client has disconnected and all
    /// responses have ended.
    async fn stream_responses(
        &self,
        mode: ShimMode,
        mut responses: mpsc::UnboundedReceiver<(Value, ReplayResponseStream)>,
        outbox: &Outbox,
    ) -> io::Result<()> {
        let mut active_streams = FuturesUnordered::new();
        let mut streams_by_id: HashMap<String, (McpMessageKind, AbortHandle)> = HashMap::new();
        let mut unsolicited = std::pin::pin!(self.stream_unsolicited_messages(outbox));
        let mut has_started = false;
        loop {
            tokio::select! {
                next = responses.recv() => {
                    let Some((message, response)) = next else { break };
                    let cancelled_id = exchange_assembler::get_cancelled_id(&message).map(Value::to_string);
                    cancelled_id.and_then(|id| streams_by_id.remove(&id)).inspect(|(_, task)| task.abort());
                    let (task, handle) = abortable(response.forward_messages(outbox));
                    active_streams.push(task);
                    let kind = McpMessageKind::from_message(&message);
                    if kind != McpMessageKind::Response {
                        streams_by_id.insert(message["id"].to_string(), (kind, handle));
                    }
                }
                Some(result) = active_streams.next() => {
                    result.unwrap_or(Ok(()))?;
                    has_started = mode == ShimMode::Replay;
                }
                failure = &mut unsolicited, if has_started => return failure,
            }
        }
        let listeners = streams_by_id.values().filter(|(kind, _)| *kind == McpMessageKind::Listen);
        listeners.for_each(|(_, task)| task.abort());
        while let Some(result) = active_streams.next().await {
            result.unwrap_or(Ok(()))?;
        }
        Ok(())
    }

    /// Streams the server messages recorded while no request was pending. Returns only on failure.
    async fn stream_unsolicited_messages(&self, outbox: &Outbox) -> io::Result<()> {
        while let Some(response) = self.proxy_client.query_replay(Method::GET, b"").await? {
            response.forward_messages(outbox).await?;
        }
        std::future::pending().await
    }

    async fn relay_server_messages(
        &self,
        reader: impl AsyncRead + Unpin,
        outbox: &Outbox,
    ) -> io::Result<()> {
        let (mut reader, mut line) = (BufReader::new(reader), Vec::new());
        while reader.read_until(b'\n', &mut line).await? > 0 {
            // The recording is delivered before `line` is forwarded, so that the proxy receives a
            // call before the request that contains its result.
            let recording = self.lock_assembler().handle_server_line(&line);
            self.proxy_client.send_recordings(recording).await;
            if outbox.send(std::mem::take(&mut line)).await.is_err() {
                break;
            }
        }
        Ok(())
    }

    fn lock_assembler(&self) -> MutexGuard<'_, ExchangeAssembler> {
        self.assembler.lock()
    }
}
