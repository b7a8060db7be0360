//! The embedded engine: access control, startup and shutdown.

use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::{fs, thread};

use blackreel_store::engine::Engine;
use rustix::process::{Pid, Signal, test_kill_process};

use crate::support::http::{TestRequest, block_on};
use crate::support::test_environment::{BLACKREEL, ENGINE_LIBRARY};
use crate::support::{MockProvider, TestEnvironment, wait_until};

fn create_environment() -> TestEnvironment {
    TestEnvironment::without_data_directory(&MockProvider::start_unscripted())
}

fn create_client(env: &TestEnvironment) -> Engine {
    Engine::new(&env.get_data_directory(), Some(ENGINE_LIBRARY.clone()))
        .with_program(BLACKREEL.into())
}

fn execute_sql(engine_client: &Engine, sql: &str) {
    block_on(async {
        engine_client.get_client().await.unwrap().query(sql).execute().await.unwrap()
    });
}

fn insert_row(engine_client: &Engine) {
    execute_sql(engine_client, "CREATE DATABASE IF NOT EXISTS test");
    execute_sql(
        engine_client,
        "CREATE TABLE IF NOT EXISTS test.rows (n UInt8) ENGINE = MergeTree ORDER BY n",
    );
    execute_sql(engine_client, "INSERT INTO test.rows VALUES (1)");
}

fn count_rows(engine_client: &Engine) -> u64 {
    let client = block_on(engine_client.get_client()).unwrap();
    block_on(client.query("SELECT count() FROM test.rows").fetch_one()).unwrap()
}

fn wait_for_engine_exit(env: &TestEnvironment) {
    wait_until("the engine to exit", || env.find_engine().is_none().then_some(()));
}

#[test]
fn engine_rejects_request_without_key() {
    let env = create_environment();
    let engine_client = create_client(&env);
    execute_sql(&engine_client, "SELECT 1");
    let engine = env.find_engine().unwrap();
    let query =
        || TestRequest::post(&format!("http://127.0.0.1:{}/", engine.port)).body("SELECT 42");
    let with_key = |key| query().header("x-blackreel-engine-key", key).send();

    assert_eq!(with_key(&engine.key).expect_success(), "42\n");
    assert_eq!(query().send().status, 404);
    assert_eq!(with_key("").status, 404);
    assert_eq!(with_key(&engine.key[1..]).status, 404);
    let directory_metadata = fs::metadata(env.get_data_directory().join("engine")).unwrap();
    assert_eq!(directory_metadata.permissions().mode() & 0o777, 0o700);
}

#[test]
fn merged_part_is_synced_before_source_parts_are_removed() {
    let env = create_environment();
    let engine_client = create_client(&env);
    insert_row(&engine_client);
    insert_row(&engine_client);
    let client = block_on(engine_client.get_client()).unwrap();
    let count_syncs = || -> u64 {
        let count_query = "SELECT sum(value) FROM system.events WHERE event = 'FileSync'";
        block_on(client.query(count_query).fetch_one()).unwrap()
    };
    let before = count_syncs();
    execute_sql(&engine_client, "OPTIMIZE TABLE test.rows FINAL");
    assert!(count_syncs() > before);
}

#[test]
fn concurrent_clients_share_one_engine() {
    let env = create_environment();
    let engine_clients: Vec<Engine> = (0..6).map(|_| create_client(&env)).collect();
    thread::scope(|scope| {
        for engine_client in &engine_clients {
            scope.spawn(|| insert_row(engine_client));
        }
    });
    assert!(engine_clients.iter().all(|engine_client| count_rows(engine_client) == 6));
}

#[test]
fn engine_outlives_first_client_and_exits_after_last_client() {
    let env = create_environment();
    let (first_client, last_client) = (create_client(&env), create_client(&env));
    insert_row(&first_client);
    let engine = env.find_engine().unwrap();
    assert_eq!(count_rows(&last_client), 1);

    drop(first_client);
    // A second engine has the same idle timeout, so its exit shows that the first engine's timeout
    // would have elapsed.
    let other = self::create_environment();
    execute_sql(&create_client(&other), "SELECT 1");
    wait_for_engine_exit(&other);
    assert_eq!(env.find_engine().as_ref(), Some(&engine));

    drop(last_client);
    wait_until("the engine process to exit", || {
        test_kill_process(Pid::from_raw(engine.pid)?).err()
    });
}

#[test]
fn client_connecting_during_shutdown_gets_new_engine() {
    let env = create_environment();
    insert_row(&create_client(&env));
    // The engine removes its published address before it stops ClickHouse.
    while env.find_engine().is_some() {
        thread::sleep(std::time::Duration::from_millis(1));
    }
    assert_eq!(count_rows(&create_client(&env)), 1);
}

#[test]
fn all_clients_reconnect_after_engine_is_killed() {
    let env = create_environment();
    let (first, second) = (create_client(&env), create_client(&env));
    for round in 1..=3 {
        insert_row(&first);
        assert_eq!(count_rows(&second), round);
        env.kill_engine();
    }
}

#[test]
fn failed_start_reports_cause() {
    let env = create_environment();
    fs::write(env.resolve_path("libchdb.so"), "not a library").unwrap();
    let engine_client =
        Engine::new(&env.get_data_directory(), Some(env.resolve_path("libchdb.so")));
    let error = block_on(engine_client.with_program(BLACKREEL.into()).get_client())
        .err()
        .unwrap()
        .to_string();
    assert!(error.contains("cannot load") && error.contains("--engine"), "{error}");
}

#[test]
fn clickhouse_startup_error_is_propagated() {
    let env = create_environment();
    fs::create_dir_all(env.get_data_directory().join("engine")).unwrap();
    fs::write(env.get_data_directory().join("engine/data"), "a file instead of a directory")
        .unwrap();
    let error = block_on(create_client(&env).get_client()).err().unwrap().to_string();
    assert!(error.contains("engine.log") && error.contains("Not a directory"), "{error}");
}

#[test]
fn engine_exits_when_only_client_is_killed() {
    let env = create_environment();
    let mut sidecar = env.start_sidecar();
    wait_until("the engine to start", || env.find_engine());
    sidecar.process.stop(Signal::KILL);
    wait_for_engine_exit(&env);
}

#[test]
fn engine_inherits_neither_ctrl_c_nor_output_of_parent() {
    let env = create_environment();
    let (mut output, pipe) = io::pipe().unwrap();
    let mut serve = env.build_command(&["serve"]);
    serve.inner.stdout(pipe.try_clone().unwrap()).stderr(pipe);
    let mut serve = serve.spawn();
    let engine = wait_until("the engine to start", || env.find_engine());
    let engine_client = create_client(&env);
    insert_row(&engine_client);

    serve.interrupt_process_group();
    let reader = thread::spawn(move || output.read_to_end(&mut Vec::new()));
    wait_until("the output pipe of `serve` to close", || reader.is_finished().then_some(()));
    assert_eq!(count_rows(&engine_client), 1);
    assert_eq!(env.find_engine(), Some(engine));
}
