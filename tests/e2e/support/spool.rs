//! The spool directories of a test environment.

use std::fs;

use super::TestEnvironment;

impl TestEnvironment {
    /// Reassigns every spool directory to the embedded store without storing its segments, which
    /// `blackreel adopt --from` would do. Tests create the spool for a ClickHouse server, because
    /// only a server can be made unreachable.
    pub fn reassign_spool_to_embedded(&self) {
        for entry in fs::read_dir(self.get_data_directory().join("spool")).unwrap() {
            let directory = entry.unwrap().path();
            if directory.extension().is_some_and(|key| key != "embedded") {
                fs::remove_file(directory.join("store.json")).unwrap();
                fs::rename(&directory, directory.with_extension("embedded")).unwrap();
            }
        }
    }
}
