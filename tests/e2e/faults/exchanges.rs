//! One invalid exchange does not block the spool.

use bytes::Bytes;

use super::relay::FaultRelay;
use super::*;
use crate::support::RawResponse;

fn fetch_request_body(sidecar: &TestSidecar, id: &str) -> Bytes {
    sidecar.get(&format!("/api/exchanges/{id}/request")).expect_success()
}

#[test]
fn undecodable_bodies_are_forwarded_and_stored_verbatim() {
    let provider = start_provider();
    let env = TestEnvironment::new(&provider);
    let sidecar = env.start_sidecar();
    let build_body = |content: &[u8]| {
        [br#"{"model":"m","messages":[{"role":"user","content":"#, content, b"}]}"].concat()
    };
    let depth = select_test_size(20_000, 400_000);
    let bodies = [
        build_body(b"\"\xff\xfe is no UTF-8\""),
        build_body(br#""half an emoji: \ud83d""#),
        build_body(["[".repeat(depth), "]".repeat(depth)].concat().as_bytes()),
        [r#"{"tools":"#.repeat(depth), r#"{"api_key":1}"#.to_owned(), "}".repeat(depth)]
            .concat()
            .into(),
        "[".repeat(depth).into(),
        b"\x00\x01\x02".to_vec(),
    ];
    let mut exchanges = Vec::new();
    for body in &bodies {
        provider.enqueue_response(RawResponse::new(200).with_chunks([body.clone()]));
        let response = sidecar.post("/anthropic/v1/messages").body(body.clone()).send();
        exchanges.push(response.get_exchange_id());
        assert!(response.expect_success() == body && provider.get_last_request().body() == body);
    }
    let next_id = send_prompt(&sidecar, "And now?");
    sidecar.wait_until_stored(bodies.len() + 1);

    for (id, body) in exchanges.iter().zip(&bodies) {
        assert!(fetch_request_body(&sidecar, id) == body);
        assert!(sidecar.get(&format!("/api/exchanges/{id}/response")).expect_success() == body);
        assert_eq!(fetch_exchange(&sidecar, id)["cost_usd"].as_f64().unwrap_or_default(), 0.0);
    }
    assert_eq!(fetch_exchange(&sidecar, &next_id)["kind"], "model");
}

/// Executes the SQL statement `rule`, which makes the store reject one exchange, and sends that
/// exchange among five valid exchanges. The last two return values are the valid ids and the
/// rejected id.
fn send_batch_with_rejected_row(
    rule: &str,
) -> (TestEnvironment, FaultRelay, TestSidecar, Vec<String>, String) {
    let provider = start_provider();
    let env = TestEnvironment::new(&provider);
    let relay = FaultRelay::start(&env);
    env.list_run_ids();
    relay.execute_sql(rule);
    let sidecar = env.start_sidecar();
    let mut other_ids = send_prompts(&sidecar, 3);
    let request =
        build_prompt_request(&sidecar.proxy, "Poison").header("x-blackreel-app", "poisoner");
    let response = request.send();
    let rejected_id = response.get_exchange_id();
    response.expect_success();
    other_ids.extend(send_prompts(&sidecar, 2));
    (env, relay, sidecar, other_ids, rejected_id)
}

#[test]
fn row_rejected_by_the_table_is_stored_undecoded() {
    let rule = "ALTER TABLE exchange_summaries ADD CONSTRAINT picky CHECK title != 'Poison'";
    let (env, _relay, sidecar, other_ids, rejected_id) = send_batch_with_rejected_row(rule);
    sidecar.wait_until_stored(6);
    let all_ids = [&other_ids[..], std::slice::from_ref(&rejected_id)].concat();
    for _ in 0..2 {
        assert_stored_once(&env, &all_ids);
        assert_eq!(fetch_exchange(&sidecar, &rejected_id)["kind"], "undecoded");
        assert!(other_ids.iter().all(|id| fetch_exchange(&sidecar, id)["kind"] == "model"));
        env.build_command(&["reindex"]).expect_success();
    }
    assert!(
        String::from_utf8_lossy(&fetch_request_body(&sidecar, &rejected_id)).contains("Poison")
    );
    assert!(sidecar.process.read_stderr().contains(&format!("{rejected_id} is stored undecoded")));
}

#[test]
fn row_rejected_by_a_user_view_is_stored_normally() {
    let rule = "CREATE MATERIALIZED VIEW picky ENGINE = Null AS
        SELECT throwIf(title = 'Poison') AS objects FROM exchange_summaries";
    let (env, _relay, sidecar, mut all_ids, rejected_id) = send_batch_with_rejected_row(rule);
    sidecar.wait_until_stored(6);
    all_ids.push(rejected_id);
    assert_stored_once(&env, &all_ids);
    assert!(all_ids.iter().all(|id| fetch_exchange(&sidecar, id)["kind"] == "model"));
}

#[test]
fn search_finds_an_exchange_that_only_reindex_could_decode() {
    let rule = "ALTER TABLE exchange_summaries ADD CONSTRAINT picky CHECK title != 'Poison'";
    let (env, relay, sidecar, _, rejected_id) = send_batch_with_rejected_row(rule);
    sidecar.wait_until_stored(6);
    // Search terms are inserted before the exchange row, so remove the terms that the failed insert
    // left in `words`.
    relay.execute_sql("TRUNCATE TABLE words");
    relay.execute_sql("ALTER TABLE exchange_summaries DROP CONSTRAINT picky");
    env.build_command(&["reindex"]).expect_success();
    assert_eq!(sidecar.get_json("/api/search?q=poison")[0]["exchange"], rejected_id);
}

#[test]
fn exchange_rejected_even_undecoded_is_counted_and_quarantined() {
    for rule in [
        "ALTER TABLE exchange_summaries ADD CONSTRAINT picky CHECK app != 'poisoner'",
        "ALTER TABLE pieces ADD CONSTRAINT picky CHECK position(bytes, 'Poison') = 0",
    ] {
        let (env, _relay, sidecar, other_ids, _) = send_batch_with_rejected_row(rule);
        wait_until("5 exchanges to be stored and 1 to be dropped", || {
            let status = sidecar.get_json("/api/status");
            (status["stored"] == 5 && status["dropped"] == 1).then_some(())
        });
        wait_until_drained(&env);
        assert_stored_once(&env, &other_ids);
        let quarantine_directory = env.get_data_directory().join("spool/aside");
        let is_quarantined = |file: &PathBuf| {
            file.starts_with(&quarantine_directory) && file.extension() == Some("segment".as_ref())
        };
        assert_eq!(env.list_files().into_iter().filter(is_quarantined).count(), 1);
    }
}
