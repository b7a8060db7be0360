//! The JSON API. Each route returns the type that the corresponding command prints.

mod exchanges;
mod openapi;
mod query;
mod replays;
mod reports;

use axum::Router;

use self::openapi::ApiBuilder;
use crate::Dashboard;

pub(crate) fn build_router() -> Router<Dashboard> {
    ApiBuilder::new()
        .add_json_route("/api/status", "This process's traffic", reports::get_status)
        .add_json_route("/api/runs", "Runs, newest first", reports::list_runs)
        .add_json_route("/api/search", "Runs that match search terms", reports::search_runs)
        .add_json_route("/api/runs/{run}", "A run, step by step", reports::get_run)
        .add_json_route("/api/exchanges/{id}", "An exchange", exchanges::get_exchange)
        .add_text_route(
            "/api/exchanges/{id}/request",
            "The request's body",
            exchanges::get_request_body,
        )
        .add_text_route(
            "/api/exchanges/{id}/response",
            "The response's body",
            exchanges::get_response_body,
        )
        .add_text_route("/api/cassette", "A cassette", replays::get_cassette)
        .add_post_route("/api/replays", "A new replay on the proxy", replays::start_replay)
        .add_json_route("/api/diff", "Where two runs differ", reports::diff_runs)
        .add_json_route("/api/costs", "The bill", reports::list_costs)
        .add_json_route("/api/findings", "Findings by cause", reports::list_findings)
        .add_json_route("/api/totals", "The total spend", reports::get_totals)
        .into_router()
}
