//! Interruption of `reindex`.

use std::fs;

use rustix::process::Signal;
use serde_json::json;

use crate::support::bill::to_nanodollars;
use crate::support::{
    AnthropicConversation, ExpectJson, MockProvider, MockReply, TestEnvironment, wait_until,
};

const RUN_COUNT: usize = 100;

#[test]
fn reindex_killed_while_writing_with_sidecar_running_does_not_double_count() {
    let provider = MockProvider::start(|conversation| match conversation.count_turn_results() {
        0 => MockReply::default().with_call("rank", json!({})),
        _ => MockReply::from_text("Third."),
    });
    let env = TestEnvironment::new(&provider);
    let sidecar = env.start_sidecar();
    let run_conversation = || {
        AnthropicConversation::new(&format!("{}/anthropic", sidecar.proxy), "Our rank?")
            .run_tool_loop("3")
    };
    (0..RUN_COUNT).for_each(|_| run_conversation());
    sidecar.wait_until_stored(2 * RUN_COUNT);

    let get_journal_mtime = || {
        let entries = fs::read_dir(env.get_data_directory().join("correction/embedded"))
            .into_iter()
            .flatten();
        let batches =
            entries.flatten().filter(|it| it.file_name().to_string_lossy().starts_with("batch"));
        batches.filter_map(|it| it.metadata().ok()?.modified().ok()).max()
    };
    for (price, signal) in [(1, Signal::INT), (2, Signal::KILL), (3, Signal::KILL)] {
        fs::write(env.resolve_path("blackreel.toml"), format!("prices.tools.rank = {price}"))
            .unwrap();
        let (previous_mtime, mut reindex) =
            (get_journal_mtime(), env.build_command(&["reindex"]).spawn());
        let has_exited = wait_until("the correction to be sent", || {
            let has_exited = reindex.child.try_wait().unwrap().is_some();
            (has_exited || get_journal_mtime() > previous_mtime).then_some(has_exited)
        });
        if !has_exited {
            reindex.stop(signal);
        }
        run_conversation();
    }
    sidecar.wait_until_stored(2 * (RUN_COUNT + 3));
    env.build_command(&["reindex"]).expect_success();

    let (rank, runs) =
        (&env.run_json_command(&["costs", "--tool", "rank"])[0], RUN_COUNT as i64 + 3);
    assert_eq!(
        (&rank["calls"], to_nanodollars(&rank["usd"]["fees"])),
        (&json!(runs), runs * 3_000_000_000)
    );
    let (totals, listed_runs) =
        (sidecar.get_json("/api/totals"), env.run_json_command(&["runs", "--limit", "999"]));
    assert_eq!(
        (&totals["exchanges"], listed_runs.expect_array().len()),
        (&json!(2 * runs), RUN_COUNT + 3)
    );
    let by_run = env.run_json_command(&["costs", "--by", "run"]);
    for rows in [listed_runs, by_run] {
        let sum: i64 = rows.expect_array().iter().map(|row| to_nanodollars(&row["cost_usd"])).sum();
        assert_eq!(sum, to_nanodollars(&totals["cost_usd"]));
    }
}
