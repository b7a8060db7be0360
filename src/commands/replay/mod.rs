//! `blackreel replay`: runs a command against a recording, or serves the recording.

mod summary;
mod update;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{IsTerminal, Write};
use std::num::NonZeroUsize;
use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, ensure};
use blackreel_protocol::cassette::Cassette;
use blackreel_proxy::replay::{CassetteSource, Fork, Replay, ReplayOptions};
use blackreel_proxy::server::{self, Handler};
use blackreel_proxy::{Proxy, ProxyConfig, REPLAY_SEGMENT};
use blackreel_reports::DiffInput;
use blackreel_schemas::recording::{ExchangeLabels, Origin};
use blackreel_schemas::spool_entry::{EntrySink, LaunchExit, SpoolEntry};
use blackreel_schemas::{Id, Recording};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use self::update::TeeSink;
use crate::launch::app_environment::AppEnvironment;
use crate::launch::child::{self, ChildExit, SHUTDOWN_GRACE_PERIOD, SpawnError};
use crate::launch::environment::{self, LaunchConfig, LaunchEnvironment, REPLAY_VARIABLE};
use crate::replay_source::StoreSource;
use crate::settings::Settings;
use crate::sidecar::{self, listen_for_stop_signal};
use crate::{cassettes, print};

const REPLAY_FAILURE_EXIT_CODE: u8 = 3;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("live").multiple(true))]
pub struct ReplayArgs {
    /// A run or a launch, `last`, `last-failed`, or a cassette's path
    run: String,
    /// The tools that are allowed to execute again, or `all`
    #[arg(long, value_name = "NAME,…", value_delimiter = ',')]
    run_tools: Vec<String>,
    /// Let requests differ where both match this regular expression (repeatable)
    #[arg(long = "mask", value_name = "REGEX")]
    masks: Vec<String>,
    /// Start at this user message
    #[arg(long, value_name = "N")]
    from_turn: Option<NonZeroUsize>,
    /// Print the user messages as JSON; with --from-turn, only that message and its history
    #[arg(long, conflicts_with_all = ["command", "live"])]
    turns: bool,
    /// Report a divergence and continue
    #[arg(long, conflicts_with_all = ["live_on_divergence", "update"])]
    lenient: bool,
    /// Reproduce the recorded timing
    #[arg(long)]
    pace: bool,
    /// Continue against the real provider from this step, as a new run
    #[arg(long, value_name = "STEP", group = "live")]
    live_from: Option<NonZeroUsize>,
    /// Continue against the real provider from the first divergence, as a new run
    #[arg(long, group = "live")]
    live_on_divergence: bool,
    /// Use the real provider from the first divergence, and rewrite the rest of the cassette
    #[arg(long, group = "live", requires = "command")]
    update: bool,
    /// Send the live requests to this model
    #[arg(long, requires = "live", conflicts_with = "update")]
    model: Option<String>,
    /// The app's command. Without one, the recording is served on --listen until stopped
    #[arg(last = true)]
    command: Vec<OsString>,
}

impl ReplayArgs {
    fn allows_live_requests(&self) -> bool {
        self.live_from.is_some() || self.live_on_divergence || self.update
    }

    fn to_replay_options(&self, labels: ExchangeLabels) -> ReplayOptions {
        ReplayOptions {
            run_tools: self.run_tools.iter().map(|name| name.trim().to_owned()).collect(),
            masks: self.masks.clone(),
            from_turn: self.from_turn,
            lenient: self.lenient,
            pace: self.pace,
            live_from: self.live_from,
            live_on_divergence: self.live_on_divergence || self.update,
            prefix: String::new(),
            labels,
        }
    }
}

pub async fn run_command(args: ReplayArgs, settings: &Settings) -> anyhow::Result<ExitCode> {
    ensure!(
        !args.update || Path::new(&args.run).is_file(),
        "--update rewrites a cassette, and `{0}` is not a file; start with `blackreel export {0} -o FILE`",
        args.run
    );
    let cassette = Arc::new(cassettes::load_cassette(&args.run, settings).await?);
    let working_directory =
        std::env::current_dir().context("cannot determine the working directory")?;
    let directory = working_directory.display().to_string();
    let labels = ExchangeLabels { launch: Id::now(), directory, ..ExchangeLabels::default() };
    let replay = Replay::new(cassette.clone(), args.to_replay_options(labels.clone()))?
        .with_source(create_source(&args.run, &cassette, settings)?);
    if args.turns {
        let json = match args.from_turn {
            Some(turn) => serde_json::to_string_pretty(&replay.get_turn(turn.get())?)?,
            None => serde_json::to_string_pretty(&replay.list_turns())?,
        };
        writeln!(std::io::stdout(), "{json}")?;
        return Ok(ExitCode::SUCCESS);
    }
    prompt_for_tool_consent(&replay)?;

    let address =
        if args.command.is_empty() { settings.listen } else { ([127, 0, 0, 1], 0).into() };
    let listener = sidecar::bind_listener(address, "--listen").await?;
    let url = sidecar::format_base_url(listener.local_addr()?);
    let LaunchEnvironment { command, upstreams, mut variables, .. } =
        build_environment(&args, &cassette, &url, &working_directory, settings);
    variables.insert(REPLAY_VARIABLE, format!("{url}/{REPLAY_SEGMENT}"));

    let collector = args.allows_live_requests().then(|| settings.start_collector()).transpose()?;
    let tee = collector
        .as_ref()
        .map(|collector| Arc::new(TeeSink::new(collector.get_sink(), args.update)));
    let replay = Arc::new(match &tee {
        Some(tee) => {
            let config = ProxyConfig { upstreams, labels: labels.clone(), origin: Origin::Live };
            let (proxy, model) = (Proxy::new(config, tee.clone()), args.model.clone());
            replay.with_fork(Fork { proxy, model, origin: cassette.get_partial_recording(0).id })
        }
        None => replay,
    });
    let child_exit = serve_replay(&replay, listener, &command, &variables).await;
    let child_exit = match child_exit.map_err(anyhow::Error::downcast::<SpawnError>) {
        Ok(child_exit) => child_exit,
        Err(error) => {
            let error = error?;
            eprintln!("blackreel: {error}");
            return Ok(error.to_exit_code().into());
        }
    };

    if let Some((collector, tee)) = collector.zip(tee) {
        let ChildExit { code, interrupted } = child_exit;
        let launch = labels.launch;
        tee.submit(SpoolEntry::Exit(LaunchExit {
            id: Id::now(),
            launch,
            code: code.into(),
            interrupted,
        }));
        if args.update {
            match tee.build_updated_cassette(&cassette, &replay, child_exit, &settings.privacy) {
                Ok(new_cassette) => {
                    let new_cassette =
                        DiffInput::from_cassette(new_cassette, settings.prices.clone())
                            .into_numbered_cassette();
                    cassettes::save_cassette(&new_cassette, Path::new(&args.run))?;
                    eprintln!("{} now has {} exchanges.", args.run, new_cassette.len());
                }
                Err(reason) => eprintln!("{} is unchanged: {reason}.", args.run),
            }
        }
        settings.stop_collector(collector).await;
        eprintln!("Recorded the replay as a fork; view it with `blackreel show {launch}`.");
    }
    let report = replay.build_report();
    eprint!(
        "{}",
        summary::format_consent_hint(&report, &args.run_tools, replay.find_disallowed_tools())
    );
    let must_use_all = !args.lenient && !args.allows_live_requests();
    let failed = report.refused > 0 || (must_use_all && !report.unused.is_empty());
    Ok(ExitCode::from(if failed { REPLAY_FAILURE_EXIT_CODE } else { child_exit.code }))
}

/// Returns `None` for a file or a download from `--server`, which are local copies.
fn create_source(
    run: &str,
    cassette: &Cassette,
    settings: &Settings,
) -> anyhow::Result<Option<Box<dyn CassetteSource>>> {
    if cassettes::is_path(run) || settings.api_client().is_some() {
        return Ok(None);
    }
    Ok(Some(Box::new(StoreSource::new(settings.get_store()?, cassette))))
}

fn prompt_for_tool_consent(replay: &Replay) -> anyhow::Result<()> {
    let is_at_terminal = std::io::stdin().is_terminal() && std::io::stderr().is_terminal();
    let tools = if is_at_terminal { replay.find_disallowed_tools() } else { Vec::new() };
    if tools.is_empty() {
        return Ok(());
    }
    let names = print::sanitize_line(&tools.join(", "));
    let warning =
        format!("The replay will execute these tools again unless they are wrapped: {names}.");
    if print::prompt_for_confirmation(&format!("{warning} Allow execution?"))? {
        replay.allow_tools(tools);
    }
    Ok(())
}

fn build_environment(
    args: &ReplayArgs,
    cassette: &Cassette,
    url: &str,
    working_directory: &Path,
    settings: &Settings,
) -> LaunchEnvironment {
    let recordings: Vec<Recording> = cassette.iter_partial_recordings().cloned().collect();
    let replay = Some(environment::LaunchReplayConfig {
        recordings: &recordings,
        allows_live_requests: args.allows_live_requests(),
    });
    let launch = LaunchConfig {
        command: &args.command,
        proxy_url: url,
        configured_upstreams: &settings.upstreams,
        sidecar: settings.listen,
        replay,
    };
    LaunchEnvironment::new(&AppEnvironment::read(std::env::vars_os(), working_directory), &launch)
}

/// Serves `replay` until `command` exits, or until a signal if it is empty. Then prints the report.
async fn serve_replay(
    replay: &Arc<Replay>,
    listener: TcpListener,
    command: &[OsString],
    variables: &BTreeMap<&str, String>,
) -> anyhow::Result<ChildExit> {
    let stop = CancellationToken::new();
    let handler = Handler::Replay(replay.clone());
    let server = server::spawn(handler, listener, stop.clone(), SHUTDOWN_GRACE_PERIOD)?;
    let (child_exit, printed_count) = match command {
        [] => (ChildExit { code: 0, interrupted: true }, wait_for_signal(replay, variables).await?),
        _ => (child::run_child(command, variables).await?, 0),
    };
    stop.cancel();
    server.await??;
    let report = replay.build_report();
    eprint!(
        "{}{}",
        summary::format_problems(&report.problems, printed_count),
        summary::format_summary(&report)
    );
    Ok(child_exit)
}

/// Prints `variables`, then each problem as it occurs. Returns the number of problems printed.
async fn wait_for_signal(
    replay: &Replay,
    variables: &BTreeMap<&str, String>,
) -> anyhow::Result<usize> {
    let mut stop_future = std::pin::pin!(listen_for_stop_signal()?);
    // Print only shell-safe values: inherited ones, such as NO_PROXY, may contain metacharacters.
    let is_shell_safe =
        |value: &str| value.chars().all(|c| c.is_ascii_alphanumeric() || ":/.,-_[]".contains(c));
    for (name, value) in variables.iter().filter(|(_, value)| is_shell_safe(value)) {
        println!("export {name}={value}");
    }
    println!();
    let mut printed_count = 0;
    loop {
        tokio::select! {
            () = &mut stop_future => return Ok(printed_count),
            () = replay.wait_for_request() => {
                let problems = replay.list_errors();
                eprint!("{}", summary::format_problems(&problems, printed_count));
                printed_count = problems.len();
            }
        }
    }
}
