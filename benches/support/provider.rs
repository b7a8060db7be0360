//! A mock provider that responds with the step whose seed is at the end of the prompt.

use std::time::Duration;

use anyhow::Result;
use axum::body::Body;
use axum::extract::DefaultBodyLimit;
use axum::response::{IntoResponse, Response};
use axum::serve::ListenerExt;
use axum::{Json, Router};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::Uri;
use http::header::CONTENT_TYPE;
use memchr::memmem;
use serde_json::json;
use tokio::net::TcpListener;

use super::dialect::{BenchDialect, SeededReply};

const SEED_MARKER_PREFIX: &str = "[next step ";

/// Formats the marker that selects the step for `seed`. It is in the prompt, since gateways do not
/// forward headers.
pub fn format_seed_marker(seed: u64) -> String {
    format!("{SEED_MARKER_PREFIX}{seed:016x}]")
}

/// Starts the provider and returns its URL. With `event_interval`, each event is sent separately after that
/// delay.
pub async fn start_provider(event_interval: Option<Duration>) -> Result<String> {
    let handler =
        async move |uri: Uri, request: Bytes| build_response(&uri, &request, event_interval);
    serve_router(Router::new().fallback(handler)).await
}

pub async fn serve_router(router: Router) -> Result<String> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}", listener.local_addr()?);
    let listener = listener.tap_io(|socket| drop(socket.set_nodelay(true)));
    tokio::spawn(axum::serve(listener, router.layer(DefaultBodyLimit::disable())).into_future());
    Ok(url)
}

fn build_response(uri: &Uri, request: &[u8], event_interval: Option<Duration>) -> Response {
    let dialect =
        BenchDialect::ALL.into_iter().find(|each| each.get_path().starts_with(uri.path()));
    let Some((dialect, seed)) = dialect.zip(parse_seed(request)) else {
        return Json(json!({
            "id": format!("chatcmpl-{:x}", rand::random::<u64>()),
            "object": "chat.completion", "created": 1, "model": BenchDialect::Chat.get_model_name(),
            "choices": [{"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": "It has shipped."}}],
            "usage": {"prompt_tokens": 30, "completion_tokens": 5, "total_tokens": 35},
        }))
        .into_response();
    };
    let events = dialect.build_events(&SeededReply::new(seed), request.len() / 4);
    let events = stream::iter(events).then(move |event| async move {
        if let Some(event_interval) = event_interval {
            tokio::time::sleep(event_interval).await;
        }
        Ok::<_, !>(event)
    });
    ([(CONTENT_TYPE, "text/event-stream")], Body::from_stream(events)).into_response()
}

fn parse_seed(request: &[u8]) -> Option<u64> {
    let start = memmem::rfind(request, SEED_MARKER_PREFIX.as_bytes())? + SEED_MARKER_PREFIX.len();
    u64::from_str_radix(str::from_utf8(request.get(start..start + 16)?).ok()?, 16).ok()
}
