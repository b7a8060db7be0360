//! The stored encodings that the analysis writes and the store reads.

pub mod body_split;
pub mod compression;
pub mod context_column;
