use blackreel_schemas::recording::Header;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use prost::Message as _;
use serde_json::{Value, json};

use super::*;
use crate::RecordingExt;

const KEY: &str = "plantedCredential0123";

fn remove_credentials_and_verify(mut recording: Recording) -> Recording {
    remove_credentials(&mut recording);
    assert_eq!(memmem::find(&recording.encode_to_vec(), KEY.as_bytes()), None, "{recording:?}");
    recording
}

fn build_json_request(body: &Value) -> Recording {
    let request = HttpMessage { body: body.to_string().into(), ..HttpMessage::default() };
    Recording { request, ..Recording::default() }
}

#[test]
fn only_keys_are_removed_from_headers_and_query() {
    let mut recording = Recording {
        target: format!("/v1/models?alt=sse&key={KEY}&access_token={KEY}"),
        ..Recording::default()
    };
    for name in [
        "authorization",
        "x-api-key",
        "api-key",
        "x-goog-api-key",
        "cookie",
        "x-amz-security-token",
    ] {
        recording.request.headers.push(Header::new(name, KEY));
    }
    recording.response.headers =
        vec![Header::new("set-cookie", KEY), Header::new("x-ratelimit-limit-tokens", "9")];

    let recording = remove_credentials_and_verify(recording);

    assert_eq!(recording.target, "/v1/models?alt=sse&key=removed&access_token=removed");
    assert_eq!(recording.response.get_header("x-ratelimit-limit-tokens"), Some("9"));
}

#[test]
fn keys_are_removed_from_body_and_json_remains_valid() {
    for body in [
        json!({"mcp_servers": [{"name": "a", "authorization_token": KEY}]}),
        json!({"tools": [{"type": "mcp", "authorization": KEY, "headers": {"X-Key": KEY}}]}),
        json!({"providerOptions": {"gateway": {"byok": {"openai": [{"apiKey": KEY}]}}}}),
        json!({"providerOptions": {"anthropic": {"mcpServers": [{"authorizationToken": KEY}]}}}),
    ] {
        let mut recording = build_json_request(&body);
        recording.response.body = recording.request.body.clone();
        let recording = remove_credentials_and_verify(recording);
        assert!(recording.masked);
        assert_eq!(recording.request.body.len(), body.to_string().len());
        serde_json::from_slice::<Value>(&recording.request.body).unwrap();
    }
}

#[test]
fn tool_parameter_named_like_a_credential_is_unchanged() {
    let body =
        json!({"tools": [{"input_schema": {"properties": {"headers": {"type": "object"}}}}]});
    let expected =
        Recording { credential_rules_version: RULES_VERSION, ..build_json_request(&body) };
    assert_eq!(remove_credentials_and_verify(build_json_request(&body)), expected);
}

#[test]
fn rejected_key_is_removed_from_error_response() {
    let mut recording = Recording { status: 401, ..Recording::default() };
    recording.request.headers.push(Header::new("authorization", format!("Bearer {KEY}")));
    recording.response.body = format!(r#"{{"error":"Incorrect API key: {KEY}"}}"#).into();
    assert!(
        remove_credentials_and_verify(recording)
            .response
            .body
            .starts_with(br#"{"error":"Incorrect"#)
    );
}

#[test]
fn token_exchange_masks_request_and_response() {
    let mut recording = build_json_request(&json!({"assertion": KEY}));
    recording.target = "/v1/oauth/token".to_owned();
    recording.response.body = json!({"access_token": KEY}).to_string().into();
    assert!(remove_credentials_and_verify(recording).masked);
}

#[test]
fn only_the_key_is_removed_from_query_echoed_in_response() {
    let query = format!("?issue_key=PROJECT-1234567&api_key={KEY}");
    let mut recording =
        Recording { target: format!("/search{query}"), status: 200, ..Recording::default() };
    recording.response.headers.push(Header::new("link", format!("</search{query}&page=2>")));
    recording.response.body = json!({"next": query}).to_string().into();

    let next = format!("?issue_key=PROJECT-1234567&api_key={}", "*".repeat(KEY.len()));
    assert_eq!(
        remove_credentials_and_verify(recording).response.body,
        json!({"next": next}).to_string()
    );
}

#[test]
fn form_keys_are_removed_and_json_with_form_content_type_is_unchanged() {
    let sanitize_body = |body: &str| {
        let mut recording = Recording::default();
        let headers = vec![Header::new("content-type", "application/x-www-form-urlencoded")];
        recording.request =
            HttpMessage { headers, body: body.to_owned().into(), ..HttpMessage::default() };
        remove_credentials_and_verify(recording).request.body
    };
    let form = |key: &str| format!("text=key%3D1&auth_key={key}&lang=de");
    assert_eq!(sanitize_body(&form(KEY)), form(&"*".repeat(KEY.len())));
    let json = r#"{"url": "/?a=1&key=2", "lang": "de"}"#;
    assert_eq!(sanitize_body(json), json);
}

#[test]
fn reply_containing_a_placeholder_key_is_unchanged() {
    let mut recording = build_json_request(&json!({}));
    (recording.method, recording.target) = ("POST".into(), "/v1/chat/completions".into());
    recording.request.headers.push(Header::new("authorization", "Bearer sk-no-key-required"));
    recording.response.body = "Set the key to sk-no-key-required.".into();
    assert!(!remove_credentials_and_verify(recording).masked);
}

fn build_request(target: &str, body: &str) -> Recording {
    let request = HttpMessage { body: body.to_owned().into(), ..HttpMessage::default() };
    let (method, target) = ("POST".to_owned(), target.to_owned());
    Recording { method, target, request, status: 200, ..Recording::default() }
}

/// Returns `template` twice: with each `KEY` placeholder replaced by [`KEY`], and by its mask.
fn expand_template(template: &str) -> (String, String) {
    (template.replace("KEY", KEY), template.replace("KEY", &"*".repeat(KEY.len())))
}

#[test]
fn header_names_are_classified() {
    for name in [
        "aws-access-key",
        "cf-access-client-secret",
        "cf-aig-authorization",
        "helicone-auth",
        "ocp-apim-subscription-key",
        "x-api-key-2",
        "x-github-pat",
        "x-mcp-github-authorization",
        "x-mcp-server-auth-wiki",
        "x-portkey-aws-access-key-id",
        "x-portkey-vertex-service-account-json",
    ] {
        assert!(classify_name(name.as_bytes()).is_some(), "{name}");
    }
    for name in [
        "ai-gateway-auth-method",
        "anthropic-ratelimit-tokens-limit",
        "idempotency-key",
        "mcp-session-id",
        "www-authenticate",
        "x-amzn-bedrock-input-token-count",
        "x-author",
        "x-litellm-key-spend",
        "x-oauth-scopes",
    ] {
        assert_eq!(classify_name(name.as_bytes()), None, "{name}");
    }
}

#[test]
fn only_nested_credentials_are_removed_from_header_value() {
    for template in [
        r#"{"targets":[{"provider":"openai","api_key":"KEY"},{"virtual_key":"KEY"}]}"#,
        r#"[{"target-url":"https://h/?key=KEY","headers":{"Authorization":"KEY"},"onCodes":[429]}]"#,
        "%7B%22region%22%3A%22eu%22%2C%22apiKey%22%3A%22KEY%22%7D",
        "region=eu&api%5Fkey=KEY",
        "region=eu; token=KEY, tier=1",
        "https://KEY@host/v1?page=2&sig=KEY#access_token=KEY",
        r#"</items?api_key=KEY>; rel="next""#,
    ] {
        let (value, expected) = expand_template(template);
        let mut recording = Recording::default();
        recording.request.headers.push(Header::new("x-config", &value));
        recording.response.headers.push(Header::new("x-config", &value));
        let recording = remove_credentials_and_verify(recording);
        assert_eq!(recording.request.get_header("x-config"), Some(&*expected));
        assert_eq!(recording.response.get_header("x-config"), Some(&*expected));
    }
}

#[test]
fn credentials_in_nested_urls_and_json_are_removed_from_target() {
    for template in [
        "/fetch?url=https%3A%2F%2FKEY%40host%2F%3Ftoken%3DKEY%26page%3D2&lang=de",
        "/https://KEY@host/page",
        "/mcp?config=%7B%22apiKey%22%3A%22KEY%22%7D",
    ] {
        let (target, expected) = expand_template(template);
        assert_eq!(remove_credentials_and_verify(build_request(&target, "")).target, expected);
    }
    // `{"apiKey":"v"}` and `{"page":"v"}` in base64.
    let recording = build_request("/mcp?a=eyJhcGlLZXkiOiJ2In0%3D&b=eyJwYWdlIjoidiJ9", "");
    let expected = format!("/mcp?a={}&b=eyJwYWdlIjoidiJ9", "*".repeat(22));
    assert_eq!(remove_credentials_and_verify(recording).target, expected);
}

#[test]
fn only_credentials_are_removed_from_complete_or_truncated_request() {
    let model_templates = [
        r#"{"input":"a\\","tools":[{"server_url":"https:\/\/h\/?a=1\u0026searchApiKey=KEY&b=2"}]}"#,
        r#"{"mcp_servers":[{"name":"wiki","url":"https://KEY@h/sse?code=KEY"}]}"#,
        r#"{"tools":[{"mcpServers":[{"streamableHttpTransport":{"headers":{"X-A":"KEY"}}}]}]}"#,
        r#"{"tools":[{"retrieval":{"authConfig":{"apiKeyConfig":{"apiKeyString":"KEY"}}}}]}"#,
        r#"{"tools":[{"environment":{"network_policy":{"domain_secrets":[{"value":"KEY"}]}}}]}"#,
        r#"{"input":[{"type":"additional_tools","tools":[{"authorization":"KEY"}]}]}"#,
        r#"{"input":[{"type":"mcp_call","error":"cannot reach https://h/?key=KEY today"}]}"#,
        r#"{"data_sources":[{"parameters":{"index_name":"a","authentication":{"key":"KEY"}}}]}"#,
        r#"{"dataSources":[{"parameters":{"key":"KEY","connectionString":"KEY"}}]}"#,
        r#"{"user_config":{"model_list":[{"litellm_params":{"model":"m","api_key":"KEY"}}]}}"#,
        r#"{"aws_secret_access_key" : "KEY", "azure_ad_token":"KEY","vertex_credentials":"KEY"}"#,
        r#"{"extra_headers":{"anthropic-beta":"b","x-key":"KEY","x-c":"{\"api_key\":\"KEY\"}"}}"#,
    ];
    let other_templates = [
        r#"[{"provider":"openai","headers":{"Authorization":"KEY","Accept":"*/*"},"query":{}}]"#,
        r#"{"input":{"hf_token":"KEY","webhook":"https://h/?secret=KEY"}}"#,
        r#"{"channel":"general","token":"KEY"}"#,
        "{\"api_key\":\"KEY\"}\n{\"password\":\"KEY\"}",
    ];
    let requests = model_templates.map(|template| ("/v1/responses", template)).into_iter();
    for (target, template) in requests.chain(other_templates.map(|template| ("/run", template))) {
        let (body, expected) = expand_template(template);
        for length in [body.len(), body.rfind(KEY).unwrap() + KEY.len()] {
            let sanitized = remove_credentials_and_verify(build_request(target, &body[..length]));
            assert_eq!(sanitized.request.body, expected[..length]);
            assert_eq!(remove_credentials_and_verify(sanitized.clone()), sanitized);
        }
    }
}

#[test]
fn successful_response_retains_value_of_ambiguous_parameter() {
    let mut recording = build_request(&format!("/info?token={KEY}"), "");
    recording.status = 200;
    recording.response.body = json!({"address": KEY}).to_string().into();
    let expected = recording.response.body.clone();
    recording.remove_credentials();
    assert_eq!((&*recording.target, recording.response.body), ("/info?token=removed", expected));
}

#[test]
fn key_is_removed_from_multipart_field() {
    let (body, expected) = expand_template(
        "--b\r\nContent-Disposition: form-data; name=\"api_key\"\r\n\r\nKEY\r\n\
         --b\r\nContent-Disposition: form-data; name=\"lang\"\r\n\r\nde\r\n--b--",
    );
    let mut recording = build_request("/upload", &body);
    recording.request.headers.push(Header::new("content-type", "multipart/form-data; boundary=b"));
    assert_eq!(remove_credentials_and_verify(recording).request.body, expected);
}

#[test]
fn settings_schemas_and_conversations_are_unchanged() {
    let schema = json!({"properties": {"api_key": {"type": "string", "default": "none"}}});
    let arguments = json!({"password": "a", "tools": [{"url": "https://u:p@h/?key=1"}]});
    let model_request = json!({
        "max_tokens": 5,
        "prompt_cache_key": "tenant",
        "metadata": {"author": "ann", "issue_key": "A-1", "page": "https://h/a@b?q=1"},
        "chat_template_kwargs": {"eos_token": "</s>"},
        "guided_json": schema,
        "tools": [
            {"description": "Calls https://h/?key=1", "input_schema": schema},
            {"function": {"parameters": {"token": {"type": "string"}}}},
            {"type": "file_search", "filters": {"key": "region", "value": "eu"}},
        ],
        "system": "Use https://h/?api_key=1",
        "messages": [{"content": [{"signature": "s", "input": arguments}]}],
    });
    let other_request = json!({
        "key": "a", "nextPageToken": "b", "scroll_token": "c", "headers": ["Name"],
        "quotes": [{"token": "ETH"}, {"token": "0xdAC17F958D2ee523a2206206994597C13D831ec7"}],
    });
    let mcp_request = json!({"params": {"arguments": arguments, "_meta": {"progressToken": "p"}}});
    for (target, body) in
        [("/v1/messages", model_request), ("/items", other_request), ("/mcp", mcp_request)]
    {
        let mut recording = build_request(target, &body.to_string());
        if target == "/mcp" {
            recording.request.headers.push(Header::new("mcp-session-id", "1"));
        }
        assert_eq!(remove_credentials_and_verify(recording).request.body, body.to_string());
    }
}

#[test]
fn tool_credentials_are_removed_from_retrieved_response() {
    let (body, expected) = expand_template(
        "data: {\"response\":{\"tools\":[{\"server_url\":\"https://h/?key=KEY\"}]}}\n\n\
         data: {\"delta\":\"tools\",\"text\":\"https://h/?key=1\"}\n\n",
    );
    let mut recording = build_request("/v1/responses/resp_1", "");
    (recording.method, recording.response.body) = ("GET".to_owned(), body.into());
    assert_eq!(remove_credentials_and_verify(recording).response.body, expected);
}

#[test]
fn credentials_are_removed_from_quoted_urls() {
    let (text, expected) = expand_template("no https://h/?a=1&key=KEY or\n- …/mcp?apiKey=KEY\"}");
    assert_eq!(remove_url_credentials(&text), expected);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn removal_preserves_request_length_and_json_validity(
        text in r#"(https://|[?&=@#/\\"{}\[:,é\n]|%2[26]|%7B|%|key=|"token":"|\\u00|ey|a){0,40}"#,
    ) {
        let body = json!({"tools": [{"url": text}], "a": format!("{{{text}"), "auth": text});
        let body = body.to_string();
        let mut recording = build_request(&format!("/v1/responses?{text}"), &body);
        recording.request.headers.push(Header::new("x-config", &text));
        recording.response.body = text.into();
        remove_credentials(&mut recording);
        prop_assert_eq!(recording.request.body.len(), body.len());
        prop_assert!(serde_json::from_slice::<Value>(&recording.request.body).is_ok());
    }
}
