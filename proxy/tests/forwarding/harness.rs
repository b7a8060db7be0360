//! A running proxy, with raw connections for the app and the provider.

use std::net::SocketAddr;
use std::sync::Arc;

use blackreel_proxy::server::{self, GRACE_PERIOD, Handler};
use blackreel_proxy::{Policy, Proxy, ProxyConfig, ProxyStats, Upstream, Upstreams};
use blackreel_schemas::Recording;
use blackreel_schemas::recording::{ExchangeLabels, Origin};
use blackreel_schemas::spool_entry::{EntrySink, SpoolEntry};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

pub const STREAM_HEAD: &str = "HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n";
pub const EMPTY_OK: &str = "HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: 0\r\n\r\n";

pub struct ProxyHarness {
    pub address: SocketAddr,
    pub provider: TcpListener,
    pub entries: mpsc::UnboundedReceiver<SpoolEntry>,
    pub stats: ProxyStats,
    pub stop: CancellationToken,
    pub server_task: JoinHandle<()>,
}

/// The test proxy's options. In `url`, `PROVIDER` and `PROXY` are replaced with their addresses.
pub struct HarnessOptions {
    pub url: &'static str,
    pub ask_for_usage: bool,
    pub labels: ExchangeLabels,
    pub grace_period: std::time::Duration,
    pub policy: Option<Box<dyn Policy>>,
}

impl Default for HarnessOptions {
    fn default() -> Self {
        let labels = ExchangeLabels::default();
        Self {
            url: "http://PROVIDER",
            ask_for_usage: false,
            labels,
            grace_period: GRACE_PERIOD,
            policy: None,
        }
    }
}

struct ChannelSink(mpsc::UnboundedSender<SpoolEntry>);

impl EntrySink for ChannelSink {
    fn submit(&self, entry: SpoolEntry) {
        let _ = self.0.send(entry);
    }
}

impl HarnessOptions {
    /// Starts a proxy whose only upstream is `up`.
    pub async fn start_proxy(self) -> ProxyHarness {
        let (listener, provider) = (bind_listener().await, bind_listener().await);
        let address = listener.local_addr().unwrap();
        let url = self.url.replace("PROVIDER", &provider.local_addr().unwrap().to_string());
        let mut upstream: Upstream = url.replace("PROXY", &address.to_string()).parse().unwrap();
        upstream.ask_for_usage = self.ask_for_usage;
        let mut upstreams = Upstreams::empty();
        upstreams.insert("up", upstream).unwrap();

        let (sender, entries) = mpsc::unbounded_channel();
        let config = ProxyConfig { upstreams, labels: self.labels, origin: Origin::Live };
        let proxy = Proxy::new(config, Arc::new(ChannelSink(sender)));
        let proxy = self.policy.into_iter().fold(proxy, Proxy::with_policy);
        let (stats, stop) = (proxy.get_stats(), CancellationToken::new());
        let server_task = tokio::spawn(server::serve(
            Handler::Proxy(proxy.into()),
            listener,
            stop.clone(),
            self.grace_period,
        ));
        ProxyHarness { address, provider, entries, stats, stop, server_task }
    }
}

pub async fn bind_listener() -> TcpListener {
    TcpListener::bind("127.0.0.1:0").await.unwrap()
}

impl ProxyHarness {
    pub async fn start() -> Self {
        HarnessOptions::default().start_proxy().await
    }

    pub async fn start_with_upstream(url: &'static str) -> Self {
        HarnessOptions { url, ..HarnessOptions::default() }.start_proxy().await
    }

    /// Connects as an app and sends `bytes`.
    pub async fn send_raw(&self, bytes: impl AsRef<[u8]>) -> HttpConnection {
        let mut app = HttpConnection::new(TcpStream::connect(self.address).await.unwrap());
        app.write(bytes).await;
        app
    }

    pub async fn send_post(&self, target: &str, headers: &str, body: &str) -> HttpConnection {
        let length = body.len();
        self.send_raw(format!(
            "POST {target} HTTP/1.1\r\nhost: proxy\r\n{headers}content-length: {length}\r\n\r\n{body}"
        ))
        .await
    }

    /// Accepts the proxy's next connection as the provider.
    pub async fn accept_upstream(&self) -> HttpConnection {
        HttpConnection::new(self.provider.accept().await.unwrap().0)
    }

    /// Sends a request through the proxy, and returns the app and provider connections.
    pub async fn start_exchange(&self) -> (HttpConnection, HttpConnection) {
        let app = self.send_post("/up/v1/messages", "", "question").await;
        let mut provider = self.accept_upstream().await;
        provider.read_message().await;
        (app, provider)
    }

    /// Starts an exchange and relays a streamed response's head and the chunk `first`.
    pub async fn start_stream(&self) -> (HttpConnection, HttpConnection) {
        let (mut app, mut provider) = self.start_exchange().await;
        provider.write(STREAM_HEAD).await;
        provider.write_chunk("first").await;
        app.read_head().await;
        assert_eq!(app.read_chunk().await.unwrap(), b"first");
        (app, provider)
    }

    /// Completes an exchange, and returns the request head that the provider received.
    pub async fn run_exchange(&self, target: &str, headers: &str) -> String {
        let mut app = self.send_post(target, headers, "{}").await;
        let mut provider = self.accept_upstream().await;
        let (head, _) = provider.read_message().await;
        provider.write(EMPTY_OK).await;
        app.read_message().await;
        head
    }

    pub async fn receive_recording(&mut self) -> Recording {
        match self.entries.recv().await.unwrap() {
            SpoolEntry::Recording(recording) => *recording,
            other => panic!("expected a recording, got {other:?}"),
        }
    }

    /// Stops the proxy, and returns the single recording that it submitted.
    pub async fn take_single_recording(mut self) -> Recording {
        let recording = self.receive_recording().await;
        self.stop.cancel();
        self.server_task.await.unwrap();
        assert!(self.entries.is_empty());
        assert_eq!(self.stats.exchange_count(), 1);
        recording
    }
}

/// One end of an HTTP/1.1 connection.
pub struct HttpConnection(pub BufReader<TcpStream>);

impl HttpConnection {
    pub fn new(stream: TcpStream) -> Self {
        stream.set_nodelay(true).unwrap();
        Self(BufReader::new(stream))
    }

    pub async fn write(&mut self, bytes: impl AsRef<[u8]>) {
        self.0.write_all(bytes.as_ref()).await.unwrap();
    }

    /// Writes `chunk` in chunked encoding. An empty `chunk` ends the body.
    pub async fn write_chunk(&mut self, chunk: impl AsRef<[u8]>) {
        let chunk = chunk.as_ref();
        self.write([format!("{:x}\r\n", chunk.len()).as_bytes(), chunk, b"\r\n"].concat()).await;
    }

    pub async fn read_head(&mut self) -> String {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            assert_ne!(
                self.0.read_line(&mut head).await.unwrap(),
                0,
                "connection closed after {head:?}"
            );
        }
        head
    }

    pub async fn read_bytes(&mut self, length: usize) -> Vec<u8> {
        let mut bytes = vec![0; length];
        self.0.read_exact(&mut bytes).await.unwrap();
        bytes
    }

    /// Returns `None` if the connection closes before the next chunk.
    pub async fn read_chunk(&mut self) -> Option<Vec<u8>> {
        let mut line = String::new();
        self.0.read_line(&mut line).await.unwrap();
        let chunk = self.read_bytes(usize::from_str_radix(line.trim(), 16).ok()?).await;
        assert_eq!(self.read_bytes(2).await, b"\r\n");
        Some(chunk)
    }

    /// Returns the rest of a chunked body, and whether it had a terminating chunk.
    pub async fn read_chunked_body(&mut self) -> (Vec<u8>, bool) {
        let mut body = Vec::new();
        loop {
            match self.read_chunk().await {
                Some(chunk) if !chunk.is_empty() => body.extend(chunk),
                end => return (body, end.is_some()),
            }
        }
    }

    /// Reads a head and `content-length` bytes of body.
    pub async fn read_message(&mut self) -> (String, Vec<u8>) {
        let head = self.read_head().await;
        let length =
            find_header(&head, "content-length").map_or(0, |length| length.parse().unwrap());
        (head, self.read_bytes(length).await)
    }

    /// Reads until the peer closes the connection.
    pub async fn read_to_end(&mut self) -> Vec<u8> {
        let mut rest = Vec::new();
        self.0.read_to_end(&mut rest).await.unwrap();
        rest
    }
}

pub fn find_header<'a>(head: &'a str, name: &str) -> Option<&'a str> {
    head.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
}

pub fn get_start_line(head: &str) -> &str {
    head.lines().next().unwrap()
}

/// The status and the error message of the response on `app`.
pub async fn read_error_response(mut app: HttpConnection) -> (u16, String) {
    let (head, body) = app.read_message().await;
    let body: serde_json::Value = serde_json::from_slice(&body).unwrap();
    // Bedrock's errors are not nested.
    let error = body.get("error").unwrap_or(&body);
    (head[9..12].parse().unwrap(), error["message"].as_str().unwrap().to_owned())
}
