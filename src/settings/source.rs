//! Locates the settings files and reloads them when they change, so that a long-running sidecar
//! applies a new price immediately.

use std::fs;
use std::path::PathBuf;
use std::time::SystemTime;

use anyhow::ensure;
use blackreel_analysis::prices::Prices;
use directories::ProjectDirs;

use super::SettingsFlags;
use super::file::{self, SettingsFile};

/// The user's settings file, overridden by the file in `--config` or in the working directory.
#[derive(Clone)]
pub struct SettingsSource {
    user_path: Option<PathBuf>,
    config_path: Option<PathBuf>,
    has_explicit_store: bool,
    /// Each input file, with its modification time and size at the last read.
    file_states: Vec<(PathBuf, Option<(SystemTime, u64)>)>,
}

impl SettingsSource {
    pub fn new(flags: &SettingsFlags, platform: Option<&ProjectDirs>) -> Self {
        Self {
            user_path: platform.map(|dirs| dirs.config_dir().join(file::FILE_NAME)),
            config_path: flags.config.clone(),
            has_explicit_store: flags.config.is_some()
                || flags.data_dir.is_some()
                || flags.clickhouse.is_some(),
            file_states: Vec::new(),
        }
    }

    pub fn read(&mut self) -> anyhow::Result<SettingsFile> {
        let project_file = self.config_path.clone().unwrap_or_else(|| file::FILE_NAME.into());
        self.file_states =
            self.user_path.iter().chain([&project_file]).map(read_file_state).collect();
        let read_if_exists =
            |path: &PathBuf| path.exists().then(|| file::read_table(path)).transpose();
        let user_file = self.user_path.as_ref().map_or(Ok(None), read_if_exists)?;
        let project_file = if self.config_path.is_some() {
            Some(file::read_table(&project_file)?)
        } else {
            read_if_exists(&project_file)?
        };
        if let Some(project_file) =
            project_file.as_ref().filter(|_| !self.has_explicit_store && project_file != user_file)
            && let Some(key) = project_file.keys().find(|key| key.starts_with("keep_"))
        {
            ensure!(
                project_file.contains_key("data_dir") || project_file.contains_key("clickhouse"),
                "`{key}` in ./{} would also apply to other projects' runs, which share the store; \
                 set `data_dir` in that file, or move `{key}` to the user settings file",
                file::FILE_NAME
            );
        }
        let file = SettingsFile::from_layers(user_file.into_iter().chain(project_file))?;
        self.file_states.extend(file.prices.table.iter().map(read_file_state));
        Ok(file)
    }

    pub fn reload_prices_if_changed(&mut self) -> Option<Prices> {
        if self.file_states.iter().all(|file_state| *file_state == read_file_state(&file_state.0)) {
            return None;
        }
        let prices = self.read().and_then(|file| Ok(Prices::load(file.prices)?));
        prices.inspect_err(|error| tracing::warn!("{error:#}; prices are unchanged")).ok()
    }
}

fn read_file_state(path: &PathBuf) -> (PathBuf, Option<(SystemTime, u64)>) {
    let state = fs::metadata(path).and_then(|file| Ok((file.modified()?, file.len())));
    (path.clone(), state.ok())
}
