//! Token authentication. Binding to loopback is insufficient, because an agent's fetch tool can
//! connect to it.

use axum::extract::{Request, State};
use axum::http::Method;
use axum::http::header::{AUTHORIZATION, HOST, SET_COOKIE};
use axum::middleware::Next;
use axum::response::{IntoResponse, Redirect, Response};
use url::form_urlencoded;

use crate::AccessToken;
use crate::error::DashboardError;
use crate::pages::build_error_response;

pub(crate) async fn require_token(
    State(token): State<AccessToken>,
    request: Request,
    next: Next,
) -> Response {
    let headers = request.headers();
    let get_header = |name| headers.get::<&str>(name).and_then(|value| value.to_str().ok());
    let query = form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes());
    let (token_parameters, other_parameters): (Vec<_>, Vec<_>) =
        query.partition(|(name, _)| name == "token");
    let is_safe_method = matches!(*request.method(), Method::GET | Method::HEAD);

    if is_safe_method && token_parameters.iter().any(|(_, candidate)| token.matches(candidate)) {
        // Exchanges the query's token for a cookie, and redirects to remove it from the address bar
        // and history.
        let port =
            get_header(HOST.as_str()).and_then(|host| host.rsplit_once(':')?.1.parse::<u16>().ok());
        let (port, session) = (port.unwrap_or_default(), token.session());
        let cookie =
            format!("blackreel-{port}={session}; Path=/; HttpOnly; SameSite=Lax; Max-Age=31536000");
        let query =
            form_urlencoded::Serializer::new(String::new()).extend_pairs(other_parameters).finish();
        let location = format!("/{}?{query}", request.uri().path().trim_start_matches(['/', '\\']));
        return ([(SET_COOKIE, cookie)], Redirect::to(location.trim_end_matches('?')))
            .into_response();
    }
    let bearer = get_header(AUTHORIZATION.as_str()).and_then(|value| value.strip_prefix("Bearer "));
    // Another site can make a browser send the cookie, so a state change also requires a
    // same-origin request. Browsers send `sec-fetch-site` only to HTTPS and loopback; otherwise
    // `origin` is checked.
    let is_same_origin =
        match (get_header("sec-fetch-site"), get_header("origin"), get_header(HOST.as_str())) {
            (Some(site), ..) => site == "same-origin",
            (None, Some(origin), Some(host)) => origin.strip_prefix("http://") == Some(host),
            _ => false,
        };
    let rejection = match token.has_session_cookie(headers) {
        _ if bearer.is_some_and(|candidate| token.matches(candidate)) => None,
        true => (!is_safe_method && !is_same_origin).then_some(DashboardError::CrossSite),
        false => Some(DashboardError::Unauthorized),
    };
    match rejection {
        Some(error) => build_error_response(error, request.uri().path()),
        None => next.run(request).await,
    }
}
