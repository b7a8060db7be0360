use blackreel_schemas::recording::Header;
use serde_json::json;

use super::*;

fn build_post_recording(accept: &str, body: &Value) -> Recording {
    let mut recording = Recording { method: "POST".into(), ..Recording::default() };
    recording.request.headers.push(Header::new("accept", accept));
    recording.request.body = body.to_string().into();
    recording
}

fn build_call(id: Value, tool: &str) -> McpRequest {
    let params = json!({"name": tool, "_meta": {"progressToken": id}});
    let body = json!({"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": params});
    McpRequest::from_recording(&build_post_recording(ACCEPT, &body)).unwrap()
}

#[test]
fn other_json_rpc_and_other_streams_are_not_mcp() {
    let rpc = json!({"jsonrpc": "2.0", "id": 1, "method": "eth_call"});
    assert_eq!(McpRequest::from_recording(&build_post_recording("application/json", &rpc)), None);
    assert_eq!(
        McpRequest::from_recording(&build_post_recording(ACCEPT, &json!({"query": "mugs"}))),
        None
    );
    assert_eq!(McpRequest::from_recording(&build_post_recording(ACCEPT, &json!([rpc]))), None);
}

#[test]
fn tool_matches_client_prefixed_and_normalized_names() {
    let request = build_call(1.into(), "orders.find");
    for name in ["orders.find", "orders_find", "mcp__shop__orders_find", "shop-orders_find"] {
        assert!(request.matches_tool_name(name), "{name}");
    }
    assert!(!request.matches_tool_name("backorders_find"));
}

#[test]
fn rewriting_request_ids_preserves_all_other_bytes() {
    let (recorded, live) = (build_call(3.into(), "a"), build_call("x".into(), "a"));
    for (before, after) in [
        (r#"{"result":{"id":3,"n":1.10},"id": 3}"#, r#"{"result":{"id":3,"n":1.10},"id": "x"}"#),
        (
            r#"{"method":"p","params":{"progressToken":3}}"#,
            r#"{"method":"p","params":{"progressToken":"x"}}"#,
        ),
        (r#"{"id":3,"method":"roots/list"}"#, r#"{"id":3,"method":"roots/list"}"#),
    ] {
        assert_eq!(live.rewrite_request_ids(&recorded, before.as_bytes()), after.as_bytes());
    }
}

#[test]
fn tool_and_protocol_errors_are_parsed_from_json_and_sse_bodies() {
    let failed = json!({"isError": true, "content": [{"type": "text", "text": "No."}]});
    for (member, value) in [("result", failed), ("error", json!({"message": "No."}))] {
        let json = json!({"jsonrpc": "2.0", "id": 1, member: value}).to_string().into_bytes();
        let log_event = encode_event(br#"{"jsonrpc":"2.0","method":"notifications/message"}"#);
        for body in [[encode_event(&json), log_event].concat(), json] {
            let mut recording = Recording::default();
            recording.response.body = body.into();
            assert_eq!(
                build_call(1.into(), "a").parse_response(&recording).unwrap().error.unwrap(),
                "No."
            );
        }
    }
}
