//! Retention settings and metadata-only mode (`--numbers-only`).

use std::fs;

use blackreel_protocol::cassette::Cassette;
use blackreel_schemas::Id;
use blackreel_schemas::recording::Origin;
use blackreel_schemas::spool_entry::{EntryEnvelope, SpoolEntry};
use jiff::{SignedDuration, Timestamp};
use prost::Message;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::deletion::execute_sql;
use crate::support::agent::generate_shop_reply;
use crate::support::bill::to_nanodollars;
use crate::support::chat::{ChatRun, generate_echo_reply};
use crate::support::server::ClickHouseServer;
use crate::support::{ExpectJson, MockProvider, TestEnvironment, TestSidecar, wait_until};
use crate::tools_mcp::build_agent_with_shim;

/// Creates an environment with `runs`, given as (name, age in days). Each run's content is `said`
/// followed by its name. A run is marked as failed if its name contains `fail`.
pub fn create_environment_with_runs(runs: &[(&str, i64)]) -> TestEnvironment {
    let env = TestEnvironment::new(&MockProvider::start_unscripted());
    add_runs_aged_in_days(&env, runs);
    assert_eq!(env.list_run_ids().len(), runs.len());
    env
}

fn add_runs_aged_in_days(env: &TestEnvironment, runs: &[(&str, i64)]) {
    let ages = runs.iter().map(|&(name, days)| (name, SignedDuration::from_hours(24 * days)));
    add_backdated_runs(env, &ages.collect::<Vec<_>>());
}

fn add_backdated_runs(env: &TestEnvironment, runs: &[(&str, SignedDuration)]) {
    let provider = MockProvider::start(generate_echo_reply);
    let source = TestEnvironment::new(&provider);
    let sidecar = source.start_sidecar();
    let mut segment = Vec::new();
    for &(name, _) in runs {
        let (chat, marker) = (ChatRun { sidecar: &sidecar, name }, format!("said{name}"));
        chat.send_turn(&marker, &marker);
        if name.contains("fail") {
            chat.mark_failed(&marker);
        }
    }
    sidecar.wait_until_stored(2 * runs.len());
    for &(name, age) in runs {
        let cassette = wait_until("the run's outcome override to be exported", || {
            let cassette = source.build_command(&["export", name]).expect_success().stdout;
            (cassette.contains("\nmark ") == name.contains("fail")).then_some(cassette)
        });
        let create_backdated_id = || Id::from_timestamp(Timestamp::now() - age);
        for mut entry in Cassette::parse(cassette.as_bytes()).unwrap().iter_entries() {
            match &mut entry {
                SpoolEntry::Recording(recording) => {
                    (recording.id, recording.duration_micros) = (create_backdated_id(), 1);
                    recording.set_origin(Origin::Live);
                }
                SpoolEntry::Mark(mark) => mark.id = create_backdated_id(),
                _ => {}
            }
            append_record(&mut segment, entry);
        }
    }
    store_segment(env, &segment);
}

fn store_segment(env: &TestEnvironment, segment: &[u8]) {
    let spool = env.get_data_directory().join("spool").join(Id::now().to_string());
    fs::create_dir_all(&spool).unwrap();
    fs::write(spool.join("00000001.segment"), segment).unwrap();
    env.build_command(&["run", "--", "true"]).expect_success();
}

fn append_record(segment: &mut Vec<u8>, entry: SpoolEntry) {
    let payload = EntryEnvelope { entry: Some(entry) }.encode_to_vec();
    let header = [&[1][..], &(payload.len() as u32).to_le_bytes()].concat();
    let checksum = crc32fast::hash(&[&header[..], &payload].concat()).to_le_bytes();
    segment.extend([b"\xff\xb7\xfe", &header[..], &checksum, &payload].concat());
}

fn list_run_names(env: &TestEnvironment) -> Vec<String> {
    env.run_json_command(&["runs"])
        .expect_array()
        .iter()
        .map(|run| run["name"].expect_str().to_owned())
        .collect()
}

#[test]
fn content_expires_before_metadata_and_failed_runs_expire_last() {
    let env = create_environment_with_runs(&[
        ("new", 1),
        ("old", 10),
        ("failed", 40),
        ("ancient", 50),
        ("failure", 70),
    ]);
    let apply_retention = |settings: &str| {
        fs::write(env.resolve_path("blackreel.toml"), settings).unwrap();
        let stderr = env.build_command(&["run", "--", "true"]).expect_success().stderr;
        assert!(!stderr.contains("expired"), "{stderr}");
        env.build_command(&["verify"]).expect_success();
        let rows = env.dump_rows();
        let all = ["new", "old", "failed", "ancient", "failure"].into_iter();
        all.filter(|name| rows.contains(&format!("said{name}"))).collect::<Vec<_>>()
    };
    let costs = |by| env.run_json_command(&["costs", "--by", by]);
    let by_tool = costs("tool");
    assert_eq!(apply_retention("").len(), 5);

    assert_eq!(apply_retention("keep_bodies_days = 7\nkeep_failed_days = 60"), ["new", "failed"]);
    env.build_command(&["reindex"]).expect_success();
    assert_eq!((list_run_names(&env).len(), costs("tool")), (5, by_tool));
    assert_eq!(env.assert_bill_matches_cost("failure")["outcome"], "failed");
    assert!(env.build_command(&["export", "old"]).expect_failure().contains("keep_bodies_days"));
    env.build_command(&["export", "failed"]).expect_success();

    assert_eq!(apply_retention("keep_numbers_days = 30\nkeep_failed_days = 60"), ["new", "failed"]);
    assert_eq!(list_run_names(&env), ["new", "old", "failed"]);
    assert_eq!(costs("tag:customer").expect_array().len(), 2);
    assert!(!env.dump_rows().contains("ancient"));
    env.assert_bill_matches_cost("failed");

    let _sidecar = TestSidecar::start(env.build_command(&["serve", "--keep-failed-days", "35"]));
    wait_until("the failed run to expire", || (!env.dump_rows().contains("=failed")).then_some(()));
    assert_eq!(list_run_names(&env), ["new", "old"]);
}

#[test]
fn daily_and_hourly_rollups_match_after_deleting_run_that_outlived_them() {
    let midnight = Timestamp::now().in_tz("UTC").unwrap().start_of_day().unwrap().timestamp();
    let past_midnight = midnight - SignedDuration::from_hours(240);
    let age_at_hour =
        |hour| Timestamp::now().duration_since(past_midnight + SignedDuration::from_hours(hour));
    let env = create_environment_with_runs(&[("new", 1)]);
    add_backdated_runs(&env, &[("failed", age_at_hour(5))]);
    env.build_command(&["run", "--keep-numbers-days=5", "--keep-failed-days=30", "--", "true"])
        .expect_success();
    add_backdated_runs(&env, &[("late", age_at_hour(7)), ("later", age_at_hour(8))]);

    env.build_command(&["delete", "failed"]).expect_success();

    let [hours, days] = ["hour", "day"].map(|by| {
        let rows = env.run_json_command(&["costs", "--by", by, "--tz", "UTC"]);
        rows.expect_array().iter().map(|row| to_nanodollars(&row["cost_usd"])).sum::<i64>()
    });
    assert!(hours > 0);
    assert_eq!(hours, days);
}

#[test]
fn retained_run_replays_regardless_of_mcp_handshake_age() {
    let provider = MockProvider::start(generate_shop_reply);
    let (source, agent) =
        (TestEnvironment::new(&provider), build_agent_with_shim("chat", "legacy"));
    let recorded = source.build_run_command(&agent).expect_success().stdout;
    let cassette = source.build_command(&["export", "last"]).expect_success().stdout;
    let cassette = Cassette::parse(cassette.as_bytes()).unwrap();
    for (has_failed, retention_flag) in
        [(true, "--keep-numbers-days=5"), (false, "--keep-bodies-days=5")]
    {
        let (env, mut segment) = (TestEnvironment::new(&provider), Vec::new());
        for mut entry in cassette.iter_entries() {
            match &mut entry {
                SpoolEntry::Recording(recording) => {
                    recording.set_origin(Origin::Live);
                    if has_failed || recording.id < cassette.get_partial_recording(0).id {
                        recording.id = Id::from_timestamp(
                            recording.id.to_timestamp() - SignedDuration::from_hours(240),
                        );
                    }
                }
                SpoolEntry::Exit(exit) => exit.code = has_failed.into(),
                SpoolEntry::Mark(_) => {}
            }
            append_record(&mut segment, entry);
        }
        store_segment(&env, &segment);
        let output = env
            .build_command(&["run", retention_flag, "--keep-failed-days=30", "--", "true"])
            .expect_success();
        assert!(!output.stderr.contains("expired"), "{output:?}");
        assert_eq!(
            env.build_replay_command(&env.list_run_ids()[0], &agent).expect_success().stdout,
            recorded
        );
    }
}

/// Creates an environment whose store rejects every exchange.
fn create_rejecting_environment(provider: &MockProvider) -> TestEnvironment {
    let env = TestEnvironment::new(provider);
    assert!(env.list_run_ids().is_empty());
    execute_sql(&env, "ALTER TABLE exchange_summaries ADD CONSTRAINT picky CHECK status = 0");
    env
}

#[test]
fn quarantined_entries_expire() {
    let env = create_rejecting_environment(&MockProvider::start_unscripted());
    add_runs_aged_in_days(&env, &[("new", 1), ("old", 10)]);
    let is_quarantined = |marker| {
        env.find_files_containing(marker)
            .iter()
            .any(|path| path.starts_with(env.get_data_directory().join("spool")))
    };
    assert!(is_quarantined("saidold"));

    env.build_command(&["run", "--keep-bodies-days=7", "--", "true"]).expect_success();

    assert_eq!(["saidnew", "saidold"].map(is_quarantined), [true, false]);
    assert!(!env.dump_rows().contains("saidold"));
}

#[test]
fn metadata_only_mode_quarantines_no_body() {
    let provider = MockProvider::start(generate_echo_reply);
    let env = create_rejecting_environment(&provider);
    let mut sidecar =
        TestSidecar::start(env.build_command(&["serve"]).env("BLACKREEL_NUMBERS_ONLY", "1"));
    ChatRun { sidecar: &sidecar, name: "private" }.send_turn("saidprivate", "saidprivate");
    sidecar.process.stop(Signal::TERM);

    env.assert_not_stored(&["saidprivate"]);
    let lost =
        env.run_json_command(&["sql", "SELECT toUInt32(sum(count)) AS lost FROM losses FINAL"]);
    assert_eq!(lost[0]["lost"], 2);
}

#[test]
fn all_data_tables_are_empty_after_metadata_expires() {
    let env = create_environment_with_runs(&[("failed", 3)]);
    env.build_command(&["run", "--keep-numbers-days", "1", "--", "true"]).expect_success();
    assert_eq!(env.list_nonempty_tables(), ["migrations", "store_state"]);
}

#[test]
fn retention_and_delete_work_on_a_shard_of_a_cluster() {
    let env = TestEnvironment::new(&MockProvider::start_unscripted());
    let [shard, other] =
        ClickHouseServer::start_shards(&env).map(|server| (server.get_url(), server));
    env.build_command(&["runs", "--clickhouse", &other.0]).expect_success();
    let settings = format!("clickhouse = '{}?cluster=fleet'\n", shard.0);
    fs::write(env.resolve_path("blackreel.toml"), settings).unwrap();
    add_runs_aged_in_days(&env, &[("new", 0), ("failed", 9), ("old", 10)]);

    let retention_flags = ["--keep-numbers-days", "5", "--keep-failed-days", "30"];
    let stderr = env
        .build_command(&["run"])
        .args(retention_flags)
        .args(["--", "true"])
        .expect_success()
        .stderr;
    assert_eq!(list_run_names(&env), ["new", "failed"], "{stderr}");

    assert!(env.build_command(&["delete", "failed"]).expect_failure().contains("each shard"));
    env.build_command(&["delete", "failed", "--clickhouse", &shard.0]).expect_success();
    assert_eq!(list_run_names(&env), ["new"]);
    assert_eq!(env.run_json_command(&["costs", "--by", "tag:customer"]).expect_array().len(), 1);
    assert!(env.build_command(&["verify"]).expect_success().stdout.contains("All 2 recordings"));
}

/// Returns the `show` output without the fields that differ between two recordings of one
/// conversation.
fn summarize_run(run: &Value) -> Value {
    let members = ["title", "error", "status", "cost_usd", "usage", "bill", "link"];
    let exchange = |each: &Value| {
        let calls = each["tool_calls"]
            .expect_array()
            .iter()
            .map(|call| [&call["name"], &call["arguments"]]);
        json!([members.map(|member| &each[member]), calls.collect::<Vec<_>>()])
    };
    json!([
        run["outcome"],
        run["exchanges"].expect_array().iter().map(exchange).collect::<Vec<_>>()
    ])
}

#[test]
fn metadata_only_mode_matches_body_expiry_whichever_process_stores_spool() {
    let expired = create_environment_with_runs(&[("failed", 10)]);
    expired.build_command(&["run", "--keep-bodies-days", "1", "--", "true"]).expect_success();

    let (provider, unavailable_clickhouse) =
        (MockProvider::start(generate_echo_reply), MockProvider::start_unscripted());
    let env = TestEnvironment::new(&provider);
    let serve = env.build_command(&["serve", "--clickhouse", unavailable_clickhouse.url()]);
    let mut sidecar = TestSidecar::start(serve.env("BLACKREEL_NUMBERS_ONLY", "1"));
    let chat = ChatRun { sidecar: &sidecar, name: "failed" };
    chat.send_turn("saidfailed", "saidfailed");
    chat.mark_failed("saidfailed");
    sidecar.post("/openai/saidfailed/last").body("saidfailed").send().read_body();
    wait_until("the last exchange to be spooled", || {
        env.find_files_containing("saidfailed/last").pop()
    });
    sidecar.process.stop(Signal::KILL);
    env.reassign_spool_to_embedded();
    env.build_command(&["run", "--", "true"]).expect_success();

    env.assert_not_stored(&["saidfailed"]);
    let run = env.assert_bill_matches_cost("failed");
    assert_eq!(summarize_run(&run), summarize_run(&expired.run_json_command(&["show", "failed"])));
    assert!(run["cost_usd"].as_f64() > Some(0.0));
    env.build_command(&["verify"]).expect_success();
    let sidecar = env.start_sidecar();
    for page in
        ["/", "/runs", "/tools/look_up", "/findings", &format!("/runs/{}", run["id"].expect_str())]
    {
        sidecar.get_text(page);
    }
    let body = format!("/api/exchanges/{}/request", run["id"].expect_str());
    assert_eq!(sidecar.get(&body).status, 404);
}
