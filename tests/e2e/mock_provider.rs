//! Verifies that the official SDKs accept the mock provider's responses.

use crate::support::agent::{FINAL_REPLY, generate_shop_reply};
use crate::support::provider::MockTermination;
use crate::support::{MockDialect, MockProvider, MockReply, TestAgent, TestEnvironment};

#[test]
fn sdks_decode_streamed_and_non_streamed_replies_identically() {
    for dialect in MockDialect::ALL {
        let provider = MockProvider::start(generate_shop_reply);
        let env = TestEnvironment::new(&provider);
        let non_streamed =
            env.build_direct_command(&TestAgent::from_dialect(dialect)).expect_success().stdout;
        let streamed = env
            .build_direct_command(&TestAgent::from_dialect(dialect).with_streaming())
            .expect_success()
            .stdout;

        assert_eq!(streamed, non_streamed);
        assert!(
            non_streamed.contains("Error: there is no order B-99")
                && non_streamed.contains(FINAL_REPLY),
            "{non_streamed}"
        );
        assert_eq!(provider.count_requests(), 6);
    }
}

#[test]
fn sdks_detect_each_abnormal_stream_termination() {
    let cases = [
        (MockTermination::HttpError(400, "Too long".to_owned()), ["BadRequestError"; 3]),
        (MockTermination::Error("Overloaded".to_owned()), ["Overloaded"; 3]),
        (MockTermination::Aborted, ["incomplete chunked read"; 3]),
        (MockTermination::TokenLimit, ["max_tokens)", "length)", "incomplete)"]),
    ];
    for (termination, expected_texts) in cases {
        let provider = MockProvider::start(move |_| {
            MockReply::from_text("Well,").with_termination(termination.clone())
        });
        let env = TestEnvironment::new(&provider);
        for (dialect, expected_text) in MockDialect::ALL.into_iter().zip(expected_texts) {
            let output = env
                .build_direct_command(&TestAgent::from_dialect(dialect).with_streaming())
                .run_to_completion();
            let combined_output = output.stdout + &output.stderr;
            assert!(
                combined_output.contains(expected_text),
                "{dialect:?} output does not contain `{expected_text}`: {combined_output}"
            );
        }
    }
}
