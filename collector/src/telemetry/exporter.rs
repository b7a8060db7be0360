//! Sets up the OTLP exporter. The library reads most `OTEL_*` variables itself.

use std::env;
use std::time::Duration;

use blackreel_store::https;
use opentelemetry_http::hyper::HyperClient;
use opentelemetry_otlp::tonic_types::transport::ClientTlsConfig;
use opentelemetry_otlp::{
    OTEL_EXPORTER_OTLP_TIMEOUT_DEFAULT, Protocol, SpanExporter, WithExportConfig, WithHttpConfig,
    WithTonicConfig,
};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::resource::EnvResourceDetector;
use opentelemetry_sdk::trace::SpanExporter as _;
use url::Url;

const TRACES_PATH: &str = "/v1/traces";

/// The span export settings: the endpoint, and whether spans include content.
#[derive(Clone)]
pub struct OtlpConfig {
    /// Overrides the endpoint in the environment.
    endpoint: Option<Url>,
    pub(super) with_content: bool,
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct OtlpConfigError(String);

impl OtlpConfig {
    /// Returns `None` if neither `endpoint` nor the environment enables span export.
    pub fn new(
        endpoint: Option<&str>,
        with_content: bool,
    ) -> Result<Option<Self>, OtlpConfigError> {
        let is_any_of = |name, values: &[&str]| {
            read_variable(name).is_some_and(|value| values.contains(&&*value.to_lowercase()))
        };
        let is_disabled = read_exporter_variable("ENDPOINT").is_none()
            || is_any_of("OTEL_SDK_DISABLED", &["true"])
            || read_variable("OTEL_TRACES_EXPORTER").is_some_and(|names| !names.contains("otlp"));
        let capture_variable = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT";
        let with_content =
            with_content || is_any_of(capture_variable, &["true", "span_only", "span_and_event"]);
        let endpoint = endpoint.map(parse_endpoint).transpose()?;
        Ok((endpoint.is_some() || !is_disabled).then_some(Self { endpoint, with_content }))
    }

    /// Whether export is enabled only by `OTEL_*` variables, which may be intended for the app.
    pub fn is_inherited(&self) -> bool {
        self.endpoint.is_none()
    }

    pub(super) fn build_exporter(&self) -> Result<SpanExporter, OtlpConfigError> {
        let explicit_endpoint = self.endpoint.as_ref().map(Url::to_string);
        let endpoint = explicit_endpoint
            .clone()
            .or_else(|| read_exporter_variable("ENDPOINT"))
            .unwrap_or_default();
        // The library's errors quote the endpoint, which may contain a secret.
        let redact_error = |error: &dyn std::error::Error| {
            OtlpConfigError(error.to_string().replace(&endpoint, "the OTLP endpoint"))
        };
        let build_result =
            if read_exporter_variable("PROTOCOL").is_some_and(|protocol| protocol == "grpc") {
                let mut grpc = SpanExporter::builder()
                    .with_tonic()
                    .with_endpoint(explicit_endpoint.unwrap_or_default());
                let is_insecure =
                    read_exporter_variable("INSECURE").is_some_and(|value| value == "true");
                if endpoint.starts_with("https://") || !(endpoint.contains("://") || is_insecure) {
                    grpc = grpc.with_tls_config(ClientTlsConfig::new().with_native_roots());
                }
                grpc.build()
            } else {
                let mut http = SpanExporter::builder()
                    .with_http()
                    .with_protocol(Protocol::HttpBinary)
                    .with_endpoint(self.endpoint.clone().map_or_default(append_traces_path));
                if endpoint.starts_with("https://") {
                    let tls = https::build_connector().map_err(|error| redact_error(&error))?;
                    http = http.with_http_client(HyperClient::new(tls, read_timeout(), None));
                }
                http.build()
            };
        let mut exporter = build_result.map_err(|error| redact_error(&error))?;
        exporter.set_resource(&build_resource());
        Ok(exporter)
    }
}

fn parse_endpoint(text: &str) -> Result<Url, OtlpConfigError> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    match url {
        None => Err("expected an OTLP endpoint URL such as http://collector:4318"),
        Some(url) if url.authority().contains('@') => Err(
            "the OTLP endpoint URL contains credentials; set them in OTEL_EXPORTER_OTLP_HEADERS",
        ),
        Some(url) => Ok(url),
    }
    .map_err(|message| OtlpConfigError(message.to_owned()))
}

/// Appends `TRACES_PATH` unless present: backends document the endpoint both with and without it.
fn append_traces_path(mut url: Url) -> String {
    let base = url.path().trim_end_matches('/').trim_end_matches(TRACES_PATH);
    url.set_path(&format!("{base}{TRACES_PATH}"));
    url.into()
}

fn build_resource() -> Resource {
    let mut resource = Resource::builder_empty()
        .with_service_name("blackreel")
        .with_detector(Box::new(EnvResourceDetector::new()));
    if let Some(name) = read_variable("OTEL_SERVICE_NAME") {
        resource = resource.with_service_name(name);
    }
    resource.build()
}

fn read_timeout() -> Duration {
    let millis = read_exporter_variable("TIMEOUT").and_then(|millis| millis.parse().ok());
    millis.map_or(OTEL_EXPORTER_OTLP_TIMEOUT_DEFAULT, Duration::from_millis)
}

fn read_exporter_variable(name: &str) -> Option<String> {
    read_variable(&format!("OTEL_EXPORTER_OTLP_TRACES_{name}"))
        .or_else(|| read_variable(&format!("OTEL_EXPORTER_OTLP_{name}")))
}

fn read_variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}
