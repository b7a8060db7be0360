//! The generated dashboard token, used when none is configured.

use std::fs::{self, DirBuilder};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use anyhow::{Context, ensure};
use tempfile::NamedTempFile;

/// Reads the token in `data_dir`, or creates it. If processes race, the first write is used.
pub fn load_or_create_token(data_dir: &Path) -> anyhow::Result<String> {
    let path = data_dir.join("token");
    let read = || -> io::Result<String> {
        if !path.exists() {
            DirBuilder::new().recursive(true).mode(0o700).create(data_dir)?;
            let mut temporary_file = NamedTempFile::new_in(data_dir)?;
            writeln!(temporary_file, "{:032x}", rand::random::<u128>())?;
            temporary_file.as_file().sync_all()?;
            temporary_file.persist_noclobber(&path).ok();
        }
        fs::read_to_string(&path)
    };
    let token = read()
        .with_context(|| format!("cannot read or create token file {}", path.display()))?
        .trim()
        .to_owned();
    ensure!(
        !token.is_empty(),
        "token file {} is empty; delete it to generate a new token",
        path.display()
    );
    Ok(token)
}
