//! Amazon Bedrock: Converse, which has one format for all models, and Invoke, which uses each
//! model's native format.

mod converse;
mod invoke;
mod message;
mod stream;
mod usage;

use blackreel_schemas::Recording;
pub(super) use converse::Converse;
pub(super) use invoke::Invoke;
use serde_json::{Value, json};
pub(super) use usage::parse_header_usage;

use super::RequestOptions;
use super::request::parse_model_from_path;

/// Returns the action of a POST request to `/model/{id}/{action}`.
pub(super) fn parse_action<'a>(method: &str, path: &'a str) -> Option<&'a str> {
    let (model, action) = path.rsplit_once('/')?;
    (method == "POST" && model.contains("/model/")).then_some(action)
}

fn parse_options(recording: &Recording) -> RequestOptions {
    RequestOptions {
        model: parse_model_from_path(recording.path()).unwrap_or_default(),
        stream: recording.path().ends_with("-stream"),
        ..RequestOptions::default()
    }
}

fn build_error_body(message: &str) -> Value {
    json!({"message": message})
}
