//! Generates fixtures with the binary under test.

mod archive;
mod conversation;
mod journals;
pub mod stuck;
mod varied;

use std::fs;

use blackreel_store::migrations::statements::LATEST_VERSION;
use serde_json::json;

use super::continuation::{Continuation, record_bills};
use super::fixture::{CONTINUATIONS_FILE, REPORTS_FILE, UpgradeFixture, list_directory};
use super::reports::{FixtureReports, record_reports};
use crate::deletion::execute_sql;
use crate::support::{MockProvider, TestEnvironment};

const PRICES: &str = r#"[prices.models]
"claude*" = { input = 3, output = 15, cache_read = 0.3, cache_write = 3.75 }
"gemini*" = { input = 0.5, output = 3 }
"gpt*" = { input = 2, output = 12 }
"#;

/// `tests/upgrade/make` sets `BLACKREEL_KEEP_FIXTURES` to the names of the fixtures to commit.
#[test]
fn generated_fixtures_open_in_another_directory() {
    let committed_names = std::env::var("BLACKREEL_KEEP_FIXTURES").ok();
    let names = committed_names.as_deref().filter(|names| !names.is_empty());
    for name in names.unwrap_or("journals varied").split_whitespace() {
        let destination = committed_names.is_some().then(|| {
            let directory = UpgradeFixture::get_committed(LATEST_VERSION, name).directory;
            assert!(
                !directory.exists(),
                "fixture directory {} already exists; committed fixtures are never overwritten",
                directory.display()
            );
            directory
        });
        let scratch = tempfile::tempdir().unwrap();
        let fixture = UpgradeFixture { directory: scratch.path().to_owned() };
        match name {
            "journals" => record_expected_values(&fixture, journals::generate_fixture(&fixture)),
            "varied" => record_expected_values(&fixture, varied::generate_fixture(&fixture)),
            "stuck" => stuck::generate_fixture(&fixture),
            _ => panic!("`{name}` is not one of the fixtures `journals`, `varied` and `stuck`"),
        }
        if let Some(destination) = destination {
            fs::create_dir_all(destination.parent().unwrap()).unwrap();
            fs::create_dir(&destination).unwrap();
            for file in list_directory(&fixture.directory) {
                fs::copy(&file, destination.join(file.file_name().unwrap())).unwrap();
            }
        }
    }
}

/// Records the expected reports and bills from one copy of the store, and checks them against
/// another copy.
fn record_expected_values(fixture: &UpgradeFixture, mut continuations: Vec<Continuation>) {
    let provider = MockProvider::start_unscripted();
    let env = fixture.restore_environment(&provider);
    let sidecar = fixture.open_store(&env);
    write_reports(fixture, REPORTS_FILE, &record_reports(&env, &sidecar));
    record_bills(&mut continuations, &provider, &sidecar);
    let text = serde_json::to_string_pretty(&continuations).unwrap();
    fs::write(fixture.get_path(CONTINUATIONS_FILE), text + "\n").unwrap();

    fixture.assert_store_opens();
    fixture.assert_conversations_continue();
}

/// Writes `reports` to `file_name` with one report per line, which is a third of the size of
/// indented JSON.
fn write_reports(fixture: &UpgradeFixture, file_name: &str, reports: &FixtureReports) {
    let lines = reports.iter().map(|(query, report)| format!("{}: {report}", json!(query)));
    let text = format!("{{\n{}\n}}\n", lines.collect::<Vec<_>>().join(",\n"));
    fs::write(fixture.get_path(file_name), text).unwrap();
}

/// Runs `action` while every batch fails after its blobs are stored, and is retried.
///
/// A `FaultRelay` could cause the same failure, but the spool would then belong to a server instead
/// of the embedded store.
fn run_with_failing_batches<T>(env: &TestEnvironment, action: impl FnOnce() -> T) -> T {
    execute_sql(env, "RENAME TABLE recordings TO unavailable_recordings");
    let result = action();
    execute_sql(env, "RENAME TABLE unavailable_recordings TO recordings");
    result
}
