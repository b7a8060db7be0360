//! `POST /outcome`: lets an app override a run's outcome. It returns no data, so it requires no
//! token.

use blackreel_schemas::Id;
use blackreel_schemas::spool_entry::{EntrySink, OutcomeMark, SpoolEntry};
use http::request::Parts;
use http::{Method, Response, StatusCode};
use serde::Deserialize;

use crate::body::{self, Body};
use crate::{ProxyError, Route};

const MAX_REQUEST_BYTES: usize = 1 << 20;

const USAGE: &str = r#"POST /outcome requires {"run": NAME_OR_ID, "outcome": "ok" or "failed", "reason": TEXT}, or "exchange": ID instead of "run""#;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct OutcomeRequest {
    run: Option<String>,
    exchange: Option<Id>,
    outcome: ReportedOutcome,
    reason: Option<String>,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
enum ReportedOutcome {
    Ok,
    Failed,
}

/// Validates the outcome override, and discards it if `sink` is `None`.
pub(crate) async fn handle_request(
    route: &Route,
    head: &Parts,
    body: Body,
    sink: Option<&dyn EntrySink>,
) -> Result<Response<Body>, ProxyError> {
    if head.method != Method::POST {
        return Err(ProxyError::new(StatusCode::METHOD_NOT_ALLOWED, USAGE));
    }
    let json = body::read_to_end(body, MAX_REQUEST_BYTES).await.map_err(|_| {
        ProxyError::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            "the outcome request body is incomplete or exceeds 1 MiB",
        )
    })?;
    let request: OutcomeRequest = serde_json::from_slice(&json).map_err(|error| {
        ProxyError::bad_request(format!("invalid outcome request: {error}; {USAGE}"))
    })?;
    let explicit_target = request.exchange.map(|id| id.to_string()).or(request.run);
    let target = explicit_target.unwrap_or_else(|| route.labels.run_name.clone());
    if target.is_empty() {
        return Err(ProxyError::bad_request(format!(
            "the outcome request specifies no run; {USAGE}"
        )));
    }
    if let Some(sink) = sink {
        sink.submit(SpoolEntry::Mark(OutcomeMark {
            id: Id::now(),
            target,
            failed: request.outcome == ReportedOutcome::Failed,
            reason: request.reason.unwrap_or_default(),
        }));
    }
    Ok(body::build_empty_response(StatusCode::ACCEPTED))
}
