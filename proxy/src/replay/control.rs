//! The replay's control endpoints, under `/replay`. See `docs/replay.md`.

use blackreel_schemas::item::ToolOutcome;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Method, Response, StatusCode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::ReplayError;
use super::state::ReplayState;
use crate::body::{self, Body};
use crate::{ProxyError, REPLAY_SEGMENT};

#[derive(Deserialize)]
struct RegisterToolsRequest {
    names: Vec<String>,
}

#[derive(Deserialize)]
struct ToolResultRequest {
    name: String,
    arguments: Value,
}

impl ReplayState {
    pub(super) fn handle_control_request(
        &mut self,
        method: &Method,
        path: &str,
        body: &[u8],
    ) -> Result<Response<Body>, ProxyError> {
        let not_found = |message: String| ProxyError::new(StatusCode::NOT_FOUND, message);
        let turn = path.strip_prefix("/turns/").and_then(|number| number.parse().ok());
        let response_json = match (method.as_str(), path, turn) {
            ("GET", "/report", _) => json!(self.build_report()),
            ("GET", "/turns", _) => json!(self.matcher.index.list_turns()),
            ("GET", _, Some(turn)) => {
                json!(
                    self.matcher
                        .index
                        .get_turn(turn)
                        .map_err(|error| not_found(error.to_string()))?
                )
            }
            ("POST", "/tools", _) => {
                self.tools.register_wrapped(&parse_body::<RegisterToolsRequest>(body)?.names);
                json!({})
            }
            ("POST", "/result", _) => self.get_tool_result(parse_body(body)?).map_err(not_found)?,
            _ => {
                let endpoints = "GET /turns, /turns/N and /report, and POST /tools and /result";
                return Err(not_found(format!(
                    "no route matches {method} {path}; the endpoints under /{REPLAY_SEGMENT} are {endpoints}"
                )));
            }
        };
        let mut response = Response::new(body::from_bytes(response_json.to_string()));
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        Ok(response)
    }

    fn get_tool_result(
        &mut self,
        ToolResultRequest { name, arguments }: ToolResultRequest,
    ) -> Result<Value, String> {
        match self.tools.take_result(&mut self.matcher.index, &name, &arguments) {
            Some(result) => {
                let failed = result.outcome == ToolOutcome::Failed;
                self.matcher.comparator.add_supplied_result(&result);
                Ok(
                    json!({"live": false, "text": result.join_text(), "failed": failed, "content": result.content}),
                )
            }
            None if self.report.live > 0 => Ok(json!({"live": true})),
            None => {
                let error = ReplayError::NoResult { tool: name, arguments: arguments.to_string() };
                let message = error.to_string();
                self.report.problems.push(error);
                self.report.refused += 1;
                Err(message)
            }
        }
    }
}

fn parse_body<T: DeserializeOwned>(body: &[u8]) -> Result<T, ProxyError> {
    serde_json::from_slice(body).map_err(|error| {
        ProxyError::bad_request(format!("invalid JSON in the replay control request: {error}"))
    })
}
