//! Spool entries: recordings, and run events other than exchanges.

use serde::{Deserialize, Serialize};

use crate::{Id, Recording};

/// One record of the spool.
#[derive(Clone, PartialEq, prost::Oneof)]
pub enum SpoolEntry {
    #[prost(message, boxed, tag = "1")]
    Recording(Box<Recording>),
    #[prost(message, tag = "2")]
    Exit(LaunchExit),
    #[prost(message, tag = "3")]
    Mark(OutcomeMark),
}

/// The exit of a launch's command.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize, prost::Message)]
pub struct LaunchExit {
    #[prost(message, required, tag = "1")]
    pub id: Id,
    #[prost(message, required, tag = "2")]
    pub launch: Id,
    /// The exit code, or 128 plus the signal.
    #[prost(int32, tag = "3")]
    pub code: i32,
    /// The user interrupted the command, which does not count as a failure.
    #[prost(bool, tag = "4")]
    pub interrupted: bool,
}

/// The outcome that an app reports for a run.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize, prost::Message)]
pub struct OutcomeMark {
    #[prost(message, required, tag = "1")]
    pub id: Id,
    /// The run's name or id, or the id of one of its exchanges.
    #[prost(string, tag = "2")]
    pub target: String,
    #[prost(bool, tag = "3")]
    pub failed: bool,
    #[prost(string, tag = "4")]
    pub reason: String,
}

/// The wrapper message for an entry, because protobuf can only frame messages.
#[derive(Clone, PartialEq, prost::Message)]
pub struct EntryEnvelope {
    #[prost(oneof = "SpoolEntry", tags = "1, 2, 3")]
    pub entry: Option<SpoolEntry>,
}

/// Receives entries from the request path.
pub trait EntrySink: Send + Sync + 'static {
    /// Never blocks or fails: if the queue is full, `entry` is counted as dropped.
    fn submit(&self, entry: SpoolEntry);
}

impl SpoolEntry {
    pub fn id(&self) -> Id {
        match self {
            Self::Recording(recording) => recording.id,
            Self::Exit(exit) => exit.id,
            Self::Mark(mark) => mark.id,
        }
    }
}

impl From<Recording> for SpoolEntry {
    fn from(recording: Recording) -> Self {
        Self::Recording(Box::new(recording))
    }
}
