//! An OTLP endpoint that decodes the spans that it receives.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use http::{HeaderMap, Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::common::v1::{AnyValue, KeyValue, any_value};
use opentelemetry_proto::tonic::trace::v1 as wire;
use prost::Message;
use serde_json::{Value, json};
use tokio::net::TcpListener;

use super::http::block_on;
use super::wait_until;

/// Each gRPC message is prefixed with a compression flag and a length.
const GRPC_PREFIX_BYTES: usize = 5;

pub struct OtlpEndpoint {
    pub port: u16,
    spans: Arc<Mutex<Vec<ReceivedSpan>>>,
}

#[derive(Clone, Debug)]
pub struct ReceivedSpan {
    pub proto: wire::Span,
    /// The attributes of the span and of its resource.
    pub attributes: BTreeMap<String, Value>,
    /// The path of the request that contained the span.
    pub path: String,
    pub headers: HeaderMap,
}

impl OtlpEndpoint {
    /// `protocol` is a value of `OTEL_EXPORTER_OTLP_PROTOCOL`.
    pub fn start(protocol: &str) -> Self {
        let listener = block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let endpoint = Self { port: listener.local_addr().unwrap().port(), spans: Arc::default() };
        let (spans, is_grpc) = (endpoint.spans.clone(), protocol == "grpc");
        let accept = async move {
            while let Ok((stream, _)) = listener.accept().await {
                let (spans, stream) = (spans.clone(), TokioIo::new(stream));
                let service = service_fn(move |request| {
                    handle_export_request(request, is_grpc, spans.clone())
                });
                match is_grpc {
                    true => tokio::spawn(
                        http2::Builder::new(TokioExecutor::new()).serve_connection(stream, service),
                    ),
                    false => tokio::spawn(http1::Builder::new().serve_connection(stream, service)),
                };
            }
        };
        block_on(async { drop(tokio::spawn(accept)) });
        endpoint
    }

    pub fn get_url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    /// Returns the received spans, sorted by start time.
    pub fn list_spans(&self) -> Vec<ReceivedSpan> {
        let mut spans = self.spans.lock().unwrap().clone();
        spans.sort_by_key(|span| (span.proto.start_time_unix_nano, !span.is_root()));
        spans
    }

    #[track_caller]
    pub fn wait_for_spans(&self, count: usize) -> Vec<ReceivedSpan> {
        wait_until(&format!("{count} spans to be received"), || {
            Some(self.list_spans()).filter(|spans| spans.len() >= count)
        })
    }
}

impl ReceivedSpan {
    pub fn is_root(&self) -> bool {
        self.proto.parent_span_id.is_empty()
    }

    pub fn get_attribute(&self, attribute: &str) -> &Value {
        self.attributes.get(attribute).unwrap_or(&Value::Null)
    }
}

async fn handle_export_request(
    request: Request<Incoming>,
    is_grpc: bool,
    spans: Arc<Mutex<Vec<ReceivedSpan>>>,
) -> Result<Response<impl hyper::body::Body<Data = Bytes, Error = !>>, hyper::Error> {
    let (head, body) = request.into_parts();
    let prefix_bytes = if is_grpc { GRPC_PREFIX_BYTES } else { 0 };
    let body = body.collect().await?.to_bytes().slice(prefix_bytes..);
    for batch in ExportTraceServiceRequest::decode(body).unwrap().resource_spans {
        let resource = batch.resource.unwrap().attributes;
        for proto in batch.scope_spans.into_iter().flat_map(|scope| scope.spans) {
            let to_pair =
                |each: &KeyValue| (each.key.clone(), convert_to_json(each.value.as_ref().unwrap()));
            let attributes = resource.iter().chain(&proto.attributes).map(to_pair).collect();
            let (path, headers) = (head.uri.path().to_owned(), head.headers.clone());
            spans.lock().unwrap().push(ReceivedSpan { proto, attributes, path, headers });
        }
    }
    let success_trailers = HeaderMap::from_iter([("grpc-status".parse().unwrap(), 0.into())]);
    let empty_body = Full::new(Bytes::from(vec![0; prefix_bytes]));
    Ok(Response::new(
        empty_body.with_trailers(std::future::ready(is_grpc.then_some(Ok(success_trailers)))),
    ))
}

fn convert_to_json(value: &AnyValue) -> Value {
    match value.value.as_ref().unwrap() {
        any_value::Value::StringValue(text) => json!(text),
        any_value::Value::BoolValue(flag) => json!(flag),
        any_value::Value::IntValue(number) => json!(number),
        any_value::Value::DoubleValue(number) => json!(number),
        any_value::Value::ArrayValue(list) => list.values.iter().map(convert_to_json).collect(),
        other => panic!("unsupported attribute value {other:?}"),
    }
}
