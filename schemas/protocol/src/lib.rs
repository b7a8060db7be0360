//! Wire formats, with no I/O.
//!
//! Each layer imports only from its own and earlier layers:
//!
//! 1. `util` and [`json`]: general data structures and lenient JSON parsing.
//! 2. [`framing`] splits a stream into events, `storage` has the encodings that the analysis and
//!    the store share, and [`item`] parses the JSON in items.
//! 3. A [`dialect`] decodes a recording into items, the input of linking, billing, replay and the
//!    pages. [`mcp`] parses tool traffic.
//! 4. `hashing` and [`search_terms`] compute index keys, and [`redaction`] removes sensitive data.
//! 5. [`RecordingExt`] exposes the earlier layers as methods of a recording.
//! 6. [`cassette`] and [`compare`] implement the file format and request matching of replay.

pub mod cassette;
pub mod compare;
pub mod dialect;
pub mod framing;
mod hashing;
pub mod item;
pub mod json;
pub mod mcp;
mod recording_ext;
pub mod redaction;
pub mod search_terms;
mod storage;
mod util;

pub use self::hashing::{anchor, key_hasher};
pub use self::recording_ext::RecordingExt;
pub use self::storage::{body_split, compression, context_column};
pub use self::util::{byte_class_runs, generational_cache};
