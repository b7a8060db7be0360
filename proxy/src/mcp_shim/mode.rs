//! The response to a shim's `OPTIONS` request.

use blackreel_schemas::string_enum;
use http::Response;

use crate::body::{self, Body};

/// The mode of the parent Blackreel process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ShimMode {
    Record,
    Replay,
    Fork,
}
string_enum!(ShimMode: Record = "record", Replay = "replay", Fork = "fork");

impl ShimMode {
    pub(crate) fn into_response(self) -> Response<Body> {
        Response::new(body::from_bytes(self.name()))
    }
}
