//! Small JSON files that describe a spool directory to other processes. Storing never depends on
//! them, so they are not synced, and a reader has a fallback for each.

use std::path::{Path, PathBuf};
use std::{fs, io};

use blackreel_store::StoreIdentity;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::Segment;

const VERSION: u32 = 1;

pub(crate) struct MetadataFile<T> {
    path: PathBuf,
    value_type: std::marker::PhantomData<T>,
}

#[derive(Serialize, Deserialize)]
struct VersionedValue<T> {
    version: u32,
    value: T,
}

/// Locates the file with the `StoreIdentity` whose key is in the name of `directory`.
pub(super) fn locate_store(directory: &Path) -> MetadataFile<StoreIdentity> {
    MetadataFile::new(directory.join("store.json"))
}

/// Locates the file with the current store error of the process that has locked `directory`.
pub(crate) fn locate_store_error(directory: &Path) -> MetadataFile<String> {
    MetadataFile::new(directory.join("store-error.json"))
}

/// Locates the file with the exchange count of `segment`, which exists only for a full segment.
pub(super) fn locate_exchange_count(directory: &Path, segment: u64) -> MetadataFile<u64> {
    MetadataFile::new(Segment::build_path(directory, segment).with_extension("count.json"))
}

impl<T: Serialize + DeserializeOwned + PartialEq> MetadataFile<T> {
    fn new(path: PathBuf) -> Self {
        Self { path, value_type: std::marker::PhantomData }
    }

    /// `None` if the file is missing, truncated or of another version.
    pub fn read(&self) -> Option<T> {
        let file: VersionedValue<T> = serde_json::from_slice(&fs::read(&self.path).ok()?).ok()?;
        (file.version == VERSION).then_some(file.value)
    }

    /// Skips the write if the file already contains `value`.
    pub fn write(&self, value: &T) -> io::Result<()> {
        if self.read().as_ref() == Some(value) {
            return Ok(());
        }
        fs::write(&self.path, serde_json::to_vec(&VersionedValue { version: VERSION, value })?)
    }

    pub fn remove(&self) {
        fs::remove_file(&self.path).ok();
    }
}
