//! The fixture `journals`: two sidecars were killed in the middle of a batch.
//!
//! Each left a spool directory with a segment and its journal. The first sidecar's rows are stored,
//! but it never received the acknowledgement. Only the blobs of the second sidecar's batch are
//! stored, and a further segment without a journal follows it.

use std::fs;
use std::path::PathBuf;

use rustix::process::Signal;

use super::archive::write_archive;
use super::conversation::ShopConversation;
use super::{PRICES, run_with_failing_batches};
use crate::support::agent::generate_shop_reply;
use crate::support::chat::ChatRun;
use crate::support::{MockDialect, MockProvider, TestEnvironment, TestSidecar, wait_until};
use crate::upgrade::continuation::Continuation;
use crate::upgrade::fixture::{SETTINGS_FILE, UpgradeFixture, wait_until_spool_is_empty};

pub fn generate_fixture(fixture: &UpgradeFixture) -> Vec<Continuation> {
    let provider = MockProvider::start(generate_shop_reply);
    let env = TestEnvironment::without_data_directory(&provider);
    fs::write(env.resolve_path(SETTINGS_FILE), PRICES).unwrap();
    let mut stored_conversation = ShopConversation::new(MockDialect::Anthropic, "acme");
    let mut unstored_conversation = ShopConversation::new(MockDialect::Responses, "globex");

    let mut sidecar = env.start_sidecar();
    stored_conversation.send_steps(&sidecar, 1);
    unstored_conversation.send_steps(&sidecar, 1);
    sidecar.wait_until_stored(2);
    wait_until_spool_is_empty(&env);
    let backup = env.resolve_path("backup");
    let spool_directory = run_with_failing_batches(&env, || {
        stored_conversation.send_steps(&sidecar, 1);
        let spool_directory = wait_for_failed_batch_journal(&env, &sidecar);
        env.build_program_command("cp")
            .args(["-R"])
            .args([&spool_directory, &backup])
            .expect_success();
        spool_directory
    });
    sidecar.wait_until_stored(3);
    sidecar.process.stop(Signal::TERM);

    let mut sidecar = env.start_sidecar();
    run_with_failing_batches(&env, || {
        unstored_conversation.send_steps(&sidecar, 1);
        wait_for_failed_batch_journal(&env, &sidecar);
        unstored_conversation.send_steps(&sidecar, 2);
        let chat = ChatRun { sidecar: &sidecar, name: "spooled" };
        chat.send_turn("Is the café open?", "yes");
        chat.mark_failed("it was closed");
        wait_until("the outcome override to be spooled", || {
            env.find_files_containing("it was closed").pop()
        });
        sidecar.process.stop(Signal::KILL);
    });

    // Restore the first sidecar's spool directory to its state before the acknowledgement. This is
    // done last, because the second sidecar would have adopted the directory.
    fs::rename(backup, spool_directory).unwrap();
    write_archive(&env, fixture);
    [stored_conversation, unstored_conversation]
        .map(|conversation| conversation.into_continuation(&provider))
        .into()
}

/// Waits until a batch has failed, and returns the spool directory that contains its journal.
pub fn wait_for_failed_batch_journal(env: &TestEnvironment, sidecar: &TestSidecar) -> PathBuf {
    wait_until("`/api/status` to report a store error", || {
        sidecar.get_json("/api/status")["store_error"].as_str().map(drop)
    });
    let is_journal = |file: &PathBuf| {
        file.starts_with(env.get_data_directory().join("spool"))
            && file.file_name().unwrap().to_string_lossy().starts_with("batch")
    };
    let journal = wait_until("a batch journal to be written", || {
        env.list_files().into_iter().find(is_journal)
    });
    journal.parent().unwrap().to_owned()
}
