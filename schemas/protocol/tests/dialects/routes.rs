//! Request classification, and decoding of requests that are not conversation steps.

use blackreel_protocol::dialect::Operation::{Embed, Generate, Retrieve, Side};
use blackreel_protocol::dialect::detect_dialect;
use blackreel_schemas::item::{Content, Role};
use blackreel_schemas::recording::Header;
use serde_json::json;

use crate::{build_recording, decode_exchange, decode_reply};

#[test]
fn requests_map_to_operations_and_batch_jobs_to_none() {
    for (request, operation) in [
        ("POST /anthropic/v1/messages", Some(Generate)),
        ("POST /publishers/anthropic/models/claude-x:streamRawPredict", Some(Generate)),
        ("POST /v1/responses/compact", Some(Generate)),
        ("GET /v1/responses/resp_1", Some(Retrieve)),
        ("POST /openai/deployments/small/embeddings", Some(Embed)),
        ("POST /v1/messages/count_tokens", Some(Side)),
        ("POST /publishers/anthropic/models/count-tokens:rawPredict", Some(Side)),
        ("POST /v1/responses/input_tokens", Some(Side)),
        ("POST /v1beta/models/gemini-3-pro:countTokens", Some(Side)),
        ("POST /model/amazon.nova-pro-v1:0/count-tokens", Some(Side)),
        ("GET /v1beta/models", Some(Side)),
        ("POST /v1/files", Some(Side)),
        ("POST /upload/v1beta/files", Some(Side)),
        ("POST /v1/conversations", Some(Side)),
        ("POST /v1internal:loadCodeAssist", Some(Side)),
        ("GET /v1/batches/batch_1", Some(Side)),
        ("GET /v1/messages/batches/msgbatch_1/results", Some(Side)),
        ("GET /v1beta/batches/1", Some(Side)),
        ("POST /v1/batches", None),
        ("POST /v1/messages/batches", None),
        ("POST /v1beta/models/gemini-3-pro:batchGenerateContent", None),
        ("POST /publishers/google/models/imagen-4:predict", None),
        ("POST /v1/threads/thread_1/messages", None),
    ] {
        let (method, path) = request.split_once(' ').unwrap();
        assert_eq!(detect_dialect(method, path).map(|(_, actual)| actual), operation, "{request}");
    }
}

#[test]
fn side_call_has_no_usage_regardless_of_body() {
    let reply = decode_reply("/v1/files", r#"{"usage":{"prompt_tokens":5}}"#);
    assert!(reply.finished && reply.usage.is_none());
}

#[test]
fn embeddings_decode_model_input_and_token_count_in_every_format() {
    let vectors = json!([[0.5, -0.25]]);
    let build_prediction =
        |count| json!({"embeddings": {"values": [0.5], "statistics": {"token_count": count}}});
    for (target, request, response) in [
        (
            "/v1/embeddings",
            json!({"model": "embed-1", "input": ["Hi"]}),
            json!({"data": [{"embedding": "AAAAPw=="}], "usage": {"prompt_tokens": 5}}),
        ),
        (
            "/v1/models/embed-1:batchEmbedContents",
            json!({"requests": [{"content": {"parts": [{"text": "Hi"}]}}]}),
            json!({"embeddings": vectors, "usageMetadata": {"promptTokenCount": 5}}),
        ),
        (
            "/v1/publishers/google/models/embed-1:predict",
            json!({"instances": [{"content": "Hi"}]}),
            json!({"predictions": [build_prediction(2), build_prediction(3)]}),
        ),
        ("/model/embed-1/invoke", json!({"texts": ["Hi"]}), json!({"embeddings": vectors})),
        (
            "/v4/ai/embedding-model",
            json!({"values": ["Hi"]}),
            json!({"embeddings": vectors, "usage": {"tokens": 5}}),
        ),
        (
            "/api/embed",
            json!({"model": "embed-1", "input": "Hi"}),
            json!({"embeddings": vectors, "prompt_eval_count": 5}),
        ),
    ] {
        let mut recording = build_recording(target, request, response.to_string());
        if target.starts_with("/model/") {
            recording.response.headers.push(Header::new("x-amzn-bedrock-input-token-count", "5"));
        } else if target.starts_with("/v4/") {
            recording.request.headers.push(Header::new("ai-model-id", "embed-1"));
        }
        let (prompt, reply) = decode_exchange(&recording);
        let prompt = prompt.unwrap();
        assert_eq!(prompt.options.model, "embed-1", "{target}");
        assert_eq!(prompt.items, [Content::Text("Hi".into()).into_item(Role::User)], "{target}");
        assert_eq!((reply.usage.unwrap().input, reply.finished), (5, true), "{target}");
    }
}
