//! Writes a test environment's data directory into a fixture, excluding machine-specific data.

use std::fs;

use memchr::memmem;
use zstd::bulk::Compressor;
use zstd::zstd_safe::CParameter;

use crate::support::TestEnvironment;
use crate::support::test_environment::TestEngineAddress;
use crate::upgrade::fixture::{
    ARCHIVE_FILE, SETTINGS_FILE, UpgradeFixture, list_directory, list_tables_containing,
};

/// The directories to archive. The other entries of `engine` (key, address, locks and log) are
/// excluded.
const ENGINE_DIRECTORIES: [&str; 3] = ["engine/data", "engine/metadata", "engine/store"];

/// Archives the data directory of `env` into `fixture`. Every client of the engine must have
/// exited.
pub fn write_archive(env: &TestEnvironment, fixture: &UpgradeFixture) {
    let data_directory = env.get_data_directory();
    env.wait_for_engine_exit();
    let entries = list_directory(&data_directory);
    let names = entries.iter().map(|entry| entry.file_name().unwrap());
    let tar = env.build_program_command("tar").current_dir(&data_directory);
    tar.args(["--owner=0", "--group=0", "--numeric-owner", "-cf"])
        .args([env.resolve_path("data.tar")])
        .args(names.filter(|name| *name != "engine" && *name != "token"))
        .args(ENGINE_DIRECTORIES)
        .expect_success();
    let content = fs::read(env.resolve_path("data.tar")).unwrap();
    let mut compressor = Compressor::new(12).unwrap();
    // A segment, its journal and the tables repeat each other's content, megabytes apart.
    compressor.set_parameter(CParameter::EnableLongDistanceMatching(true)).unwrap();
    fs::write(fixture.get_path(ARCHIVE_FILE), compressor.compress(&content).unwrap()).unwrap();
    fs::copy(env.resolve_path(SETTINGS_FILE), fixture.get_path(SETTINGS_FILE)).unwrap();

    let read_file = |name| fs::read_to_string(data_directory.join(name)).unwrap();
    let engine: TestEngineAddress = serde_json::from_str(&read_file("engine/endpoint")).unwrap();
    let scratch_name = data_directory.parent().unwrap().file_name().unwrap().to_str().unwrap();
    for text in [scratch_name, env!("CARGO_MANIFEST_DIR"), &engine.key, read_file("token").trim()] {
        assert_eq!(
            memmem::find(&content, text.as_bytes()),
            None,
            "the fixture archive contains the machine-specific text `{text}`"
        );
        // Also search the rows, because ClickHouse compresses its files.
        assert_eq!(
            list_tables_containing(env, text),
            [""; 0],
            "a stored row contains the machine-specific text `{text}`"
        );
    }
}
