//! A migration concurrent with other processes: a format-1 sidecar, other migrations, and other
//! shards.

use std::thread;

use blackreel_store::migrations::statements::{LATEST_VERSION, MIGRATIONS};

use super::fixture::{REPORTS_FILE, UpgradeFixture};
use super::reports::assert_reports_match;
use crate::faults::relay::FaultRelay;
use crate::support::http::TestRequest;
use crate::support::multi_proxy_conversation::{STEP_COUNT, run_conversation};
use crate::support::server::{ClickHouseServer, URL_CREDENTIALS};
use crate::support::{ExpectJson, MockProvider, TestEnvironment, TestSidecar, agent, wait_until};

/// The name under which format 1 reads and writes exchange rows.
const FORMAT_1_TABLE: &str = "exchange_rows";

/// Executes `statement` in `database` on `server`. Returns the response body, which contains the
/// error message on failure.
fn execute_on_server(server: &ClickHouseServer, database: &str, statement: &str) -> String {
    let (user, password) = URL_CREDENTIALS.split_once(':').unwrap();
    let parameters = format!("user={user}&password={password}&database={database}");
    let url = format!("http://127.0.0.1:{}/?{parameters}", server.port);
    String::from_utf8(TestRequest::post(&url).body(statement.to_owned()).send().read_body().into())
        .unwrap()
}

#[test]
fn exactly_one_concurrent_process_runs_the_migration() {
    let fixture = UpgradeFixture::get_committed(1, "varied");
    let env = fixture.restore_environment(&MockProvider::start_unscripted());
    let logs = thread::scope(|scope| {
        let starts =
            [(); 4].map(|()| scope.spawn(|| env.build_command(&["runs"]).expect_success().stderr));
        starts.map(|start| start.join().unwrap()).concat()
    });
    assert_eq!(logs.matches("migrating the database to format 2").count(), 1, "{logs}");

    let sidecar = fixture.open_store(&env);
    assert_reports_match(
        &env,
        &sidecar,
        &fixture.read_json(REPORTS_FILE),
        "after concurrent migrations",
    );
}

#[test]
fn running_format_1_insert_is_counted_once_and_a_later_one_is_rejected() {
    let fixture = UpgradeFixture::get_committed(1, "journals");
    let env = fixture.restore_environment(&MockProvider::start_unscripted());
    let relay = FaultRelay::start(&env);
    let slow_insert = format!(
        "INSERT INTO {FORMAT_1_TABLE}
        SELECT * REPLACE (id + 1 AS id, id + 1 AS run, 0 AS scope, 'late' AS app)
        FROM (SELECT * FROM {FORMAT_1_TABLE} WHERE cost > 0 LIMIT 1)
        WHERE sleepEachRow(3) = 0 SETTINGS prefer_column_name_to_alias = 1"
    );
    let is_running =
        "SELECT throwIf(count() = 0) FROM system.processes WHERE query_kind = 'Insert'";
    let result = thread::scope(|scope| {
        let insert = scope.spawn(|| relay.try_execute_sql(&slow_insert));
        wait_until("the insert to start", || relay.try_execute_sql(is_running).ok());
        env.list_run_ids();
        insert.join().unwrap()
    });

    let sidecar = fixture.open_store(&env);
    // Renaming `FORMAT_1_TABLE` can make the insert fail in a materialized view, after its row has
    // been written.
    let count = "SELECT toInt32(count()) AS count FROM exchanges WHERE app = 'late'";
    let row_count = env.run_json_command(&["sql", count])[0]["count"].take();
    println!("the insert stored {row_count} rows, and succeeded: {}", result.is_ok());
    assert!(row_count == 1 || (row_count == 0 && result.is_err()), "{row_count}: {result:?}");
    assert_eq!(sidecar.get_json("/api/totals?app=late")["exchanges"], row_count);
    env.build_command(&["verify"]).expect_success();
    // Format 1 retries after this error, whereas a rejected value would quarantine its segment.
    let error = relay.try_execute_sql(&format!("INSERT INTO {FORMAT_1_TABLE} (id) VALUES (1)"));
    assert!(error.unwrap_err().to_string().contains("UNKNOWN_TABLE"));
}

#[test]
fn migration_updates_the_cluster_mirror_tables() {
    let provider = MockProvider::start(agent::generate_shop_reply);
    let env = TestEnvironment::without_data_directory(&provider);
    let [server] = ClickHouseServer::start_shards(&env);
    let execute = |database, statement: &str| {
        assert_eq!(execute_on_server(&server, database, statement), "", "{statement}");
    };
    execute("system", "CREATE DATABASE blackreel");
    execute("system", "CREATE DATABASE blackreel_fleet");
    let version_table = "CREATE TABLE migrations ENGINE = ReplacingMergeTree ORDER BY version
        AS SELECT toUInt32(1) AS version";
    let statements = MIGRATIONS[0].statements.iter().map(String::as_str);
    statements.chain([version_table]).for_each(|statement| execute("blackreel", statement));
    let mirror = format!(
        "CREATE TABLE {FORMAT_1_TABLE} AS blackreel.{FORMAT_1_TABLE}
        ENGINE = Distributed(fleet, blackreel, {FORMAT_1_TABLE})"
    );
    for statement in
        [&mirror, "CREATE VIEW signed_bill AS SELECT 1", "CREATE VIEW mirrors_format_1 AS SELECT 1"]
    {
        execute("blackreel_fleet", statement);
    }

    let url = format!("{}?cluster=fleet", server.get_url());
    let sidecar = TestSidecar::start(env.build_command(&["serve", "--clickhouse", &url]));
    run_conversation(&[&sidecar.proxy], &[]);
    sidecar.wait_until_stored(STEP_COUNT);
    sidecar.assert_bill_matches_cost(sidecar.get_json("/api/runs")[0]["id"].expect_str());
    let tables = execute_on_server(&server, "blackreel_fleet", "SHOW TABLES");
    assert!(tables.contains(&format!("mirrors_format_{LATEST_VERSION}")), "{tables}");
    assert!(!tables.contains(FORMAT_1_TABLE), "{tables}");
    // The documented grants are enough to check a store.
    env.build_command(&["verify", "--clickhouse", &url]).expect_success();
}
