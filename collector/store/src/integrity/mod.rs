//! Verification and repair of stored data.

mod body_hashes;
mod corruption;
mod coverage;
mod derived_tables;
mod lost_rows;
