//! Sets each provider's base URL variables, and registers the app's URLs as upstreams.

use blackreel_proxy::Upstream;
use blackreel_schemas::Recording;
use url::Url;

use super::config::{LaunchConfig, LaunchEnvironment, PROXY_VARIABLE};
use super::diagnostic::{RedirectDiagnostic, SkipReason};
use crate::launch::app_environment::{AppEnvironment, VariableSource};
use crate::launch::providers::{self, DefaultPolicy, ProviderSpec, VERSION_SUFFIX};

pub(super) const DUMMY_KEY: &str = "blackreel-replay";

/// The path that follows the proxy's URL in a variable's value.
struct BasePath {
    upstream: String,
    has_version_suffix: bool,
}

pub(super) struct EnvironmentBuilder<'a> {
    pub app: &'a AppEnvironment,
    pub launch: &'a LaunchConfig<'a>,
    pub environment: LaunchEnvironment,
}

impl EnvironmentBuilder<'_> {
    pub(super) fn redirect_provider(&mut self, provider: &ProviderSpec) {
        // SDKs differ in variable precedence, so if the app sets one of the provider's variables,
        // setting another could change the destination of its requests.
        let has_app_url =
            provider.variables.iter().any(|(variable, _)| self.app.contains(variable));
        let mut is_name_taken = false;
        for (index, &(variable, ref default_policy)) in provider.variables.iter().enumerate() {
            let mut base = match self.app.get(variable) {
                Some(url) => self.register_app_url(provider, variable, &url, &mut is_name_taken),
                None if has_app_url => None,
                None => self.resolve_default_base(provider, default_policy),
            };
            if self.launch.replay.is_some() {
                let is_needed = base.is_some() || self.app.contains(variable) || index == 0;
                base = self.resolve_recorded_base(provider, variable, base, is_needed);
            }
            if let Some(BasePath { upstream, has_version_suffix }) = base {
                let version = if has_version_suffix { VERSION_SUFFIX } else { "" };
                let url = format!("{}/{upstream}{version}", self.launch.proxy_url);
                self.environment.variables.insert(variable, url);
            }
        }
    }

    /// Registers `url` as an upstream, under the provider's name unless another URL already uses
    /// it.
    fn register_app_url(
        &mut self,
        provider: &ProviderSpec,
        variable: &'static str,
        url: &str,
        is_name_taken: &mut bool,
    ) -> Option<BasePath> {
        let source = self.app.get_source(variable)?.clone();
        let result = self.validate_url(provider.name, url, &source);
        let valid_upstream = result.as_ref().ok().cloned();
        self.environment.diagnostics.push(RedirectDiagnostic { variable, source, result });

        let mut upstream = valid_upstream?;
        let has_version_suffix =
            provider.expects_version_suffix && upstream.strip_suffix(VERSION_SUFFIX);
        let upstreams = &mut self.environment.upstreams;
        let existing = upstreams.get(provider.name);
        if let Some(matching) = existing.filter(|existing| existing.base() == upstream.base()) {
            upstream.provider.clone_from(&matching.provider);
            upstream.ask_for_usage = matching.ask_for_usage;
        }
        let needs_separate_name =
            std::mem::replace(is_name_taken, true) && existing != Some(&upstream);
        let name = if needs_separate_name {
            format_upstream_name(variable)
        } else {
            provider.name.to_owned()
        };
        upstreams.insert(&name, upstream).ok()?;
        Some(BasePath { upstream: name, has_version_suffix })
    }

    pub(super) fn validate_url(
        &self,
        name: &str,
        url: &str,
        source: &VariableSource,
    ) -> Result<Upstream, SkipReason> {
        if matches!(source, VariableSource::AncestorFile(_)) {
            return Err(SkipReason::AncestorEnvFile);
        }
        if url.contains("${") {
            return Err(SkipReason::UnresolvedReference);
        }
        let upstream: Upstream = url.parse().map_err(SkipReason::InvalidUrl)?;
        if self.requires_signature(name) {
            return Err(SkipReason::SignedRequests);
        }
        let outer = self.app.get(PROXY_VARIABLE);
        let is_nested = outer.is_some_and(|outer| url.starts_with(&format!("{outer}/")));
        if self.launch.replay.is_none() && (is_nested || upstream.points_to(self.launch.sidecar)) {
            return Err(SkipReason::AlreadyRecorded);
        }
        Ok(upstream)
    }

    fn requires_signature(&self, upstream: &str) -> bool {
        upstream == "bedrock" && !self.app.contains(providers::BEDROCK_KEY)
    }

    /// Returns the base path for a `provider` for which the app has no base URL.
    fn resolve_default_base(
        &mut self,
        provider: &ProviderSpec,
        default_policy: &DefaultPolicy,
    ) -> Option<BasePath> {
        let is_recorded = self.find_recording(provider.name).is_some();
        let (has_gateway, is_signed) =
            (self.has_langsmith_gateway(), self.requires_signature(provider.name));
        let upstreams = &mut self.environment.upstreams;
        match *default_policy {
            DefaultPolicy::Set => {}
            DefaultPolicy::SetIfConfigured if !is_signed => {}
            DefaultPolicy::SetWithoutGateway if !has_gateway => {}
            DefaultPolicy::SetForOpenAi
                if !has_gateway
                    && (self.app.contains("OPENAI_API_KEY") || is_recorded)
                    && !providers::AZURE_VARIABLES.iter().any(|name| self.app.contains(name)) => {}
            DefaultPolicy::SetWithKey(key, url) if self.app.contains(key) => {
                if upstreams.get(provider.name).is_none() {
                    upstreams.insert(provider.name, url.parse().ok()?).ok()?;
                }
            }
            _ => return None,
        }
        let has_version = upstreams.get(provider.name)?.base().ends_with(VERSION_SUFFIX);
        Some(BasePath {
            upstream: provider.name.into(),
            has_version_suffix: provider.expects_version_suffix && !has_version,
        })
    }

    /// Returns the base path that produces the recorded paths, regardless of the app's current URL.
    fn resolve_recorded_base(
        &mut self,
        provider: &ProviderSpec,
        variable: &str,
        current_base: Option<BasePath>,
        is_needed: bool,
    ) -> Option<BasePath> {
        let find_provider_recording = || self.find_recording(provider.name).filter(|_| is_needed);
        let recording =
            self.find_recording(&format_upstream_name(variable)).or_else(find_provider_recording);
        let recorded_base = recording.map(|recording| BasePath {
            upstream: recording.upstream.name.clone(),
            has_version_suffix: provider.expects_version_suffix
                && recording.target.starts_with(&format!("{VERSION_SUFFIX}/")),
        });
        if current_base.is_some() || !self.app.contains(variable) {
            return recorded_base.or(current_base);
        }
        // The app's URL is unusable, so a live call must fail rather than use another upstream.
        let base = recorded_base.unwrap_or(BasePath {
            upstream: format_upstream_name(variable),
            has_version_suffix: false,
        });
        self.environment.upstreams.remove(&base.upstream);
        Some(base)
    }

    pub(super) fn find_recording(&self, upstream: &str) -> Option<&Recording> {
        self.launch.replay?.recordings.iter().find(|recording| recording.upstream.name == upstream)
    }

    fn has_langsmith_gateway(&self) -> bool {
        let value = self.app.get(providers::LANGSMITH_GATEWAY);
        value.is_some_and(|value| !matches!(&*value.to_lowercase(), "0" | "false" | "no"))
    }

    pub(super) fn add_langsmith_diagnostic(&mut self) {
        let variable = providers::LANGSMITH_GATEWAY;
        if let Some(source) = self.app.get_source(variable).filter(|_| self.has_langsmith_gateway())
        {
            let (source, result) = (source.clone(), Err(SkipReason::Gateway));
            self.environment.diagnostics.push(RedirectDiagnostic { variable, source, result });
        }
    }

    pub(super) fn add_provider_hints(&mut self) {
        let LaunchEnvironment { variables, hints, .. } = &mut self.environment;
        for (indicator, variable) in providers::CLOUD_INDICATORS {
            if self.app.contains(indicator)
                && !self.app.contains(variable)
                && !variables.contains_key(variable)
            {
                hints.push(format!(
                    "{indicator} is set; export the cloud provider's URL as {variable}"
                ));
            }
        }
        if self.app.contains(providers::VERCEL_KEY) {
            hints.push(format!(
                "Vercel's gateway accepts its URL only in code; \
                 call `createGateway` with the baseURL ${PROXY_VARIABLE}/vercel/v4/ai"
            ));
        }
    }

    /// Adds the Blackreel proxy's host to `NO_PROXY`, only if an HTTP proxy variable is set: on
    /// macOS, `NO_PROXY` alone makes Python ignore the system proxy.
    pub(super) fn bypass_http_proxies(&mut self) {
        let is_set =
            |name: &str| self.app.contains(name) || self.app.contains(&name.to_lowercase());
        let url = Url::parse(self.launch.proxy_url).ok();
        let Some(host) = url.as_ref().and_then(Url::host_str) else { return };
        if !["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"].into_iter().any(is_set) {
            return;
        }
        let host = host.trim_matches(['[', ']']);
        for (name, alternate_name) in [("NO_PROXY", "no_proxy"), ("no_proxy", "NO_PROXY")] {
            let hosts = match self.app.get(name).or_else(|| self.app.get(alternate_name)) {
                // `*` is a wildcard only when it is the entire value.
                Some(hosts) if hosts == "*" => hosts,
                Some(hosts) => format!("{hosts},{host}"),
                None => host.to_owned(),
            };
            self.environment.variables.insert(name, hosts);
        }
    }

    /// In a replay without live requests, sets the app's API keys and those that the recordings
    /// require to `DUMMY_KEY`. No other key is added, since many apps choose their provider by
    /// which key is set.
    pub(super) fn replace_keys(&mut self) {
        let Some(replay) = self.launch.replay else { return };
        for &(key, upstream) in providers::API_KEY_VARIABLES {
            let is_needed =
                upstream.is_some_and(|upstream| self.find_recording(upstream).is_some());
            if !replay.allows_live_requests && (is_needed || self.app.contains(key)) {
                self.environment.variables.insert(key, DUMMY_KEY.to_owned());
            }
        }
    }
}

/// Returns the upstream name for a `variable` whose URL differs from its provider's first URL.
fn format_upstream_name(variable: &str) -> String {
    variable.to_lowercase().replace('_', "-")
}
