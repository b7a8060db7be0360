//! A panic in the analysis of one exchange does not affect other exchanges.

use super::*;

/// No known input causes a panic, so the test injects a stored row whose `turn` overflows.
#[test]
#[cfg(debug_assertions)]
fn panic_stores_exchange_as_undecoded_in_its_run() {
    let mut fixture = AnalyzerFixture::new();
    let build_session_chat = |lines| with_header(build_chat_exchange(lines), "x-session-id", "one");
    let first = fixture.analyze(build_session_chat(&["Hello", "How can I help?"]));
    fixture.rows[0].turn = u32::MAX;
    fixture.restart_analyzer();

    let second =
        fixture.analyze(build_session_chat(&["Hello", "How can I help?", "Tell a joke", "No."]));
    assert_eq!((second.kind, second.run, second.status), (ExchangeKind::Undecoded, first.run, 200));
    assert_eq!(fixture.analyze(build_chat_exchange(&["Next", "Fine."])).kind, ExchangeKind::Model);
}
