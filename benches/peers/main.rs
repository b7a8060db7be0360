//! Measures recording overhead against a direct connection, a plain proxy and other gateways.
//! `docs/performance.md` describes the method. Run it with `benches/run peers`.

mod proxy_under_test;
#[path = "../support/mod.rs"]
mod support;

use std::time::Duration;

use anyhow::Result;

use crate::proxy_under_test::ProxyUnderTest;
use crate::support::agent::{BenchConversation, RequestDestination};
use crate::support::dialect::BenchDialect;
use crate::support::engine::BenchEngine;
use crate::support::process::{read_cpu_time, read_memory_bytes};
use crate::support::{compute_median, is_selected, provider};

const MEASUREMENT_DURATION: Duration = Duration::from_secs(6);
const POLL_INTERVAL: Duration = Duration::from_millis(250);

#[derive(Clone, Copy)]
struct Workload {
    name: &'static str,
    conversation: BenchConversation,
    connection_count: usize,
    event_interval: Option<Duration>,
    proxies: &'static [ProxyUnderTest],
}

const fn build_tool_loop(
    dialect: BenchDialect,
    step_count: usize,
    result_bytes: usize,
) -> BenchConversation {
    BenchConversation::ToolLoop { dialect, step_count, result_bytes }
}

const AGENT_WORKLOAD: Workload = Workload {
    name: "agent",
    conversation: BenchConversation::new_agent_loop(BenchDialect::Chat),
    connection_count: 16,
    event_interval: None,
    proxies: &ProxyUnderTest::ALL,
};
const HIGH_LOAD_PROXIES: &[ProxyUnderTest] =
    &[ProxyUnderTest::Nginx, ProxyUnderTest::Blackreel, ProxyUnderTest::TensorZero];

/// Builds the agent workload in `dialect`. TensorZero and LiteLLM are excluded because they accept
/// only Chat requests.
const fn build_agent_workload(name: &'static str, dialect: BenchDialect) -> Workload {
    let proxies = &[ProxyUnderTest::Nginx, ProxyUnderTest::Blackreel];
    Workload {
        name,
        conversation: BenchConversation::new_agent_loop(dialect),
        proxies,
        ..AGENT_WORKLOAD
    }
}

const fn build_tagged_workload(
    name: &'static str,
    tool_count: usize,
    tag_count: usize,
) -> Workload {
    let conversation = BenchConversation::Tagged { tool_count, tag_count };
    Workload {
        name,
        conversation,
        connection_count: 1,
        proxies: &[ProxyUnderTest::Blackreel],
        ..AGENT_WORKLOAD
    }
}

const WORKLOADS: [Workload; 13] = [
    AGENT_WORKLOAD,
    Workload { name: "small", conversation: BenchConversation::Short, ..AGENT_WORKLOAD },
    Workload {
        name: "paced",
        conversation: build_tool_loop(BenchDialect::Chat, 2, 3000),
        connection_count: 1000,
        event_interval: Some(Duration::from_millis(50)),
        proxies: HIGH_LOAD_PROXIES,
    },
    Workload {
        name: "long",
        conversation: build_tool_loop(BenchDialect::Chat, 200, 4000),
        connection_count: 4,
        event_interval: None,
        proxies: HIGH_LOAD_PROXIES,
    },
    Workload {
        name: "large",
        conversation: build_tool_loop(BenchDialect::Chat, 20, 40_000),
        proxies: HIGH_LOAD_PROXIES,
        ..AGENT_WORKLOAD
    },
    Workload { name: "crowd", connection_count: 160, proxies: HIGH_LOAD_PROXIES, ..AGENT_WORKLOAD },
    build_agent_workload("anthropic", BenchDialect::Anthropic),
    build_agent_workload("responses", BenchDialect::Responses),
    build_agent_workload("gemini", BenchDialect::Gemini),
    build_tagged_workload("tools-10", 10, 0),
    build_tagged_workload("tools-10-tagged", 10, 20),
    build_tagged_workload("tools-500", 500, 0),
    build_tagged_workload("tools-500-tagged", 500, 20),
];

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    println!(
        "| Load | Contender | Exchanges | On the wire | CPU | ClickHouse's CPU | Disk | Peak memory | Added p50 |"
    );
    println!("|---|---|--:|--:|--:|--:|--:|--:|--:|");
    for workload in WORKLOADS.iter().filter(|workload| {
        is_selected(workload.name, WORKLOADS.iter().map(|workload| workload.name))
    }) {
        let provider = provider::start_provider(workload.event_interval).await?;
        for &proxy in workload.proxies {
            if is_selected(
                proxy.as_str(),
                ProxyUnderTest::ALL.map(ProxyUnderTest::as_str).into_iter(),
            ) {
                let metrics = measure_workload(workload, proxy, &provider).await?;
                println!("| {} | {} | {} |", workload.name, proxy.as_str(), metrics.join(" | "));
            }
        }
    }
    Ok(())
}

async fn measure_workload(
    workload: &Workload,
    proxy: ProxyUnderTest,
    provider: &str,
) -> Result<[String; 7]> {
    let directory = tempfile::tempdir()?;
    let engine = BenchEngine::start(directory.path()).await?;
    let running_proxy = proxy.start(provider, &engine).await?;
    let mut row_count = 0;
    let mut send_and_store = async |connections, period| {
        let stats = workload
            .conversation
            .run_repeatedly(&running_proxy.destination, connections, period)
            .await?;
        row_count += stats.latencies.len();
        if let Some(table) = proxy.get_table_name() {
            engine.wait_for_rows(table, row_count, POLL_INTERVAL).await?;
        }
        anyhow::Ok(stats)
    };
    let read_resource_usage = async || {
        anyhow::Ok((
            read_cpu_time(running_proxy.pid)?,
            read_cpu_time(engine.endpoint.pid)?,
            engine.query_bytes_on_disk().await?,
        ))
    };

    send_and_store(workload.connection_count.min(2), MEASUREMENT_DURATION / 6).await?;
    let before = read_resource_usage().await?;
    let stats = send_and_store(workload.connection_count, MEASUREMENT_DURATION).await?;
    let (after, peak_memory_bytes) =
        (read_resource_usage().await?, read_memory_bytes(running_proxy.pid, "VmHWM")?);

    let direct = RequestDestination::new(provider.to_owned());
    let direct = compute_median(
        workload.conversation.run_repeatedly(&direct, 1, MEASUREMENT_DURATION / 3).await?.latencies,
    );
    let proxied_latency =
        compute_median(send_and_store(1, MEASUREMENT_DURATION / 3).await?.latencies);

    let count = stats.latencies.len();
    let format_microseconds =
        |time: Duration| format!("{:.0} µs", time.as_secs_f64() * 1e6 / count as f64);
    let format_kilobytes = |bytes: u64| format!("{:.2} KB", bytes as f64 / 1e3 / count as f64);
    let if_stored = |metric: String| proxy.get_table_name().map_or_default(|_| metric);
    Ok([
        count.to_string(),
        format_kilobytes(stats.body_bytes as u64),
        format_microseconds(after.0 - before.0),
        if_stored(format_microseconds(after.1 - before.1)),
        if_stored(format_kilobytes(after.2.saturating_sub(before.2))),
        format!("{} MB", peak_memory_bytes / 1_000_000),
        format!("{} µs", proxied_latency.saturating_sub(direct).as_micros()),
    ])
}
