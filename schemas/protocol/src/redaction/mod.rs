//! Removes credentials, secrets and user-selected content from recordings.

pub mod credentials;
pub mod masking;
mod patterns;
pub mod privacy;

pub use patterns::Redaction;
