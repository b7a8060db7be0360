//! `POST /runs/{run}/replay`: starts a replay and shows its base URL.

use askama::Template;
use axum::body::Bytes;
use axum::extract::{Path, State};
use blackreel_schemas::Id;
use serde_json::json;
use url::form_urlencoded;

use super::render::{PageResult, render_template};
use crate::Dashboard;
use crate::components::format_exports;

#[derive(Template)]
#[template(path = "replay.html")]
struct ReplayPage {
    run: Id,
    exports: String,
    base_url: String,
    runs_tools: bool,
}

pub(super) async fn start_replay(
    State(dashboard): State<Dashboard>,
    Path(selector): Path<String>,
    form: Bytes,
) -> PageResult {
    let run = dashboard.store.resolve_run(&selector).await?;
    let is_checked = |field: &str| form_urlencoded::parse(&form).any(|(name, _)| name == field);
    let runs_tools = is_checked("run_tools");
    let options = json!({"run_tools": Vec::from_iter(runs_tools.then_some("all")), "pace": is_checked("pace")});
    let cassette = dashboard.store.load_cassette(&run.to_string()).await?;
    let base_url = dashboard.replays.start_replay(cassette, options)?;
    render_template(&ReplayPage { run, exports: format_exports(&base_url), base_url, runs_tools })
}
