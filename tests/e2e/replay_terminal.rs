//! Behavior of `replay` that applies only on a terminal.

use std::fs::{self, File};

use crate::support::agent::{FINAL_REPLY, generate_shop_reply};
use crate::support::test_environment::BLACKREEL;
use crate::support::{MockProvider, TestAgent, TestEnvironment};

#[test]
fn terminal_replay_prompts_for_consent_and_prints_coloured_diff() {
    let provider = MockProvider::start(generate_shop_reply);
    let (env, agent) =
        (TestEnvironment::new(&provider), TestAgent::from_script("nondeterministic_agent.py"));
    env.build_run_command(&agent).expect_success();
    let replay_with_input = |keys: &str| {
        fs::write(env.resolve_path("keys"), keys).unwrap();
        let terminal = env.build_direct_command(&TestAgent::from_script("terminal.py"));
        let mut command =
            terminal.args([BLACKREEL, "replay", "last", "--"]).args(agent.build_argv());
        command.inner.stdin(File::open(env.resolve_path("keys")).unwrap());
        command.env("TERM", "xterm")
    };

    let accepted_output = replay_with_input("y\n").expect_success().stdout;
    assert!(
        accepted_output.contains("look_up_order, refund, track_parcel. Allow execution? [y/N]"),
        "{accepted_output}"
    );
    assert!(accepted_output.contains(FINAL_REPLY));
    let declined = replay_with_input("\n").run_to_completion();
    assert_eq!((declined.status.code(), declined.stdout.contains("call: ")), (Some(3), false));

    let replay_with_change = |no_colour| {
        replay_with_input("yes\n")
            .env("CHANGE", "model")
            .env("NO_COLOR", no_colour)
            .run_to_completion()
    };
    let (coloured, plain) = (replay_with_change("").stdout, replay_with_change("1").stdout);
    assert!(
        ["\x1b[31m- gpt-5.4\x1b", "\x1b[32m+ gpt-5.4-mini\x1b"]
            .iter()
            .all(|it| coloured.contains(it)),
        "{coloured:?}"
    );
    assert!(plain.contains("  + gpt-5.4-mini") && !plain.contains("\x1b[32m"), "{plain:?}");
}
