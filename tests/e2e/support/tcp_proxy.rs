//! A TCP proxy in front of a server. It can drop connections, terminate TLS or rewrite requests.

use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::ServerConfig;
use tokio::io::{self, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;
use tokio_rustls::TlsAcceptor;

use super::http::block_on;

type RewriteFn = fn(&mut [u8]);

pub struct TcpProxy {
    pub port: u16,
    is_open: Arc<AtomicBool>,
    task: JoinHandle<()>,
}

impl TcpProxy {
    /// Starts a proxy that drops every connection until [`TcpProxy::open`] is called.
    pub fn start_closed(server_port: u16) -> Self {
        Self::start(server_port, None, |_| {})
    }

    pub fn open(&self) {
        self.is_open.store(true, Ordering::Relaxed);
    }

    /// Terminates TLS for 127.0.0.1, and writes the generated CA certificate to `ca_path`.
    pub fn with_tls(server_port: u16, ca_path: &Path) -> Self {
        let proxy = Self::start(server_port, Some(build_tls_acceptor(ca_path)), |_| {});
        proxy.open();
        proxy
    }

    pub fn with_rewrite(server_port: u16, rewrite: RewriteFn) -> Self {
        let proxy = Self::start(server_port, None, rewrite);
        proxy.open();
        proxy
    }

    fn start(server_port: u16, tls: Option<TlsAcceptor>, rewrite: RewriteFn) -> Self {
        let listener = block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let (port, is_open) = (listener.local_addr().unwrap().port(), Arc::<AtomicBool>::default());
        let open_flag = is_open.clone();
        let accept = async move {
            while let Ok((client, _)) = listener.accept().await {
                match (open_flag.load(Ordering::Relaxed), tls.clone()) {
                    (false, _) => {}
                    (true, None) => {
                        drop(tokio::spawn(relay_connection(client, server_port, rewrite)))
                    }
                    (true, Some(tls)) => drop(tokio::spawn(async move {
                        relay_connection(tls.accept(client).await?, server_port, rewrite).await
                    })),
                }
            }
        };
        let (task,) = block_on(async { (tokio::spawn(accept),) });
        Self { port, is_open, task }
    }
}

impl Drop for TcpProxy {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn relay_connection(
    client: impl AsyncRead + AsyncWrite,
    server_port: u16,
    rewrite: RewriteFn,
) -> io::Result<()> {
    let (mut from_client, mut to_client) = io::split(client);
    let (mut from_server, mut to_server) =
        TcpStream::connect(("127.0.0.1", server_port)).await?.into_split();
    let requests = async {
        let mut buffer = vec![0; 1 << 16];
        while let length @ 1.. = from_client.read(&mut buffer).await? {
            rewrite(&mut buffer[..length]);
            to_server.write_all(&buffer[..length]).await?;
        }
        Ok(())
    };
    tokio::select! {
        result = requests => result,
        result = io::copy(&mut from_server, &mut to_client) => result.map(drop),
    }
}

fn build_tls_acceptor(ca_path: &Path) -> TlsAcceptor {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.distinguished_name.push(DnType::CommonName, ca_path.display().to_string());
    let authority = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
    fs::write(ca_path, authority.pem()).unwrap();

    let key = KeyPair::generate().unwrap();
    let leaf = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
    let chain = vec![leaf.signed_by(&key, &authority).unwrap().into()];
    #[expect(deprecated, reason = "ring is the workspace's only crypto provider")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let config =
        ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let mut config =
        config.unwrap().with_no_client_auth().with_single_cert(chain, key.into()).unwrap();
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    Arc::new(config).into()
}
