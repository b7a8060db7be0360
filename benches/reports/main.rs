//! Measures the latency of pages, routes and commands on a large store. `docs/performance.md`
//! describes the method. Run it with `benches/run reports [EXCHANGES]`; later runs reuse the store.

mod history;
#[path = "../support/mod.rs"]
mod support;

use std::path::Path;
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tokio::time::sleep;

use crate::support::agent::{BenchConversation, RequestDestination};
use crate::support::dialect::BenchDialect;
use crate::support::engine::{BenchEngine, build_blackreel_command};
use crate::support::process::{read_cpu_time, read_memory_bytes, spawn_and_wait_for_port};
use crate::support::sidecar::BenchSidecar;
use crate::support::{compute_median, find_free_port, provider};

const SAMPLE_COUNT: usize = 5;
/// The time to wait for the engine to exit, which it does two seconds after its last client
/// disconnects.
const ENGINE_EXIT_DELAY: Duration = Duration::from_secs(3);
const LONG_RUN_STEP_COUNT: usize = 2000;
const LONG_RUN: BenchConversation = BenchConversation::ToolLoop {
    dialect: BenchDialect::Chat,
    step_count: LONG_RUN_STEP_COUNT,
    result_bytes: 100,
};

const PATHS: &[&str] = &[
    "/",
    "/?since=90d",
    "/tools",
    "/tools?since=90d",
    "/tools?since=90d&tag=customer%3Dcustomer-7",
    "/tools/tool_3",
    "/runs",
    "/runs?outcome=failed&tool=tool_3&app=coding",
    "/runs?q=timeout+retry",
    "/runs?q=nowhereatall",
    "/runs/RUN",
    "/runs/RUN/play",
    "/exchanges/RUN",
    "/compare?a=RUN&b=OTHER",
    "/findings",
    "/status",
    "/runs/long-run",
    "/api/runs",
    "/api/runs/RUN",
    "/api/runs/last-failed",
    "/api/exchanges/RUN",
    "/api/exchanges/RUN/request",
    "/api/costs?by=tool",
    "/api/costs?by=model",
    "/api/costs?by=day",
    "/api/costs?by=tag:customer&since=30d",
    "/api/costs?by=run&since=24h&limit=50",
    "/api/costs?by=run&limit=50",
    "/api/findings",
];

/// A command that makes one exchange.
const REQUEST_SCRIPT: &str =
    r#"curl -fsS -d '{"messages": []}' "$OPENAI_BASE_URL/chat/completions""#;

const COMMANDS: &[&str] = &[
    "run --upstream=openai=PROVIDER -- sh ask.sh",
    "runs",
    "show last",
    "costs --by tool",
    "findings",
    "export RUN -o short.cassette",
    "export long-run -o long.cassette",
];

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let exchange_count = std::env::args().find_map(|word| word.parse().ok()).unwrap_or(10_000_000);
    let directory = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("store-{exchange_count}"));
    let is_new = !directory.exists();
    let engine = BenchEngine::start(&directory).await?;
    let provider = provider::start_provider(None).await?;
    let sidecar = BenchSidecar::start(&engine, &provider).await?;
    if is_new {
        history::populate_store(&engine, &sidecar.build_destination("/openai"), exchange_count)
            .await?;
    }
    if sidecar.fetch_dashboard_path("/api/runs/long-run").await.is_err() {
        // Without `request_delay` the load generator sends 1 GB/s, which exceeds the disk's write
        // throughput.
        let request_delay = Some(Duration::from_millis(15));
        LONG_RUN
            .run_once(
                &RequestDestination {
                    request_delay,
                    ..sidecar.build_destination("/run/long-run/openai")
                },
                0,
            )
            .await?;
        sidecar.wait_until_all_stored().await?;
    }
    drop(sidecar);
    while engine.query_u64("SELECT count() FROM system.merges").await? > 0 {
        sleep(Duration::from_secs(1)).await;
    }

    println!("| | Median |\n|---|--:|");
    let run = measure_sidecar(&engine, &provider).await?;
    drop(engine);
    std::fs::write(directory.join("ask.sh"), REQUEST_SCRIPT)?;
    for command in COMMANDS {
        report_latency_with_delay(
            ENGINE_EXIT_DELAY,
            &format!("`blackreel {command}`"),
            async || {
                let mut command_line = build_blackreel_command(&directory)?;
                command_line
                    .args(command.replace("RUN", &run).replace("PROVIDER", &provider).split(' '))
                    .stderr(Stdio::null());
                let status = command_line.status().await?;
                ensure!(status.success(), "`blackreel {command}` failed with {status}");
                Ok(())
            },
        )
        .await?;
    }
    measure_replay(&directory, &provider).await
}

/// Returns the id of the run that was queried.
async fn measure_sidecar(engine: &BenchEngine, provider: &str) -> Result<String> {
    let sidecar = BenchSidecar::start(engine, provider).await?;
    let pid =
        sidecar.process.id().context("cannot get the sidecar's PID: the process has exited")?;
    let megabytes = read_memory_bytes(pid, "VmRSS")? / 1_000_000;
    println!("| The sidecar before its first exchange | {megabytes} MB |");
    report_latency("From an exchange to its being stored", async || {
        BenchConversation::Short
            .run_once(&sidecar.build_destination("/openai"), rand::random())
            .await?;
        sidecar.wait_until_all_stored().await
    })
    .await?;
    let before = read_cpu_time(pid)?;
    sleep(Duration::from_secs(10)).await;
    let (megabytes, cpu_time) =
        (read_memory_bytes(pid, "VmRSS")? / 1_000_000, read_cpu_time(pid)? - before);
    println!(
        "| The sidecar at rest, after it | {megabytes} MB, {} ms of CPU in 10 s |",
        cpu_time.as_millis()
    );

    let runs: Value = serde_json::from_slice(
        &sidecar.fetch_dashboard_path("/api/runs?tool=tool_3&limit=3").await?,
    )?;
    let [run, other] = [1, 2].map(|position| runs[position]["id"].as_str().unwrap_or_default());
    for name in PATHS {
        let path = name.replace("RUN", run).replace("OTHER", other);
        report_latency(&format!("`{name}`"), async || {
            sidecar.fetch_dashboard_path(&path).await.map(drop)
        })
        .await?;
    }
    Ok(run.to_owned())
}

async fn measure_replay(directory: &Path, provider: &str) -> Result<()> {
    let start_replay = async |cassette: &str| {
        let (port, mut replay) = (find_free_port()?, build_blackreel_command(directory)?);
        replay.args(["replay", cassette, "--run-tools=all", &format!("--listen=127.0.0.1:{port}")]);
        anyhow::Ok((spawn_and_wait_for_port(replay.stderr(Stdio::null()), port).await?, port))
    };
    for cassette in ["short.cassette", "long.cassette"] {
        let name = format!("`blackreel replay {cassette}`, until it listens");
        report_latency(&name, async || start_replay(cassette).await.map(drop)).await?;
    }
    let (_replay, port) = start_replay("long.cassette").await?;
    for (name, base_url) in
        [("replay", format!("http://127.0.0.1:{port}/openai")), ("mock provider", provider.into())]
    {
        let stats = LONG_RUN.run_once(&RequestDestination::new(base_url), 0).await?;
        let (megabytes, time) = (
            stats.body_bytes as f64 / 1e6 / LONG_RUN_STEP_COUNT as f64,
            compute_median(stats.latencies),
        );
        println!("| A {megabytes:.1} MB step of the long run, from the {name} | {time:.1?} |");
    }
    Ok(())
}

async fn report_latency(name: &str, task: impl AsyncFn() -> Result<()>) -> Result<()> {
    report_latency_with_delay(Duration::ZERO, name, task).await
}

async fn report_latency_with_delay(
    sample_delay: Duration,
    name: &str,
    task: impl AsyncFn() -> Result<()>,
) -> Result<()> {
    let mut latencies = Vec::new();
    for _ in 0..SAMPLE_COUNT {
        sleep(sample_delay).await;
        let start = Instant::now();
        task().await.with_context(|| name.to_owned())?;
        latencies.push(start.elapsed());
    }
    println!("| {name} | {} ms |", compute_median(latencies).as_millis());
    Ok(())
}
