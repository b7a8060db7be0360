//! Parsing of the numbers and ids that name the files in the spool.

use std::path::Path;
use std::str::FromStr;
use std::{fs, io};

/// Parses the names in `directory` that end with `extension`, without it, and sorts the results.
pub(super) fn parse_file_names<T: FromStr + Ord>(
    directory: &Path,
    extension: &str,
) -> io::Result<Vec<T>> {
    let mut names = Vec::new();
    for entry in fs::read_dir(directory)? {
        let name = entry?.file_name();
        names.extend(name.to_str().and_then(|name| name.strip_suffix(extension)?.parse().ok()));
    }
    names.sort_unstable();
    Ok(names)
}
