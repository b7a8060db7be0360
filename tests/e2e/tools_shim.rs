//! `blackreel mcp` with failing servers, and without a running proxy.

use std::fs;

use serde_json::json;

use crate::support::test_environment::BLACKREEL;
use crate::support::{MockProvider, TestEnvironment};

const TOOL_CALL: &str = r#"{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"pay"}}"#;
/// Sends a call to `server.sh` and waits for the shim to exit. `$0` is the Blackreel binary.
const CLIENT_SCRIPT: &str = r#"rm -f in; mkfifo in; env -i PATH="$PATH" "$0" mcp --name bank -- sh server.sh <in &
exec 3>in; cat call >&3; wait $!"#;

#[test]
fn bytes_and_exit_code_pass_through_without_reachable_proxy() {
    let mut provider = MockProvider::start_unscripted();
    let env = TestEnvironment::without_data_directory(&provider);
    let bytes = [TOOL_CALL.as_bytes(), b"\r\n\xff not JSON\n\n", &vec![b'x'; 1 << 20]].concat();
    fs::write(env.resolve_path("sent"), &bytes).unwrap();
    fs::write(env.resolve_path("blackreel.toml"), "not TOML").unwrap();
    provider.stop();

    let script = r#""$0" mcp -- sh -c 'cat; exit 7' <sent >got"#;
    let shell = || env.build_program_command("sh").args(["-c", script, BLACKREEL]);
    for proxy in ["", provider.url()] {
        let output = shell().env("BLACKREEL_PROXY", proxy).run_to_completion();
        assert_eq!(output.status.code(), Some(7), "{output:?}");
        assert!(fs::read(env.resolve_path("got")).unwrap() == bytes);
        assert_eq!(output.stderr.matches("not being recorded").count(), proxy.len().min(1));

        let missing =
            env.build_command(&["mcp", "--", "no-such-server"]).env("BLACKREEL_PROXY", proxy);
        assert_eq!(missing.run_to_completion().status.code(), Some(127));
    }
    let unreachable_replay =
        shell().env("BLACKREEL_REPLAY_URL", format!("{}/replay", provider.url()));
    assert!(unreachable_replay.expect_failure().contains("not starting the MCP server"));
    assert!(!env.get_data_directory().exists());
}

#[test]
fn server_exit_during_call_is_recorded_and_reproduced_on_replay() {
    let env = TestEnvironment::new(&MockProvider::start_unscripted());
    let log = json!({"jsonrpc": "2.0", "method": "notifications/message"});
    fs::write(env.resolve_path("call"), format!("{TOOL_CALL}\n")).unwrap();
    fs::write(env.resolve_path("server.sh"), format!("read call; echo '{log}'; exit 9")).unwrap();
    let run_client = |args: &[&str]| {
        env.build_command(args)
            .args(["--", "sh", "-c", CLIENT_SCRIPT, BLACKREEL])
            .run_to_completion()
    };

    let recorded = run_client(&["run"]);
    assert_eq!((recorded.status.code(), recorded.stdout.trim()), (Some(9), &*log.to_string()));
    let rows =
        env.run_json_command(&["sql", "SELECT provider, outcome, error FROM exchange_summaries"]);
    let error = "the server sent no response: the server exited";
    assert_eq!(rows, json!([{"provider": "bank", "outcome": "failed", "error": error}]));

    fs::remove_file(env.resolve_path("server.sh")).unwrap();
    let launch = recorded.stderr.split("launch ").nth(1).unwrap().lines().next().unwrap();
    let replayed = run_client(&["replay", launch]);
    assert_eq!((replayed.status.code(), &replayed.stdout), (Some(1), &recorded.stdout));
    assert!(
        replayed.stderr.contains("the recorded server exited at this point"),
        "{}",
        replayed.stderr
    );
}
