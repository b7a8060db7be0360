//! Masks well-known secret formats in content.
//!
//! A placeholder is deterministic and has the length of its secret, so body offsets stay valid and
//! a replay can mask live requests identically. Masking is idempotent. A pattern matches only at
//! word boundaries, which excludes signatures, encrypted fields and URLs.

mod aws_event_stream;
mod recording;
mod secrets;
mod stream;

pub use recording::{MaskingExt, mask_in_place};
pub(crate) use secrets::overwrite_secret;
pub use secrets::{mask_secrets, mask_text};
pub(crate) use stream::mask_across_events;
pub use stream::mask_stream;
