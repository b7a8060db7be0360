//! ClickHouse is unavailable, crashes or hangs, or its response is lost.

use std::fs;

use rustix::process::Signal;

use super::relay::{FaultRelay, InjectedFault};
use super::*;

#[test]
fn server_unavailable_at_startup_receives_all_exchanges_after_recovery() {
    let provider = start_provider();
    let env = TestEnvironment::new(&provider);
    let mut relay = FaultRelay::start_closed(&env);
    let sidecar = relay.start_sidecar(&env);
    let exchanges = send_prompts(&sidecar, 5);
    assert!(wait_for_store_error(&sidecar).contains("refused"));

    relay.open();
    sidecar.wait_until_stored(5);
    assert_eq!(sidecar.get_json("/api/status")["store_error"], Value::Null);
    assert_stored_once(&env, &exchanges);
}

#[test]
fn sidecar_serves_when_the_engine_cannot_start() {
    let provider = start_provider();
    let env = TestEnvironment::without_data_directory(&provider);
    let blocking_file = env.get_data_directory().join("engine/data");
    fs::create_dir_all(blocking_file.parent().unwrap()).unwrap();
    fs::write(&blocking_file, "a file instead of a directory").unwrap();
    let sidecar = env.start_sidecar();
    let exchanges = send_prompts(&sidecar, 3);
    assert!(wait_for_store_error(&sidecar).contains("did not start"));

    fs::remove_file(blocking_file).unwrap();
    sidecar.wait_until_stored(3);
    assert_stored_once(&env, &exchanges);
}

#[test]
fn forwarding_continues_while_the_server_is_down_or_hangs() {
    let provider = start_provider();
    let env = TestEnvironment::new(&provider);
    let relay = FaultRelay::start(&env);
    let sidecar = relay.start_sidecar(&env);
    let mut exchanges = Vec::new();
    for fault in [InjectedFault::RequestDropped, InjectedFault::RequestDelayed] {
        relay.set_fault_rule(move |_| fault);
        let stored_count = exchanges.len();
        exchanges.extend(send_prompts(&sidecar, 3));
        relay.wait_for_fault();
        exchanges.extend(send_prompts(&sidecar, 20));
        assert_eq!(sidecar.get_json("/api/status")["stored"], stored_count);

        relay.clear_faults();
        sidecar.wait_until_stored(exchanges.len());
    }
    assert_stored_once(&env, &exchanges);
}

#[test]
fn insert_with_lost_response_is_counted_once() {
    let provider = start_provider();
    let env = TestEnvironment::new(&provider);
    let relay = FaultRelay::start(&env);
    let sidecar = relay.start_sidecar(&env);
    let mut exchanges = Vec::new();
    // A withheld response times out after one minute.
    let last_case = (
        "exchange_summaries",
        select_test_size(InjectedFault::ResponseLost, InjectedFault::ResponseWithheld),
    );
    for (table, fault) in [
        ("pieces", InjectedFault::ResponseLost),
        ("recordings", InjectedFault::ResponseLost),
        last_case,
    ] {
        relay.inject_insert_fault(table, fault);
        exchanges.extend(send_prompts(&sidecar, 3));
        relay.wait_for_fault();
        sidecar.wait_until_stored(exchanges.len());
    }
    assert_stored_once(&env, &exchanges);
}

#[test]
fn batch_is_counted_once_if_sidecar_is_killed_before_the_response() {
    let provider = start_provider();
    let env = TestEnvironment::new(&provider);
    let relay = FaultRelay::start(&env);
    let mut exchanges = Vec::new();
    // No journal is written when the disk is full.
    for (table, has_journal) in [
        ("pieces", true),
        ("exchange_summaries", true),
        ("exchange_summaries", false),
        ("bill_rollup", true),
        ("bill_rollup", false),
    ] {
        let mut sidecar = relay.start_sidecar(&env);
        wait_until_drained(&env);
        relay.inject_insert_fault(table, InjectedFault::ResponseWithheld);
        exchanges.push(send_prompt(&sidecar, table));
        relay.wait_for_fault();
        sidecar.process.stop(Signal::KILL);
        if !has_journal {
            fs::remove_file(list_segments(&env)[0].with_file_name("batch-2")).unwrap();
        }
    }
    let _sidecar = relay.start_sidecar(&env);
    wait_until_drained(&env);
    assert_stored_once(&env, &exchanges);
}
