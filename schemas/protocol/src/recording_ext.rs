//! Recording methods that depend on wire formats.

use blackreel_schemas::Recording;

use crate::dialect::{Dialect, Operation, detect_dialect};
use crate::framing::content_encoding;
use crate::mcp;
use crate::redaction::credentials;

/// The methods of [`Recording`] that depend on wire formats.
pub trait RecordingExt {
    fn detect_dialect(&self) -> Option<(&'static dyn Dialect, Operation)>;

    /// Whether the method and headers match an MCP request. The body is not checked.
    fn may_be_mcp(&self) -> bool;

    /// Prepares a captured recording for storage: decodes its bodies and removes credentials.
    fn sanitize(&mut self);

    /// Removes credentials from a recording that was stored under an older `RULES_VERSION`. Body
    /// lengths are preserved. For a recording at the current version, only the version is compared.
    fn remove_credentials(&mut self);
}

impl RecordingExt for Recording {
    fn detect_dialect(&self) -> Option<(&'static dyn Dialect, Operation)> {
        detect_dialect(&self.method, self.path())
    }

    fn may_be_mcp(&self) -> bool {
        mcp::has_request_head(self)
    }

    fn sanitize(&mut self) {
        content_encoding::decode_bodies(self);
        credentials::remove_credentials(self);
    }

    fn remove_credentials(&mut self) {
        if self.credential_rules_version < credentials::RULES_VERSION {
            credentials::remove_credentials(self);
        }
    }
}
