//! Help, completions, colour and pipes.

use std::io;

use crate::support::agent::generate_shop_reply;
use crate::support::test_environment::BLACKREEL;
use crate::support::{MockDialect, MockProvider, TestAgent, TestEnvironment};

const ESCAPE: char = '\x1b';

#[test]
fn bash_completes_commands_and_flags() {
    let env = TestEnvironment::new(&MockProvider::start_unscripted());
    let script = r#"source <("$0" completions bash)
        COMP_WORDS=(blackreel "$@"); COMP_CWORD=$#
        _blackreel blackreel "${@: -1}" "${COMP_WORDS[$# - 1]}"; echo "${COMPREPLY[@]}""#;
    let complete = |words: &[&str]| {
        env.build_program_command("bash")
            .args(["-c", script, BLACKREEL])
            .args(words)
            .expect_success()
    };
    assert_eq!(complete(&["repl"]).stdout, "replay\n");
    assert_eq!(complete(&["serve", "--health"]).stdout, "--health-listen\n");
    for shell in ["zsh", "fish"] {
        assert!(
            env.build_command(&["completions", shell])
                .expect_success()
                .stdout
                .contains("health-listen")
        );
    }
}

#[test]
fn colour_is_enabled_only_on_terminals() {
    let env = TestEnvironment::new(&MockProvider::start_unscripted());
    let python = &TestAgent::from_script("").build_argv()[0];
    let on_terminal = |args: &[&str]| {
        let script = "import pty, sys; pty.spawn(sys.argv[1:])";
        env.build_program_command(python)
            .args(["-c", script, BLACKREEL])
            .args(args)
            .env("TERM", "xterm")
    };
    for args in [&["--help"][..], &["runs", "--clickhouse", "nonsense"]] {
        assert!(on_terminal(args).expect_success().stdout.contains(ESCAPE));
        assert!(!on_terminal(args).env("NO_COLOR", "1").expect_success().stdout.contains(ESCAPE));
        let piped = env.build_command(args).env("TERM", "xterm").run_to_completion();
        assert!(!(piped.stdout + &piped.stderr).contains(ESCAPE));
    }
}

#[test]
fn closed_pipe_prints_no_error_and_loses_no_recording() {
    let provider = MockProvider::start(generate_shop_reply);
    let env = TestEnvironment::new(&provider);
    let create_closed_pipe = || io::pipe().unwrap().1;
    let mut run = env
        .build_run_command(&TestAgent::from_dialect(MockDialect::Chat))
        .env("BLACKREEL_LOG_LEVEL", "debug");
    run.inner.stderr(create_closed_pipe());
    run.expect_success();
    env.get_single_run();

    let large_query = "SELECT number FROM numbers(10000)";
    for args in [
        &["--help"][..],
        &["completions", "bash"],
        &["runs"],
        &["show", "last"],
        &["costs", "--json"],
        &["sql", large_query, "--csv"],
        &["sql", large_query, "--json"],
        &["export", "last"],
        &["reindex"],
    ] {
        let mut command = env.build_command(args);
        command.inner.stdout(create_closed_pipe());
        assert_eq!(command.expect_success().stderr, "", "{args:?}");
    }
}
