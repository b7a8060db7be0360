//! A blocking HTTP client without redirects, retries or decompression.

use std::sync::LazyLock;

use bytes::Bytes;
use http::{HeaderMap, StatusCode};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use serde_json::Value;
use tokio::runtime::Runtime;

use super::WAIT_TIMEOUT;

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

/// Runs `future` to completion on the calling thread. Panics after `WAIT_TIMEOUT`.
#[track_caller]
pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    let with_timeout = async { tokio::time::timeout(WAIT_TIMEOUT, future).await };
    RUNTIME
        .block_on(with_timeout)
        .expect("the future passed to block_on did not complete within WAIT_TIMEOUT")
}

pub struct TestRequest {
    head: http::request::Builder,
    body: Bytes,
}

impl TestRequest {
    pub fn new(method: &str, url: &str) -> Self {
        assert!(url.starts_with("http://127.0.0.1:"), "expected a loopback URL, got {url}");
        Self { head: http::Request::builder().method(method).uri(url), body: Bytes::new() }
    }

    pub fn get(url: &str) -> Self {
        Self::new("GET", url)
    }

    pub fn post(url: &str) -> Self {
        Self::new("POST", url)
    }

    pub fn header(self, name: &str, value: &str) -> Self {
        Self { head: self.head.header(name, value), ..self }
    }

    pub fn body(self, body: impl Into<Bytes>) -> Self {
        Self { body: body.into(), ..self }
    }

    pub fn json(self, body: &Value) -> Self {
        self.header("content-type", "application/json").body(body.to_string())
    }

    /// Sends the request and returns once the response head has been received.
    #[track_caller]
    pub fn send(self) -> TestResponse {
        self.try_send().unwrap()
    }

    #[track_caller]
    pub fn try_send(self) -> Result<TestResponse, hyper_util::client::legacy::Error> {
        let mut connector = HttpConnector::new();
        connector.set_nodelay(true);
        let client = Client::builder(TokioExecutor::new()).build(connector);
        let request = self.head.body(Full::new(self.body)).unwrap();
        let (head, body) = block_on(async { client.request(request).await })?.into_parts();
        Ok(TestResponse { status: head.status, headers: head.headers, body })
    }
}

pub struct TestResponse {
    pub status: StatusCode,
    pub headers: HeaderMap,
    body: Incoming,
}

impl TestResponse {
    /// Returns the id that the proxy assigned to this exchange.
    #[track_caller]
    pub fn get_exchange_id(&self) -> String {
        self.headers["x-blackreel-exchange"].to_str().unwrap().to_owned()
    }

    /// Reads the next body chunk, or the error that aborted the body.
    #[track_caller]
    pub fn read_chunk(&mut self) -> Option<hyper::Result<Bytes>> {
        Some(block_on(self.body.frame())?.map(|frame| frame.into_data().unwrap_or_default()))
    }

    /// Reads the remaining body. Panics if it is truncated.
    #[track_caller]
    pub fn read_body(self) -> Bytes {
        block_on(self.body.collect()).unwrap().to_bytes()
    }

    /// Asserts that the status is 2xx, and returns the body.
    #[track_caller]
    pub fn expect_success(self) -> Bytes {
        let (status, body) = (self.status, self.read_body());
        assert!(status.is_success(), "{status}: {}", String::from_utf8_lossy(&body));
        body
    }
}
