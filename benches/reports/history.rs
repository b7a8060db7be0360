//! Ninety days of history: real recordings, and copies of their rows.

use std::time::Duration;

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;

use crate::support::agent::{BenchConversation, RequestDestination};
use crate::support::dialect::BenchDialect;
use crate::support::engine::{BenchEngine, build_blackreel_command};

pub const TABLE: &str = "blackreel.exchange_summaries";
pub const AGENT_CONVERSATION: BenchConversation =
    BenchConversation::new_agent_loop(BenchDialect::Chat);
const RECORDED_RUN_COUNT: u64 = 100;
const RECORDED_EXCHANGE_COUNT: u64 = RECORDED_RUN_COUNT * 20;
const HISTORY_DURATION: Duration = Duration::from_secs(90 * 86_400);
const COPIES_PER_INSERT: u64 = 50;
/// Building the search index is by far the slowest step, so only this many exchanges are indexed.
const MAX_SEARCHABLE_EXCHANGES: u64 = 500_000;

pub async fn populate_store(
    engine: &BenchEngine,
    proxy: &RequestDestination,
    exchange_count: u64,
) -> Result<()> {
    try_join_all((0..RECORDED_RUN_COUNT).map(|seed| AGENT_CONVERSATION.run_once(proxy, seed)))
        .await?;
    engine
        .wait_for_rows(TABLE, RECORDED_EXCHANGE_COUNT as usize, Duration::from_millis(250))
        .await?;

    let client = engine.client.clone().with_database("blackreel");
    let copy_count = (exchange_count / RECORDED_EXCHANGE_COUNT).max(1);
    let spacing = HISTORY_DURATION.as_millis() as u64 / copy_count;
    // Copies are inserted oldest first, which is the order of real inserts.
    for first in
        (0..copy_count).step_by(COPIES_PER_INSERT as usize).collect::<Vec<_>>().into_iter().rev()
    {
        let copy = client.query_raw(include_str!("copy.sql")).param("spacing", spacing);
        copy.param("first", first)
            .param("copies", COPIES_PER_INSERT.min(copy_count - first))
            .execute()
            .await?;
        eprint!("\rstored {} exchanges", (copy_count - first) * RECORDED_EXCHANGE_COUNT);
    }
    eprintln!();
    // Each copy of the search terms is shifted back in time by the same offset as its row.
    let insert_search_terms = format!(
        "INSERT INTO words
        WITH (number + 1) * {spacing} + cityHash64(scope, number) % {spacing} AS millis,
            bitShiftLeft(toUInt128(millis), 80) AS shift
        SELECT day - intDiv(millis, 86400000), toUInt128(scope - shift), toUInt128(id - shift), words
        FROM numbers({}) AS copy CROSS JOIN words",
        copy_count.min(MAX_SEARCHABLE_EXCHANGES / RECORDED_EXCHANGE_COUNT)
    );
    client.query_raw(&insert_search_terms).execute().await?;
    // `reindex` adds the copied rows to the rollups.
    ensure!(
        build_blackreel_command(engine.directory())?.arg("reindex").status().await?.success(),
        "`blackreel reindex` exited with a nonzero status"
    );
    Ok(())
}
