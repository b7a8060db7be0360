//! Downloading the engine library with a fake `npm`. `tests/run` covers the real download.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use rustix::process::Signal;

use crate::support::process::TestCommand;
use crate::support::test_environment::ENGINE_LIBRARY;
use crate::support::{MockProvider, TestEnvironment, wait_until};

/// Packs a file that is not the library, under the name that `npm pack` would choose.
const PACK_WRONG_FILE: &str = r#"
mkdir source && cd source && mkdir package && echo other > package/libchdb.so
tar -czf "../$(echo "${2#@}" | tr /@ --).tgz" package
"#;

/// Packs the real library uncompressed, because compression would take a minute.
const PACK_LIBRARY: &str = r#"
echo >> "$HOME/packs"
python3 -c 'import os, sys, tarfile
with tarfile.open(sys.argv[1], "w:gz", compresslevel=0) as archive:
    archive.add(os.environ["LIBRARY"], "package/libchdb.so")' "$(echo "${2#@}" | tr /@ --).tgz"
"#;

fn build_fetch_command_with_npm(env: &TestEnvironment, script: &str) -> TestCommand {
    // A child process writes the script, because a file that any thread of this process has open
    // for writing cannot be executed.
    let write = ["-c", r#"printf '#!/bin/sh\n%s' "$0" > npm"#, script];
    env.build_program_command("sh").args(write).expect_success();
    fs::set_permissions(env.resolve_path("npm"), fs::Permissions::from_mode(0o755)).unwrap();
    build_fetch_command(env)
}

fn build_fetch_command(env: &TestEnvironment) -> TestCommand {
    let path = format!("{}:{}", env.resolve_path("").display(), std::env::var("PATH").unwrap());
    env.build_command(&["engine", "fetch"]).without_env("BLACKREEL_ENGINE").env("PATH", path)
}

fn count_libraries(env: &TestEnvironment) -> usize {
    env.list_files().iter().filter(|file| file.ends_with("libchdb.so")).count()
}

#[test]
fn missing_npm_error_lists_alternatives() {
    let env = TestEnvironment::without_data_directory(&MockProvider::start_unscripted());
    let error =
        env.build_command(&["engine", "fetch"]).env("PATH", env.resolve_path("")).expect_failure();
    assert!(
        ["`npm`", "--engine", "--clickhouse"].iter().all(|alternative| error.contains(alternative)),
        "{error}"
    );
}

#[test]
#[cfg_attr(not(all(target_os = "linux", target_arch = "x86_64")), ignore = "no known checksum")]
fn library_with_wrong_checksum_is_discarded() {
    let env = TestEnvironment::without_data_directory(&MockProvider::start_unscripted());
    let error = build_fetch_command_with_npm(&env, PACK_WRONG_FILE).expect_failure();
    assert!(error.contains("SHA-256"), "{error}");
    assert_eq!(count_libraries(&env), 0);
}

#[test]
fn interrupted_fetch_is_cleaned_up_and_completed_by_one_concurrent_fetch() {
    let env = TestEnvironment::without_data_directory(&MockProvider::start_unscripted());
    // This `npm` blocks until its parent process exits.
    let blocking_script =
        "mkdir package; touch package/libchdb.so; while kill -0 $PPID; do sleep 1; done";
    let mut fetch = build_fetch_command_with_npm(&env, blocking_script).spawn();
    wait_until("a partial download", || (count_libraries(&env) == 1).then_some(()));
    fetch.stop(Signal::KILL);

    fs::remove_file(env.resolve_path("npm")).unwrap();
    let error =
        build_fetch_command_with_npm(&env, "echo the mirror is down >&2; exit 1").expect_failure();
    assert!(error.contains("the mirror is down"), "{error}");
    assert_eq!(count_libraries(&env), 0);

    fs::remove_file(env.resolve_path("npm")).unwrap();
    let commands =
        [build_fetch_command_with_npm(&env, PACK_LIBRARY), self::build_fetch_command(&env)];
    for mut process in commands.map(|fetch| fetch.env("LIBRARY", &*ENGINE_LIBRARY).spawn()) {
        let output = process.wait();
        let length = |path: &Path| fs::metadata(path).unwrap().len();
        assert!(output.status.success(), "{output:?}");
        assert_eq!(length(output.stdout.trim().as_ref()), length(&ENGINE_LIBRARY));
    }
    assert_eq!(fs::read(env.resolve_path("../home/packs")).unwrap(), b"\n");
    assert_eq!(count_libraries(&env), 1);
}
