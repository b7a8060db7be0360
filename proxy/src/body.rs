//! The body type shared by all modules of the proxy.

use std::error::Error;

use bytes::Bytes;
use futures_util::future::{BoxFuture, TryFutureExt};
use http::{Response, StatusCode};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, Limited};

pub type BoxError = Box<dyn Error + Send + Sync>;

/// A request or response body. An error in a response body aborts the app's connection.
pub type Body = UnsyncBoxBody<Bytes, BoxError>;

pub fn into_boxed<B>(body: B) -> Body
where
    B: hyper::body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    body.map_err(Into::into).boxed_unsync()
}

pub fn from_bytes(bytes: impl Into<Bytes>) -> Body {
    into_boxed(Full::new(bytes.into()))
}

pub(crate) fn build_empty_response(status: StatusCode) -> Response<Body> {
    let mut response = Response::new(from_bytes(""));
    *response.status_mut() = status;
    response
}

/// Reads `body` to its end. Fails if it exceeds `limit` bytes.
// Boxed, because otherwise rustc cannot prove that the caller's future is `Send`.
pub(crate) fn read_to_end(body: Body, limit: usize) -> BoxFuture<'static, Result<Bytes, BoxError>> {
    Box::pin(Limited::new(body, limit).collect().map_ok(|collected| collected.to_bytes()))
}

/// Formats `error` and its sources on one line.
pub(crate) fn format_error_chain(error: &(dyn Error + 'static)) -> String {
    let causes = std::iter::successors(Some(error), |&error| error.source());
    causes.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}
