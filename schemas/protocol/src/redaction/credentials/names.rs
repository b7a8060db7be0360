//! Classifies the name of a header, a URL parameter or a JSON member.

/// How strongly a name indicates a credential.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Certainty {
    /// Usually a credential in a header or a query, but ordinary data elsewhere: `key`,
    /// `signature`.
    Possible,
    /// A credential anywhere outside the conversation: `api_key`, `password`.
    Definite,
}

// Suffixes are compared in lower case and without separators.
const DEFINITE_SUFFIXES: &[&str] = &[
    "accesskeyid",
    "auth",
    "authentication",
    "authorization",
    "bearer",
    "byok",
    "connectionstring",
    "cookie",
    "cookies",
    "credential",
    "credentials",
    "jwt",
    "passphrase",
    "passwd",
    "password",
    "secret",
    "secrets",
    "serviceaccountjson",
];
const POSSIBLE_SUFFIXES: &[&str] =
    &["assertion", "key", "pwd", "secwebsocketprotocol", "sig", "signature", "token"];

/// The qualifiers that make a `key` or `keys` a credential.
const KEY_QUALIFIERS: &[&str] = &[
    "access",
    "account",
    "admin",
    "anthropic",
    "api",
    "app",
    "application",
    "auth",
    "client",
    "consumer",
    "embedding",
    "encryption",
    "gateway",
    "license",
    "master",
    "openai",
    "private",
    "provider",
    "secret",
    "service",
    "signing",
    "subscription",
    "virtual",
];
/// Qualifiers that, like [`KEY_QUALIFIERS`], make a `token` a credential. Other `token` names
/// denote pagination cursors, cryptocurrencies or text tokens.
const TOKEN_QUALIFIERS: &[&str] = &[
    "authentication",
    "authorization",
    "azuread",
    "bearer",
    "bot",
    "entra",
    "gh",
    "github",
    "gitlab",
    "hf",
    "huggingface",
    "iam",
    "id",
    "identity",
    "jwt",
    "oidc",
    "refresh",
    "sas",
    "security",
    "session",
    "slack",
    "user",
];
/// Suffixes that specify only the value's representation, as in `apiKeyString`.
const REPRESENTATION_SUFFIXES: &[&str] = &["base64", "header", "json", "string", "value"];

/// Words that indicate a credential at any position, as in `x-mcp-server-auth-github`.
const CREDENTIAL_WORDS: &[&str] = &["auth", "authorization", "jwt", "oauth", "pat", "secret"];
const CREDENTIAL_INFIXES: &[&str] =
    &["accesskey", "accesstoken", "apikey", "apitoken", "authtoken", "credential", "password"];
/// Suffixes of a name that describes a credential or its use, as in `x-auth-type`.
const METADATA_SUFFIXES: &[&str] = &[
    "accept", "agent", "domain", "email", "method", "mode", "name", "region", "scope", "scopes",
    "type", "url", "user", "version",
];

/// Returns how strongly `name` indicates a credential, or `None` if it indicates no credential.
pub(super) fn classify_name(name: &[u8]) -> Option<Certainty> {
    let normalized = normalize_name(name);
    let stem = REPRESENTATION_SUFFIXES.iter().find_map(|suffix| normalized.strip_suffix(suffix));
    if is_definite_credential_name(&normalized) || stem.is_some_and(is_definite_credential_name) {
        return Some(Certainty::Definite);
    }
    let is_credential_word = |word: &[u8]| {
        CREDENTIAL_WORDS
            .iter()
            .any(|credential_word| word.eq_ignore_ascii_case(credential_word.as_bytes()))
    };
    let has_infix = name.split(|byte| !byte.is_ascii_alphanumeric()).any(is_credential_word)
        || CREDENTIAL_INFIXES.iter().any(|infix| normalized.contains(infix));
    let is_possible = has_suffix(&normalized, POSSIBLE_SUFFIXES)
        || (has_infix && !has_suffix(&normalized, METADATA_SUFFIXES));
    (is_possible && name != b"idempotency-key").then_some(Certainty::Possible)
}

/// Whether `name` denotes metadata of a sibling credential member, such as `type`.
pub(super) fn is_metadata(name: &[u8]) -> bool {
    has_suffix(&normalize_name(name), METADATA_SUFFIXES)
}

/// `name` in lower case and without separators, so that every naming convention compares equal.
pub(super) fn normalize_name(name: &[u8]) -> String {
    let characters = name.iter().filter(|byte| byte.is_ascii_alphanumeric());
    characters.map(|byte| char::from(byte.to_ascii_lowercase())).collect()
}

fn is_definite_credential_name(name: &str) -> bool {
    let key_qualifier = name.strip_suffix("key").or_else(|| name.strip_suffix("keys"));
    has_suffix(name, DEFINITE_SUFFIXES)
        || key_qualifier.is_some_and(|prefix| has_suffix(prefix, KEY_QUALIFIERS))
        || name.strip_suffix("token").is_some_and(|qualifier| {
            has_suffix(qualifier, KEY_QUALIFIERS) || has_suffix(qualifier, TOKEN_QUALIFIERS)
        })
}

fn has_suffix(name: &str, suffixes: &[&str]) -> bool {
    suffixes.iter().any(|suffix| name.ends_with(suffix))
}
