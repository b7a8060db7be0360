//! `delete` and retention on a nearly full file system.

use std::fs::{self, File};

use super::*;
use crate::deletion::execute_sql;
use crate::support::server::{ClickHouseServer, PASSWORD};

const TMPFS_VARIABLE: &str = "BLACKREEL_TEST_TMPFS";

/// Returns SQL that creates `part_count` parts of 10 MB, each with one blob of the newest run. Each
/// part has a separate partition, so that no merge changes the free space.
fn build_large_insert(part_count: usize) -> String {
    format!(
        "INSERT INTO pieces (day, scope, address, bytes)
        SELECT today() + 2 + intDiv(number, 1000),
            if(number % 1000 = 0, (SELECT max(scope) FROM recordings), 1), number, randomString(10000)
        FROM numbers({part_count} * 1000)"
    )
}

/// Executes the current test again in a private mount namespace, where the temporary directory is a
/// 96 MiB tmpfs, and calls `test` there. Panics if the namespace cannot be created.
fn run_on_tmpfs(test: impl FnOnce()) {
    if std::env::var_os(TMPFS_VARIABLE).is_some() {
        return test();
    }
    let mount_point = tempfile::tempdir().unwrap();
    let script = r#"mount -t tmpfs -o size=96m tmpfs "$TMPDIR" && exec "$@""#;
    let output = std::process::Command::new("unshare")
        .arg(if rustix::process::geteuid().is_root() { "-m" } else { "-Urm" })
        .args(["sh", "-c", script, "sh"])
        .arg(std::env::current_exe().unwrap())
        .args(["--exact", std::thread::current().name().unwrap()])
        .env("TMPDIR", mount_point.path())
        .env(TMPFS_VARIABLE, "1")
        .output()
        .unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(String::from_utf8_lossy_owned);
    assert!(output.status.success() && stdout.contains(" 1 passed"), "{stdout}{stderr}");
}

/// Resizes a filler file so that the file system of `env` has `free_megabytes` available.
fn set_free_space(env: &TestEnvironment, free_megabytes: f64) {
    let filler = File::create(env.resolve_path("filler")).unwrap();
    let stats = rustix::fs::statvfs(env.resolve_path("")).unwrap();
    let length = stats.f_bavail * stats.f_frsize - (free_megabytes * 1e6) as u64;
    rustix::fs::fallocate(filler, rustix::fs::FallocateFlags::empty(), 0, length).unwrap();
}

/// Parses the required megabytes from `error`, which must describe a 10 MB part and about 6 MB of
/// free space.
#[track_caller]
fn parse_required_space(error: &str) -> f64 {
    let parse_after = |prefix: &str| {
        let rest = error.split_once(prefix).unwrap_or_else(|| panic!("{error}")).1;
        rest.split_once(" MB").unwrap().0.parse::<f64>().unwrap()
    };
    let required_megabytes = parse_after("not enough disk space: ClickHouse needs ");
    assert!((11.0..30.0).contains(&required_megabytes), "{error}");
    assert!((5.0..8.0).contains(&parse_after(", and has ")), "{error}");
    required_megabytes
}

fn record_two_runs(env: &TestEnvironment) -> TestSidecar {
    let sidecar = env.start_sidecar();
    ChatRun { sidecar: &sidecar, name: "kept" }.send_turn("Hello", "found");
    ChatRun { sidecar: &sidecar, name: "deleted" }.send_turn(SECRET, "found");
    sidecar.wait_until_stored(4);
    sidecar
}

fn assert_no_pending_mutation(env: &TestEnvironment) {
    let pending =
        env.run_json_command(&["sql", "SELECT command FROM system.mutations WHERE NOT is_done"]);
    assert_eq!(pending, json!([]));
}

#[track_caller]
fn assert_no_blob_contains(env: &TestEnvironment, text: &str) {
    let sql = format!("SELECT 1 FROM pieces WHERE position(bytes, '{text}') > 0");
    assert_eq!(env.run_json_command(&["sql", &sql]), json!([]));
}

fn assert_deletion_requires_reported_space(env: &TestEnvironment) {
    set_free_space(env, 6.0);
    let required_megabytes =
        parse_required_space(&env.build_command(&["delete", "deleted"]).expect_failure());
    assert_eq!(env.list_run_ids().len(), 2);
    assert_eq!(env.run_json_command(&["sql", "SELECT 1 FROM doomed"]), json!([]));

    set_free_space(env, required_megabytes + 0.5);
    env.build_command(&["delete", "deleted"]).expect_success();
    assert_eq!(env.get_single_run()["name"], "kept");
    assert_no_blob_contains(env, SECRET);
}

#[test]
fn delete_fails_before_any_change_and_reports_required_space() {
    run_on_tmpfs(|| {
        let provider = MockProvider::start(generate_echo_reply);
        let env = TestEnvironment::new(&provider);
        let _sidecar = record_two_runs(&env);
        // The reported space fits only one new part at a time.
        execute_sql(&env, &build_large_insert(3));
        assert_deletion_requires_reported_space(&env);
    });
}

#[test]
fn delete_checks_a_servers_space_with_the_documented_grants() {
    run_on_tmpfs(|| {
        let provider = MockProvider::start(generate_echo_reply);
        let env = TestEnvironment::new(&provider);
        let server = ClickHouseServer::start(&env);
        let settings = format!("clickhouse = '{}'", server.get_url());
        fs::write(env.resolve_path("blackreel.toml"), settings).unwrap();
        let _sidecar = record_two_runs(&env);
        TestRequest::post(&format!("http://127.0.0.1:{}/?database=blackreel", server.port))
            .header("x-clickhouse-user", "blackreel")
            .header("x-clickhouse-key", PASSWORD)
            .body(build_large_insert(1))
            .send()
            .expect_success();
        assert_deletion_requires_reported_space(&env);
    });
}

#[test]
fn deletion_that_runs_out_of_space_fails_and_can_be_resumed() {
    run_on_tmpfs(|| {
        let provider = MockProvider::start(generate_echo_reply);
        let env = TestEnvironment::new(&provider);
        let _sidecar = record_two_runs(&env);
        execute_sql(&env, &build_large_insert(1));
        execute_sql(&env, "SYSTEM STOP MERGES pieces");
        let mut deletion = env.build_command(&["delete", "deleted"]).spawn();
        let mutation_query = "SELECT 1 FROM system.mutations WHERE table = 'pieces'";
        wait_until("a mutation of table `pieces` to be created", || {
            env.run_json_command(&["sql", mutation_query]).expect_array().first().map(drop)
        });

        send_signal(&deletion, Signal::STOP);
        set_free_space(&env, 6.0);
        execute_sql(&env, "SYSTEM START MERGES pieces");
        send_signal(&deletion, Signal::CONT);

        parse_required_space(&deletion.wait().stderr);
        assert_no_pending_mutation(&env);
        let required_megabytes =
            parse_required_space(&env.build_command(&["delete", "kept"]).expect_failure());
        set_free_space(&env, required_megabytes + 0.5);
        assert!(
            env.build_command(&["delete", "kept"])
                .expect_failure()
                .contains("interrupted deletion")
        );
        assert_eq!(env.get_single_run()["name"], "kept");
        assert_no_blob_contains(&env, SECRET);
    });
}

#[test]
fn retention_logs_required_space_and_leaves_no_pending_mutation() {
    run_on_tmpfs(|| {
        let env = create_environment_with_runs(&[("new", 1), ("old", 10)]);
        let _sidecar = env.start_sidecar();
        execute_sql(&env, &build_large_insert(1));
        let apply_retention = || {
            env.build_command(&["run", "--keep-bodies-days=7", "--", "true"])
                .expect_success()
                .stderr
        };
        set_free_space(&env, 6.0);

        let required_megabytes = parse_required_space(&apply_retention());

        assert_no_pending_mutation(&env);
        set_free_space(&env, required_megabytes + 0.5);
        apply_retention();
        assert_no_blob_contains(&env, "saidold");
    });
}
