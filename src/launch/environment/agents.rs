//! Configuration that coding agents need in addition to a base URL variable.

use blackreel_proxy::Upstream;

use super::builder::EnvironmentBuilder;
use super::diagnostic::{RedirectDiagnostic, SkipReason};
use crate::launch::app_environment::VariableSource;
use crate::launch::codex::{CodexConfig, CodexDestination};
use crate::launch::providers::{self, VERSION_SUFFIX};

/// A separate upstream, since the app's `OPENAI_BASE_URL` may have replaced `openai`.
const CODEX_UPSTREAM: &str = "openai-codex";

impl EnvironmentBuilder<'_> {
    pub(super) fn preserve_claude_code_defaults(&mut self) {
        let recorded_url =
            self.find_recording("anthropic").map(|recording| &*recording.upstream.url);
        let url = recorded_url.or(self.environment.upstreams.get("anthropic").map(Upstream::base));
        let was_direct = url == Some(providers::ANTHROPIC_URL)
            && !providers::CLAUDE_CODE_CLOUDS.iter().any(|cloud| self.app.contains(cloud));
        let defaults = providers::CLAUDE_CODE_DEFAULTS.into_iter().filter(|_| was_direct);
        if self.environment.variables.contains_key("ANTHROPIC_BASE_URL") {
            let settings = defaults.chain([providers::CLAUDE_CODE_HINTS]);
            let unset = settings.filter(|(name, _)| !self.app.contains(name));
            self.environment.variables.extend(unset.map(|(name, value)| (name, value.to_owned())));
        }
    }

    pub(super) fn redirect_codex(&mut self) {
        let Some(codex) = CodexConfig::from_command(self.launch.command, self.app) else { return };
        let result = match &codex.destination {
            CodexDestination::OpenAi => self.build_openai_upstream().ok_or(SkipReason::UnknownUrl),
            CodexDestination::Url(url) => {
                self.validate_url(CODEX_UPSTREAM, url, &VariableSource::Codex)
            }
            CodexDestination::Unknown => Err(SkipReason::UnknownUrl),
        };
        if let Ok(upstream) = &result {
            self.environment
                .upstreams
                .insert(CODEX_UPSTREAM, upstream.clone())
                .expect("CODEX_UPSTREAM should be a valid upstream name");
        }
        if result.is_ok() || self.launch.replay.is_some() {
            let url = format!("{}/{CODEX_UPSTREAM}", self.launch.proxy_url);
            codex.redirect(&mut self.environment.command, &url);
        }
        self.environment.diagnostics.push(RedirectDiagnostic {
            variable: "the base URL",
            source: VariableSource::Codex,
            result,
        });
    }

    /// Returns the configured `openai` upstream, with the version suffix that Codex expects.
    fn build_openai_upstream(&self) -> Option<Upstream> {
        let mut upstream = self.launch.configured_upstreams.get("openai")?.clone();
        upstream.ensure_suffix(VERSION_SUFFIX);
        Some(upstream)
    }
}
