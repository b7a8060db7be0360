//! Labels, outcome overrides and rejected requests.

use blackreel_schemas::Id;
use blackreel_schemas::recording::ExchangeLabels;
use blackreel_schemas::spool_entry::SpoolEntry;
use futures_util::FutureExt;

use crate::harness::{
    HarnessOptions, ProxyHarness, bind_listener, find_header, get_start_line, read_error_response,
};

#[tokio::test]
async fn url_and_header_labels_override_launch_labels() {
    let tags = |tags: &[(&str, &str)]| tags.iter().map(|&(k, v)| (k.into(), v.into())).collect();
    let launch = ExchangeLabels {
        launch: Id::now(),
        app: "default".into(),
        tags: tags(&[("env", "ci"), ("user", "none")]),
        ..ExchangeLabels::default()
    };
    let mut harness =
        HarnessOptions { labels: launch.clone(), ..HarnessOptions::default() }.start_proxy().await;

    let head = harness.run_exchange("/run/caf%C3%A9%2F1/up/a?b", "x-blackreel-app: \r\n").await;
    assert_eq!(get_start_line(&head), "POST /a?b HTTP/1.1");
    let expected = ExchangeLabels { run_name: "café/1".into(), ..launch.clone() };
    assert_eq!(harness.receive_recording().await.labels, expected);

    let headers = "x-blackreel-run: 日本\r\nx-blackreel-app: shop\r\n\
                   x-blackreel-tags: user = a=b ,, beta\r\nx-blackreel-tags: n=1\r\n";
    assert!(!harness.run_exchange("/run/other/up/a", headers).await.contains("blackreel"));
    let tags = tags(&[("beta", ""), ("env", "ci"), ("n", "1"), ("user", "a=b")]);
    let expected = ExchangeLabels { run_name: "日本".into(), app: "shop".into(), tags, ..launch };
    assert_eq!(harness.receive_recording().await.labels, expected);
}

#[tokio::test]
async fn request_cannot_reach_another_host_or_escape_base_path() {
    let harness = ProxyHarness::start_with_upstream("http://PROVIDER/base").await;
    let other_listener = bind_listener().await;
    let other_address = other_listener.local_addr().unwrap();
    for (request, status) in [
        (format!("GET http://{other_address}/up/a"), 400),
        (format!("CONNECT {other_address}"), 400),
        (format!("GET //{other_address}/up/a"), 404),
        (format!("GET /up@{other_address}/a"), 404),
        ("OPTIONS *".into(), 404),
        ("GET /up/../a".into(), 400),
        ("GET /up/a/%2e%2E/%2e./b".into(), 400),
        ("GET /up/..%2Fa".into(), 400),
        ("GET /up/..%5Ca".into(), 400),
        ("GET /up/..;/a".into(), 400),
    ] {
        let app = harness.send_raw(format!("{request} HTTP/1.1\r\n\r\n")).await;
        assert_eq!(read_error_response(app).await.0, status, "{request}");
    }
    assert_eq!(harness.stats.exchange_count(), 0);

    let provider = harness.provider.local_addr().unwrap().to_string();
    for rest in
        [format!("//{other_address}/a"), format!("/@{other_address}"), "/a..b?c=/../".into()]
    {
        let head = harness
            .run_exchange(&format!("/up{rest}"), &format!("host: {other_address}\r\n"))
            .await;
        assert_eq!(get_start_line(&head), format!("POST /base{rest} HTTP/1.1"));
        assert_eq!(find_header(&head, "host"), Some(&*provider));
    }
    assert!(other_listener.accept().now_or_never().is_none());
}

#[tokio::test]
async fn unforwardable_request_returns_actionable_error() {
    let sigv4_header = "authorization: AWS4-HMAC-SHA256 Credential=a\r\n";
    for (url, target, headers, status, expected_message) in [
        ("http://PROVIDER", "/v1/messages", "", 404, "up; or add an upstream with --upstream"),
        ("http://PROVIDER", "/up/model/m/converse", sigv4_header, 400, "AWS_BEARER_TOKEN_BEDROCK"),
        ("http://PROXY/up", "/up/a", "", 508, "`up` is this proxy"),
    ] {
        let harness = ProxyHarness::start_with_upstream(url).await;
        let error = read_error_response(harness.send_post(target, headers, "{}").await).await;
        assert!(error.0 == status && error.1.contains(expected_message), "{error:?}");
    }
}

#[tokio::test]
async fn outcome_override_targets_run_by_name_exchange_or_url() {
    let mut harness = ProxyHarness::start().await;
    let id = Id::now().to_string();
    let by_exchange = format!(r#"{{"exchange":"{id}","outcome":"ok"}}"#);
    for (target, body, expected) in [
        ("/outcome", r#"{"run":"a","outcome":"failed","reason":"why"}"#, ("a", true, "why")),
        ("/outcome", &by_exchange, (&id, false, "")),
        ("/run/b/outcome", r#"{"outcome":"failed","reason":null}"#, ("b", true, "")),
    ] {
        let head = harness.send_post(target, "", body).await.read_head().await;
        assert_eq!(get_start_line(&head), "HTTP/1.1 202 Accepted");
        let Ok(SpoolEntry::Mark(outcome_override)) = harness.entries.try_recv() else {
            panic!("no outcome override was submitted for {body}")
        };
        assert_eq!(
            (&*outcome_override.target, outcome_override.failed, &*outcome_override.reason),
            expected
        );
    }
    for body in ["", r#"{"outcome":"ok"}"#, r#"{"run":"a","outcome":"fine"}"#] {
        let (status, message) =
            read_error_response(harness.send_post("/outcome", "", body).await).await;
        assert!(status == 400 && message.contains("POST /outcome requires"), "{message}");
    }
    assert!(harness.entries.is_empty());
}
