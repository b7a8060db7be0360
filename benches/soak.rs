//! Checks that the sidecar's memory stays constant under ten minutes of agent traffic. Run it with
//! `benches/run soak`.

mod support;

use std::time::Duration;

use anyhow::{Context, Result};

use crate::support::agent::{BenchConversation, RequestDestination};
use crate::support::dialect::BenchDialect;
use crate::support::engine::BenchEngine;
use crate::support::process::read_memory_bytes;
use crate::support::provider;
use crate::support::sidecar::BenchSidecar;

const AGENT_CONVERSATION: BenchConversation = BenchConversation::new_agent_loop(BenchDialect::Chat);
const CONNECTION_COUNT: usize = 16;
const REQUEST_DELAY: Duration = Duration::from_millis(50);

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let directory = tempfile::tempdir()?;
    let engine = BenchEngine::start(directory.path()).await?;
    let sidecar = BenchSidecar::start(&engine, &provider::start_provider(None).await?).await?;
    let pid =
        sidecar.process.id().context("cannot get the sidecar's PID: the process has exited")?;
    let proxy = RequestDestination {
        request_delay: Some(REQUEST_DELAY),
        ..sidecar.build_destination("/openai")
    };

    println!("| Minute | Exchanges | Peak memory so far |\n|--:|--:|--:|");
    let mut exchange_count = 0;
    for minute in 1..=10 {
        exchange_count += AGENT_CONVERSATION
            .run_repeatedly(&proxy, CONNECTION_COUNT, Duration::from_secs(60))
            .await?
            .latencies
            .len();
        println!(
            "| {minute} | {exchange_count} | {} MB |",
            read_memory_bytes(pid, "VmHWM")? / 1_000_000
        );
    }
    sidecar.wait_until_all_stored().await
}
