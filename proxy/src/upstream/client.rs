//! Pooled connections to upstreams.
//!
//! Redirects are not followed, and a sent request is never retried because it could be billed
//! twice. Only connecting has a timeout. The first HTTPS request loads the platform's root
//! certificates.

use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::header::UPGRADE;
use http::uri::Scheme;
use http::{Request, Response, Uri};
use http_body_util::BodyExt;
use hyper_rustls::{ConfigBuilderExt, HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::legacy::connect::{Connect, HttpConnector};
use hyper_util::client::legacy::{self, Builder};
use hyper_util::client::proxy::matcher::Matcher;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use parking_lot::Mutex;
use rustls::ClientConfig;
use tokio::net::TcpStream;
use tokio::sync::OnceCell;
use tower_service::Service;

use super::Upstream;
use crate::body::{self, Body, BoxError};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// The TCP keepalive interval, which keeps an idle connection in the tables of intermediate
/// routers.
const TCP_KEEPALIVE: Duration = Duration::from_secs(30);
/// The timeout for idle pooled connections, below the 60 seconds that is common in load balancers.
const IDLE_TIMEOUT: Duration = Duration::from_secs(50);

/// Maximum concurrent exchanges per pool; further exchanges use another pool. A pool has one HTTP/2
/// connection per host, and servers queue streams beyond about 100.
const MAX_STREAMS_PER_POOL: usize = 64;
const STREAM_WINDOW_BYTES: u32 = 1 << 20;

type Pool<C> = legacy::Client<C, Body>;
type TlsPool = Pool<HttpsConnector<Dialer>>;

/// A failure to send a request or to read its response. The message has the cause but not the URL.
#[derive(Debug, thiserror::Error)]
#[error("{}", body::format_error_chain(&**.0))]
pub struct FetchError(BoxError);

pub struct UpstreamClient {
    http_pool: Pool<HttpConnector>,
    tls_config: OnceCell<ClientConfig>,
    /// Pools for loopback upstreams, which are unreachable through `HTTPS_PROXY`.
    local_pools: TlsPools,
    remote_pools: TlsPools,
}

struct TlsPools {
    dialer: Dialer,
    /// Each open exchange holds a reference to its pool.
    pools: Mutex<Vec<Arc<TlsPool>>>,
}

impl UpstreamClient {
    pub fn from_env() -> Self {
        let create_pools =
            |proxies| TlsPools { dialer: Dialer(Arc::new(proxies)), pools: Mutex::default() };
        Self {
            http_pool: build_pool(build_tcp_connector()),
            tls_config: OnceCell::new(),
            local_pools: create_pools(Matcher::builder().build_lossy()),
            remote_pools: create_pools(Matcher::from_env()),
        }
    }

    /// Sends `request`, which has no body, and buffers the response.
    // Boxed, so that hyper's client is compiled in this crate and not in the caller's.
    pub fn fetch<'a>(
        &'a self,
        upstream: &'a Upstream,
        request: Request<()>,
    ) -> BoxFuture<'a, Result<Response<Bytes>, FetchError>> {
        Box::pin(async move {
            let request = request.map(|()| body::from_bytes(""));
            let (head, body) = self.send(upstream, request).await.map_err(FetchError)?.into_parts();
            let body = body::read_to_end(body, usize::MAX).await.map_err(FetchError)?;
            Ok(Response::from_parts(head, body))
        })
    }

    pub(crate) async fn send(
        &self,
        upstream: &Upstream,
        request: Request<Body>,
    ) -> Result<Response<Body>, BoxError> {
        if request.uri().scheme() == Some(&Scheme::HTTP) {
            return Ok(self.http_pool.request(request).await?.map(body::into_boxed));
        }
        let tls = self.tls_config.get_or_try_init(load_tls_config).await?;
        let pools = if upstream.is_loopback() { &self.local_pools } else { &self.remote_pools };
        let pool = if request.headers().contains_key(UPGRADE) {
            pools.create_upgrade_pool(tls)
        } else {
            pools.acquire_pool(tls)
        };
        let response = pool.request(request).await?;
        let retain_pool = move |frame| {
            let _pool_guard = &pool;
            frame
        };
        Ok(response.map(|body| body::into_boxed(body.map_frame(retain_pool))))
    }
}

impl TlsPools {
    fn acquire_pool(&self, tls: &ClientConfig) -> Arc<TlsPool> {
        let mut pools = self.pools.lock();
        if let Some(pool) =
            pools.iter().find(|pool| Arc::strong_count(pool) <= MAX_STREAMS_PER_POOL)
        {
            return pool.clone();
        }
        let https = HttpsConnectorBuilder::new().with_tls_config(tls.clone()).https_only();
        let pool =
            Arc::new(build_pool(https.enable_all_versions().wrap_connector(self.dialer.clone())));
        pools.push(pool.clone());
        pool
    }

    /// Only HTTP/1.1 supports upgrades, and an upgraded connection is never reused.
    fn create_upgrade_pool(&self, tls: &ClientConfig) -> Arc<TlsPool> {
        let https = HttpsConnectorBuilder::new().with_tls_config(tls.clone()).https_only();
        Arc::new(build_pool(https.enable_http1().wrap_connector(self.dialer.clone())))
    }
}

async fn load_tls_config() -> Result<ClientConfig, BoxError> {
    #[expect(deprecated, reason = "ring is the workspace's only crypto provider")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let builder = ClientConfig::builder_with_provider(provider);
    let load = || builder.with_safe_default_protocol_versions()?.try_with_platform_verifier();
    let builder = tokio::task::spawn_blocking(load).await?.map_err(|error| {
        format!("cannot load the TLS root certificates: {error}; install this system's CA certificates, or set SSL_CERT_FILE")
    })?;
    Ok(builder.with_no_client_auth())
}

fn build_pool<C: Connect + Clone>(connector: C) -> Pool<C> {
    Builder::new(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .pool_idle_timeout(IDLE_TIMEOUT)
        // The connection window is the sum of all stream windows, so a slow reader blocks no other
        // stream.
        .http2_initial_stream_window_size(STREAM_WINDOW_BYTES)
        .http2_initial_connection_window_size(STREAM_WINDOW_BYTES * MAX_STREAMS_PER_POOL as u32)
        .build(connector)
}

fn build_tcp_connector() -> HttpConnector {
    let mut connector = HttpConnector::new();
    connector.enforce_http(false);
    connector.set_nodelay(true);
    connector.set_keepalive(Some(TCP_KEEPALIVE));
    connector.set_connect_timeout(Some(CONNECT_TIMEOUT));
    connector
}

/// Opens the TCP connection for TLS, directly or through an `HTTPS_PROXY` tunnel.
#[derive(Clone)]
struct Dialer(Arc<Matcher>);

impl Service<Uri> for Dialer {
    type Response = TokioIo<TcpStream>;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Self::Response, BoxError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, destination: Uri) -> Self::Future {
        let proxy = self.0.intercept(&destination);
        Box::pin(async move {
            let Some(proxy) = proxy else {
                return Ok(build_tcp_connector().call(destination).await?);
            };
            if proxy.uri().scheme() != Some(&Scheme::HTTP) {
                return Err("HTTPS_PROXY or ALL_PROXY must be an http:// URL".into());
            }
            let mut tunnel = Tunnel::new(proxy.uri().clone(), build_tcp_connector());
            if let Some(credentials) = proxy.basic_auth() {
                tunnel = tunnel.with_auth(credentials.clone());
            }
            Ok(tunnel.call(destination).await?)
        })
    }
}
