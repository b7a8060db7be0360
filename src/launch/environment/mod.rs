//! The upstreams of a launch, and the variables that route its command's calls through them.
//!
//! - A launch never changes the destination of traffic. The app's base URL becomes an upstream.
//!   If the app's effective URL is unknown, the variable is skipped, with a diagnostic.
//! - Under replay no variable is skipped, and each one produces the recorded request paths.

mod agents;
mod builder;
mod config;
mod diagnostic;
#[cfg(test)]
mod tests;

use self::builder::EnvironmentBuilder;
pub use self::config::{
    LaunchConfig, LaunchEnvironment, LaunchReplayConfig, PROXY_VARIABLE, REPLAY_VARIABLE,
};
use super::app_environment::{AppEnvironment, VariableSource};
use super::providers::PROVIDERS;

impl LaunchEnvironment {
    pub fn new(app: &AppEnvironment, launch: &LaunchConfig<'_>) -> Self {
        let (variables, diagnostics, hints) = Default::default();
        let (command, upstreams) = (launch.command.to_vec(), launch.configured_upstreams.clone());
        let environment = Self { command, upstreams, variables, diagnostics, hints };
        let mut builder = EnvironmentBuilder { app, launch, environment };
        PROVIDERS.iter().for_each(|provider| builder.redirect_provider(provider));
        builder.preserve_claude_code_defaults();
        builder.redirect_codex();
        builder.add_langsmith_diagnostic();
        builder.add_provider_hints();
        builder.bypass_http_proxies();
        builder.replace_keys();
        builder.environment.variables.insert(PROXY_VARIABLE, launch.proxy_url.to_owned());
        builder.environment
    }

    /// Returns possible reasons that the command's calls bypassed the proxy, the most likely first.
    pub fn explain_missing_traffic(&self) -> Vec<String> {
        let specific_reasons = self.diagnostics.iter().filter_map(|diagnostic| {
            match (&diagnostic.result, &diagnostic.source) {
                (Err(_), _) => Some(diagnostic.to_string()),
                (Ok(_), VariableSource::Environment | VariableSource::Codex) => None,
                (Ok(_), file) => Some(format!(
                    "if the app loads {file} with `override`, that overwrites Blackreel's {}; \
                 load it without `override`",
                    diagnostic.variable
                )),
            }
        });
        let general_reason = format!(
            "a base URL in the app's code or settings overrides the environment; \
             build it from ${PROXY_VARIABLE}, as in ${PROXY_VARIABLE}/openai/v1"
        );
        specific_reasons.chain(self.hints.iter().cloned()).chain([general_reason]).collect()
    }
}
