//! The pages. Each is a struct that its handler populates, and that the template with its
//! module's name renders.

mod compare;
mod compare_select;
mod error;
mod exchange;
mod findings;
mod overview;
mod playback;
mod render;
mod replay;
mod run;
mod runs;
mod status;
mod tool;
mod tools;
mod welcome;

use axum::Router;
use axum::routing::{get, post};

pub(crate) use self::error::build_error_response;
use crate::Dashboard;

pub(crate) fn build_router() -> Router<Dashboard> {
    Router::new()
        .route("/", get(overview::render_page))
        .route("/tools", get(tools::render_page))
        .route("/tools.csv", get(tools::download_csv))
        .route("/tools/{tool}", get(tool::render_page))
        .route("/runs", get(runs::render_page))
        .route("/runs/{run}", get(run::render_page))
        .route("/runs/{run}/saved", get(run::download_page))
        .route("/runs/{run}/cassette", get(run::download_cassette))
        .route("/runs/{run}/replay", post(replay::start_replay))
        .route("/runs/{run}/play", get(playback::render_page))
        .route("/exchanges/{id}", get(exchange::render_page))
        .route("/exchanges/{id}/items/{hash}", get(exchange::get_item_text))
        .route("/compare", get(compare::render_page))
        .route("/findings", get(findings::render_page))
        .route("/status", get(status::render_page))
}
