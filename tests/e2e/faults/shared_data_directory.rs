//! Concurrent commands on one data directory.

use std::sync::Mutex;
use std::thread;

use rustix::process::Signal;

use super::*;

/// A Python script that sends its first argument as a request body, and prints the exchange id.
pub(super) const AGENT_SCRIPT: &str = r#"
import os, sys, urllib.request
url = os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages"
with urllib.request.urlopen(url, sys.argv[1].encode()) as response:
    response.read()
    print(response.headers["x-blackreel-exchange"])
"#;

#[test]
fn runs_reports_and_a_sidecar_start_and_stop_concurrently() {
    let provider = start_provider();
    let env = TestEnvironment::without_data_directory(&provider);
    let exchanges = Mutex::new(Vec::new());
    let run = || {
        let body = MockDialect::Anthropic.build_request_body("Hello", true).to_string();
        let output = env
            .build_command(&["run", "--", "python3", "-c", AGENT_SCRIPT, &body])
            .expect_success();
        assert!(output.stderr.contains("recorded launch"), "{output:?}");
        exchanges.lock().unwrap().push(output.stdout.trim().to_owned());
    };
    let serve = || {
        let mut sidecar = env.start_sidecar();
        let sent_ids = send_prompts(&sidecar, 3);
        exchanges.lock().unwrap().extend(sent_ids);
        assert!(sidecar.process.stop(Signal::TERM).status.success());
    };
    let report = || drop((env.run_json_command(&["runs"]), env.run_json_command(&["costs"])));
    let tasks: [&(dyn Fn() + Sync); 6] = [&run, &report, &run, &serve, &run, &report];

    // The first round races on engine startup and migration, and the second on engine shutdown.
    for _ in 0..select_test_size(2, 10) {
        thread::scope(|scope| {
            for task in tasks {
                scope.spawn(task);
            }
        });
        wait_until("the engine to start shutting down", || {
            env.find_engine().is_none().then_some(())
        });
    }
    assert!(list_segments(&env).is_empty());
    assert_stored_once(&env, &exchanges.lock().unwrap());
}
