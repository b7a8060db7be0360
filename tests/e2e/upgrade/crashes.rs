//! The first start on a fixture is killed while it migrates the database or adopts the spool.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use rustix::process::Signal;

use super::fixture::{REPORTS_FILE, UpgradeFixture};
use super::reports::assert_reports_match;
use crate::faults::relay::{FaultRelay, InjectedFault};
use crate::support::{MockProvider, TestEnvironment, select_test_size, wait_until};

#[test]
fn committed_fixtures_produce_the_same_reports_after_killed_starts() {
    for fixture in UpgradeFixture::list_committed() {
        // Reuse one store, and kill each start after more statements than the previous start, until
        // a start completes.
        let limits = std::iter::successors(Some(1), |limit| Some(limit + 1 + limit / 4));
        assert!(assert_survives_kills(&fixture, limits) > 1);

        // At full test size, also kill a start after each statement, using a new copy of the store
        // each time.
        for limit in 1..select_test_size(1, usize::MAX) {
            if assert_survives_kills(&fixture, [limit]) == 0 {
                break;
            }
        }
    }
}

/// Kills a start after each of `statement_limits` until one completes, then checks the store.
/// Returns the number of starts that were killed.
fn assert_survives_kills(
    fixture: &UpgradeFixture,
    statement_limits: impl IntoIterator<Item = usize> + Clone,
) -> usize {
    let provider = MockProvider::start_unscripted();
    let env = fixture.restore_environment(&provider);
    let relay = FaultRelay::start(&env);
    // The first command waits for the migration, and the second for the spool.
    let count_kills = |command: &[&str]| {
        let limits = statement_limits.clone().into_iter();
        limits.take_while(|&limit| kill_start_after(&env, &relay, command, limit)).count()
    };
    let kill_count = count_kills(&["runs"]) + count_kills(&["run", "--", "true"]);

    let sidecar = fixture.open_store(&env);
    let stage = format!("after {kill_count} killed starts");
    assert_reports_match(&env, &sidecar, &fixture.read_json(REPORTS_FILE), &stage);
    env.build_command(&["verify"]).expect_success();
    fixture.assert_conversations_continue_in(&env, &provider, &sidecar);
    kill_count
}

/// Starts `command`, and kills it when ClickHouse has executed statement number `statement_limit`
/// but not responded. Returns false if the command completed with fewer statements.
fn kill_start_after(
    env: &TestEnvironment,
    relay: &FaultRelay,
    command: &[&str],
    statement_limit: usize,
) -> bool {
    let statement_count = Arc::new(AtomicUsize::new(0));
    let counter = statement_count.clone();
    relay.set_fault_rule(move |_| match counter.fetch_add(1, SeqCst) + 1 < statement_limit {
        true => InjectedFault::None,
        false => InjectedFault::ResponseWithheld,
    });
    let mut process = relay.configure_command(env.build_command(command)).spawn();
    let exit_status = wait_until(
        &format!("statement {statement_limit} to be sent or the process to exit"),
        || {
            let exit_status = process.child.try_wait().unwrap();
            let is_at_limit = statement_count.load(SeqCst) >= statement_limit;
            (is_at_limit || exit_status.is_some()).then_some(exit_status)
        },
    );
    if let Some(exit_status) = exit_status {
        assert!(exit_status.success(), "{command:?} exited with {exit_status}");
        return false;
    }
    println!("killing a start after statement {statement_limit}");
    // `run` does not wait for every statement.
    let has_exited = wait_until("the statement to be executed", || {
        let has_exited = process.child.try_wait().unwrap().is_some();
        (has_exited || relay.has_fault()).then_some(has_exited)
    });
    if !has_exited {
        process.stop(Signal::KILL);
    }
    // Drop the lock table. Otherwise the next start would reach `statement_limit` while polling for
    // the migration lease to expire.
    relay.execute_sql("DROP TABLE IF EXISTS migration_locks");
    true
}
