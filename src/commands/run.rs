//! `blackreel run`: records a command through a dedicated proxy.

use std::ffi::OsString;
use std::io;
use std::net::Ipv4Addr;
use std::process::ExitCode;

use blackreel_collector::{CompletenessCheck, StoreState};
use blackreel_dashboard::BoxedQueries;
use blackreel_proxy::server::{self, Handler};
use blackreel_proxy::{Proxy, ProxyConfig};
use blackreel_schemas::recording::{ExchangeLabels, Origin};
use blackreel_schemas::report::{CostFilter, FindingFilter, GroupBy, RunFilter};
use blackreel_schemas::spool_entry::{LaunchExit, SpoolEntry};
use blackreel_schemas::{Id, Tag};
use blackreel_store::Store;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use crate::launch::app_environment::AppEnvironment;
use crate::launch::child::{self, SHUTDOWN_GRACE_PERIOD};
use crate::launch::environment::{LaunchConfig, LaunchEnvironment};
use crate::print;
use crate::settings::Settings;

const MAX_SUMMARY_RUNS: u32 = 10;
const MAX_SUMMARY_COST_ROWS: u32 = 12;
const MAX_SUMMARY_FINDINGS: usize = 5;

#[derive(clap::Args)]
pub struct RunArgs {
    /// Label the runs with this app
    #[arg(long)]
    app: Option<String>,
    /// Label the runs with this tag (repeatable)
    #[arg(long = "tag", value_name = "KEY=VALUE")]
    tags: Vec<Tag>,
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "CMD")]
    command: Vec<OsString>,
}

pub async fn run_command(args: RunArgs, settings: &Settings) -> anyhow::Result<ExitCode> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let proxy_url = format!("http://{}", listener.local_addr()?);
    let working_directory = std::env::current_dir()?;
    let launch_config = LaunchConfig {
        command: &args.command,
        proxy_url: &proxy_url,
        configured_upstreams: &settings.upstreams,
        sidecar: settings.listen,
        replay: None,
    };
    let environment = LaunchEnvironment::new(
        &AppEnvironment::read(std::env::vars_os(), &working_directory),
        &launch_config,
    );
    environment.diagnostics.iter().for_each(|diagnostic| eprintln!("blackreel: {diagnostic}"));

    let (collector, store) = (settings.start_collector()?, settings.get_store()?);
    // Start the engine concurrently with the command.
    let background_store = store.clone();
    tokio::spawn(async move { background_store.open().await });
    let launch = Id::now();
    let labels = ExchangeLabels {
        launch,
        app: args.app.unwrap_or_default(),
        tags: args.tags.into_iter().map(<(String, String)>::from).collect(),
        directory: working_directory.display().to_string(),
        ..ExchangeLabels::default()
    };
    let config =
        ProxyConfig { upstreams: environment.upstreams.clone(), labels, origin: Origin::Live };
    let proxy = Proxy::new(config, collector.get_sink());
    let (stats, stop) = (proxy.get_stats(), CancellationToken::new());
    let handler = Handler::Proxy(proxy.into());
    let proxy = server::spawn(handler, listener, stop.clone(), SHUTDOWN_GRACE_PERIOD)?;

    let child_exit = child::run_child(&environment.command, &environment.variables).await;
    stop.cancel();
    proxy.await??;
    if let (Ok(child_exit), 1..) = (&child_exit, stats.exchange_count()) {
        let exit = LaunchExit {
            id: Id::now(),
            launch,
            code: child_exit.code.into(),
            interrupted: child_exit.interrupted,
        };
        collector.get_sink().submit(SpoolEntry::Exit(exit));
    }
    let is_stored = settings.stop_collector(collector).await;

    match (&child_exit, stats.exchange_count()) {
        (Err(error), _) => eprintln!("blackreel: {error}"),
        (Ok(_), 0) => print_missing_traffic_reasons(&environment),
        // A failure to print the summary must not change the command's exit code.
        _ if is_stored => {
            let check = CompletenessCheck::start(&store, &settings.data_dir).await;
            let (summary, store_state) = tokio::join!(
                print_summary(&store, launch, &environment),
                StoreState::query(&store)
            );
            summary
                .unwrap_or_else(|error| tracing::warn!("cannot print the launch summary: {error}"));
            print::print_notices(&check.finish(store_state), false);
        }
        _ => {
            let check = CompletenessCheck::start(&store, &settings.data_dir).await;
            print::print_notices(&check.finish(Ok(StoreState::default())), false);
        }
    }
    if is_stored {
        settings.retention.apply_or_warn(&store, &settings.data_dir).await;
    }
    Ok(child_exit.map_or_else(|error| error.to_exit_code(), |child_exit| child_exit.code).into())
}

fn print_missing_traffic_reasons(environment: &LaunchEnvironment) {
    eprintln!("blackreel: the command made no model call through the proxy");
    environment.explain_missing_traffic().iter().for_each(|reason| eprintln!("  - {reason}"));
}

async fn print_summary(
    store: &Store,
    launch: Id,
    environment: &LaunchEnvironment,
) -> anyhow::Result<()> {
    let run_filter =
        RunFilter { launch: Some(launch), limit: Some(MAX_SUMMARY_RUNS), ..RunFilter::default() };
    let cost_filter = CostFilter {
        run: Some(launch.to_string()),
        limit: Some(MAX_SUMMARY_COST_ROWS),
        ..CostFilter::default()
    };
    let finding_filter =
        FindingFilter { exchanges: CostFilter { limit: None, ..cost_filter.clone() }, kind: None };
    let queries = BoxedQueries(store);
    let (runs, lines, totals, findings) = tokio::try_join!(
        queries.list_runs(&run_filter),
        queries.query_costs(&GroupBy::Tool, &cost_filter),
        queries.query_totals(&cost_filter),
        queries.list_findings(&finding_filter)
    )?;
    // Tool and auxiliary calls may have used the proxy while the model calls bypassed it.
    let has_no_usage = totals.spend.input_tokens == 0 && totals.spend.undecoded_exchanges == 0;
    if has_no_usage && runs.iter().all(|run| run.models.is_empty()) {
        print_missing_traffic_reasons(environment);
    }
    let out = &mut io::stderr();
    eprintln!("\nblackreel: recorded launch {launch}\n");
    print::runs::build_table(&runs, &jiff::tz::TimeZone::system()).write(out)?;
    eprintln!();
    print::costs::build_table(&GroupBy::Tool, &lines).write(out)?;
    print::costs::write_totals(out, &totals, &lines)?;
    print::findings::write_groups(out, &findings[..findings.len().min(MAX_SUMMARY_FINDINGS)])?;
    if findings.len() > MAX_SUMMARY_FINDINGS {
        eprintln!("\nAll {} findings: blackreel findings --run {launch}", findings.len());
    }
    eprintln!("\nFor each step: `blackreel show last`, or the dashboard of `blackreel serve`.");
    Ok(())
}
