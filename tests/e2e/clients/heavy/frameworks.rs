//! Agent frameworks, and SDKs with a built-in tool loop.

use std::fs;

use serde_json::json;

use crate::clients::{ClientFixture, SHOP_TREE, build_streaming_variants, format_tree};
use crate::support::agent::{FINAL_REPLY, find_installed_program, generate_shop_reply};
use crate::support::provider::MockEntry;
use crate::support::provider::gateway::FINAL_PROVIDER;
use crate::support::{MockProvider, MockReply, TestAgent};

/// Creates a fixture whose proxy requests streamed usage, as it does for OpenAI's host.
fn create_fixture_with_usage_injection(agent: &TestAgent) -> ClientFixture {
    let fixture = ClientFixture::from_agent(agent);
    let url = fixture.provider.url();
    let settings = format!("[upstreams.openai]\nurl = '{url}'\nask_for_usage = true");
    fs::write(fixture.env.resolve_path("blackreel.toml"), settings).unwrap();
    fixture
}

#[test]
#[ignore = "needs tests/install-clients"]
fn openai_agents_sdk_records_and_replays() {
    for agent in build_streaming_variants(TestAgent::from_framework_script("agents_sdk_agent.py")) {
        ClientFixture::from_agent(&agent).verify_shop_loop("unknown");
    }
}

#[test]
#[ignore = "needs tests/install-clients"]
fn openai_agents_sdk_records_and_replays_agent_as_tool() {
    let provider = MockProvider::start(|conversation| {
        if !conversation.entries.contains(&MockEntry::System("Delegate.".to_owned())) {
            return generate_shop_reply(conversation);
        }
        match conversation.count_turn_results() {
            0 => MockReply::default()
                .with_call("ask_shop", json!({"input": "Look into A-17 and B-99."})),
            _ => MockReply::from_text(FINAL_REPLY),
        }
    });
    let agent = TestAgent::from_framework_script("agents_sdk_agent.py").arg("--team");
    let mut fixture = ClientFixture::new(provider, agent.build_argv());
    assert_eq!(format_tree(&fixture.record_run()), format!("ask_shop(answer, {SHOP_TREE})"));
    fixture.verify_shop_bill();
    fixture.replay_run();
}

#[test]
#[ignore = "needs tests/install-clients"]
fn google_genai_records_and_replays() {
    for agent in build_streaming_variants(TestAgent::from_framework_script("genai_agent.py")) {
        ClientFixture::from_agent(&agent)
            .with_env("GEMINI_API_KEY", "mock")
            .verify_shop_loop("failed");
    }
}

#[test]
#[ignore = "needs tests/install-clients"]
fn pydantic_ai_records_and_replays() {
    let agent = |model| TestAgent::from_framework_script("pydantic_agent.py").arg(model);
    ClientFixture::from_agent(&agent("anthropic:claude-sonnet-5-5").with_streaming())
        .verify_shop_loop("failed");
    ClientFixture::from_agent(&agent("openai:gpt-5.4")).verify_shop_loop("unknown");
    for agent in build_streaming_variants(agent("google:gemini-2.5-flash")) {
        ClientFixture::from_agent(&agent)
            .with_env("GEMINI_API_KEY", "mock")
            .verify_shop_loop("failed");
    }
}

#[test]
#[ignore = "needs tests/install-clients"]
fn langchain_and_langgraph_record_and_replay() {
    let agent = |model| TestAgent::from_framework_script("langchain_agent.py").arg(model);
    ClientFixture::from_agent(&agent("anthropic:claude-sonnet-5-5")).verify_shop_loop("failed");
    create_fixture_with_usage_injection(&agent("openai:gpt-5.4").with_streaming())
        .verify_shop_loop("unknown");
}

#[test]
#[ignore = "needs tests/install-clients"]
fn llama_index_records_and_replays() {
    for agent in build_streaming_variants(TestAgent::from_framework_script("llama_index_agent.py"))
    {
        create_fixture_with_usage_injection(&agent).verify_shop_loop("unknown");
    }
}

fn create_ai_sdk_fixture(flags: &[&str]) -> ClientFixture {
    let script = find_installed_program("clients/ai_sdk_agent.mjs");
    let argv = ["node", &script].into_iter().chain(flags.iter().copied()).map(String::from);
    ClientFixture::new(MockProvider::start(generate_shop_reply), argv.collect())
}

#[test]
#[ignore = "needs tests/install-clients"]
fn ai_sdk_records_and_replays_with_provider() {
    create_ai_sdk_fixture(&[]).verify_shop_loop("failed");
    create_ai_sdk_fixture(&["--stream"]).verify_shop_loop("failed");
}

#[test]
#[ignore = "needs tests/install-clients"]
fn ai_sdk_records_and_replays_with_gateway() {
    for flags in [&["--gateway"][..], &["--gateway", "--stream"]] {
        for exchange in create_ai_sdk_fixture(flags)
            .with_env("AI_GATEWAY_API_KEY", "mock")
            .verify_shop_loop("failed")
        {
            assert_eq!(exchange["pricing"], "reported");
            assert_eq!(exchange["answered_by"], FINAL_PROVIDER);
        }
    }
}
