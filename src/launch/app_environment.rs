//! The variables that an app would have without Blackreel: the environment, then its `.env` files.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::{fmt, fs};

use regex::{Captures, Regex};

/// Matches an assignment in the syntax common to the dotenv loaders of Python and Node. Like those
/// loaders, it skips an invalid line, where a strict parser would fail and miss a base URL on the
/// next line.
static ASSIGNMENT: LazyLock<Regex> = LazyLock::new(|| {
    let name = r"^[ \t]*(?:export[ \t]+)?([A-Za-z0-9_]+)[ \t]*=[ \t]*";
    let value = r#"(?:"((?:\\.|[^"\\])*)"|'([^']*)'|`([^`]*)`|([^#\r\n]*?))"#;
    Regex::new(&format!(r"(?mR){name}{value}[ \t]*(?:#.*)?$"))
        .expect("ASSIGNMENT should be a valid regex")
});

/// `${NAME}` or `${NAME:-default}`.
static REFERENCE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"\$\{([A-Za-z0-9_]+)(?::-([^}]*))?\}").expect("REFERENCE should be a valid regex")
});

/// References nested deeper than this are treated as a cycle.
const MAX_DEPTH: usize = 4;

/// Values can be API keys, so this type does not implement `Debug`.
pub struct AppEnvironment(BTreeMap<String, (String, VariableSource)>);

/// Where a variable is set.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum VariableSource {
    Environment,
    /// A file in the working directory.
    File(String),
    /// A `.env` in an ancestor directory, which Python's loader reads and Node's does not.
    AncestorFile(PathBuf),
    /// A Codex setting or login, rather than a variable.
    Codex,
}

impl AppEnvironment {
    pub fn read(
        environment: impl IntoIterator<Item = (OsString, OsString)>,
        directory: &Path,
    ) -> Self {
        let text = |text: OsString| text.to_string_lossy().into_owned();
        let entry = |(name, value)| (text(name), (text(value), VariableSource::Environment));
        let mut variables = Self(environment.into_iter().map(entry).collect());

        let mode = variables.get("NODE_ENV").unwrap_or_else(|| "development".to_owned());
        let (local_file, mode_file) = (format!(".env.{mode}.local"), format!(".env.{mode}"));
        for name in [&local_file, ".env.local", &mode_file, ".env"] {
            if (mode.as_str(), name) != ("test", ".env.local") {
                variables.load_file(&directory.join(name), &VariableSource::File(name.to_owned()));
            }
        }
        // Load the nearest `.env`. If it is in the working directory, it was already loaded.
        if let Some(file) =
            directory.ancestors().map(|ancestor| ancestor.join(".env")).find(|f| f.is_file())
        {
            variables.load_file(&file, &VariableSource::AncestorFile(file.clone()));
        }
        variables
    }

    /// A variable's value, unless it is unset or empty.
    pub fn get(&self, name: &str) -> Option<String> {
        self.expand_variable(name, MAX_DEPTH)
    }

    /// Returns a variable from the process environment only, for programs that read no `.env` file.
    pub fn get_exported(&self, name: &str) -> Option<&str> {
        let (value, source) = self.0.get(name)?;
        (*source == VariableSource::Environment && !value.is_empty()).then_some(value)
    }

    pub fn contains(&self, name: &str) -> bool {
        self.get(name).is_some()
    }

    pub fn get_source(&self, name: &str) -> Option<&VariableSource> {
        self.0.get(name).map(|(_, source)| source)
    }

    /// Adds the variables of `file` that are not set yet. Within `file`, the last assignment takes
    /// precedence.
    fn load_file(&mut self, file: &Path, source: &VariableSource) {
        // `.env` is often a virtualenv directory. An unreadable file is unreadable for the app too.
        let Some(bytes) = file.is_file().then(|| fs::read(file).ok()).flatten() else { return };
        let text = String::from_utf8_lossy(&bytes);
        let lines: Vec<_> = ASSIGNMENT.captures_iter(text.trim_start_matches('\u{feff}')).collect();
        for (_, [name, value]) in lines.iter().rev().map(Captures::extract) {
            self.0.entry(name.to_owned()).or_insert_with(|| (value.to_owned(), source.clone()));
        }
    }

    /// An unresolved reference is left unexpanded.
    fn expand_variable(&self, name: &str, depth: usize) -> Option<String> {
        let (value, source) = self.0.get(name).filter(|(value, _)| !value.is_empty())?;
        if *source == VariableSource::Environment || depth == 0 {
            return Some(value.clone());
        }
        let resolve = |reference: &Captures<'_>| {
            let fallback = reference.get(2).map_or(&reference[0], |default| default.as_str());
            let other = Some(&reference[1]).filter(|&other| other != name);
            let value = other.and_then(|other| self.expand_variable(other, depth - 1));
            value.unwrap_or_else(|| fallback.to_owned())
        };
        Some(REFERENCE.replace_all(value, resolve).into_owned())
    }
}

impl fmt::Display for VariableSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Environment => f.write_str("the environment"),
            Self::File(name) => f.write_str(name),
            Self::Codex => f.write_str("Codex's settings"),
            Self::AncestorFile(file) => file.display().fmt(f),
        }
    }
}

#[cfg(test)]
impl AppEnvironment {
    /// Reads `environment`, and `files` from a temporary directory named `app`.
    pub(super) fn from_fixture(environment: &[(&str, &str)], files: &[(&str, &str)]) -> Self {
        let root = tempfile::tempdir().unwrap();
        let directory = root.path().join("app");
        fs::create_dir(&directory).unwrap();
        fs::write(root.path().join(".env"), "").unwrap();
        files.iter().for_each(|(name, text)| fs::write(directory.join(name), text).unwrap());
        Self::read(environment.iter().map(|(name, value)| (name.into(), value.into())), &directory)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn common_dotenv_syntax_variants_are_parsed() {
        for text in [
            "URL=http://a/v1",
            "\u{feff}URL=http://a/v1\r\nOTHER=1\r\n",
            "  export URL = \"http://a/v1\" # the gateway\n",
            "URL=http://old\n# URL=http://off\nURL='http://a/v1'\r\n",
            "it's not a line\nA=it's two words\nB=\"unclosed\nURL=\"http://a/v1\"\n",
            "URL=http://a/v1 # note\nPEM=\"first\nURL=http://inside\nlast\"\n",
            "HOST=a\nURL=http://${HOST}/${VERSION:-v1}\n",
            "URL=${URL:-http://a/v1}\n",
        ] {
            let url = AppEnvironment::from_fixture(&[], &[(".env", text)]).get("URL");
            assert_eq!(url.as_deref(), Some("http://a/v1"), "{text:?}");
        }
    }

    #[test]
    fn environment_overrides_files_and_specific_files_override_general() {
        let files = [
            (".env", "A=4\nB=4\nC=4\nD=4\nE=4"),
            (".env.production", "A=3\nB=3\nC=3"),
            (".env.development", "D=never"),
            (".env.local", "A=2\nB=2\nE= # none"),
        ];
        let app_environment =
            AppEnvironment::from_fixture(&[("A", "${B}"), ("NODE_ENV", "production")], &files);
        let values =
            ["A", "B", "C", "D", "E"].map(|name| app_environment.get(name).unwrap_or_default());
        assert_eq!(values, ["${B}", "2", "3", "4", ""]);
        assert_eq!(
            app_environment.get_source("B"),
            Some(&VariableSource::File(".env.local".into()))
        );
    }

    #[test]
    fn references_in_a_cycle_stay_unresolved() {
        let app_environment = AppEnvironment::from_fixture(&[], &[(".env", "A=${B}\nB=${A}")]);
        assert!(app_environment.get("A").unwrap().starts_with("${"));
    }
}
