//! Resolves Codex's base URL. Codex ignores `OPENAI_BASE_URL`, and reads the URL from its settings.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use toml::{Table, Value};

use super::app_environment::AppEnvironment;

const CHATGPT_URL: &str = "https://chatgpt.com/backend-api/codex";
const SYSTEM_SETTINGS: &str = "/etc/codex/config.toml";
/// The key of the base URL setting of Codex's built-in provider.
const BASE_URL: &str = "openai_base_url";
/// If an argument contains one of these, the settings files no longer determine the base URL.
const OVERRIDES: [&str; 8] = [
    BASE_URL,
    "model_provider",
    "-p",
    "--profile",
    "--oss",
    "--remote",
    "--cloud",
    "--ignore-user-config",
];

pub struct CodexConfig {
    /// The key of the setting that holds the URL.
    setting: String,
    pub destination: CodexDestination,
}

#[derive(Debug, PartialEq, Eq)]
pub enum CodexDestination {
    OpenAi,
    Url(String),
    Unknown,
}

impl CodexConfig {
    /// `None` if `command` is another program.
    pub fn from_command(command: &[OsString], app: &AppEnvironment) -> Option<Self> {
        let (program, arguments) = command.split_first()?;
        if Path::new(program).file_name()? != "codex" {
            return None;
        }
        let files = read_settings_files(app);
        let get = |keys: &[&str]| {
            let get_from_file =
                |file| keys.iter().try_fold(file, |table: &Value, key| table.get(key));
            files.iter().find_map(get_from_file)?.as_str().map(str::to_owned)
        };
        let (setting, url) = match get(&["model_provider"]).filter(|name| name != "openai") {
            Some(name) => {
                let keys = ["model_providers", &name, "base_url"];
                (keys.join("."), get(&keys))
            }
            None => (BASE_URL.to_owned(), get(&[BASE_URL])),
        };
        // Only `codex exec` reads `CODEX_API_KEY`.
        let has_key = app.get_exported("CODEX_API_KEY").is_some()
            && arguments.iter().any(|word| word == "exec" || word == "e");
        let destination = match url {
            _ if arguments.iter().any(|argument| is_override_argument(argument)) => {
                CodexDestination::Unknown
            }
            Some(url) => CodexDestination::Url(url),
            None if setting != BASE_URL => CodexDestination::Unknown,
            None if has_key => CodexDestination::OpenAi,
            None => detect_destination_from_login(program),
        };
        Some(Self { setting, destination })
    }

    /// Inserts into `command` a `-c` flag that sets the base URL to `url`.
    pub fn redirect(&self, command: &mut Vec<OsString>, url: &str) {
        // The last `-c` flag takes precedence, and under replay that must be the inserted one.
        let last_flag_index =
            command.windows(2).rposition(|pair| pair[0] == "-c" || pair[0] == "--config");
        let position = last_flag_index.map_or(1, |flag| flag + 2);
        let flag = ["-c".into(), format!("{}={url}", self.setting).into()];
        command.splice(position..position, flag);
    }
}

/// Reads the user's settings, then the system's. Codex itself reports an unreadable file.
fn read_settings_files(app: &AppEnvironment) -> Vec<Value> {
    let get_default_home = || Some(Path::new(app.get_exported("HOME")?).join(".codex"));
    let home = app.get_exported("CODEX_HOME").map(PathBuf::from).or_else(get_default_home);
    let paths = home.map(|home| home.join("config.toml")).into_iter();
    let read = |path| toml::from_str::<Table>(&fs::read_to_string(path).ok()?).ok();
    paths.chain([SYSTEM_SETTINGS.into()]).filter_map(read).map(Value::Table).collect()
}

fn is_override_argument(argument: &OsStr) -> bool {
    let argument = argument.to_string_lossy();
    let mut words = argument.split(['=', '.']).take(2);
    words.any(|word| OVERRIDES.contains(&word) || word == "model_providers")
}

/// Runs `codex login status`, since the credentials may be in the system keyring.
fn detect_destination_from_login(program: &OsStr) -> CodexDestination {
    let status = Command::new(program).args(["login", "status"]).stdin(Stdio::null()).output();
    let login_output = status.map_or_default(|status| status.stderr);
    match String::from_utf8_lossy(&login_output) {
        login_output if login_output.contains("Logged in using ChatGPT") => {
            CodexDestination::Url(CHATGPT_URL.into())
        }
        login_output if login_output.contains("Logged in using an API key") => {
            CodexDestination::OpenAi
        }
        _ => CodexDestination::Unknown,
    }
}
