mod fixtures;

use std::num::NonZeroUsize;

use blackreel_schemas::recording::{Header, Termination};
use blackreel_schemas::{Id, Recording};
use futures_util::FutureExt;
use http_body_util::BodyExt;
use serde_json::{Value, json};

use self::fixtures::*;
use super::*;

#[tokio::test(start_paused = true)]
async fn changed_result_permanently_stops_the_replay_at_its_step() {
    let (replay, history) =
        (create_replay(build_conversation(), allow_all_tools()), build_history());
    assert_eq!(send_chat_request(&replay, &history[..1]).await, history[1]);

    let error_message =
        send_chat_request(&replay, &[&history[..2], &[build_tool_result("a", "gone")]].concat())
            .await;
    assert_eq!(
        error_message,
        "Blackreel: step 2 diverged: the result of `refund` changed\n- busy\n+ gone"
    );
    assert!(
        send_chat_request(&replay, &history[..3]).await.as_str().unwrap().contains("has stopped")
    );
    let report = replay.build_report();
    assert_eq!((report.exact, report.count_diverged(), report.refused), (1, 1, 2));
    assert_eq!(report.unused, [2, 3, 4]);
}

#[tokio::test(start_paused = true)]
async fn lenient_replay_serves_step_at_same_position_and_reports_divergence() {
    let replay =
        create_replay(build_conversation(), ReplayOptions { lenient: true, ..allow_all_tools() });
    let mut history = build_history();
    history[4] = build_tool_result("b", "gone");
    for n in [1, 3, 5, 7] {
        assert_eq!(send_chat_request(&replay, &history[..n]).await, history[n]);
    }
    assert_eq!((replay.build_report().count_diverged(), replay.build_report().refused), (2, 0));
}

#[tokio::test(start_paused = true)]
async fn identical_requests_are_served_in_order_then_distinguished_by_anchor() {
    let next =
        |tag, text| [build_user_message("Go"), build_tool_call(tag), build_tool_result(tag, text)];
    let recordings = vec![
        build_exchange(100, &[build_user_message("Go")], &build_tool_call("a")),
        build_exchange(200, &[build_user_message("Go")], &build_tool_call("b")),
        build_exchange(300, &next("a", "took 1s"), &build_assistant_message("A")),
        build_exchange(301, &next("b", "took 1s"), &build_assistant_message("B")),
    ];
    let replay = create_replay(recordings, allow_all_tools());
    assert_eq!(send_chat_request(&replay, &[build_user_message("Go")]).await, build_tool_call("a"));
    assert_eq!(send_chat_request(&replay, &[build_user_message("Go")]).await, build_tool_call("b"));
    let (a, b) = (next("a", "took 20s"), next("b", "took 30s"));
    assert_eq!(
        tokio::join!(send_chat_request(&replay, &b), send_chat_request(&replay, &a)),
        (build_assistant_message("B"), build_assistant_message("A"))
    );

    send_chat_request(&replay, &[build_user_message("Go")]).await;
    assert_eq!(
        format_errors(&replay),
        ["the request of step 2 was sent more often than in the recording"]
    );
}

#[tokio::test(start_paused = true)]
async fn requests_with_same_user_message_are_distinguished_by_model_prompt_and_tools() {
    let title_messages =
        json!([{"role": "system", "content": "Give a title."}, build_user_message("Go")]);
    let tools = json!([{"type": "function", "function": {"name": "suggest"}}]);
    let kinds = [
        ("seed", json!(1)),
        ("model", json!("small")),
        ("messages", title_messages),
        ("tools", tools),
    ];
    let build_variant = |(member, value): &(&str, Value), user_id: &str| {
        let mut request = build_request(&[build_user_message("Go")]);
        // The `user` field makes each live request differ in bytes from its recording.
        (request[member], request["user"]) = (value.clone(), user_id.into());
        request
    };
    let recordings = kinds.iter().map(|kind| {
        let mut recording = build_exchange(100, &[], &build_assistant_message(kind.0));
        recording.request.body = build_variant(kind, "then").to_string().into();
        recording
    });
    let recordings = recordings.zip(1..).map(|(recording, micros)| Recording {
        id: Id::from_timestamp(
            recording.id.to_timestamp() + jiff::SignedDuration::from_micros(micros),
        ),
        ..recording
    });
    let replay = create_replay(recordings.collect(), allow_all_tools());
    replay.sequencer.disable_ordering();
    for kind in kinds.iter().rev() {
        let reply = read_json(
            send_request(&replay, &format!("/openai{TARGET}"), &build_variant(kind, "now")).await,
        )
        .await;
        assert_eq!(reply["choices"][0]["message"], build_assistant_message(kind.0));
    }
}

#[tokio::test(start_paused = true)]
async fn response_waits_for_earlier_recorded_requests_until_timeout() {
    let recordings = || {
        vec![
            build_exchange(100, &[build_user_message("a")], &build_assistant_message("A")),
            build_exchange(105, &[build_user_message("b")], &build_assistant_message("B")),
        ]
    };
    let (ordered, a, b) = (
        create_replay(recordings(), allow_all_tools()),
        [build_user_message("a")],
        [build_user_message("b")],
    );
    let mut second = Box::pin(send_chat_request(&ordered, &b));
    assert_eq!((&mut second).now_or_never(), None);
    assert_eq!(
        tokio::join!(send_chat_request(&ordered, &a), second),
        (build_assistant_message("A"), build_assistant_message("B"))
    );

    assert_eq!(
        send_chat_request(&create_replay(recordings(), allow_all_tools()), &b).await,
        build_assistant_message("B")
    );
}

#[tokio::test(start_paused = true)]
async fn tool_call_is_served_only_for_allowed_or_wrapped_tools() {
    let history = build_history();
    let restricted_replay = create_replay(build_conversation(), ReplayOptions::default());
    assert_eq!(restricted_replay.find_disallowed_tools(), ["refund"]);
    send_request(&restricted_replay, "/replay/tools", &json!({"names": ["all"]})).await;
    assert!(
        send_chat_request(&restricted_replay, &history[..1])
            .await
            .as_str()
            .unwrap()
            .contains("--run-tools refund")
    );

    let wrapped_replay = create_replay(build_conversation(), ReplayOptions::default());
    send_request(&wrapped_replay, "/replay/tools", &json!({"names": ["refund"]})).await;
    let result_request = json!({"name": "refund", "arguments": {"order": 7.0, "notify": false}});
    for (n, text) in [(1, "busy"), (3, "done")] {
        assert_eq!(send_chat_request(&wrapped_replay, &history[..n]).await, history[n]);
        assert_eq!(
            read_json(send_request(&wrapped_replay, "/replay/result", &result_request).await).await
                ["text"],
            text
        );
    }
    assert_eq!(
        send_request(&wrapped_replay, "/replay/result", &result_request).await.status(),
        404
    );
}

#[tokio::test(start_paused = true)]
async fn replay_starts_at_requested_turn_and_exposes_its_message_and_history() {
    let history = build_history();
    let options = ReplayOptions { from_turn: NonZeroUsize::new(2), ..ReplayOptions::default() };
    let replay = create_replay(build_conversation(), options);
    let turns = read_json(send_request(&replay, "/replay/turns", &Value::Null).await).await;
    let second_turn = json!({"turn": 2, "step": 4, "message": "Thanks"});
    assert_eq!(turns, json!([{"turn": 1, "step": 1, "message": "Refund 7"}, second_turn]));
    assert_eq!(replay.get_turn(2).unwrap().history.unwrap(), history[..6]);

    assert_eq!(send_chat_request(&replay, &history[..7]).await, history[7]);
    assert_eq!(replay.build_report(), ReplayReport { exact: 1, ..ReplayReport::default() });
}

#[tokio::test(start_paused = true)]
async fn rate_limit_and_truncated_stream_are_replayed_before_successful_attempt() {
    let [mut rate_limited, mut truncated, complete] = [100, 200, 300]
        .map(|at| build_exchange(at, &[build_user_message("a")], &build_assistant_message("A")));
    rate_limited.status = 429;
    rate_limited.response.headers.push(Header::new("retry-after", "30"));
    truncated.set_ending(Termination::UpstreamAborted);
    truncated.response.body.truncate(5);
    (truncated.chunk_ends, truncated.chunk_micros) = (vec![2, 5], vec![1, 2]);
    let replay = create_replay(vec![rate_limited, truncated, complete], allow_all_tools());
    let attempt = async || {
        send_request(
            &replay,
            &format!("/openai{TARGET}"),
            &build_request(&[build_user_message("a")]),
        )
        .await
    };

    let (rate_limited, _) = attempt().await.into_parts();
    assert_eq!(
        (rate_limited.status.as_u16(), rate_limited.headers["retry-after-ms"].as_bytes()),
        (429, &b"1"[..])
    );
    let mut truncated = attempt().await.into_body();
    for chunk in [r#"{""#, "cho"] {
        assert_eq!(truncated.frame().await.unwrap().unwrap().into_data().unwrap(), chunk);
    }
    assert!(truncated.frame().await.unwrap().is_err());
    assert_eq!(
        send_chat_request(&replay, &[build_user_message("a")]).await,
        build_assistant_message("A")
    );
    assert_eq!(replay.list_turns().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn replay_blocks_at_recorded_client_disconnect_then_serves_retry() {
    let [mut disconnected, complete] = [100, 200]
        .map(|at| build_exchange(at, &[build_user_message("a")], &build_assistant_message("A")));
    disconnected.set_ending(Termination::ClientDisconnected);
    disconnected.response.body.truncate(2);
    let replay = create_replay(vec![disconnected, complete], allow_all_tools());

    let mut body = send_request(
        &replay,
        &format!("/openai{TARGET}"),
        &build_request(&[build_user_message("a")]),
    )
    .await
    .into_body();
    assert!(body.frame().await.unwrap().is_ok());
    assert!(body.frame().now_or_never().is_none());
    drop(body);
    assert_eq!(
        send_chat_request(&replay, &[build_user_message("a")]).await,
        build_assistant_message("A")
    );
}

#[tokio::test(start_paused = true)]
async fn pace_preserves_chunk_timing_and_retry_after() {
    let [mut rate_limited, mut complete] = [100, 900]
        .map(|at| build_exchange(at, &[build_user_message("a")], &build_assistant_message("A")));
    rate_limited.status = 429;
    rate_limited.response.headers.push(Header::new("retry-after", "30"));
    complete.chunk_ends.insert(0, 2);
    (complete.chunk_micros, complete.duration_micros) = (vec![60_000, 120_000], 120_000);
    let replay = create_replay(
        vec![rate_limited, complete],
        ReplayOptions { pace: true, ..allow_all_tools() },
    );
    let attempt = async || {
        send_request(
            &replay,
            &format!("/openai{TARGET}"),
            &build_request(&[build_user_message("a")]),
        )
        .await
    };
    assert_eq!(attempt().await.headers()["retry-after"], "30");

    let start = tokio::time::Instant::now();
    let mut body = attempt().await.into_body();
    for millis in [60, 120] {
        body.frame().await.unwrap().unwrap();
        assert!(start.elapsed().as_millis() >= millis);
    }
}
