//! The names under which an MCP server is recorded and replayed.

/// Identifies an MCP server.
pub struct ServerIdentity {
    /// The server's identifier, of letters, digits, `-` and `_`. It must be the same in recording
    /// and replay.
    pub key: String,
    /// Overrides the server's self-reported name in reports.
    pub name: Option<String>,
    /// Distinguishes servers with the same `key`, provided that their commands do not change.
    pub session: String,
}
