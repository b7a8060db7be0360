//! The name of a spool directory: `ID.STORE_KEY`.
//!
//! Format 1 used only the id. Its processes adopt every directory whose entire name is an id, so
//! they ignore directories with a store key.

use std::fmt;
use std::path::Path;
use std::str::FromStr;

use blackreel_schemas::Id;
use blackreel_store::StoreKey;

use super::file_names::parse_file_names;

/// Sorts by creation time.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct DirectoryName {
    pub id: Id,
    /// `None` in format 1.
    pub store_key: Option<StoreKey>,
}

impl DirectoryName {
    pub fn new(store_key: Option<StoreKey>) -> Self {
        Self { id: Id::now(), store_key }
    }

    /// The spool directories in `root`, oldest first.
    pub fn list_in(root: &Path) -> Vec<Self> {
        parse_file_names(root, "").unwrap_or_default()
    }

    pub fn is_adoptable_by(&self, store_key: &StoreKey) -> bool {
        self.store_key.as_ref().is_none_or(|own_key| own_key == store_key)
    }
}

impl FromStr for DirectoryName {
    type Err = ();

    fn from_str(name: &str) -> Result<Self, ()> {
        let (id, store_key) = match name.split_once('.') {
            Some((id, key)) => (id, Some(StoreKey::parse_literal(key).ok_or(())?)),
            None => (name, None),
        };
        Ok(Self { id: id.parse().or(Err(()))?, store_key })
    }
}

impl fmt::Display for DirectoryName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.id)?;
        self.store_key.iter().try_for_each(|key| write!(f, ".{key}"))
    }
}
