//! A fixture's files, and how a test environment is restored from them.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;

use super::reports::{FixtureReports, assert_reports_match};
use crate::support::{ExpectJson, MockProvider, TestEnvironment, TestSidecar, wait_until};

/// The data directory, with its spool and journals.
pub const ARCHIVE_FILE: &str = "data.tar.zst";
/// Declares the prices, so that no expected value depends on the bundled price table.
pub const SETTINGS_FILE: &str = "blackreel.toml";
/// An optional cassette that is imported when the fixture is opened.
pub const CASSETTE_FILE: &str = "run.cassette";
/// The reports of the version that wrote the fixture, recorded after opening it.
pub const REPORTS_FILE: &str = "reports.json";
/// The next exchanges of stored conversations, and that version's bills for them.
pub const CONTINUATIONS_FILE: &str = "continuations.json";
/// Replaces [`REPORTS_FILE`] and [`CONTINUATIONS_FILE`] for a store that the version that wrote it
/// cannot open.
pub const RECOVERED_REPORTS_FILE: &str = "recovered-reports.json";

const ROOT_DIRECTORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/upgrade");

pub struct UpgradeFixture {
    pub directory: PathBuf,
}

impl UpgradeFixture {
    pub fn get_committed(format: u32, name: &str) -> Self {
        Self { directory: get_format_directory(format).join(name) }
    }

    /// Lists the fixtures of every format that have a [`REPORTS_FILE`]. An unreleased format has no
    /// fixtures.
    pub fn list_committed() -> Vec<Self> {
        let formats = list_directory(Path::new(ROOT_DIRECTORY)).into_iter();
        let mut directories: Vec<PathBuf> = formats.flat_map(|it| list_directory(&it)).collect();
        directories.retain(|directory| directory.join(REPORTS_FILE).exists());
        for name in ["journals", "varied"] {
            let required = Self::get_committed(1, name).directory;
            assert!(
                directories.contains(&required),
                "required upgrade fixture {} is missing",
                required.display()
            );
        }
        directories.into_iter().map(|directory| Self { directory }).collect()
    }

    pub fn get_path(&self, file_name: &str) -> PathBuf {
        self.directory.join(file_name)
    }

    pub fn read_json<T: DeserializeOwned>(&self, file_name: &str) -> T {
        serde_json::from_slice(&fs::read(self.get_path(file_name)).unwrap()).unwrap()
    }

    /// Creates an environment with the fixture's data directory and settings. No command has run in
    /// it.
    pub fn restore_environment(&self, provider: &MockProvider) -> TestEnvironment {
        println!("restoring {}", self.directory.display());
        let env = TestEnvironment::without_data_directory(provider);
        fs::copy(self.get_path(SETTINGS_FILE), env.resolve_path(SETTINGS_FILE)).unwrap();
        fs::create_dir(env.get_data_directory()).unwrap();
        let archive = File::open(self.get_path(ARCHIVE_FILE)).unwrap();
        let tar_file = tempfile::NamedTempFile::new().unwrap();
        zstd::stream::copy_decode(archive, &tar_file).unwrap();
        let tar = env.build_program_command("tar").current_dir(&env.get_data_directory());
        tar.args(["-xf"]).args([tar_file.path()]).expect_success();
        env
    }

    /// Starts `serve` in a restored `env`, and returns once spool and cassette are stored.
    pub fn open_store(&self, env: &TestEnvironment) -> TestSidecar {
        let sidecar = env.start_sidecar();
        wait_until_spool_is_empty(env);
        if self.get_path(CASSETTE_FILE).exists() {
            env.build_command(&["import"]).args([self.get_path(CASSETTE_FILE)]).expect_success();
        }
        sidecar
    }

    pub fn assert_store_opens(&self) {
        let env = self.restore_environment(&MockProvider::start_unscripted());
        let sidecar = self.open_store(&env);
        assert_reports_survive_reindex(&env, &sidecar, &self.read_json(REPORTS_FILE));
    }
}

pub fn assert_reports_survive_reindex(
    env: &TestEnvironment,
    sidecar: &TestSidecar,
    expected: &FixtureReports,
) {
    assert_reports_match(env, sidecar, expected, "after opening");
    for command in ["verify", "reindex", "verify"] {
        env.build_command(&[command]).expect_success();
    }
    assert_reports_match(env, sidecar, expected, "after `verify` and `reindex`");
}

pub fn get_format_directory(format: u32) -> PathBuf {
    Path::new(ROOT_DIRECTORY).join(format.to_string())
}

/// The sorted entries of `directory`, or none if it is not a directory.
pub fn list_directory(directory: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    let mut paths: Vec<PathBuf> = entries.map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

/// Lists the tables in which a row contains `text`. [`TestEnvironment::dump_rows`] needs too much
/// memory for the fixture `stuck`.
pub fn list_tables_containing(env: &TestEnvironment, text: &str) -> Vec<String> {
    let literal = text.replace('\\', "\\\\").replace('\'', "''");
    let build_query = |table: &String| {
        format!(
            "(SELECT '{table}' AS table_name FROM `{table}`
            WHERE position(toString(tuple(*)), '{literal}') > 0 LIMIT 1)"
        )
    };
    let queries: Vec<String> = env.list_nonempty_tables().iter().map(build_query).collect();
    let rows = env.run_json_command(&["sql", &queries.join(" UNION ALL ")]);
    rows.expect_array().iter().map(|row| row["table_name"].expect_str().to_owned()).collect()
}

/// Waits until `env` contains no segment file, including quarantined segments.
#[track_caller]
pub fn wait_until_spool_is_empty(env: &TestEnvironment) {
    let is_segment = |file: &PathBuf| file.extension().is_some_and(|it| it == "segment");
    wait_until("every spool segment to be stored", || {
        (!env.list_files().iter().any(is_segment)).then_some(())
    });
}
