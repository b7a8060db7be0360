//! The client matrix: real clients on a tool loop with a parallel call and a failing tool.
//! Each must produce one run with the expected tree and bill, and replay from another directory.

mod heavy;
mod sdks;

use std::fs;

use serde_json::{Value, json};

use crate::support::agent::{FINAL_REPLY, generate_shop_reply};
use crate::support::bill::to_nanodollars;
use crate::support::process::TestCommand;
use crate::support::provider::gateway::NANODOLLARS_PER_TOKEN;
use crate::support::{ExpectJson, MockProvider, TestAgent, TestEnvironment};

/// A client command in an isolated environment whose only provider is the mock.
struct ClientFixture {
    provider: MockProvider,
    env: TestEnvironment,
    argv: Vec<String>,
    variables: Vec<(&'static str, String)>,
}

impl ClientFixture {
    fn new(provider: MockProvider, argv: Vec<String>) -> Self {
        let env = TestEnvironment::new(&provider);
        // A request that bypasses Blackreel goes to the mock, which opens no tunnels.
        let variables = vec![("HTTPS_PROXY", provider.url().to_owned())];
        Self { provider, env, argv, variables }
    }

    fn from_agent(agent: &TestAgent) -> Self {
        Self::new(MockProvider::start(generate_shop_reply), agent.build_argv())
    }

    fn with_env(mut self, name: &'static str, value: &str) -> Self {
        self.variables.push((name, value.to_owned()));
        self
    }

    fn build_command(&self, args: &[&str]) -> TestCommand {
        let command = self.env.build_command(args).args(["--"]).args(&self.argv);
        self.variables.iter().fold(command, |command, (name, value)| command.env(name, value))
    }

    /// Records one run and returns its model exchanges. Asserts that the recorded token counts and
    /// costs match the provider's.
    #[track_caller]
    fn record_run(&self) -> Vec<Value> {
        let output = self.build_command(&["run"]).expect_success();
        assert!(output.stdout.contains(FINAL_REPLY), "{output:#?}");
        let tunnel = self.provider.list_requests().into_iter().find(|it| it.method() == "CONNECT");
        assert!(tunnel.is_none(), "the client tried to bypass the proxy: {tunnel:?}");
        let run = self.env.get_single_run();
        assert_eq!(run["outcome"], "ok", "{run:#}");
        let exchanges = run["exchanges"].expect_array().iter().filter(|it| it["kind"] == "model");
        let exchanges: Vec<Value> = exchanges.cloned().collect();

        let (mut billed_tokens, mut provider_tokens) =
            (Vec::new(), self.provider.list_token_counts());
        for exchange in &exchanges {
            let usage = &exchange["usage"];
            let tokens = ["input_tokens", "output_tokens"].map(|it| usage[it].as_u64().unwrap());
            let [input, output] = get_list_prices(exchange["model"].expect_str());
            let cost = tokens[0] * input + tokens[1] * output;
            assert_eq!(to_nanodollars(&exchange["cost_usd"]), cost as i64, "{exchange:#}");
            assert_eq!(usage["estimated"], false);
            billed_tokens.push(tokens);
        }
        billed_tokens.sort_unstable();
        provider_tokens.sort_unstable();
        assert_eq!(billed_tokens, provider_tokens);
        exchanges
    }

    /// Replays the run in another directory, with the provider stopped.
    #[track_caller]
    fn replay_run(&mut self) {
        self.provider.stop();
        let directory = self.env.resolve_path("../elsewhere");
        fs::create_dir(&directory).unwrap();
        // Without the settings file, the upstreams are passed as flags again.
        let _ = fs::remove_file(self.env.resolve_path("blackreel.toml"));
        let replay = self.build_command(&["replay", "last", "--run-tools", "all"]);
        let output = replay.current_dir(&directory).expect_success();
        assert!(output.stdout.contains(FINAL_REPLY), "{output:#?}");
    }

    /// Records, verifies and replays the shop's tool loop. `refund_outcome` is the expected outcome
    /// of the failed call: `unknown` for a client that does not mark failures.
    #[track_caller]
    fn verify_shop_loop(mut self, refund_outcome: &str) -> Vec<Value> {
        let exchanges = self.record_run();
        assert_eq!(format_tree(&exchanges), SHOP_TREE);
        assert_eq!(exchanges[0]["tool_calls"][1]["arguments"], json!({"order": "B-99"}));
        assert_eq!(exchanges[0]["tool_calls"][1]["outcome"], refund_outcome);
        self.verify_shop_bill();
        self.replay_run();
        exchanges
    }

    /// Asserts that each tool is billed for its definition, arguments and result, and that the
    /// longest result has the most tokens.
    #[track_caller]
    fn verify_shop_bill(&self) {
        let bill = self.env.run_json_command(&["costs", "--by", "tool"]);
        let results = ["refund", "look_up_order", "track_parcel"].map(|tool| {
            let line = bill.expect_array().iter().find(|line| line["key"] == tool).unwrap();
            let tokens = |part: &str| line["tokens"][part].as_u64().unwrap();
            assert_eq!(line["calls"], 1);
            assert!(tokens("definition") > 0 && tokens("arguments") > 0, "{line:#}");
            assert_eq!(tokens("carried") > tokens("result"), tool != "track_parcel", "{line:#}");
            tokens("result")
        });
        assert!(results[2] > 140 && results[..2].iter().all(|n| (1..60).contains(n)), "{bill:#}");
    }
}

const SHOP_TREE: &str = "look_up_order+refund(track_parcel(answer))";

/// Formats each exchange as its tool calls, followed by its children in parentheses.
fn format_tree(exchanges: &[Value]) -> String {
    fn format_children(parent: &Value, exchanges: &[Value]) -> String {
        let children = exchanges.iter().filter(|exchange| exchange["parent"] == *parent);
        let subtrees = children.map(|exchange| {
            let calls =
                exchange["tool_calls"].expect_array().iter().map(|call| call["name"].expect_str());
            let calls = calls.collect::<Vec<_>>().join("+");
            let name = if calls.is_empty() { "answer" } else { &calls };
            match format_children(&exchange["id"], exchanges).as_str() {
                "" => name.to_owned(),
                children => format!("{name}({children})"),
            }
        });
        let mut subtrees: Vec<String> = subtrees.collect();
        subtrees.sort();
        subtrees.join(", ")
    }
    format_children(&Value::Null, exchanges)
}

/// Returns the input and output prices of `model`, in nanodollars per token.
fn get_list_prices(model: &str) -> [u64; 2] {
    match model {
        "claude-sonnet-5-5" => [2_000, 10_000],
        "gpt-5.4" => [2_500, 15_000],
        "gpt-6.3-astra" => [8_000, 40_000],
        "gemini-2.5-flash" => [300, 2_500],
        "anthropic/claude-sonnet-5.5" => [NANODOLLARS_PER_TOKEN; 2],
        _ => panic!("get_list_prices has no price for model {model}"),
    }
}

fn build_streaming_variants(agent: TestAgent) -> [TestAgent; 2] {
    [agent.clone(), agent.with_streaming()]
}
