//! Requests that a policy rejects.

use blackreel_proxy::{Policy, ProxyError, RoutedRequest};
use futures_util::FutureExt;
use http::StatusCode;

use crate::harness::{HarnessOptions, get_start_line, read_error_response};

/// Rejects the requests of the run `blocked`.
struct BlockedRunPolicy;

impl Policy for BlockedRunPolicy {
    fn check_request(&self, request: &RoutedRequest<'_>) -> Result<(), ProxyError> {
        if request.route.labels.run_name != "blocked" {
            return Ok(());
        }
        let message = format!("{} {} is blocked", request.head.method, request.route.path());
        Err(ProxyError::new(StatusCode::PAYMENT_REQUIRED, message))
    }
}

#[tokio::test]
async fn rejected_request_is_neither_sent_nor_recorded() {
    let options = HarnessOptions { policy: Some(Box::new(BlockedRunPolicy)), ..Default::default() };
    let harness = options.start_proxy().await;

    let app = harness.send_post("/up/v1/messages", "x-blackreel-run: blocked\r\n", "{}").await;
    let expected = (402, "Blackreel: POST /v1/messages is blocked".to_owned());
    assert_eq!(read_error_response(app).await, expected);
    assert!(harness.provider.accept().now_or_never().is_none());

    let head = harness.run_exchange("/run/allowed/up/v1/messages", "").await;
    assert_eq!(get_start_line(&head), "POST /v1/messages HTTP/1.1");
    assert_eq!(harness.take_single_recording().await.labels.run_name, "allowed");
}

#[tokio::test]
async fn policy_does_not_apply_to_outcome_overrides() {
    let options = HarnessOptions { policy: Some(Box::new(BlockedRunPolicy)), ..Default::default() };
    let harness = options.start_proxy().await;

    let mut app = harness.send_post("/run/blocked/outcome", "", r#"{"outcome":"failed"}"#).await;
    assert_eq!(get_start_line(&app.read_head().await), "HTTP/1.1 202 Accepted");
}
