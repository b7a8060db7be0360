//! HTTPS upstreams, with a certificate authority that each test generates.
//!
//! Root certificates and proxies are read from the environment, so each test runs in a subprocess.

use std::sync::Arc;
use std::{env, fs, thread};

use blackreel_proxy::body;
use blackreel_schemas::recording::Termination;
use http::{Request, Response};
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::ServerConfig;
use tokio::net::TcpStream;
use tokio::process::Command;
use tokio::sync::Barrier;
use tokio_rustls::TlsAcceptor;

use crate::harness::{
    HttpConnection, ProxyHarness, bind_listener, find_header, get_start_line, read_error_response,
};

const CERT_FILE_VARIABLE: &str = "SSL_CERT_FILE";
const SUBPROCESS_VARIABLE: &str = "INSIDE_OWN_PROCESS";

fn is_subprocess() -> bool {
    env::var_os(SUBPROCESS_VARIABLE).is_some()
}

/// Reruns the calling test in a subprocess, with no root certificates and only `variables` set.
async fn run_in_subprocess(variables: &[(&str, &str)]) {
    let roots = tempfile::NamedTempFile::new().unwrap();
    let mut command = Command::new(env::current_exe().unwrap());
    command.args(["--exact", thread::current().name().unwrap()]).env_clear();
    command
        .env(SUBPROCESS_VARIABLE, "1")
        .env(CERT_FILE_VARIABLE, roots.path())
        .envs(variables.iter().copied());
    let stdout = String::from_utf8(command.output().await.unwrap().stdout).unwrap();
    assert!(stdout.contains(" 1 passed"), "{stdout}");
}

struct CertificateAuthority(CertifiedIssuer<'static, KeyPair>);

impl CertificateAuthority {
    fn new() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, "Test authority");
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    fn new_trusted() -> Self {
        let authority = Self::new();
        fs::write(env::var_os(CERT_FILE_VARIABLE).unwrap(), authority.0.pem()).unwrap();
        authority
    }

    fn create_acceptor(&self, host: &str, protocol: &str) -> TlsAcceptor {
        let key = KeyPair::generate().unwrap();
        let params = CertificateParams::new([host.to_owned()]).unwrap();
        let chain = vec![params.signed_by(&key, &self.0).unwrap().into()];
        #[expect(deprecated, reason = "ring is the workspace's only crypto provider")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let builder = ServerConfig::builder_with_provider(provider);
        let builder = builder.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
        let mut config = builder.with_single_cert(chain, key.into()).unwrap();
        config.alpn_protocols = vec![protocol.into()];
        Arc::new(config).into()
    }
}

/// Responds to each request with its HTTP version, after `barrier` releases it.
async fn serve_tls_connection(stream: TcpStream, tls: TlsAcceptor, barrier: Arc<Barrier>) {
    let Ok(stream) = tls.accept(stream).await else { return };
    let service = service_fn(|request: Request<_>| {
        let (version, barrier) = (format!("{:?}", request.version()), barrier.clone());
        async move {
            barrier.wait().await;
            Ok::<_, !>(Response::new(body::from_bytes(version)))
        }
    });
    let _ = if stream.get_ref().1.alpn_protocol() == Some(b"h2") {
        let mut http = http2::Builder::new(TokioExecutor::new());
        http.max_concurrent_streams(100).serve_connection(TokioIo::new(stream), service).await
    } else {
        http1::Builder::new().serve_connection(TokioIo::new(stream), service).await
    };
}

/// Starts a proxy and an HTTPS provider that responds once `concurrency` requests are pending.
async fn start_tls_harness(tls: TlsAcceptor, concurrency: usize) -> ProxyHarness {
    let mut harness = ProxyHarness::start_with_upstream("https://PROVIDER").await;
    let provider = std::mem::replace(&mut harness.provider, bind_listener().await);
    let barrier = Arc::new(Barrier::new(concurrency));
    tokio::spawn(async move {
        while let Ok((stream, _)) = provider.accept().await {
            tokio::spawn(serve_tls_connection(stream, tls.clone(), barrier.clone()));
        }
    });
    harness
}

async fn send_get(harness: &ProxyHarness) -> HttpConnection {
    harness.send_raw("GET /up/v1/models HTTP/1.1\r\n\r\n").await
}

#[tokio::test]
async fn trusted_upstream_uses_protocol_negotiated_by_alpn() {
    if !is_subprocess() {
        return run_in_subprocess(&[]).await;
    }
    let authority = CertificateAuthority::new_trusted();
    for (protocol, version) in [("h2", "HTTP/2.0"), ("http/1.1", "HTTP/1.1")] {
        let harness = start_tls_harness(authority.create_acceptor("127.0.0.1", protocol), 1).await;
        assert_eq!(send_get(&harness).await.read_message().await.1, version.as_bytes());
        assert_eq!(harness.take_single_recording().await.ending(), Termination::Complete);
    }
}

#[tokio::test]
async fn untrusted_or_wrong_host_certificate_is_rejected() {
    if !is_subprocess() {
        return run_in_subprocess(&[]).await;
    }
    let (trusted, unknown) = (CertificateAuthority::new_trusted(), CertificateAuthority::new());
    for tls in
        [unknown.create_acceptor("127.0.0.1", "h2"), trusted.create_acceptor("other.test", "h2")]
    {
        let harness = start_tls_harness(tls, 1).await;
        let (status, message) = read_error_response(send_get(&harness).await).await;
        assert!(status == 502 && message.contains("invalid peer certificate"), "{message}");
    }
}

#[tokio::test]
async fn missing_root_certificates_fail_only_https_with_actionable_error() {
    if !is_subprocess() {
        return run_in_subprocess(&[]).await;
    }
    ProxyHarness::start().await.run_exchange("/up/a", "").await;
    let (status, message) = read_error_response(
        send_get(&ProxyHarness::start_with_upstream("https://PROVIDER").await).await,
    )
    .await;
    assert!(status == 502 && message.contains("set SSL_CERT_FILE"), "{message}");
}

#[tokio::test]
async fn http2_stream_limit_does_not_block_requests() {
    if !is_subprocess() {
        return run_in_subprocess(&[]).await;
    }
    let concurrency = 150;
    let harness = start_tls_harness(
        CertificateAuthority::new_trusted().create_acceptor("127.0.0.1", "h2"),
        concurrency,
    )
    .await;
    let mut apps = Vec::new();
    for _ in 0..concurrency {
        apps.push(send_get(&harness).await);
    }
    for mut app in apps {
        assert_eq!(app.read_message().await.1, b"HTTP/2.0");
    }
}

#[tokio::test]
async fn https_proxy_is_used_for_remote_hosts_but_not_loopback() {
    if is_subprocess() {
        let local = start_tls_harness(
            CertificateAuthority::new_trusted().create_acceptor("127.0.0.1", "h2"),
            1,
        )
        .await;
        assert_eq!(send_get(&local).await.read_message().await.1, b"HTTP/2.0");
        let (status, message) = read_error_response(
            send_get(&ProxyHarness::start_with_upstream("https://provider.test").await).await,
        )
        .await;
        assert!(status == 502 && !message.contains("hunter2"), "{message}");
        return;
    }
    let proxy_listener = bind_listener().await;
    let url = format!("http://me:hunter2@{}", proxy_listener.local_addr().unwrap());
    let tunnel = async {
        let mut connection = HttpConnection::new(proxy_listener.accept().await.unwrap().0);
        let head = connection.read_head().await;
        assert_eq!(get_start_line(&head), "CONNECT provider.test:443 HTTP/1.1");
        assert_eq!(find_header(&head, "Proxy-Authorization"), Some("Basic bWU6aHVudGVyMg=="));
        connection.write("HTTP/1.1 200 OK\r\n\r\n").await;
        assert_eq!(
            connection.read_bytes(2).await,
            [0x16, 3],
            "expected a TLS handshake record after CONNECT"
        );
    };
    let variables = [("HTTPS_PROXY", &*url)];
    tokio::join!(run_in_subprocess(&variables), tunnel);
}
