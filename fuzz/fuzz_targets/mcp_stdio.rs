//! An MCP connection over stdio, in which server lines start with `<`. The shim's recordings must
//! be parseable, and rewriting a message's ids to those of the same request must not change its
//! meaning.

#![no_main]

use blackreel_protocol::mcp::{self, McpRequest};
use blackreel_proxy::mcp_shim::ServerIdentity;

#[allow(dead_code)]
#[path = "../../proxy/src/mcp_shim/exchange_assembler.rs"]
mod exchange_assembler;

libfuzzer_sys::fuzz_target!(|lines: &[u8]| {
    let identity = ServerIdentity { key: "server".into(), name: None, session: "1".into() };
    let mut assembler = exchange_assembler::ExchangeAssembler::new(identity);
    let completed_recordings = lines.split(|&byte| byte == b'\n').filter_map(|line| match line {
        [b'<', line @ ..] => assembler.handle_server_line(line),
        _ => assembler.handle_client_line(line),
    });
    let completed_recordings: Vec<_> = completed_recordings.collect();
    for recording in completed_recordings.into_iter().chain(assembler.close()) {
        let request = McpRequest::from_recording(&recording).unwrap();
        let _ =
            (request.canonicalize_arguments(), request.extract_payload(), request.matches_tool_name("tool"));
        // Over HTTP, a response body can be arbitrary bytes.
        for body in [recording.response.body.clone(), lines.to_vec().into()] {
            let mut recording = recording.clone();
            recording.response.body = body.clone();
            assert!(
                request
                    .parse_response(&recording)
                    .is_none_or(|response| response.end <= body.len())
            );
            mcp::list_server_request_ids(&body).for_each(drop);
            for (json, _) in mcp::split_messages(&body) {
                let rewritten_json = request.rewrite_request_ids(&request, &json);
                assert_eq!(
                    mcp::parse_message(&rewritten_json).is_some(),
                    mcp::parse_message(&json).is_some()
                );
            }
        }
    }
});
