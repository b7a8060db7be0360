//! The hashes that link exchanges and key the anchor index. The hashes are stored, so their
//! algorithms must not change.

pub mod anchor;
pub mod key_hasher;
