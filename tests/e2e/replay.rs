//! Recorded apps under `blackreel replay`.

use crate::support::agent::{FINAL_REPLY, generate_shop_reply};
use crate::support::{ExpectJson, MockDialect, MockProvider, TestAgent, TestEnvironment};

fn assert_replays_without_provider(agent: &TestAgent) {
    let mut provider = MockProvider::start(generate_shop_reply);
    let env = TestEnvironment::new(&provider);
    let recorded = env.build_run_command(agent).expect_success().stdout;
    assert!(recorded.contains(FINAL_REPLY), "{recorded}");
    let run = env.get_single_run();

    provider.stop();
    assert_eq!(
        env.build_replay_command(run["id"].expect_str(), agent).expect_success().stdout,
        recorded
    );
}

#[test]
fn an_anthropic_tool_loop_replays_to_the_same_output() {
    assert_replays_without_provider(&TestAgent::from_dialect(MockDialect::Anthropic));
    assert_replays_without_provider(
        &TestAgent::from_dialect(MockDialect::Anthropic).with_streaming(),
    );
}

#[test]
fn a_chat_tool_loop_replays_to_the_same_output() {
    assert_replays_without_provider(&TestAgent::from_dialect(MockDialect::Chat));
    assert_replays_without_provider(&TestAgent::from_dialect(MockDialect::Chat).with_streaming());
}

#[test]
fn a_responses_tool_loop_replays_to_the_same_output() {
    assert_replays_without_provider(&TestAgent::from_dialect(MockDialect::Responses));
    assert_replays_without_provider(
        &TestAgent::from_dialect(MockDialect::Responses).with_streaming(),
    );
}

#[test]
fn loop_with_provider_side_history_replays_to_same_output() {
    assert_replays_without_provider(
        &TestAgent::from_dialect(MockDialect::Responses).arg("--chain"),
    );
}
