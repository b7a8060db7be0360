//! The environment variables that direct an app's requests to the proxy.

/// Formats the shell commands that set the SDKs' base URLs to the proxy at `url`.
pub(crate) fn format_exports(url: &str) -> String {
    format!("export ANTHROPIC_BASE_URL={url}/anthropic\nexport OPENAI_BASE_URL={url}/openai/v1")
}
