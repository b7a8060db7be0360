use std::ffi::OsString;
use std::os::unix::fs::PermissionsExt;

use blackreel_proxy::Upstreams;
use blackreel_schemas::Recording;

use super::builder::DUMMY_KEY;
use super::*;
use crate::launch::providers;

const PROXY: &str = "http://127.0.0.1:5000";

type StringPairs<'a> = &'a [(&'a str, &'a str)];

fn build_environment(
    app: &AppEnvironment,
    configured: &Upstreams,
    replay: Option<LaunchReplayConfig<'_>>,
) -> LaunchEnvironment {
    let sidecar = "127.0.0.1:7411".parse().unwrap();
    LaunchEnvironment::new(
        app,
        &LaunchConfig {
            command: &[],
            proxy_url: PROXY,
            configured_upstreams: configured,
            sidecar,
            replay,
        },
    )
}

fn build_run_environment(
    environment: StringPairs<'_>,
    files: StringPairs<'_>,
) -> LaunchEnvironment {
    build_environment(
        &AppEnvironment::from_fixture(environment, files),
        &Upstreams::default(),
        None,
    )
}

fn build_replay_environment(
    environment: StringPairs<'_>,
    recordings: &[Recording],
    live: bool,
) -> LaunchEnvironment {
    let app = AppEnvironment::from_fixture(environment, &[]);
    build_environment(
        &app,
        &Upstreams::default(),
        Some(LaunchReplayConfig { recordings, allows_live_requests: live }),
    )
}

impl LaunchEnvironment {
    fn get_variable(&self, variable: &str) -> Option<&str> {
        self.variables.get(variable).map(String::as_str)
    }

    /// Builds the recording of a request to the URL in `variable` plus `/call`.
    fn build_recording(&self, variable: &str) -> Recording {
        let url = format!("{}/call", self.variables[variable]);
        let (name, rest) = url.strip_prefix(PROXY).unwrap()[1..].split_once('/').unwrap();
        let upstream = self.upstreams.get(name).unwrap().to_recorded(name);
        Recording { upstream, target: format!("/{rest}"), ..Recording::default() }
    }

    fn resolve_destination(&self, variable: &str) -> String {
        let call = self.build_recording(variable);
        call.upstream.url + &call.target
    }
}

const URLS: [&str; 4] =
    ["https://gw.test/v1", "https://gw.test/v1/", "http://gw.test:81", "https://gw.test/v1beta/x"];

fn list_provider_variables() -> impl Iterator<Item = &'static str> {
    PROVIDERS.iter().flat_map(|provider| provider.variables).map(|&(variable, _)| variable)
}

#[test]
fn app_without_base_urls_uses_default_upstreams() {
    let launch = build_run_environment(&[], &[]);
    assert_eq!(launch.get_variable("OPENAI_BASE_URL"), Some("http://127.0.0.1:5000/openai/v1"));
    assert_eq!(launch.resolve_destination("ANTHROPIC_BASE_URL"), "https://api.anthropic.com/call");
    assert_eq!(
        launch.resolve_destination("OPENROUTER_API_BASE"),
        "https://openrouter.ai/api/v1/call"
    );
    assert_eq!(launch.get_variable(PROXY_VARIABLE), Some(PROXY));
    for unset in ["AZURE_OPENAI_ENDPOINT", "GROQ_BASE_URL", "NO_PROXY", "OPENAI_API_KEY"] {
        assert_eq!(launch.get_variable(unset), None);
    }
    let launch = build_run_environment(&[("GROQ_API_KEY", "k")], &[]);
    assert_eq!(launch.resolve_destination("GROQ_BASE_URL"), "https://api.groq.com/call");
}

#[test]
fn openai_api_base_is_set_only_with_openai_key_and_without_azure() {
    let key = ("OPENAI_API_KEY", "k");
    let launch = build_run_environment(&[key], &[]);
    assert_eq!(launch.resolve_destination("OPENAI_API_BASE"), "https://api.openai.com/v1/call");
    let replayed =
        build_replay_environment(&[], &[launch.build_recording("OPENAI_API_BASE")], false);
    assert_eq!(replayed.get_variable("OPENAI_API_BASE"), launch.get_variable("OPENAI_API_BASE"));
    for environment in [&[][..], &[key, ("AZURE_OPENAI_API_KEY", "k")]] {
        assert_eq!(build_run_environment(environment, &[]).get_variable("OPENAI_API_BASE"), None);
    }
}

#[test]
fn langsmith_gateway_is_not_overridden() {
    for (value, is_enabled) in [("true", true), ("https://gw.test", true), ("False", false)] {
        let launch =
            build_run_environment(&[("OPENAI_API_KEY", "k"), ("LANGSMITH_GATEWAY", value)], &[]);
        let unset =
            ["ANTHROPIC_BASE_URL", "OPENAI_API_BASE"].map(|it| launch.get_variable(it).is_none());
        assert_eq!(unset, [is_enabled; 2]);
        assert_eq!(launch.explain_missing_traffic()[0].contains("LANGSMITH_GATEWAY"), is_enabled);
    }
}

#[test]
fn configured_cloud_is_redirected_unless_requests_are_signed() {
    let mut configured = Upstreams::default();
    for name in ["vertex", "anthropic-vertex", "bedrock"] {
        configured.insert(name, "https://cloud.test/v1".parse().unwrap()).unwrap();
    }
    let launch = |environment| {
        build_environment(&AppEnvironment::from_fixture(environment, &[]), &configured, None)
    };
    let with_key = launch(&[(providers::BEDROCK_KEY, "k")]);
    for (_, variable) in &providers::CLOUD_INDICATORS[..4] {
        assert_eq!(with_key.resolve_destination(variable), "https://cloud.test/v1/call");
    }
    assert_eq!(with_key.explain_missing_traffic().len(), 1);
    assert_eq!(launch(&[]).get_variable("AWS_ENDPOINT_URL_BEDROCK_RUNTIME"), None);
}

#[test]
fn missing_traffic_hint_names_the_cloud_or_vercel_setting() {
    let gateway = (providers::VERCEL_KEY, "createGateway");
    for (indicator, expected_hint) in providers::CLOUD_INDICATORS.into_iter().chain([gateway]) {
        assert!(
            build_run_environment(&[(indicator, "1")], &[]).explain_missing_traffic()[0]
                .contains(expected_hint),
            "{indicator}"
        );
    }
}

/// Builds the environment for a mock Codex that has `settings` and prints `login` as its status.
fn build_codex_environment(
    settings: &str,
    login: &str,
    arguments: &str,
    replay: Option<LaunchReplayConfig<'_>>,
) -> LaunchEnvironment {
    let home = tempfile::tempdir().unwrap();
    let program = home.path().join("codex");
    std::fs::write(&program, format!("#!/bin/sh\necho '{login}' >&2\n")).unwrap();
    std::fs::set_permissions(&program, PermissionsExt::from_mode(0o755)).unwrap();
    std::fs::write(home.path().join("config.toml"), settings).unwrap();
    let command: Vec<OsString> =
        [program.into()].into_iter().chain(arguments.split(' ').map(Into::into)).collect();
    let variables = [
        ("CODEX_HOME", home.path().to_str().unwrap()),
        ("CODEX_API_KEY", "k"),
        ("OPENAI_BASE_URL", "http://ignored.test/v1"),
    ];
    let (configured, sidecar) = (&Upstreams::default(), "127.0.0.1:7411".parse().unwrap());
    let launch = LaunchConfig {
        command: &command,
        proxy_url: PROXY,
        configured_upstreams: configured,
        sidecar,
        replay,
    };
    LaunchEnvironment::new(&AppEnvironment::from_fixture(&variables, &[]), &launch)
}

#[test]
fn codex_is_proxied_to_its_original_destination() {
    let custom = "model_provider = 'own'\r\n[model_providers.own]\r\nbase_url = 'http://b/x'";
    let (built_in, chatgpt) = ("openai_base_url", "Logged in using ChatGPT");
    for (settings, login, arguments, key, url) in [
        ("", chatgpt, "exec hello", built_in, "https://api.openai.com/v1"),
        ("", chatgpt, "hello", built_in, "https://chatgpt.com/backend-api/codex"),
        ("", "Logged in using an API key - x", "hello", built_in, "https://api.openai.com/v1"),
        ("\u{feff}openai_base_url = 'http://a/v1'", chatgpt, "hello", built_in, "http://a/v1"),
        (custom, "Not logged in", "exec hello", "model_providers.own.base_url", "http://b/x"),
    ] {
        let launch = build_codex_environment(settings, login, arguments, None);
        assert_eq!(launch.upstreams.get("openai-codex").unwrap().base(), url);
        assert_eq!(launch.command[1..3], ["-c", &format!("{key}={PROXY}/openai-codex")]);
    }
}

#[test]
fn codex_with_unknown_url_is_redirected_only_under_replay() {
    for (settings, arguments) in [
        ("", "hello"),
        ("model_provider = 'ollama'", "exec hello"),
        ("", "exec --profile=work hello"),
        ("", "exec -c model_provider=own hello"),
    ] {
        let launch = build_codex_environment(settings, "Not logged in", arguments, None);
        assert_eq!(launch.command.len(), 1 + arguments.split(' ').count());
        assert!(launch.explain_missing_traffic()[0].contains("Codex's settings is not forwarded"));
    }
    let replay = Some(LaunchReplayConfig { recordings: &[], allows_live_requests: true });
    let launch = build_codex_environment(
        "",
        "Not logged in",
        "exec -c openai_base_url=http://a hello",
        replay,
    );
    let expected_setting = format!("openai_base_url={PROXY}/openai-codex");
    assert_eq!(launch.command[4..], ["-c", &expected_setting, "hello"]);
    assert_eq!(launch.upstreams.get("openai-codex"), None);
}

#[test]
fn app_base_url_becomes_the_upstream_and_replays_with_the_same_path() {
    for (variable, url) in
        list_provider_variables().flat_map(|variable| URLS.map(|url| (variable, url)))
    {
        let file = format!("{variable}={url}");
        let launch = build_run_environment(&[(providers::BEDROCK_KEY, "k")], &[(".env", &file)]);
        assert_eq!(
            launch.resolve_destination(variable),
            format!("{}/call", url.trim_end_matches('/'))
        );
        assert!(launch.explain_missing_traffic()[0].contains("loads .env with `override`"));

        let replayed = build_replay_environment(
            &[(variable, "http://elsewhere")],
            &[launch.build_recording(variable)],
            false,
        );
        assert_eq!(replayed.get_variable(variable), launch.get_variable(variable), "{file}");
    }
}

#[test]
fn configured_upstream_has_one_v1_suffix_and_app_url_overrides_it() {
    for url in ["http://mock", "http://mock/v1"] {
        let mut configured = Upstreams::default();
        configured.insert("openai", url.parse().unwrap()).unwrap();
        let launch = build_environment(&AppEnvironment::from_fixture(&[], &[]), &configured, None);
        assert_eq!(launch.resolve_destination("OPENAI_BASE_URL"), "http://mock/v1/call");
        let replayed =
            build_replay_environment(&[], &[launch.build_recording("OPENAI_BASE_URL")], false);
        assert_eq!(
            replayed.get_variable("OPENAI_BASE_URL"),
            launch.get_variable("OPENAI_BASE_URL")
        );

        let app =
            AppEnvironment::from_fixture(&[("OPENAI_BASE_URL", "http://me:pw@own/v1?key=k")], &[]);
        let launch = build_environment(&app, &configured, None);
        assert_eq!(launch.resolve_destination("OPENAI_BASE_URL"), "http://own/v1/call");
        let expected_message = "OPENAI_BASE_URL in the environment: forwarding to http://own/v1";
        assert_eq!(launch.diagnostics[0].to_string(), expected_message);
    }
}

#[test]
fn two_provider_urls_get_separate_upstreams_and_no_variable_is_added() {
    let launch = build_run_environment(
        &[("OPENAI_BASE_URL", "http://a/v1"), ("OPENAI_API_BASE", "http://b")],
        &[],
    );
    assert_eq!(launch.resolve_destination("OPENAI_BASE_URL"), "http://a/v1/call");
    assert_eq!(launch.resolve_destination("OPENAI_API_BASE"), "http://b/call");
    let replayed =
        build_replay_environment(&[], &[launch.build_recording("OPENAI_API_BASE")], false);
    assert_eq!(replayed.get_variable("OPENAI_API_BASE"), launch.get_variable("OPENAI_API_BASE"));

    assert_eq!(
        build_run_environment(&[("OPENAI_API_BASE", "http://b")], &[])
            .get_variable("OPENAI_BASE_URL"),
        None
    );
}

#[test]
fn unsupported_url_is_skipped_with_a_reason() {
    let outer = [(PROXY_VARIABLE, "http://127.0.0.1:6000")];
    for (file, variable, url, reason) in [
        (".env", "OPENAI_BASE_URL", "http://localhost:7411/openai/v1", "another Blackreel"),
        (".env", "OPENAI_BASE_URL", "http://127.0.0.1:6000/openai/v1", "another Blackreel"),
        (".env", "OPENAI_BASE_URL", "gw.test/v1", "must start with http"),
        (".env", "OPENAI_BASE_URL", "https://${HOST}/v1", "not set"),
        ("../.env", "OPENAI_BASE_URL", "https://gw.test/v1", "a parent directory"),
        (".env", "ANTHROPIC_BEDROCK_BASE_URL", "https://gw.test", "SigV4"),
    ] {
        let launch = build_run_environment(&outer, &[(file, &format!("{variable}={url}"))]);
        assert_eq!(launch.get_variable(variable), None, "{url}");
        assert!(launch.explain_missing_traffic()[0].contains(reason), "{url}");
    }
}

#[test]
fn live_replay_never_uses_a_cassette_url_or_a_fallback_url() {
    let cassette = [build_run_environment(&[("OPENAI_BASE_URL", "http://theirs/v1")], &[])
        .build_recording("OPENAI_BASE_URL")];
    let launch = build_replay_environment(&[("OPENAI_API_KEY", "real")], &cassette, true);
    assert_eq!(launch.resolve_destination("OPENAI_BASE_URL"), "https://api.openai.com/v1/call");
    assert_eq!(launch.get_variable("OPENAI_API_KEY"), None);

    let launch = build_replay_environment(&[("OPENAI_BASE_URL", "gw.test")], &cassette, true);
    assert_eq!(launch.get_variable("OPENAI_BASE_URL"), Some("http://127.0.0.1:5000/openai/v1"));
    assert_eq!(launch.upstreams.get("openai"), None);
}

#[test]
fn replay_replaces_existing_keys_and_adds_only_required_keys() {
    let cassette = [build_run_environment(&[], &[]).build_recording("ANTHROPIC_BASE_URL")];
    let launch = build_replay_environment(&[("XAI_API_KEY", "real")], &cassette, false);
    let keys =
        ["ANTHROPIC_API_KEY", "XAI_API_KEY", "OPENAI_API_KEY"].map(|key| launch.get_variable(key));
    assert_eq!(keys, [Some(DUMMY_KEY), Some(DUMMY_KEY), None]);
}

#[test]
fn claude_code_feature_defaults_are_unchanged_by_the_proxy() {
    let has_tool_search =
        |launch: LaunchEnvironment| launch.variables.contains_key("ENABLE_TOOL_SEARCH");
    let behind_gateway = || build_run_environment(&[("ANTHROPIC_BASE_URL", "http://gw.test")], &[]);
    assert!(has_tool_search(build_run_environment(&[], &[])));
    assert!(!has_tool_search(build_run_environment(&[("ENABLE_TOOL_SEARCH", "false")], &[])));
    assert!(!has_tool_search(behind_gateway()));
    assert!(!has_tool_search(build_replay_environment(
        &[],
        &[behind_gateway().build_recording("ANTHROPIC_BASE_URL")],
        false
    )));
}

#[test]
fn http_proxy_is_bypassed_for_the_blackreel_address() {
    for (before, after) in [("", "127.0.0.1"), (".corp", ".corp,127.0.0.1"), ("*", "*")] {
        let launch =
            build_run_environment(&[("http_proxy", "http://corp:3128"), ("NO_PROXY", before)], &[]);
        assert_eq!(
            [launch.get_variable("NO_PROXY"), launch.get_variable("no_proxy")],
            [Some(after); 2]
        );
    }
}
