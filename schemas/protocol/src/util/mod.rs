//! Data structures and text scanning that depend on no wire format.

pub mod byte_class_runs;
pub(crate) mod byte_regex;
pub mod generational_cache;
