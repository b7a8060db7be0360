//! Data stored by a released version must still open and produce the same reports.
//!
//! The fixtures are in `tests/upgrade/FORMAT/NAME`. `tests/upgrade/make` adds the fixtures of the
//! current format.

mod concurrency;
mod continuation;
mod crashes;
pub mod fixture;
mod generate;
mod recovery;
mod reports;

use std::fs;

use self::fixture::{UpgradeFixture, get_format_directory};
use crate::support::{ExpectJson, MockProvider, TestEnvironment};

#[test]
fn committed_fixtures_produce_the_same_reports_before_and_after_reindex() {
    UpgradeFixture::list_committed().iter().for_each(UpgradeFixture::assert_store_opens);
}

#[test]
fn conversations_in_committed_fixtures_continue_with_the_same_bills() {
    UpgradeFixture::list_committed().iter().for_each(UpgradeFixture::assert_conversations_continue);
}

/// The cassette and the spool each contain one failed run of two exchanges, named `cassette` and
/// `spool`.
#[test]
fn a_cassette_and_a_spool_of_format_1_open_in_an_empty_store() {
    const PROMPT: &str = "Is the café open?";
    let (directory, env) = (
        get_format_directory(1),
        TestEnvironment::without_data_directory(&MockProvider::start_unscripted()),
    );
    fs::create_dir(env.get_data_directory()).unwrap();
    env.build_program_command("cp")
        .args(["-R"])
        .args([directory.join("spool"), env.get_data_directory()])
        .expect_success();
    env.build_command(&["import"]).args([directory.join("run.cassette")]).expect_success();

    for command in ["verify", "reindex"] {
        env.build_command(&[command]).expect_success();
        assert_eq!(env.list_run_ids().len(), 2);
        for name in ["cassette", "spool"] {
            let run = env.assert_bill_matches_cost(name);
            assert_eq!(
                (run["exchanges"].expect_array().len(), run["reason"].expect_str()),
                (2, "it was closed")
            );
            assert_eq!(run["exchanges"][0]["tool_calls"][0]["arguments"]["word"], PROMPT);
            assert!(
                env.build_command(&["replay", name, "--turns"])
                    .expect_success()
                    .stdout
                    .contains(PROMPT)
            );
        }
    }
}
