//! A mock model provider on loopback, the only mock in these tests.
//!
//! It shares no code with Blackreel's decoders, so each implementation validates the other.

mod anthropic;
mod chat;
pub mod gateway;
mod gemini;
mod raw;
mod responses;
mod script;
mod websocket;

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex};

use axum::extract::State;
use axum::response::Response;
use axum::serve::ListenerExt;
use bytes::Bytes;
use http_body_util::BodyExt;
use rand::distr::{Alphanumeric, SampleString};
pub use raw::RawResponse;
pub use script::{MockConversation, MockEntry, MockReply, MockTermination};
use script::{MockGeneration, MockUsage};
use serde_json::{Value, json};
use tokio::runtime::{Builder, Runtime};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MockDialect {
    Anthropic,
    Chat,
    Responses,
}

impl MockDialect {
    pub const ALL: [Self; 3] = [Self::Anthropic, Self::Chat, Self::Responses];

    fn get_path(self) -> &'static str {
        match self {
            Self::Anthropic => "/v1/messages",
            Self::Chat => "/v1/chat/completions",
            Self::Responses => "/v1/responses",
        }
    }

    /// Returns the proxy's request path for this dialect.
    pub fn get_proxy_path(self) -> String {
        let upstream = if self == Self::Anthropic { "anthropic" } else { "openai" };
        format!("/{upstream}{}", self.get_path())
    }

    /// Builds the body of a conversation's first request, for tests that use no SDK.
    pub fn build_request_body(self, prompt: &str, stream: bool) -> Value {
        let messages = json!([{"role": "user", "content": prompt}]);
        let mut body = match self {
            Self::Anthropic => {
                json!({"model": "claude-sonnet-5-5", "max_tokens": 1024, "messages": messages})
            }
            Self::Chat => json!({"model": "gpt-5.4", "messages": messages}),
            Self::Responses => json!({"model": "gpt-5.4", "input": messages}),
        };
        body["stream"] = stream.into();
        if stream && self == Self::Chat {
            body["stream_options"] = json!({"include_usage": true});
        }
        body
    }
}

fn find_codec(path: &str) -> Option<&'static dyn DialectCodec> {
    Some(match path.rsplit(['/', ':']).next()? {
        "messages" if path.ends_with("/v1/messages") => &anthropic::AnthropicCodec,
        "completions" => &chat::ChatCodec,
        "responses" => &responses::ResponsesCodec,
        "generateContent" | "streamGenerateContent" => &gemini::GeminiCodec,
        "language-model" => &gateway::GatewayCodec,
        _ => return None,
    })
}

/// The provider's side of one dialect: parses requests and builds responses.
trait DialectCodec {
    /// Adds `model` and `stream` to a request whose dialect has them outside the body.
    fn merge_head_fields(&self, _: &ReceivedRequest, _request: &mut Value) {}
    fn parse_entries(&self, request: &Value) -> Vec<MockEntry>;
    /// Returns the prefixes of response ids and of tool call ids.
    fn get_id_prefixes(&self) -> (&'static str, &'static str);
    fn get_request_id_header(&self) -> &'static str;
    fn build_response_body(&self, generation: &MockGeneration) -> Value;
    /// Builds a stream's events, up to and including its last content event.
    fn build_content_events(&self, generation: &MockGeneration) -> Vec<String>;
    /// Builds the events that terminate a stream, either normally or with an error.
    fn build_final_events(&self, generation: &MockGeneration) -> Vec<String>;
    fn build_error_body(&self, status: u16, message: &str) -> Value;
}

pub type ReceivedRequest = http::Request<Bytes>;

pub struct MockProvider {
    url: String,
    model: Arc<MockModel>,
    server: Option<Runtime>,
}

struct MockModel {
    script: Box<dyn Fn(&MockConversation) -> MockReply + Send + Sync>,
    count_tokens: Box<dyn Fn(&str) -> u64 + Send + Sync>,
    queued_responses: Mutex<VecDeque<RawResponse>>,
    received_requests: Mutex<Vec<ReceivedRequest>>,
    /// The conversation up to each response, for `previous_response_id` and threads.
    histories: Mutex<HashMap<String, MockConversation>>,
    /// The input and output tokens that each response reported.
    token_counts: Mutex<Vec<[u64; 2]>>,
}

impl MockProvider {
    /// Starts a provider that returns the reply of `script`, in the dialect of each request.
    pub fn start(script: impl Fn(&MockConversation) -> MockReply + Send + Sync + 'static) -> Self {
        Self::with_tokenizer(script, |text| text.len().div_ceil(4) as u64)
    }

    /// Starts a provider that returns only the responses queued with [`MockProvider::enqueue_response`].
    pub fn start_unscripted() -> Self {
        Self::start(|_| MockReply::from_http_error(400, "the test queued no response"))
    }

    pub fn with_tokenizer(
        script: impl Fn(&MockConversation) -> MockReply + Send + Sync + 'static,
        count_tokens: impl Fn(&str) -> u64 + Send + Sync + 'static,
    ) -> Self {
        let model = Arc::new(MockModel {
            script: Box::new(script),
            count_tokens: Box::new(count_tokens),
            queued_responses: Mutex::default(),
            received_requests: Mutex::default(),
            histories: Mutex::default(),
            token_counts: Mutex::default(),
        });
        let server = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let listener = server.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let listener = listener.tap_io(|socket| drop(socket.set_nodelay(true)));
        let routes = axum::Router::new().fallback(handle_request).with_state(model.clone());
        server.spawn(async { axum::serve(listener, routes).await });
        Self { url, model, server: Some(server) }
    }

    /// The origin, without a trailing slash.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// Queues `response` for the next request to any path. It takes precedence over the script.
    pub fn enqueue_response(&self, response: RawResponse) {
        self.model.queued_responses.lock().unwrap().push_back(response);
    }

    pub fn count_requests(&self) -> usize {
        self.model.received_requests.lock().unwrap().len()
    }

    /// Returns the input and output token counts of each reply so far.
    pub fn list_token_counts(&self) -> Vec<[u64; 2]> {
        self.model.token_counts.lock().unwrap().clone()
    }

    pub fn list_requests(&self) -> Vec<ReceivedRequest> {
        self.model.received_requests.lock().unwrap().clone()
    }

    #[track_caller]
    pub fn get_last_request(&self) -> ReceivedRequest {
        self.model
            .received_requests
            .lock()
            .unwrap()
            .last()
            .expect("the provider received no request")
            .clone()
    }

    /// Closes the port and every connection.
    pub fn stop(&mut self) {
        self.server = None;
    }
}

async fn handle_request(
    State(model): State<Arc<MockModel>>,
    request: axum::extract::Request,
) -> Response {
    if request.headers().contains_key("sec-websocket-key") {
        return websocket::accept_websocket(model, request);
    }
    let (head, body) = request.into_parts();
    let request =
        ReceivedRequest::from_parts(head, body.collect().await.unwrap_or_default().to_bytes());
    model.received_requests.lock().unwrap().push(request.clone());
    let queued_response = model.queued_responses.lock().unwrap().pop_front();
    queued_response.unwrap_or_else(|| model.build_response(&request)).into_response()
}

impl MockModel {
    fn build_response(&self, request: &ReceivedRequest) -> RawResponse {
        let Some(codec) = find_codec(request.uri().path()) else {
            return RawResponse::new(404);
        };
        let response = match serde_json::from_slice(request.body()) {
            Ok(mut body) => {
                codec.merge_head_fields(request, &mut body);
                encode_response(codec, &self.generate_reply(codec, body))
            }
            Err(error) => {
                RawResponse::from_json(400, &codec.build_error_body(400, &error.to_string()))
            }
        };
        response.header(codec.get_request_id_header(), &generate_id("req_"))
    }

    fn generate_reply(&self, codec: &dyn DialectCodec, mut request: Value) -> MockGeneration {
        let mut histories = self.histories.lock().unwrap();
        let mut entries = Vec::new();
        if let Some(previous) = request["previous_response_id"].as_str() {
            entries.clone_from(&histories[previous].entries);
            entries.retain(|entry| !matches!(entry, MockEntry::System(_)));
        } else if let Some(previous) = request["thread"]["previous_message_id"].as_str() {
            // A thread also retains its system prompt and tools.
            let previous = &histories[previous];
            entries.clone_from(&previous.entries);
            request["tools"] = previous.request["tools"].clone();
        }
        entries.extend(codec.parse_entries(&request));
        let conversation = MockConversation { request, entries };

        let (response_prefix, call_prefix) = codec.get_id_prefixes();
        let is_warm_up = conversation.request["generate"] == false;
        let mut reply =
            if is_warm_up { MockReply::default() } else { (self.script)(&conversation) };
        reply.calls.iter_mut().for_each(|call| call.id = generate_id(call_prefix));
        let usage = MockUsage::from_exchange(&conversation, &reply, &self.count_tokens);

        let id = generate_id(response_prefix);
        if !is_warm_up {
            self.token_counts.lock().unwrap().push([usage.input, usage.output]);
        }
        let MockConversation { request, entries } = conversation;
        let entries = [entries, reply.to_entries()].concat();
        histories.insert(id.clone(), MockConversation { request: request.clone(), entries });
        MockGeneration { id, request, reply, usage }
    }
}

fn encode_response(codec: &dyn DialectCodec, generation: &MockGeneration) -> RawResponse {
    let start_stream = || RawResponse::new(200).header("content-type", "text/event-stream");
    match (&generation.reply.termination, generation.request["stream"] == true) {
        // `retry-after-ms` shortens the SDKs' retry backoff.
        (MockTermination::HttpError(status, message), _) => {
            RawResponse::from_json(*status, &codec.build_error_body(*status, message))
                .header("retry-after-ms", "1")
        }
        (MockTermination::Aborted, true) => {
            start_stream().with_chunks(codec.build_content_events(generation)).abort_connection()
        }
        (_, true) => start_stream()
            .with_chunks(codec.build_content_events(generation))
            .with_chunks(codec.build_final_events(generation)),
        (MockTermination::Aborted, false) => {
            let mut body = codec.build_response_body(generation).to_string().into_bytes();
            body.truncate(body.len() / 2);
            RawResponse::new(200)
                .header("content-type", "application/json")
                .with_chunks([body])
                .abort_connection()
        }
        (_, false) => RawResponse::from_json(200, &codec.build_response_body(generation)),
    }
}

fn generate_id(prefix: &str) -> String {
    format!("{prefix}{}", Alphanumeric.sample_string(&mut rand::rng(), 24))
}

/// Formats a server-sent event whose name is the `type` member of `data`.
fn format_named_event(data: &Value) -> String {
    format!("event: {}\ndata: {data}\n\n", data["type"].as_str().unwrap())
}

/// Splits `text` into the short deltas that a model streams.
fn split_text(text: &str) -> Vec<String> {
    text.chars().collect::<Vec<_>>().chunks(7).map(String::from_iter).collect()
}

/// Returns the elements of `value`, or an empty slice if it is not an array.
fn get_elements(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// Returns the text of `content`, which is a string or an array of parts.
fn extract_text(content: &Value) -> String {
    let join_parts =
        || get_elements(content).iter().filter_map(|part| part["text"].as_str()).collect();
    content.as_str().map_or_else(join_parts, str::to_owned)
}
