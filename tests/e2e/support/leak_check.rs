//! Searches for a string in every table and file that Blackreel writes.

use std::fs;
use std::path::PathBuf;

use super::{ExpectJson, TestEnvironment};

impl TestEnvironment {
    /// Returns every row of every table. A file search would miss these rows, because ClickHouse
    /// compresses its files.
    pub fn dump_rows(&self) -> String {
        let tables = "SELECT name FROM system.tables
            WHERE database = currentDatabase() AND engine LIKE '%MergeTree'";
        let tables = self.run_json_command(&["sql", tables]);
        let rows = tables.expect_array().iter().map(|table| {
            let name = table["name"].expect_str();
            format!("SELECT '{name}' AS name, formatRow('JSONEachRow', *) AS row FROM `{name}`")
        });
        let all_rows =
            self.run_json_command(&["sql", &rows.collect::<Vec<_>>().join(" UNION ALL ")]);
        all_rows
            .expect_array()
            .iter()
            .map(|row| format!("{}: {}", row["name"], row["row"].expect_str()))
            .collect()
    }

    /// Lists the tables that contain rows other than writer progress rows.
    pub fn list_nonempty_tables(&self) -> Vec<String> {
        let tables = "SELECT DISTINCT table FROM system.parts
            WHERE database = currentDatabase() AND active AND rows > 0 AND (
                NOT match(table, '_rollup|run_totals')
                OR table IN (SELECT _table FROM merge('_rollup|run_totals') WHERE progress = 0)
            ) ORDER BY table";
        let tables = self.run_json_command(&["sql", tables]);
        tables.expect_array().iter().map(|row| row["table"].expect_str().to_owned()).collect()
    }

    /// Lists the files that contain `text` verbatim, including command output files.
    pub fn find_files_containing(&self, text: &str) -> Vec<PathBuf> {
        // ClickHouse and the spool may remove a file concurrently.
        let has_text = |file: &PathBuf| {
            String::from_utf8_lossy(&fs::read(file).unwrap_or_default()).contains(text)
        };
        self.list_files().into_iter().filter(has_text).collect()
    }

    /// Asserts that no row and no file in the data directory contains any of `texts`.
    #[track_caller]
    pub fn assert_not_stored(&self, texts: &[&str]) {
        let rows = self.dump_rows();
        for text in texts {
            let row = rows.lines().find(|row| row.to_lowercase().contains(&text.to_lowercase()));
            assert_eq!(row, None, "a stored row contains the forbidden text `{text}`");
            let file = self
                .find_files_containing(text)
                .into_iter()
                .find(|file| file.starts_with(self.get_data_directory()));
            assert_eq!(
                file, None,
                "a file in the data directory contains the forbidden text `{text}`"
            );
        }
    }
}
