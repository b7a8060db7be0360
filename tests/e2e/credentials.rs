//! Credentials are removed from every part of a recording's envelope.

use std::fs;

use blackreel_protocol::body_split;
use blackreel_protocol::cassette::Cassette;
use blackreel_schemas::recording::{Header, HttpMessage, RecordedUpstream};
use blackreel_schemas::spool_entry::{EntryEnvelope, SpoolEntry};
use blackreel_schemas::{Id, Recording};
use prost::Message as _;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::replay_cassettes::serve_replay;
use crate::support::http::TestRequest;
use crate::support::{
    ExpectJson, MockProvider, RawResponse, TestEnvironment, TestSidecar, wait_until,
};

/// An API key that matches no built-in secret pattern, so masking does not detect it.
const KEY: &str = "planted4Hn8Tq2Wc6Yb1Mf9Rd3Xk7";
const RUN_NAME: &str = "hosted";
const STEP_COUNT: usize = 3;

fn build_server_url(key: &str) -> String {
    format!("https://wiki.example/mcp?wikiApiKey={key}&space=docs")
}

fn build_tools(key: &str) -> Value {
    json!([{"type": "mcp", "server_label": "wiki", "server_url": build_server_url(key)}])
}

/// Builds one step of a conversation that uses a hosted MCP tool through a gateway, with `key` in
/// every credential field.
fn build_recording(step: usize, key: &str) -> Recording {
    let build_reply = |step| {
        let content = json!([{"type": "output_text", "text": format!("Answer number {step}")}]);
        json!({"type": "message", "id": format!("msg_{step}"), "role": "assistant", "content": content})
    };
    let build_question =
        |step| json!({"role": "user", "content": format!("Question number {step}")});
    let history = (0..step).flat_map(|step| [build_question(step), build_reply(step)]);
    let input: Vec<_> = history.chain([build_question(step)]).collect();
    let request = json!({
        "model": "gpt-4.1",
        "input": input,
        "tools": build_tools(key),
        "user_config": {"model_list": [{"litellm_params": {"api_key": key}}]},
    });
    let response = json!({
        "id": format!("resp_{step}"),
        "model": "gpt-4.1",
        "status": "completed",
        "tools": build_tools(key),
        "output": [build_reply(step)],
        "usage": {"input_tokens": 100, "output_tokens": 10},
    })
    .to_string();
    let content_type = Header::new("content-type", "application/json");
    let headers = vec![
        content_type.clone(),
        Header::new("x-mcp-server-auth-wiki", key),
        Header::new("x-portkey-config", json!({"targets": [{"api_key": key}]}).to_string()),
    ];
    // The first chunk ends inside the echoed key.
    let chunk_ends = [response.find("wikiApiKey=").unwrap() + 15, response.len()];
    let mut recording = Recording {
        id: Id::now(),
        upstream: RecordedUpstream { name: "openai".to_owned(), ..RecordedUpstream::default() },
        method: "POST".to_owned(),
        target: "/v1/responses".to_owned(),
        request: HttpMessage {
            headers,
            body: request.to_string().into(),
            ..HttpMessage::default()
        },
        status: 200,
        response: HttpMessage {
            headers: vec![content_type],
            body: response.into(),
            ..HttpMessage::default()
        },
        chunk_ends: chunk_ends.map(|end| end as u32).into(),
        chunk_micros: vec![1, 2],
        ..Recording::default()
    };
    RUN_NAME.clone_into(&mut recording.labels.run_name);
    recording
}

/// Builds the conversation as format 1 stored it, including [`KEY`].
fn build_format_1_entries() -> Vec<SpoolEntry> {
    (0..STEP_COUNT).map(|step| build_recording(step, KEY).into()).collect()
}

/// Sends the request of `recording` to the proxy at `origin`, and returns the response's body.
fn send_request(origin: &str, recording: &Recording) -> Vec<u8> {
    let mut request = TestRequest::post(&format!("{origin}/openai{}", recording.target));
    for header in &recording.request.headers {
        request = request.header(&header.name, str::from_utf8(&header.value).unwrap());
    }
    let request = request.header("x-blackreel-run", RUN_NAME);
    request.body(recording.request.body.clone()).send().expect_success().into()
}

fn record_conversation(sidecar: &TestSidecar, provider: &MockProvider) {
    for step in 0..STEP_COUNT {
        let recording = build_recording(step, KEY);
        let response = RawResponse::new(200).header("content-type", "application/json");
        provider.enqueue_response(
            response.with_chunks(recording.iter_chunks().map(|(_, chunk)| chunk)),
        );
        assert_eq!(send_request(&sidecar.proxy, &recording), recording.response.body);
        assert_eq!(provider.get_last_request().headers()["x-mcp-server-auth-wiki"], KEY);
    }
    sidecar.wait_until_stored(STEP_COUNT);
}

#[track_caller]
fn assert_has_no_key(source: &str, text: &str) {
    // A chunk boundary splits the key after four bytes.
    assert!(!text.contains(&KEY[4..]), "the API key leaked into {source}: {text}");
}

fn assert_outputs_have_no_key(env: &TestEnvironment, sidecar: &TestSidecar) {
    let cassette = env.build_command(&["export", RUN_NAME]).expect_success().stdout;
    assert!(cassette.contains(&build_server_url(&"*".repeat(KEY.len()))), "{cassette}");
    assert_has_no_key("the cassette", &cassette);

    let run = env.get_single_run();
    let run_id = run["id"].expect_str();
    let tools = sidecar.get_text("/tools");
    let tool_page = tools.split('"').find(|link| link.starts_with("/tools/")).unwrap();
    assert!(sidecar.get_text(tool_page).contains("wiki.example"));
    let mut paths = ["/runs", "/api/runs", tool_page].map(String::from).to_vec();
    paths.extend(["/runs/", "/api/runs/", "/api/cassette?run="].map(|it| it.to_owned() + run_id));
    for exchange in run["exchanges"].expect_array() {
        let path = format!("/exchanges/{}", exchange["id"].expect_str());
        paths.extend(["", "/request", "/response"].map(|part| format!("/api{path}{part}")));
        paths.push(path);
    }
    for path in paths {
        assert_has_no_key(&path, &sidecar.get_text(&path));
    }
}

fn assert_replays_with_any_key(env: &TestEnvironment, run: &str) {
    for key in [KEY, "another_key-of-another.length-than-the-first", "x"] {
        let (mut replay, origin) = serve_replay(env, &[run]);
        for step in 0..STEP_COUNT {
            let expected = build_recording(step, &"*".repeat(KEY.len())).response.body;
            assert_eq!(send_request(&origin, &build_recording(step, key)), expected);
        }
        let summary = replay.stop(Signal::INT).stderr;
        assert!(summary.contains("0 diverged, 0 unused"), "{summary}");
    }
}

#[test]
fn nested_credentials_are_not_stored_and_the_run_replays() {
    let provider = MockProvider::start_unscripted();
    let env = TestEnvironment::new(&provider);
    let sidecar = env.start_sidecar();
    record_conversation(&sidecar, &provider);

    env.assert_not_stored(&[KEY]);
    assert_outputs_have_no_key(&env, &sidecar);
    assert_replays_with_any_key(&env, RUN_NAME);
}

#[test]
fn a_format_1_cassette_replays_and_is_exported_and_imported_without_credentials() {
    let env = TestEnvironment::new(&MockProvider::start_unscripted());
    let cassette = Cassette::new(build_format_1_entries()).to_string();
    assert!(cassette.contains(&build_server_url(KEY)));
    fs::write(env.resolve_path("old.cassette"), cassette).unwrap();

    assert_has_no_key(
        "the re-exported cassette",
        &env.build_command(&["export", "old.cassette"]).expect_success().stdout,
    );
    assert_replays_with_any_key(&env, "old.cassette");
    env.build_command(&["import", "old.cassette"]).expect_success();
    assert_eq!(env.get_single_run()["exchanges"].expect_array().len(), STEP_COUNT);
    env.assert_not_stored(&[KEY]);
}

#[test]
fn a_format_1_segment_is_stored_without_credentials() {
    let env = TestEnvironment::new(&MockProvider::start_unscripted());
    let mut segment = Vec::new();
    for entry in build_format_1_entries() {
        let payload = EntryEnvelope { entry: Some(entry) }.encode_to_vec();
        let header = [&[1], &(payload.len() as u32).to_le_bytes()[..]].concat();
        let checksum = crc32fast::hash(&[&header[..], &payload].concat()).to_le_bytes();
        segment.extend([&b"\xff\xb7\xfe"[..], &header, &checksum, &payload].concat());
    }
    let spool_directory = env.get_data_directory().join("spool").join(Id::now().to_string());
    fs::create_dir_all(&spool_directory).unwrap();
    fs::write(spool_directory.join("00000001.segment"), segment).unwrap();

    let _sidecar = env.start_sidecar();
    wait_until("the spool to be adopted", || (!spool_directory.exists()).then_some(()));
    assert_eq!(env.get_single_run()["exchanges"].expect_array().len(), STEP_COUNT);
    env.assert_not_stored(&[KEY]);
}

/// Overwrites the stored conversation with its format 1 rows.
fn insert_format_1_rows(env: &TestEnvironment) {
    let database = env.run_json_command(&["sql", "SELECT currentDatabase() AS name"]);
    let (database, engine) = (database[0]["name"].expect_str(), env.find_engine().unwrap());
    let execute = |sql: String| {
        let request = TestRequest::post(&format!("http://127.0.0.1:{}/", engine.port));
        request.header("x-blackreel-engine-key", &engine.key).body(sql).send().expect_success();
    };
    let to_literal = |bytes: &[u8]| {
        format!("unhex('{}')", bytes.iter().map(|byte| format!("{byte:02x}")).collect::<String>())
    };
    for (step, exchange) in env.get_single_run()["exchanges"].expect_array().iter().enumerate() {
        let id: Id = exchange["id"].expect_str().parse().unwrap();
        let mut recording = Recording { id, ..build_recording(step, KEY) };
        let condition = format!("id = toUInt128('{}')", u128::from(id));
        let [request, response] =
            [&mut recording.request, &mut recording.response].map(|message| {
                let body = std::mem::take(&mut message.body);
                let address = format!("toUInt128('{}')", body_split::hash_blob(&body));
                execute(format!(
                    "INSERT INTO {database}.pieces (day, scope, address, bytes)
                SELECT day, scope, {address}, {} FROM {database}.recordings WHERE {condition}",
                    to_literal(&body)
                ));
                address
            });
        execute(format!(
            "INSERT INTO {database}.recordings
                (day, scope, id, envelope, chunk_ends, chunk_micros, request, response)
            SELECT day, scope, id, {}, chunk_ends, chunk_micros, [{request}], {response}
            FROM {database}.recordings WHERE {condition}",
            to_literal(&recording.encode_to_vec())
        ));
    }
    execute(format!("OPTIMIZE TABLE {database}.recordings FINAL"));
    execute(format!(
        "ALTER TABLE {database}.exchange_summaries UPDATE error = 'cannot reach {}' WHERE 1
        SETTINGS mutations_sync = 1",
        build_server_url(KEY)
    ));
}

#[test]
fn format_1_rows_are_shown_exported_and_replayed_without_credentials() {
    let provider = MockProvider::start_unscripted();
    let env = TestEnvironment::new(&provider);
    let sidecar = env.start_sidecar();
    record_conversation(&sidecar, &provider);
    insert_format_1_rows(&env);
    let key_query = "SELECT id FROM recordings WHERE position(envelope, 'planted') > 0";
    assert_eq!(env.run_json_command(&["sql", key_query]).expect_array().len(), STEP_COUNT);

    assert_outputs_have_no_key(&env, &sidecar);
    assert_replays_with_any_key(&env, RUN_NAME);
}
