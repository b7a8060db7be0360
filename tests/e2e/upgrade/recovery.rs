//! A store whose batches exceed the memory limit in format 1 recovers on upgrade. `generate::stuck`
//! describes the store's state.

use std::fs;

use super::fixture::{
    RECOVERED_REPORTS_FILE, REPORTS_FILE, UpgradeFixture, assert_reports_survive_reindex,
    list_tables_containing,
};
use super::generate::stuck::DELETED_CUSTOMER;
use crate::faults::relay::FaultRelay;
use crate::support::MockProvider;

#[test]
fn a_format_1_store_with_corrupt_parts_opens_and_is_repaired() {
    let fixture = UpgradeFixture::get_committed(1, "journals");
    let env = fixture.restore_environment(&MockProvider::start_unscripted());
    let relay = FaultRelay::start(&env);
    for table in ["anchors", "spend_rollup", "exchange_rows"] {
        let file = format!(
            "SELECT concat(path, 'data.bin') FROM system.parts WHERE table = '{table}' AND active"
        );
        let path = env.get_data_directory().join("engine").join(relay.query_text(&file));
        let mut bytes = fs::read(&path).unwrap();
        bytes.iter_mut().step_by(20).for_each(|byte| *byte ^= 1);
        fs::write(path, bytes).unwrap();
    }

    env.build_command(&["reindex"]).expect_success();
    let sidecar = fixture.open_store(&env);
    assert_reports_survive_reindex(&env, &sidecar, &fixture.read_json(REPORTS_FILE));
}

#[test]
fn upgrade_removes_cross_run_evidence_from_findings() {
    let env = UpgradeFixture::get_committed(1, "varied")
        .restore_environment(&MockProvider::start_unscripted());
    env.build_command(&["delete", "quoted"]).expect_success();
    assert_eq!(list_tables_containing(&env, "Quillfeather"), [""; 0]);
    assert!(
        env.run_json_command(&["show", "quoting"])
            .to_string()
            .contains("+ The customer is Marrowgate")
    );
}

#[test]
fn blocked_format_1_store_drains_its_spool_and_completes_its_deletion() {
    let fixture = UpgradeFixture::get_committed(1, "stuck");
    let env = fixture.restore_environment(&MockProvider::start_unscripted());
    assert!(!env.find_files_containing(DELETED_CUSTOMER).is_empty());
    let sidecar = fixture.open_store(&env);

    // Either the upgrade has finished the deletion, or repeating the command does.
    let tag = format!("customer={DELETED_CUSTOMER}");
    let output = env.build_command(&["delete", "--tag", &tag]).run_to_completion();
    let messages = ["there are no exchanges", "an interrupted deletion has been finished"];
    let is_finished = messages.iter().any(|message| output.stderr.contains(message));
    assert!(output.status.success() || is_finished, "{output:#?}");

    assert_reports_survive_reindex(&env, &sidecar, &fixture.read_json(RECOVERED_REPORTS_FILE));
    assert_eq!(list_tables_containing(&env, DELETED_CUSTOMER), [""; 0]);
    let mut files = env.find_files_containing(DELETED_CUSTOMER);
    files.retain(|file| file.starts_with(env.get_data_directory()));
    assert!(files.is_empty(), "{files:?} contain `{DELETED_CUSTOMER}`");
    env.build_command(&["delete", "last"]).expect_success();
}
