//! Embeddings, in every provider's format. Only the input and its token count are needed, so the
//! vectors are skipped.

use blackreel_schemas::Recording;
use blackreel_schemas::item::{Content, Item, Role};
use serde::Deserialize;
use serde_json::{Value, json};

use super::lenient_deserialize::{deserialize_list, deserialize_object};
use super::request::parse_model_from_path;
use super::{
    Dialect, Operation, ProviderError, Reply, RequestOptions, TokenUsage, bedrock, openai, vercel,
};
use crate::json::{JsonCursor, LenientValue, first_non_null, parse};
use crate::storage::body_split::RequestMembers;

const VECTOR_MEMBERS: [&str; 5] =
    ["data", "embedding", "embeddings", "embeddingsByType", "predictions"];

pub(super) struct Embeddings;

/// One element of Vertex's `predictions`, which has an input's token count next to its vector.
#[derive(Default, Deserialize)]
#[serde(default)]
struct VertexEmbeddingPrediction {
    #[serde(deserialize_with = "deserialize_object")]
    embeddings: EmbeddingMetadata,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct EmbeddingMetadata {
    statistics: Value,
}

#[derive(Deserialize)]
struct VertexEmbeddingPredictions(
    #[serde(deserialize_with = "deserialize_list")] Vec<VertexEmbeddingPrediction>,
);

impl Dialect for Embeddings {
    fn name(&self) -> &'static str {
        "embeddings"
    }

    fn classify_request(&self, method: &str, path: &str) -> Option<Operation> {
        const EMBEDDING_SUFFIXES: [&str; 5] = [
            "/embeddings",
            "/embedding-model",
            "/api/embed",
            ":embedContent",
            ":batchEmbedContents",
        ];
        // Vertex's `:predict` and Bedrock's `invoke` serve every kind of model.
        let is_generic_endpoint =
            path.ends_with(":predict") || bedrock::parse_action(method, path) == Some("invoke");
        let is_embedding = EMBEDDING_SUFFIXES.iter().any(|suffix| path.ends_with(suffix))
            || (is_generic_endpoint && parse_model_from_path(path)?.contains("embed"));
        (method == "POST" && is_embedding).then_some(Operation::Embed)
    }

    fn get_prompt_fields(&self) -> &'static [&'static str] {
        &["input", "values", "texts", "inputText", "prompt", "content", "instances", "requests"]
    }

    fn parse_items(&self, _: &str, value: &Value) -> Vec<Item> {
        Role::User.build_items(parse_inputs(value))
    }

    fn parse_options(&self, recording: &Recording, members: &RequestMembers<'_>) -> RequestOptions {
        let options = openai::parse_options(members);
        let header_model = recording.request.get_header("ai-model-id").map(str::to_owned);
        let model = header_model
            .or_else(|| parse_model_from_path(recording.path()))
            .unwrap_or(options.model);
        RequestOptions { model, ..options }
    }

    fn parse_response(&self, recording: &Recording) -> Reply {
        let summary =
            JsonCursor::iter_members(&recording.response.body).map(|(name, json)| match name {
                "predictions" => (name, sum_prediction_tokens(json)),
                _ if VECTOR_MEMBERS.contains(&name) => (name, json!([])),
                _ => (name, parse(json).unwrap_or_default()),
            });
        let reply = self.parse_unary_reply(&summary.collect());
        let usage = reply.usage.or_else(|| bedrock::parse_header_usage(&recording.response));
        // The counts follow the vectors, so a truncated body may lack them.
        Reply { finished: reply.finished && !recording.is_response_truncated(), usage, ..reply }
    }

    fn parse_unary_reply(&self, body: &Value) -> Reply {
        let counts = &body["usage"];
        let input = first_non_null([
            &counts["prompt_tokens"],
            &counts["total_tokens"],
            &counts["tokens"],
            &body["usageMetadata"]["promptTokenCount"],
            &body["prompt_eval_count"],
            &body["inputTextTokenCount"],
            &body["predictions"]["tokens"],
        ]);
        let mut reply = Reply {
            model: body["model"].to_text(),
            provider: body["provider"].str_or_empty().to_owned(),
            finished: VECTOR_MEMBERS.iter().any(|name| !body[name].is_null()),
            error: ProviderError::new(&body["error"]),
            usage: input
                .is_number()
                .then(|| TokenUsage { input: input.u64_or_zero(), ..TokenUsage::default() }),
            reported_cost: openai::parse_reported_cost(counts),
            ..Reply::default()
        };
        vercel::apply_gateway_metadata(&mut reply, &body["providerMetadata"]);
        reply
    }
}

fn parse_inputs(value: &Value) -> Vec<Content> {
    match value {
        Value::Array(tokens) if tokens.first().is_some_and(Value::is_number) => {
            vec![Content::Opaque { kind: "tokens".to_owned(), json: value.to_string() }]
        }
        Value::Array(elements) => elements.iter().flat_map(parse_inputs).collect(),
        Value::Object(_) => {
            parse_inputs(first_non_null(["content", "parts", "text"].map(|k| &value[k])))
        }
        _ => Content::from_text(value.str_or_empty()).into_iter().collect(),
    }
}

fn sum_prediction_tokens(json: &[u8]) -> Value {
    let predictions = parse(json).map_or_default(|VertexEmbeddingPredictions(elements)| elements);
    let counts = predictions
        .iter()
        .map(|prediction| prediction.embeddings.statistics["token_count"].as_f64());
    json!({"tokens": counts.sum::<Option<f64>>()})
}
