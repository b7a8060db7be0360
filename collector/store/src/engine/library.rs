//! Downloads chDB's library into a per-user cache.
//!
//! The download uses `npm`, which verifies the archive and uses the configured registry mirror. The
//! library is renamed to its final path only when it is complete, verified and synced, so an
//! interrupted download is never loaded. A file lock serializes concurrent downloads.

use std::env::consts::{ARCH, OS};
use std::fs::{self, File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::thread;
use std::time::Duration;

use flate2::read::GzDecoder;
use indicatif::{HumanBytes, ProgressBar, ProgressFinish};
use ring::digest::{Context, SHA256};

use crate::fs_util::{measure_size, replace_file};

const CHDB_VERSION: &str = "26.7.3-stable.1";
const LIBRARY_FILE: &str = "libchdb.so";
const COPY_BUFFER_BYTES: usize = 1 << 20;
const PROGRESS_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Debug, thiserror::Error)]
pub enum LibraryError {
    #[error(
        "cannot resolve the engine library path {}: {error}. Set --engine to the path of chDB's libchdb, or use a \
         ClickHouse server with --clickhouse URL",
        path.display()
    )]
    InvalidPath { path: PathBuf, error: io::Error },
    #[error(
        "cannot fetch the embedded ClickHouse: {0}\nInstead, set --engine to the path of a \
         libchdb from chDB's installer, or use a ClickHouse server with --clickhouse URL"
    )]
    Fetch(io::Error),
}

struct LibraryBuild {
    platform: &'static str,
    sha256: Option<&'static str>,
}

/// The library's absolute path: `configured_path` if set, otherwise the cached copy, which is
/// downloaded if missing.
pub fn resolve_library_path(configured_path: Option<&Path>) -> Result<PathBuf, LibraryError> {
    match configured_path {
        Some(path) => path
            .canonicalize()
            .map_err(|error| LibraryError::InvalidPath { path: path.into(), error }),
        None => ensure_cached_library().map_err(LibraryError::Fetch),
    }
}

fn ensure_cached_library() -> io::Result<PathBuf> {
    let build = LibraryBuild::detect_platform()?;
    let project_directories = directories::ProjectDirs::from("", "", "blackreel")
        .ok_or_else(|| io::Error::other("no home directory was found for the cache"))?;
    let directory =
        project_directories.cache_dir().join(format!("chdb-{CHDB_VERSION}-{}", build.platform));
    let library = directory.join(LIBRARY_FILE);
    if !library.exists() {
        eprintln!("Fetching the embedded ClickHouse (180 MB, once) into {}", directory.display());
        fs::create_dir_all(&directory)?;
        let lock = File::create(directory.join("fetch.lock"))?;
        lock.lock()?;
        if !library.exists() {
            build.download_library(&directory.join("partial"), &library)?;
        }
    }
    Ok(library)
}

impl LibraryBuild {
    fn detect_platform() -> io::Result<Self> {
        let (platform, sha256) = match (OS, ARCH) {
            ("linux", "x86_64") => (
                "linux-x64-gnu",
                Some("36ad4e999882821ef13cf2d0f52c93f48e6ee1b4498b35a201c23ce4b8d15bf5"),
            ),
            ("linux", "aarch64") => ("linux-arm64-gnu", None),
            ("macos", "aarch64") => ("darwin-arm64", None),
            ("macos", "x86_64") => ("darwin-x64", None),
            _ => return Err(io::Error::other(format!("chDB has no build for {OS} on {ARCH}"))),
        };
        Ok(Self { platform, sha256 })
    }

    fn download_library(&self, staging_directory: &Path, library: &Path) -> io::Result<()> {
        // An interrupted download may have left files in `staging_directory`, and an `npm` process
        // that still writes to them.
        let _ = fs::remove_dir_all(staging_directory);
        fs::create_dir_all(staging_directory)?;
        let temp_directory = tempfile::tempdir_in(staging_directory)?;
        let temp_directory = temp_directory.path();

        let package = format!("@chdb/lib-{}@{CHDB_VERSION}", self.platform);
        run_npm_pack(&package, temp_directory)?;
        let archive = temp_directory.join(format!("chdb-lib-{}-{CHDB_VERSION}.tgz", self.platform));
        replace_file(library, temp_directory, |file| {
            let actual = unpack_library(&archive, file)
                .map_err(|error| io::Error::other(format!("cannot unpack {package}: {error}")))?;
            match self.sha256 {
                Some(expected) if actual != expected => Err(io::Error::other(format!(
                    "SHA-256 mismatch for {package}: expected {expected}, found {actual}"
                ))),
                _ => file.sync_all(),
            }
        })?;
        Ok(())
    }
}

/// Downloads the archive of `package` into `directory`, and displays the downloaded size.
fn run_npm_pack(package: &str, directory: &Path) -> io::Result<()> {
    let mut command = Command::new("npm");
    command.args(["pack", package, "--cache=cache", "--loglevel=error"]);
    command.current_dir(directory).stdin(Stdio::null());
    let handle = thread::spawn(move || command.output());
    let progress = ProgressBar::new_spinner();
    while !handle.is_finished() {
        let size = HumanBytes(measure_size(&directory.join("cache")));
        progress.set_message(format!("Downloading: {size}"));
        thread::sleep(PROGRESS_INTERVAL);
    }
    progress.finish_and_clear();
    match handle.join().expect("the thread that runs `npm pack` should not panic") {
        Ok(output) if output.status.success() => Ok(()),
        Ok(output) => {
            let stderr = String::from_utf8_lossy(&output.stderr);
            Err(io::Error::other(format!("`npm` failed ({})\n{}", output.status, stderr.trim())))
        }
        Err(error) => Err(io::Error::other(format!("cannot run `npm`: {error}"))),
    }
}

/// Writes the library in the archive at `archive_path` to `output`, and returns its SHA-256.
fn unpack_library(archive_path: &Path, output: &File) -> io::Result<String> {
    let entry_path = Path::new("package").join(LIBRARY_FILE);
    let mut archive = tar::Archive::new(GzDecoder::new(File::open(archive_path)?));
    let mut sha256 = None;
    for entry in archive.entries()? {
        let entry = entry?;
        if entry.path()? == entry_path && entry.header().entry_type().is_file() {
            output.set_permissions(Permissions::from_mode(entry.header().mode()? & 0o755))?;
            sha256 = Some(copy_and_hash(entry, output)?);
            // A second entry with this path must not add bytes that the hash does not cover.
            break;
        }
    }
    // The decoder verifies the gzip checksum only at the end of the stream.
    io::copy(&mut archive.into_inner(), &mut io::sink())?;
    sha256.ok_or_else(|| {
        io::Error::other(format!("the chDB archive has no entry {}", entry_path.display()))
    })
}

/// Copies `input` to `output`, displays the copied size, and returns the SHA-256 in hexadecimal.
fn copy_and_hash(mut input: impl Read, mut output: &File) -> io::Result<String> {
    let progress = ProgressBar::new_spinner().with_finish(ProgressFinish::AndClear);
    let mut digest = Context::new(&SHA256);
    let mut buffer = vec![0; COPY_BUFFER_BYTES];
    let mut byte_count = 0;
    while let length @ 1.. = input.read(&mut buffer)? {
        digest.update(&buffer[..length]);
        output.write_all(&buffer[..length])?;
        byte_count += length as u64;
        progress.set_message(format!("Unpacking: {}", HumanBytes(byte_count)));
    }
    Ok(digest.finish().as_ref().iter().map(|byte| format!("{byte:02x}")).collect())
}

#[cfg(test)]
mod tests {
    use flate2::Compression;
    use flate2::write::GzEncoder;

    use super::*;

    fn build_archive(entries: &[(&str, &str)]) -> Vec<u8> {
        let mut builder = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
        for (path, content) in entries {
            let mut header = tar::Header::new_gnu();
            header.set_size(content.len() as u64);
            header.set_mode(0o777);
            builder.append_data(&mut header, path, content.as_bytes()).unwrap();
        }
        builder.into_inner().unwrap().finish().unwrap()
    }

    /// Returns the SHA-256, the content and the mode of the unpacked library.
    fn unpack_bytes(archive: &[u8]) -> io::Result<(String, String, u32)> {
        let directory = tempfile::tempdir()?;
        let [archive_path, library] = ["a.tgz", "library"].map(|name| directory.path().join(name));
        fs::write(&archive_path, archive)?;
        let sha256 = unpack_library(&archive_path, &File::create(&library)?)?;
        let mode = fs::metadata(&library)?.permissions().mode() & 0o777;
        Ok((sha256, fs::read_to_string(library)?, mode))
    }

    #[test]
    fn only_the_library_is_unpacked_and_hashed() {
        let archive = build_archive(&[("package/README", "text"), ("package/libchdb.so", "abc")]);
        let sha256 = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";
        assert_eq!(unpack_bytes(&archive).unwrap(), (sha256.to_owned(), "abc".to_owned(), 0o755));
    }

    #[test]
    fn the_hash_covers_the_unpacked_file_when_the_entry_is_duplicated() {
        let [first, second] = ["first", "second"].map(|text| ("package/libchdb.so", text));
        let unpack = |entries: &[_]| unpack_bytes(&build_archive(entries)).unwrap();
        assert_eq!(unpack(&[first, second]), unpack(&[first]));
    }

    #[test]
    fn an_archive_without_the_library_is_rejected() {
        let error = unpack_bytes(&build_archive(&[("package/README", "text")])).unwrap_err();
        assert_eq!(error.to_string(), "the chDB archive has no entry package/libchdb.so");
    }

    #[test]
    fn a_truncated_or_corrupt_archive_is_rejected() {
        let mut archive = build_archive(&[("package/libchdb.so", "abc")]);
        assert!(unpack_bytes(&archive[..archive.len() / 2]).is_err());
        let checksum_index = archive.len() - 8;
        archive[checksum_index] ^= 1;
        assert!(unpack_bytes(&archive).is_err());
    }
}
