//! `blackreel demo`.

use std::io::{self, IsTerminal, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::sync::Arc;
use std::time::Duration;

use blackreel_analysis::prices::Prices;
use blackreel_dashboard::BoxedQueries;
use blackreel_proxy::Upstreams;
use blackreel_schemas::recording::Origin;
use blackreel_schemas::report::{CostFilter, FindingFilter, GroupBy};

use super::open::open_in_browser;
use crate::demo::{DemoScript, agent, model};
use crate::settings::Settings;
use crate::sidecar::{Sidecar, bind_listener, listen_for_stop_signal};
use crate::{dashboard, print};

const SUGGESTED_COMMANDS: [&str; 4] =
    ["show last-failed", "findings", "costs --by tag:customer", "runs"];
const POLL_INTERVAL: Duration = Duration::from_millis(50);

pub async fn run_command(mut settings: Settings) -> anyhow::Result<()> {
    let script = Arc::new(DemoScript::load()?);
    let flags =
        isolate_settings(&mut settings, &script, &model::start_server(script.clone()).await?)?;
    let ui_listener = bind_listener(settings.ui_listen, "--ui-listen").await?;
    let sidecar = Sidecar::start(&settings, Origin::Demo).await?;
    let link = dashboard::start_server(ui_listener, &settings, Some(&sidecar))?;
    let (stop_future, store) = (listen_for_stop_signal()?, settings.get_store()?);
    let queries = BoxedQueries(&store);

    let mut request_count = 0;
    if queries.query_totals(&CostFilter::default()).await?.spend.exchanges == 0 {
        eprintln!("A scripted support agent is calling a scripted model through the proxy…\n");
        // Ctrl-C is handled after this completes, so that the next demo never finds partial data.
        request_count = agent::run_conversations(&script, &sidecar.proxy_url).await?;
    }
    let report_future = async {
        while sidecar.get_stored_count() < request_count {
            tokio::time::sleep(POLL_INTERVAL).await;
        }
        print_report(queries, &link, &flags).await?;
        std::future::pending().await
    };
    let result = tokio::select! {
        report_result = report_future => report_result,
        () = stop_future => Ok(()),
    };
    sidecar.stop(&settings).await.and(result)
}

/// Isolates the demo from the user's store, ports and providers. Returns the flags with which
/// another command can read the demo's data.
fn isolate_settings(
    settings: &mut Settings,
    script: &DemoScript,
    model_url: &str,
) -> anyhow::Result<String> {
    // One directory per day, so the data is always recent and nothing needs to be deleted.
    settings.data_dir.extend(["demo", &jiff::Timestamp::now().strftime("%Y-%m-%d").to_string()]);
    settings.prices = Prices::load(script.prices.clone())?;
    settings.privacy = Default::default();
    settings.upstreams = Upstreams::empty();
    settings.upstreams.insert("anthropic", model_url.parse()?)?;
    settings.otlp.take_if(|otlp| otlp.is_inherited());
    settings.listen = SocketAddr::from((Ipv4Addr::LOCALHOST, 0));
    if TcpListener::bind(settings.ui_listen).is_err() {
        settings.ui_listen.set_port(0);
    }

    let directory = settings.data_dir.to_string_lossy().replace('\'', r"'\''");
    let no_clickhouse = settings.clickhouse.take().map_or("", |_| " --clickhouse=");
    let no_server = settings.api_client().map_or("", |_| " --server=");
    Ok(format!("--data-dir '{directory}'{no_clickhouse}{no_server}"))
}

async fn print_report(queries: BoxedQueries<'_>, link: &str, flags: &str) -> anyhow::Result<()> {
    let filter = CostFilter::default();
    let (lines, totals) = tokio::try_join!(
        queries.query_costs(&GroupBy::Tool, &filter),
        queries.query_totals(&filter)
    )?;
    let findings = queries.list_findings(&FindingFilter::default()).await?;
    let out = &mut io::stdout().lock();
    print::costs::build_table(&GroupBy::Tool, &lines).write(out)?;
    print::costs::write_totals(out, &totals, &lines)?;
    writeln!(out)?;
    print::findings::build_table(&findings).write(out)?;
    writeln!(out, "\nThis is demo data, in a separate directory. In another terminal, try:\n")?;
    for command in SUGGESTED_COMMANDS {
        writeln!(out, "  blackreel {command} {flags}")?;
    }
    writeln!(out, "\nDashboard: {link}\nPress Ctrl-C to stop.")?;
    if out.is_terminal() {
        open_in_browser(link);
    }
    Ok(())
}
