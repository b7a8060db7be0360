//! TLS to ClickHouse and to an OTLP endpoint.

use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::connect::HttpConnector;

#[derive(Debug, thiserror::Error)]
#[error("cannot load the root certificates: {0}; set SSL_CERT_FILE to a file of root certificates")]
pub struct RootCertificateError(String);

/// Builds a connector that trusts the platform's root certificates.
pub fn build_connector() -> Result<HttpsConnector<HttpConnector>, RootCertificateError> {
    #[expect(deprecated, reason = "ring is the workspace's only crypto provider")]
    let provider = rustls::crypto::ring::default_provider();
    let tls = HttpsConnectorBuilder::new().with_provider_and_platform_verifier(provider);
    let mut tcp = HttpConnector::new();
    tcp.set_nodelay(true);
    tcp.enforce_http(false);
    Ok(tls
        .map_err(|error| RootCertificateError(error.to_string()))?
        .https_only()
        .enable_http1()
        .wrap_connector(tcp))
}
