//! The variables that SDKs and agents read.

/// The variables that hold one provider's base URL.
pub struct ProviderSpec {
    /// The name of the provider's upstream.
    pub name: &'static str,
    pub variables: &'static [(&'static str, DefaultPolicy)],
    /// Whether the provider's SDKs expect the base URL to include [`VERSION_SUFFIX`].
    pub expects_version_suffix: bool,
}

/// Whether to set a variable when the app has none of the provider's variables.
pub enum DefaultPolicy {
    Set,
    /// Never set the variable: the URL is specific to the app, or another variable is sufficient.
    Skip,
    /// Set the variable only if the user has configured the upstream, since there is no default
    /// URL.
    SetIfConfigured,
    /// Set the variable, unless LangChain's calls would then bypass [`LANGSMITH_GATEWAY`].
    SetWithoutGateway,
    /// Like `SetWithoutGateway`, and only if the app has an OpenAI key and none of
    /// [`AZURE_VARIABLES`].
    SetForOpenAi,
    /// Set the variable if the app has the API key in field 0. Field 1 is the default upstream URL.
    SetWithKey(&'static str, &'static str),
}

pub const VERSION_SUFFIX: &str = "/v1";

/// Without this key, AWS's SDKs sign each request for the address that they send it to.
pub const BEDROCK_KEY: &str = "AWS_BEARER_TOKEN_BEDROCK";

/// LlamaIndex reads only `OPENAI_API_BASE`, but LangChain's Azure client would read it too.
pub const AZURE_VARIABLES: &[&str] =
    &["AZURE_OPENAI_ENDPOINT", "AZURE_OPENAI_API_KEY", "OPENAI_API_VERSION"];

/// LangChain uses this gateway only if no base URL is set.
pub const LANGSMITH_GATEWAY: &str = "LANGSMITH_GATEWAY";

pub const PROVIDERS: &[ProviderSpec] = &[
    define_unversioned_provider(
        "anthropic",
        &[
            ("ANTHROPIC_BASE_URL", DefaultPolicy::SetWithoutGateway),
            ("ANTHROPIC_API_URL", DefaultPolicy::Skip),
        ],
    ),
    define_versioned_provider(
        "openai",
        &[
            ("OPENAI_BASE_URL", DefaultPolicy::Set),
            ("OPENAI_API_BASE", DefaultPolicy::SetForOpenAi),
        ],
    ),
    define_versioned_provider(
        "openrouter",
        &[("OPENROUTER_BASE_URL", DefaultPolicy::Set), ("OPENROUTER_API_BASE", DefaultPolicy::Set)],
    ),
    define_unversioned_provider("gemini", &[("GOOGLE_GEMINI_BASE_URL", DefaultPolicy::Set)]),
    define_unversioned_provider(
        "groq",
        &[("GROQ_BASE_URL", DefaultPolicy::SetWithKey("GROQ_API_KEY", "https://api.groq.com"))],
    ),
    define_unversioned_provider("azure", &[("AZURE_OPENAI_ENDPOINT", DefaultPolicy::Skip)]),
    define_unversioned_provider(
        "vertex",
        &[("GOOGLE_VERTEX_BASE_URL", DefaultPolicy::SetIfConfigured)],
    ),
    define_versioned_provider(
        "anthropic-vertex",
        &[("ANTHROPIC_VERTEX_BASE_URL", DefaultPolicy::SetIfConfigured)],
    ),
    define_unversioned_provider(
        "bedrock",
        &[
            ("AWS_ENDPOINT_URL_BEDROCK_RUNTIME", DefaultPolicy::SetIfConfigured),
            ("ANTHROPIC_BEDROCK_BASE_URL", DefaultPolicy::SetIfConfigured),
        ],
    ),
];

/// Pairs of a variable that indicates a cloud provider, and the variable for its regional URL.
pub const CLOUD_INDICATORS: [(&str, &str); 5] = [
    ("GOOGLE_GENAI_USE_VERTEXAI", "GOOGLE_VERTEX_BASE_URL"),
    ("ANTHROPIC_VERTEX_PROJECT_ID", "ANTHROPIC_VERTEX_BASE_URL"),
    ("CLAUDE_CODE_USE_BEDROCK", "ANTHROPIC_BEDROCK_BASE_URL"),
    (BEDROCK_KEY, "AWS_ENDPOINT_URL_BEDROCK_RUNTIME"),
    ("AZURE_OPENAI_API_KEY", "AZURE_OPENAI_ENDPOINT"),
];

/// The SDK of Vercel's gateway reads no base URL from the environment.
pub const VERCEL_KEY: &str = "AI_GATEWAY_API_KEY";

/// API key variables, each with the upstream whose SDK requires it at startup.
pub const API_KEY_VARIABLES: &[(&str, Option<&str>)] = &[
    (VERCEL_KEY, Some("vercel")),
    ("ANTHROPIC_API_KEY", Some("anthropic")),
    ("ANTHROPIC_AUTH_TOKEN", None),
    (BEDROCK_KEY, Some("bedrock")),
    ("AZURE_OPENAI_AD_TOKEN", None),
    ("AZURE_OPENAI_API_KEY", Some("azure")),
    ("CLAUDE_CODE_OAUTH_TOKEN", None),
    ("CODEX_API_KEY", None),
    ("DEEPSEEK_API_KEY", Some("deepseek")),
    ("GEMINI_API_KEY", Some("gemini")),
    ("GOOGLE_API_KEY", None),
    ("GOOGLE_GENERATIVE_AI_API_KEY", Some("gemini")),
    ("GROQ_API_KEY", Some("groq")),
    ("MISTRAL_API_KEY", Some("mistral")),
    ("OPENAI_API_KEY", Some("openai")),
    ("OPENROUTER_API_KEY", Some("openrouter")),
    ("TOGETHER_API_KEY", Some("together")),
    ("XAI_API_KEY", Some("xai")),
];

pub const ANTHROPIC_URL: &str = "https://api.anthropic.com";

/// Features that Claude Code enables for [`ANTHROPIC_URL`], and disables for any other base URL.
pub const CLAUDE_CODE_DEFAULTS: [(&str, &str); 3] = [
    ("CLAUDE_CODE_ENABLE_FINE_GRAINED_TOOL_STREAMING", "1"),
    ("CLAUDE_CODE_PROPAGATE_TRACEPARENT", "1"),
    ("ENABLE_TOOL_SEARCH", "true"),
];

/// If one of these is set, Claude Code does not connect to [`ANTHROPIC_URL`].
pub const CLAUDE_CODE_CLOUDS: [&str; 3] =
    ["CLAUDE_CODE_USE_BEDROCK", "CLAUDE_CODE_USE_FOUNDRY", "CLAUDE_CODE_USE_VERTEX"];

/// Makes Claude Code send headers with each request's purpose and its tools' durations.
pub const CLAUDE_CODE_HINTS: (&str, &str) = ("CLAUDE_CODE_GATEWAY_HINT_HEADERS", "1");

const fn define_unversioned_provider(
    name: &'static str,
    variables: &'static [(&'static str, DefaultPolicy)],
) -> ProviderSpec {
    ProviderSpec { name, variables, expects_version_suffix: false }
}

const fn define_versioned_provider(
    name: &'static str,
    variables: &'static [(&'static str, DefaultPolicy)],
) -> ProviderSpec {
    ProviderSpec { name, variables, expects_version_suffix: true }
}
