//! Loads cassettes from files, the store or a remote dashboard, and saves them to files.

use std::fs;
use std::io::{BufWriter, Write};
use std::path::Path;

use anyhow::{Context, ensure};
use blackreel_dashboard::BoxedQueries;
use blackreel_protocol::cassette::Cassette;
use blackreel_schemas::report::parameters::{CassetteParameters, format_query_string};
use blackreel_store::fs_util::replace_file;

use crate::settings::Settings;

/// Loads the cassette file at `run` if `run` is a path, otherwise the run with that id or name.
pub async fn load_cassette(run: &str, settings: &Settings) -> anyhow::Result<Cassette> {
    if is_path(run) {
        return read_cassette(Path::new(run));
    }
    let Some(client) = settings.api_client() else {
        return Ok(BoxedQueries(&settings.get_store()?).load_cassette(run).await?);
    };
    let query = format_query_string(&CassetteParameters::from_run(run.to_owned()))?;
    let text = client.get_bytes(&format!("/api/cassette?{query}")).await?;
    parse_cassette(&text).context("cannot parse the cassette returned by --server")
}

pub fn is_path(run: &str) -> bool {
    Path::new(run).is_file() || run.ends_with(".cassette")
}

pub fn read_cassette(path: &Path) -> anyhow::Result<Cassette> {
    let read = || parse_cassette(&fs::read(path)?);
    read().with_context(|| format!("cannot read cassette {}", path.display()))
}

fn parse_cassette(text: &[u8]) -> anyhow::Result<Cassette> {
    let mut cassette = Cassette::parse(text)?;
    ensure!(!cassette.is_empty(), "the cassette has no exchanges");
    cassette.remove_credentials();
    Ok(cassette)
}

/// Replaces the file atomically, keeping its permissions. A new file is accessible only to its
/// owner, like the data directory.
pub fn save_cassette(cassette: &Cassette, path: &Path) -> anyhow::Result<()> {
    let save = || -> anyhow::Result<()> {
        let old_metadata = fs::metadata(path).ok();
        if old_metadata.as_ref().is_some_and(|old_metadata| !old_metadata.is_file()) {
            return Ok(fs::write(path, cassette.to_string())?);
        }
        let target = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
        let directory = target.parent().unwrap_or(&target);
        fs::create_dir_all(directory)?;
        // `write_atomically` would also sync `directory`, which the user may not be able to open.
        replace_file(&target, directory, |file| {
            if let Some(old_metadata) = old_metadata {
                file.set_permissions(old_metadata.permissions())?;
            }
            let mut writer = BufWriter::new(file);
            write!(writer, "{cassette}")?;
            writer.into_inner()?.sync_all()
        })?;
        Ok(())
    };
    save().with_context(|| format!("cannot write cassette {}", path.display()))
}
