//! The sidecar and its engine receive SIGKILL or SIGTERM.

use std::fs;
use std::net::TcpStream;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use rustix::process::{Pid, Signal, kill_process};

use super::relay::{FaultRelay, InjectedFault};
use super::*;
use crate::support::RawResponse;

/// Sends requests to `proxy` until `stop` is set. Returns the id and end time of each complete
/// exchange.
fn generate_load(proxy: &str, stop: &AtomicBool) -> Vec<(String, Instant)> {
    let mut completed_exchanges = Vec::new();
    while !stop.load(Relaxed) {
        let text = Id::now().to_string().repeat(100);
        if let Ok(mut response) = build_prompt_request(proxy, &text).try_send()
            && std::iter::from_fn(|| response.read_chunk()).all(|chunk| chunk.is_ok())
        {
            assert_eq!(response.status, 200);
            completed_exchanges.push((response.get_exchange_id(), Instant::now()));
        }
        sleep(Duration::from_millis(20));
    }
    completed_exchanges
}

/// Whether any process has the data directory in its arguments, as an engine does.
fn has_processes(env: &TestEnvironment) -> bool {
    let directory = env.get_data_directory();
    let processes = fs::read_dir("/proc").into_iter().flatten().flatten();
    let mut commands =
        processes.filter_map(|each| fs::read_to_string(each.path().join("cmdline")).ok());
    env.find_engine().is_some()
        || commands.any(|command| command.contains(directory.to_str().unwrap()))
}

#[test]
fn random_kills_neither_lose_nor_duplicate_completed_exchanges() {
    // Under load, any thread can be descheduled for longer than the guaranteed 100 ms.
    let (round_count, margin) =
        select_test_size((4, Duration::from_secs(1)), (50, Duration::from_millis(100)));
    let provider = start_provider();
    let env = TestEnvironment::without_data_directory(&provider);
    let mut random = StdRng::seed_from_u64(1);
    let mut sleep_randomly = || sleep(Duration::from_millis(random.random_range(0..2000)));
    let mut ages = Vec::new();
    for round in 0..round_count {
        let mut sidecar = env.start_sidecar();
        let (proxy, stop) = (sidecar.proxy.clone(), AtomicBool::new(false));
        thread::scope(|scope| {
            let clients = [(); 2].map(|()| scope.spawn(|| generate_load(&proxy, &stop)));
            sleep_randomly();
            if round % 2 == 0 {
                env.kill_engine();
                sleep_randomly();
            }
            let killed_at = Instant::now();
            sidecar.process.stop(Signal::KILL);
            stop.store(true, Relaxed);
            let completed_exchanges = clients.into_iter().flat_map(|client| client.join().unwrap());
            ages.extend(
                completed_exchanges.map(|(id, end)| (id, killed_at.saturating_duration_since(end))),
            );
        });
    }

    let mut sidecar = env.start_sidecar();
    env.kill_engine();
    let last_id = send_prompt(&sidecar, "Is the engine back?");
    // The backlog may exceed `WAIT_TIMEOUT` in total, so wait for one segment at a time.
    while let remaining_count @ 1.. = list_segments(&env).len() {
        wait_until("a segment to be stored", || {
            (list_segments(&env).len() < remaining_count).then_some(())
        });
    }
    wait_until("the last exchange to be stored", || {
        (sidecar.get_json("/api/status")["stored"] == 1).then_some(())
    });
    wait_until_drained(&env);
    let log = fs::read_to_string(env.get_data_directory().join("engine/engine.log")).unwrap();
    println!(
        "kills that interrupted an insert: {}",
        log.matches("removing the deduplication token").count()
    );
    let stored_ids = list_verified_exchanges(&env);
    assert!(stored_ids.contains(&last_id) && ages.iter().any(|(_, age)| *age > margin));
    let lost_ages = ages.iter().filter(|(id, _)| stored_ids.binary_search(id).is_err());
    let lost_ages: Vec<Duration> = lost_ages.map(|(_, age)| *age).collect();
    println!(
        "{} exchanges; time from completion to kill of each lost exchange: {lost_ages:?}",
        ages.len()
    );
    assert!(lost_ages.iter().all(|age| *age < margin));

    sidecar.process.stop(Signal::KILL);
    wait_until("every process to exit", || (!has_processes(&env)).then_some(()));
}

#[test]
fn sigterm_drains_open_streams_and_stores_them() {
    let provider = MockProvider::start_unscripted();
    let env = TestEnvironment::without_data_directory(&provider);
    let mut sidecar = env.start_sidecar();
    let open_stream = |_| {
        let (stream, sender) = RawResponse::new(200).with_chunks(["data: first\n\n"]).keep_open();
        provider.enqueue_response(stream);
        (build_prompt_request(&sidecar.proxy, "Hello").send(), sender)
    };
    let streams: Vec<_> = (0..3).map(open_stream).collect();

    kill_process(Pid::from_child(&sidecar.process.child), Signal::TERM).unwrap();
    let address = sidecar.proxy.strip_prefix("http://").unwrap();
    wait_until("the proxy's port to close", || TcpStream::connect(address).err());
    let mut exchanges = Vec::new();
    for (response, sender) in streams {
        sender.send("data: last\n\n".into()).unwrap();
        drop(sender);
        exchanges.push(response.get_exchange_id());
        assert_eq!(response.expect_success(), "data: first\n\ndata: last\n\n");
    }
    assert!(sidecar.process.wait().status.success());
    assert!(list_segments(&env).is_empty());
    assert_stored_once(&env, &exchanges);
}

#[test]
fn sigterm_during_an_outage_leaves_the_spool_for_the_next_start() {
    let provider = start_provider();
    let env = TestEnvironment::without_data_directory(&provider);
    let mut relay = FaultRelay::start_closed(&env);
    let mut sidecar = relay.start_sidecar(&env);
    let exchanges = send_prompts(&sidecar, 3);
    let output = sidecar.process.stop(Signal::TERM);
    assert!(output.status.success() && output.stderr.contains("run `serve`"), "{output:?}");

    relay.open();
    relay.configure_command(env.build_command(&["run", "--", "true"])).expect_success();
    assert_stored_once(&env, &exchanges);
}

#[test]
fn engine_killed_between_logging_and_committing_an_insert_accepts_the_retry() {
    let provider = start_provider();
    let env = TestEnvironment::without_data_directory(&provider);
    let relay = FaultRelay::start(&env);
    let mut sidecar = relay.start_sidecar(&env);
    relay.inject_insert_fault("run_totals", InjectedFault::ResponseWithheld);
    let exchanges = send_prompts(&sidecar, 1);
    relay.wait_for_fault();
    let part = "SELECT path FROM system.parts WHERE table = 'run_totals'";
    let part = env
        .get_data_directory()
        .join("engine")
        .join(env.run_json_command(&["sql", part])[0]["path"].expect_str());
    sidecar.process.stop(Signal::KILL);
    env.reassign_spool_to_embedded();
    env.kill_engine();
    fs::rename(&part, part.with_file_name("tmp_insert_all_1_1_0")).unwrap();

    env.build_command(&["run", "--", "true"]).expect_success();
    assert_stored_once(&env, &exchanges);
}
