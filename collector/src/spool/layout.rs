//! Paths in the spool, and listings of its directories.

use std::path::{Path, PathBuf};

use blackreel_store::fs_util::list_children;

pub(super) const QUARANTINE_DIRECTORY_NAME: &str = "aside";

pub(crate) fn locate_root(data_dir: &Path) -> PathBuf {
    data_dir.join("spool")
}

/// Lists the files in `directory` whose names start with one of `prefixes`.
pub(crate) fn list_files_with_prefix(directory: &Path, prefixes: &[&str]) -> Vec<PathBuf> {
    let has_prefix = |path: &PathBuf| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        prefixes.iter().any(|prefix| name.starts_with(prefix))
    };
    list_children(directory).filter(has_prefix).collect()
}
