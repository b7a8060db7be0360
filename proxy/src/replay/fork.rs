//! The part of a replay that is recorded as a new run, and may reach the real provider.

use blackreel_protocol::RecordingExt;
use blackreel_protocol::dialect::Operation;
use blackreel_protocol::json::JsonCursor;
use blackreel_schemas::recording::Origin;
use blackreel_schemas::{Id, Recording};
use bytes::Bytes;
use http::header::CONTENT_LENGTH;
use http::request::Parts;
use http::{HeaderValue, Response};
use serde_json::Value;

use crate::body::{self, Body};
use crate::capture::{Capture, EXCHANGE_HEADER};
use crate::mcp_shim::ingest;
use crate::{Destination, Proxy, ProxyError, Route};

pub struct Fork {
    pub proxy: Proxy,
    /// Replaces the model that the app requests, in live requests.
    pub model: Option<String>,
    /// The run that is replayed.
    pub origin: Id,
}

impl Fork {
    pub(super) fn apply_labels(&self, route: &mut Route) {
        let labels = &mut route.labels;
        labels.forked_from = self.origin;
        // With the original run's name, the fork would be linked into that run.
        if !labels.run_name.is_empty() {
            labels.run_name = format!("{}~{}", labels.run_name, labels.launch);
        }
    }

    /// Starts recording an exchange that is served from `step` at no cost.
    pub(super) fn start_capture(
        &self,
        route: Route,
        head: &Parts,
        body: &[u8],
        step: &Recording,
    ) -> Capture {
        let mut capture = self.proxy.recorder().start_capture(route, head, step.upstream.clone());
        capture.record_request_bytes(body);
        capture.recording.set_origin(Origin::Replayed);
        capture.recording.is_usage_injected = step.is_usage_injected;
        capture
    }

    /// Forwards the request to the provider. `live` is the same request as a [`Recording`].
    pub(super) async fn forward(
        &self,
        mut route: Route,
        mut head: Parts,
        mut body: Bytes,
        live: &Recording,
    ) -> Response<Body> {
        if route.destination == Destination::McpShim {
            return ingest::build_invalid_request_error().to_response(&head);
        }
        if let (Some(model), Some((dialect, Operation::Generate))) =
            (&self.model, live.detect_dialect())
        {
            let requested_model =
                dialect.decode_prompt(live).map_or_default(|prompt| prompt.options.model);
            if replace_model(&mut route, &mut head, &mut body, &requested_model, model).is_none() {
                return ProxyError::bad_request("cannot apply --model: no model name was found in the request's body, headers or path")
                    .to_response(&head);
            }
        }
        self.proxy.forward(route, head, body::from_bytes(body)).await
    }
}

/// In a fork, records the replayed `response` as a new exchange with a new id.
pub(super) fn capture_response(
    mut response: Response<Body>,
    capture: Option<Capture>,
) -> Response<Body> {
    let Some(capture) = capture else { return response };
    response.headers_mut().remove(EXCHANGE_HEADER);
    capture.wrap_response(response)
}

/// Replaces model `old` with `new` in the body, a header or the path, depending on the dialect.
fn replace_model(
    route: &mut Route,
    head: &mut Parts,
    body: &mut Bytes,
    old: &str,
    new: &str,
) -> Option<()> {
    let member = JsonCursor::iter_members(body).find(|(name, _)| *name == "model");
    if let Some((_, value)) = member {
        let old = body.subslice_range(value)?;
        let name = Value::from(new).to_string();
        *body = [&body[..old.start], name.as_bytes(), &body[old.end..]].concat().into();
        head.headers.insert(CONTENT_LENGTH, body.len().into());
    } else if let Some(value) = head.headers.values_mut().find(|value| **value == *old) {
        *value = HeaderValue::try_from(new).ok()?;
    } else {
        let encode = |name: &str| name.replace(':', "%3A").replace('/', "%2F");
        let encodings = [(old.to_owned(), new.to_owned()), (encode(old), encode(new))];
        let (old, new) =
            encodings.iter().find(|(old, _)| !old.is_empty() && route.target.contains(old))?;
        route.target = route.target.replacen(old, new, 1);
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use http::Request;

    use super::*;

    #[test]
    fn model_is_replaced_in_body_header_or_path() {
        for (before, after) in [
            (
                ["/chat", "", r#"{"a":"m:1", "model":"m:1"}"#],
                ["/chat", "", r#"{"a":"m:1", "model":"n:2"}"#],
            ),
            (["/language-model", "m:1", "{}"], ["/language-model", "n:2", "{}"]),
            (["/model/m%3A1/converse", "", "{}"], ["/model/n%3A2/converse", "", "{}"]),
        ] {
            let request = Request::post(format!("/up{}", before[0])).header("id", before[1]);
            let (mut head, mut body) = request.body(Bytes::from(before[2])).unwrap().into_parts();
            let mut route = Route::extract("", &mut head, &Default::default()).unwrap();
            replace_model(&mut route, &mut head, &mut body, "m:1", "n:2").unwrap();
            let header = head.headers["id"].to_str().unwrap();
            assert_eq!([&*route.target, header, str::from_utf8(&body).unwrap()], after);
        }
    }
}
