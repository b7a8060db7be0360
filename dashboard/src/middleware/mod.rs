//! Layers that apply to many routes.

mod auth;
mod completeness;
mod security_headers;

pub(crate) use auth::require_token;
pub(crate) use completeness::insert_completeness_notice;
pub(crate) use security_headers::add_security_headers;
